//! Shows the pods of the nodes being drained: one list for each node, and one watch for them all.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::k8s::{ApiError, Change, Freshness, Page, Renewal, Scope, Watchable, Watcher};
use crate::model::{Pod, Version};
use crate::util::retry::Retry;
use crate::util::task::{Tasks, if_present};

const MAX_LISTS_IN_FLIGHT: usize = 4;
/// How long a silent watch is given to pass a fence. In a quiet cluster it never does.
const FENCE_WAIT: Duration = Duration::from_millis(500);
/// A fence makes etcd count every pod, so the nodes of a wave share them.
const FENCE_GAP: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum PodChange {
    /// `fresh` marks the answer to [`PodFeed::refresh`].
    List {
        node: String,
        page: Page<Pod>,
        fresh: bool,
    },
    Put(Pod),
    Removed(Pod),
    /// The other answer to [`PodFeed::refresh`]: the watch has already shown everything.
    Current(String),
}

impl PodChange {
    pub fn node(&self) -> &str {
        match self {
            Self::List { node, .. } | Self::Current(node) => node,
            Self::Put(pod) | Self::Removed(pod) => &pod.node,
        }
    }
}

#[derive(Debug)]
enum Read {
    /// From the cache, to start or restart a node's view.
    View(String),
    /// Consistent, which can cost etcd a scan of every pod in the cluster.
    Fresh(String),
    /// Only the cluster's current version. When the watch passes it, these nodes' views are
    /// fresh without a list each.
    Fence(Vec<String>),
}

struct Fence {
    version: Version,
    nodes: Vec<String>,
    expires: Instant,
}

/// Lives while any drain does.
pub struct PodFeed {
    source: Arc<dyn Watchable<Pod>>,
    scope: Scope,
    nodes: BTreeSet<String>,
    /// Those whose list is still to come, so that the watch alone does not show all their pods.
    unlisted: BTreeSet<String>,
    /// With the version that it has reached. A list no older than that leaves no gap.
    watch: Option<(Watcher<Pod>, Version)>,
    watch_began: Version,
    queued: VecDeque<Read>,
    reads: Tasks<(Read, Result<Page<Pod>, ApiError>)>,
    to_fence: Vec<String>,
    fencing: bool,
    fence: Option<Fence>,
    next_fence: Instant,
    current: Vec<String>,
    retry_at: Instant,
    retry: Retry,
}

impl PodFeed {
    pub fn new(source: Arc<dyn Watchable<Pod>>, scope: Scope) -> Self {
        Self {
            retry: Retry::new(source.outages(), "listing pods"),
            source,
            scope,
            nodes: BTreeSet::new(),
            unlisted: BTreeSet::new(),
            watch: None,
            watch_began: 0,
            queued: VecDeque::new(),
            reads: Tasks::default(),
            to_fence: Vec::new(),
            fencing: false,
            fence: None,
            next_fence: Instant::now(),
            current: Vec::new(),
            retry_at: Instant::now(),
        }
    }

    pub fn follow(&mut self, node: String) {
        self.nodes.insert(node.clone());
        self.unlisted.insert(node.clone());
        // Pods that wait to be evicted come before nodes that wait to be confirmed empty.
        let place = self.queued.iter().position(|read| !matches!(read, Read::View(_)));
        self.queued.insert(place.unwrap_or(self.queued.len()), Read::View(node));
    }

    pub fn forget(&mut self, node: &str) {
        self.nodes.remove(node);
        self.unlisted.remove(node);
    }

    /// Asks for a view of the node that holds everything up to now.
    pub fn refresh(&mut self, node: String) {
        match self.scope {
            Scope::Node(_) => self.queued.push_back(Read::Fresh(node)),
            _ => self.to_fence.push(node),
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> PodChange {
        loop {
            self.pass_fence();
            if let Some(node) = self.current.pop() {
                return PodChange::Current(node);
            }
            self.start_reads();
            let waiting = !self.queued.is_empty() && Instant::now() < self.retry_at;
            let wake = [
                waiting.then_some(self.retry_at),
                self.fence.as_ref().map(|fence| fence.expires),
                self.fence_due(),
            ];
            let wake = wake.into_iter().flatten().min();
            let pod_change = tokio::select! {
                biased;
                (read, result) = self.reads.next() => self.finish(read, result),
                change = if_present(self.watch.as_mut().map(|(watcher, _)| watcher.next())) => self.change(change),
                () = sleep_until(wake.unwrap_or(self.retry_at)), if wake.is_some() => None,
            };
            if let Some(pod_change) =
                pod_change.filter(|pod_change| self.nodes.contains(pod_change.node()))
            {
                return pod_change;
            }
        }
    }

    fn position(&self) -> Option<Version> {
        self.watch.as_ref().map(|(_, version)| *version)
    }

    fn fence_due(&self) -> Option<Instant> {
        (!self.fencing && self.fence.is_none() && !self.to_fence.is_empty())
            .then_some(self.next_fence)
    }

    fn pass_fence(&mut self) {
        let position = self.position();
        if let Some(fence) = self.fence.take_if(|fence| position >= Some(fence.version)) {
            for node in fence.nodes {
                if self.unlisted.contains(&node) {
                    self.queued.push_back(Read::Fresh(node));
                } else {
                    self.current.push(node);
                }
            }
        } else if let Some(fence) = self.fence.take_if(|fence| Instant::now() >= fence.expires) {
            self.queued.extend(fence.nodes.into_iter().map(Read::Fresh));
        }
        if self.fence_due().is_some_and(|due| Instant::now() >= due) {
            (self.fencing, self.next_fence) = (true, Instant::now() + FENCE_GAP);
            self.queued.push_back(Read::Fence(std::mem::take(&mut self.to_fence)));
        }
    }

    fn start_reads(&mut self) {
        // The first list says where the watch begins, and the others must be no older.
        let limit =
            if self.watch.is_some() && !self.retry.is_failing() { MAX_LISTS_IN_FLIGHT } else { 1 };
        while self.reads.len() < limit
            && Instant::now() >= self.retry_at
            && let Some(read) = self.queued.pop_front()
        {
            let (scope, freshness) = match &read {
                Read::View(node) | Read::Fresh(node) if !self.nodes.contains(node) => continue,
                Read::View(node) => {
                    (Scope::Node(node.clone()), Freshness::Cached(self.position().unwrap_or(0)))
                }
                Read::Fresh(node) => (Scope::Node(node.clone()), Freshness::Latest { limit: None }),
                Read::Fence(_) => (Scope::All, Freshness::Latest { limit: Some(1) }),
            };
            let source = self.source.clone();
            self.reads
                .spawn("listing pods", async move { (read, source.list(&scope, freshness).await) });
        }
    }

    fn finish(&mut self, read: Read, result: Result<Page<Pod>, ApiError>) -> Option<PodChange> {
        let page = match result {
            Ok(page) => page,
            Err(error) => {
                self.retry_at = Instant::now() + self.retry.failed(&error);
                self.queued.push_back(read);
                return None;
            }
        };
        self.retry.succeeded();
        match read {
            Read::View(node) => {
                if self.watch.is_none() {
                    let watcher = Watcher::start(
                        self.source.clone(),
                        self.scope.clone(),
                        page.version,
                        Renewal::Often,
                        false,
                        "watching pods",
                    );
                    (self.watch, self.watch_began) = (Some((watcher, page.version)), page.version);
                }
                if page.version >= self.watch_began {
                    self.unlisted.remove(&node);
                } else {
                    self.queued.push_back(Read::View(node.clone()));
                }
                Some(PodChange::List { node, page, fresh: false })
            }
            Read::Fresh(node) => Some(PodChange::List { node, page, fresh: true }),
            Read::Fence(nodes) => {
                self.fencing = false;
                self.fence = Some(Fence {
                    version: page.version,
                    nodes,
                    expires: Instant::now() + FENCE_WAIT,
                });
                None
            }
        }
    }

    fn change(&mut self, change: Option<Change<Pod>>) -> Option<PodChange> {
        let Some(change) = change else {
            self.watch = None;
            self.queued.retain(|read| !matches!(read, Read::View(_)));
            self.queued.extend(self.nodes.iter().cloned().map(Read::View));
            self.unlisted.clone_from(&self.nodes);
            return None;
        };
        if let Some((_, position)) = &mut self.watch {
            *position = change.version();
        }
        // A watch lags when the API server is busy, which is the worst time for a list each.
        if let Some(fence) = &mut self.fence {
            fence.expires = Instant::now() + FENCE_WAIT;
        }
        match change {
            Change::Put(pod, _) => Some(PodChange::Put(pod)),
            Change::Removed(pod, _) => Some(PodChange::Removed(pod)),
            Change::Bookmark(_) => None,
        }
    }
}
