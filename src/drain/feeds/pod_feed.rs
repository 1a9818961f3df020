//! Shows the pods of some nodes: one list for each node, and one watch for them all.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tokio::time::{Instant, sleep_until, timeout};

use crate::k8s::{ApiError, Change, Freshness, InFlight, Page, Renewal, Scope, Watchable, Watcher};
use crate::model::{Pod, Version};
use crate::util::clock::Clock;
use crate::util::request_limit::RequestLimit;
use crate::util::retry::Retry;
use crate::util::task::if_present;

const USUAL_LISTS: usize = 4;
/// Each is held whole while it is read.
const MOST_LISTS: usize = 64;
/// Every cluster has it, with no pods, so that a list there costs nothing and gives the latest version.
const EMPTY_NAMESPACE: &str = "kube-node-lease";
const POLL_GAP: Duration = Duration::from_secs(30);
/// How long a silent watch is given to pass a fence. In a quiet cluster it never does.
const FENCE_WAIT: Duration = Duration::from_millis(500);
/// The nodes of a wave share each fence.
const FENCE_GAP: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum PodChange {
    /// `fresh` marks the answer to [`PodFeed::refresh`].
    List {
        node: String,
        page: Page<Pod>,
        fresh: bool,
        latency: Duration,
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

#[derive(Clone, Debug)]
enum Read {
    /// From the cache, to start or restart a node's view.
    View(String),
    /// With all that has happened so far.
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

pub struct PodFeed {
    source: Arc<dyn Watchable<Pod>>,
    /// Of the watch. With none, the nodes are listed again now and then.
    scope: Option<Scope>,
    next_poll: Instant,
    nodes: BTreeSet<String>,
    /// Those whose list is still to come, so that the watch alone does not show all their pods.
    unlisted: BTreeSet<String>,
    /// Those that are owed a fresh view.
    refreshing: BTreeSet<String>,
    /// With the version that it has reached. A list no older than that leaves no gap.
    watch: Option<(Watcher<Pod>, Version)>,
    watch_began: Version,
    queued: VecDeque<Read>,
    reads: InFlight<Read, (Page<Pod>, Duration)>,
    to_fence: Vec<String>,
    fencing: bool,
    fence: Option<Fence>,
    next_fence: Instant,
    current: Vec<String>,
    retry_at: Instant,
    retry: Retry,
}

impl PodFeed {
    pub fn new(source: Arc<dyn Watchable<Pod>>, scope: Option<Scope>, clock: Clock) -> Self {
        Self {
            retry: Retry::new(source.outages(), "listing pods"),
            source,
            scope,
            next_poll: Instant::now(),
            nodes: BTreeSet::new(),
            unlisted: BTreeSet::new(),
            refreshing: BTreeSet::new(),
            watch: None,
            watch_began: 0,
            queued: VecDeque::new(),
            reads: InFlight::new(RequestLimit::new(USUAL_LISTS, MOST_LISTS), clock),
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

    pub fn take_over(&mut self, node: String, earlier: &Self) {
        self.follow(node.clone());
        if earlier.refreshing.contains(&node) {
            self.refresh(node);
        }
    }

    pub fn nodes(&self) -> &BTreeSet<String> {
        &self.nodes
    }

    pub fn forget(&mut self, node: &str) {
        self.nodes.remove(node);
        self.unlisted.remove(node);
        self.refreshing.remove(node);
    }

    /// Asks for a view of the node that holds everything up to now.
    pub fn refresh(&mut self, node: String) {
        self.refreshing.insert(node.clone());
        match self.scope {
            Some(Scope::All) => self.to_fence.push(node),
            _ => self.queued.push_back(Read::Fresh(node)),
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> PodChange {
        loop {
            self.pass_fence();
            if let Some(node) = self.current.pop() {
                self.refreshing.remove(&node);
                return PodChange::Current(node);
            }
            if self.poll_due().is_some_and(|time| Instant::now() >= time) {
                self.queued.extend(self.nodes.iter().cloned().map(Read::View));
            }
            self.start_reads();
            let waiting = !self.queued.is_empty() && Instant::now() < self.retry_at;
            let wake = [
                waiting.then_some(self.retry_at),
                self.fence.as_ref().map(|fence| fence.expires),
                self.fence_due(),
                self.poll_due(),
            ];
            let wake = wake.into_iter().flatten().min();
            let wants_room = self.may_read();
            let pod_change = tokio::select! {
                biased;
                answer = self.reads.next(wants_room) => answer.and_then(|(read, result)| self.finish(read, result)),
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

    fn poll_due(&self) -> Option<Instant> {
        let is_idle = self.queued.is_empty() && self.reads.is_empty();
        (self.scope.is_none() && is_idle && !self.nodes.is_empty()).then_some(self.next_poll)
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

    fn may_read(&self) -> bool {
        // The first list says where the watch begins, and the others must be no older.
        let is_one_at_a_time = self.watch.is_none() || self.retry.is_failing();
        !self.queued.is_empty()
            && Instant::now() >= self.retry_at
            && (!is_one_at_a_time || self.reads.is_empty())
    }

    fn start_reads(&mut self) {
        while self.may_read()
            && self.reads.has_room()
            && let Some(read) = self.queued.pop_front()
        {
            let (source, position) = (self.source.clone(), self.position().unwrap_or(0));
            let list = match read.clone() {
                Read::View(node) | Read::Fresh(node) if !self.nodes.contains(&node) => continue,
                Read::View(node) => async move {
                    source.list(&Scope::Node(node), Freshness::Cached(position)).await
                }
                .boxed(),
                // A fence has just failed, so the cache would too.
                Read::Fresh(node) if self.scope == Some(Scope::All) => {
                    async move { scan(&*source, &Scope::Node(node)).await }.boxed()
                }
                Read::Fresh(node) => {
                    async move { fresh(&*source, &Scope::Node(node)).await }.boxed()
                }
                Read::Fence(_) => async move { latest(&*source).await }.boxed(),
            };
            let asked = Instant::now();
            self.reads.spawn(
                "listing pods",
                read,
                list.map_ok(move |page| (page, asked.elapsed())),
            );
        }
    }

    fn finish(
        &mut self,
        read: Read,
        result: Result<(Page<Pod>, Duration), ApiError>,
    ) -> Option<PodChange> {
        let (page, latency) = match result {
            Ok(answer) => answer,
            Err(error) => {
                self.retry_at = Instant::now() + self.retry.failed(&error);
                self.queued.push_back(read);
                return None;
            }
        };
        self.retry.succeeded();
        self.next_poll = Instant::now() + POLL_GAP;
        match read {
            Read::View(node) => {
                if let Some(scope) = self.scope.clone().filter(|_| self.watch.is_none()) {
                    let watcher = Watcher::start(
                        self.source.clone(),
                        scope,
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
                Some(PodChange::List { node, page, fresh: false, latency })
            }
            Read::Fresh(node) => {
                self.refreshing.remove(&node);
                Some(PodChange::List { node, page, fresh: true, latency })
            }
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

async fn latest(source: &dyn Watchable<Pod>) -> Result<Page<Pod>, ApiError> {
    source
        .list(&Scope::Namespace(EMPTY_NAMESPACE.into()), Freshness::Latest { limit: Some(1) })
        .await
}

/// Before Kubernetes 1.31, or with an older etcd, this reads every pod in the cluster.
async fn scan(source: &dyn Watchable<Pod>, node: &Scope) -> Result<Page<Pod>, ApiError> {
    source.list(node, Freshness::Latest { limit: None }).await
}

/// The cache reaches the latest version with the next change to any pod, so only in a quiet cluster
/// does it take long.
async fn fresh(source: &dyn Watchable<Pod>, node: &Scope) -> Result<Page<Pod>, ApiError> {
    let asked = Instant::now();
    let cached = source.list(node, Freshness::Cached(latest(source).await?.version));
    match timeout(FENCE_WAIT + 2 * asked.elapsed(), cached).await {
        Ok(Ok(page)) => Ok(page),
        _ => scan(source, node).await,
    }
}
