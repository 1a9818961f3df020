//! Keeps the cap on advisory cordons among pods that each see only their own Node.
//!
//! A pod labels its Node and then counts the other labelled Nodes. Of any that race, the last to
//! count sees all the others, so the cap holds without a leader. A pod that waits only watches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::limiter::AdvisorySlot;
use crate::k8s::{
    ApiError, Cluster, Freshness, ListWatch, Page, Renewal, Scope, WatchEvent, Watchable,
};
use crate::model::{Node, NodeLimit, NodePatch};
use crate::util::retry::{Backoff, Retry};
use crate::util::task::{Tasks, if_present};

pub const LABEL: &str = "lifeboat/advisory";
const WHAT: &str = "counting advisory cordons";
/// A cluster that has grown has room for more.
const RECOUNT_EVERY: Duration = Duration::from_mins(10);
/// Claims are spread over this much for each Node, so that most see a place taken and never try.
const SPREAD_PER_NODE: Duration = Duration::from_millis(2);
/// Between tries of a label that admission refuses, which it may do on every node for good.
const REFUSED_PAUSE: Duration = Duration::from_mins(5);

pub struct SharedSlot {
    slot: watch::Sender<AdvisorySlot>,
    granted: watch::Receiver<bool>,
    _task: Tasks,
}

impl SharedSlot {
    pub fn start(
        cluster: Arc<dyn Cluster>,
        node: &Node,
        limit: NodeLimit,
        slot: AdvisorySlot,
    ) -> Self {
        let ((slot, states), (grant, granted)) = (watch::channel(slot), watch::channel(false));
        let (name, labelled) = (node.name.clone(), Some(node.labels.get(LABEL).is_some()));
        let claimant = Claimant { cluster, name, limit, labelled, holders: Holders::default() };
        Self { slot, granted, _task: Tasks::of(WHAT, claimant.run(states, grant)) }
    }

    pub fn follow(&self, slot: AdvisorySlot) {
        self.slot.send_if_modified(|known| std::mem::replace(known, slot) != slot);
    }

    /// Says, on each change, whether this node may be cordoned. Safe to cancel.
    pub async fn changed(&mut self) -> bool {
        if_present(self.granted.changed().await.ok().map(std::future::ready)).await;
        *self.granted.borrow_and_update()
    }
}

/// The labelled Nodes.
#[derive(Default)]
struct Holders {
    changes: Option<ListWatch<Node>>,
    names: BTreeSet<String>,
    listed: bool,
}

impl Holders {
    /// Waits until the number of those besides `own` passes the test. Safe to cancel.
    async fn until(&mut self, own: &str, test: impl Fn(usize) -> bool) {
        while !(self.listed && test(self.names.len() - usize::from(self.names.contains(own)))) {
            match if_present(self.changes.as_mut().map(ListWatch::next)).await {
                WatchEvent::Listing => (self.names, self.listed) = (BTreeSet::new(), false),
                WatchEvent::Rewound | WatchEvent::CaughtUp(_) => {}
                WatchEvent::Put(node) => _ = self.names.insert(node.name),
                WatchEvent::Removed(node) => _ = self.names.remove(&node.name),
                WatchEvent::Listed => self.listed = true,
            }
        }
    }
}

struct Claimant {
    cluster: Arc<dyn Cluster>,
    name: String,
    limit: NodeLimit,
    /// Unknown after a patch that failed.
    labelled: Option<bool>,
    holders: Holders,
}

impl Claimant {
    async fn run(mut self, mut states: watch::Receiver<AdvisorySlot>, grant: watch::Sender<bool>) {
        let mut retry = Retry::new(Watchable::<Node>::outages(&*self.cluster), WHAT);
        let mut collisions = Backoff::default();
        loop {
            let slot = *states.borrow_and_update();
            grant.send_replace(false);
            let result = match slot {
                AdvisorySlot::Wanted => self.claim(states.clone()).await,
                AdvisorySlot::Held | AdvisorySlot::Unneeded => {
                    self.holders = Holders::default();
                    self.label(slot == AdvisorySlot::Held).await.map(|()| true)
                }
            };
            result.iter().for_each(|_| retry.succeeded());
            let pause = match result {
                Ok(true) => {
                    collisions.reset();
                    grant.send_replace(slot == AdvisorySlot::Wanted);
                    Duration::MAX
                }
                Ok(false) => collisions.fail(None),
                Err(error) if error.is_admission() => retry.failed(&error).max(REFUSED_PAUSE),
                Err(error) => retry.failed(&error),
            };
            tokio::select! {
                biased;
                changed = states.changed() => if changed.is_err() { return },
                () = sleep(pause) => {}
            }
        }
    }

    /// Waits for room, and says whether the place was won.
    async fn claim(&mut self, mut states: watch::Receiver<AdvisorySlot>) -> Result<bool, ApiError> {
        self.label(false).await?;
        let nodes = self.count_nodes().await?;
        tokio::select! {
            biased;
            _ = states.changed() => return Ok(false),
            () = sleep(RECOUNT_EVERY) => return Ok(false),
            () = self.await_room(nodes) => {}
        }
        self.label(true).await?;
        let page: Page<Node> = self
            .cluster
            .list(&Scope::Labelled(LABEL.into()), Freshness::Latest { limit: None })
            .await?;
        let others = page.items.iter().filter(|node| node.name != self.name).count();
        let is_won = others < self.limit.among(self.count_nodes().await?);
        self.label(is_won).await?;
        Ok(is_won)
    }

    async fn await_room(&mut self, nodes: usize) {
        let (cap, Self { cluster, name, holders, .. }) = (self.limit.among(nodes), self);
        holders.changes.get_or_insert_with(|| {
            let (scope, what) = (Scope::Labelled(LABEL.into()), "watching advisory cordons");
            ListWatch::start(cluster.clone(), scope, Renewal::Seldom, what)
        });
        loop {
            holders.until(name, |others| others < cap).await;
            let wait = SPREAD_PER_NODE.mul_f64(nodes as f64 * fastrand::f64());
            if timeout(wait, holders.until(name, |others| others >= cap)).await.is_err() {
                return;
            }
        }
    }

    async fn count_nodes(&self) -> Result<usize, ApiError> {
        let page: Page<Node> =
            self.cluster.list(&Scope::All, Freshness::Latest { limit: Some(1) }).await?;
        Ok(page.items.len().saturating_add(page.remaining))
    }

    async fn label(&mut self, on: bool) -> Result<(), ApiError> {
        if self.labelled != Some(on) {
            let patch = NodePatch {
                labels: [(LABEL.into(), on.then(|| "true".into()))].into(),
                ..NodePatch::default()
            };
            let result = self.cluster.patch_node(&self.name, &patch).await;
            self.labelled.take_if(|_| result.as_ref().is_err_and(|error| !error.is_admission()));
            result?;
        }
        self.labelled = Some(on);
        Ok(())
    }
}
