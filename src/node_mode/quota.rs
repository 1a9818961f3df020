//! Keeps the cap on advisory cordons among pods that each see only their own Node.
//!
//! A pod labels its Node and then counts the other labelled Nodes. Of any that race, the last to
//! count sees all the others, so the cap holds without a leader. A pod that waits only watches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::handler::Seat;
use crate::k8s::{ApiError, Cluster, Freshness, ListWatch, Page, Renewal, Scope, WatchEvent};
use crate::model::{Node, NodeLimit, NodePatch};
use crate::util::outage::Outage;
use crate::util::retry::Backoff;

pub const LABEL: &str = "lifeboat/advisory";

/// A cluster that has grown has room for more.
const RECOUNT_EVERY: Duration = Duration::from_mins(10);
/// Claims are spread over this much for each Node, so that most see a place taken and never try.
const SPREAD_PER_NODE: Duration = Duration::from_millis(2);
/// Between tries of a label that admission refuses, which it may do on every node for good.
const REFUSED_PAUSE: Duration = Duration::from_mins(5);

pub struct Quota {
    seat: watch::Sender<Seat>,
    granted: watch::Receiver<bool>,
    _task: JoinSet<()>,
}

impl Quota {
    pub fn start(
        cluster: Arc<dyn Cluster>,
        name: String,
        limit: NodeLimit,
        labelled: bool,
        seat: Seat,
    ) -> Self {
        let ((seat, seats), (grant, granted)) = (watch::channel(seat), watch::channel(false));
        let claimant = Claimant {
            cluster,
            name,
            limit,
            labelled: Some(labelled),
            holders: Holders::default(),
        };
        let mut task = JoinSet::new();
        task.spawn(claimant.run(seats, grant));
        Self { seat, granted, _task: task }
    }

    pub fn follow(&self, seat: Seat) {
        self.seat.send_if_modified(|known| std::mem::replace(known, seat) != seat);
    }

    /// Says, on each change, whether this node may be cordoned. Safe to cancel.
    pub async fn changed(quota: &mut Option<Self>) -> bool {
        if let Some(quota) = quota
            && quota.granted.changed().await.is_ok()
        {
            return *quota.granted.borrow_and_update();
        }
        std::future::pending().await
    }
}

/// The labelled Nodes.
#[derive(Default)]
struct Holders {
    follower: Option<ListWatch<Node>>,
    names: BTreeSet<String>,
    listed: bool,
}

impl Holders {
    /// Waits until the number of those besides `own` passes the test. Safe to cancel.
    async fn until(&mut self, own: &str, test: impl Fn(usize) -> bool) {
        while !(self.listed && test(self.names.len() - usize::from(self.names.contains(own)))) {
            match ListWatch::next(&mut self.follower).await {
                WatchEvent::Listing => (self.names, self.listed) = (BTreeSet::new(), false),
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
    async fn run(mut self, mut seats: watch::Receiver<Seat>, grant: watch::Sender<bool>) {
        let (mut backoff, mut outage) =
            (Backoff::default(), Outage::new("counting advisory cordons"));
        loop {
            let seat = *seats.borrow_and_update();
            grant.send_replace(false);
            let result = match seat {
                Seat::Wanted => self.claim(seats.clone()).await,
                Seat::Held | Seat::Unneeded => {
                    self.holders = Holders::default();
                    self.label(seat == Seat::Held).await.map(|()| true)
                }
            };
            let pause = match result {
                Ok(true) => {
                    outage.recovered();
                    backoff.reset();
                    grant.send_replace(seat == Seat::Wanted);
                    Duration::MAX
                }
                Ok(false) => {
                    outage.recovered();
                    backoff.fail()
                }
                Err(error) => {
                    outage.failed(&error, Timestamp::now());
                    if error.is_admission() { REFUSED_PAUSE } else { backoff.fail() }
                }
            };
            tokio::select! {
                biased;
                changed = seats.changed() => if changed.is_err() { return },
                () = sleep(pause) => {}
            }
        }
    }

    /// Waits for room, and says whether the place was won.
    async fn claim(&mut self, mut seats: watch::Receiver<Seat>) -> Result<bool, ApiError> {
        self.label(false).await?;
        let nodes = self.count_nodes().await?;
        tokio::select! {
            biased;
            _ = seats.changed() => return Ok(false),
            () = sleep(RECOUNT_EVERY) => return Ok(false),
            () = self.await_room(nodes) => {}
        }
        self.label(true).await?;
        let page: Page<Node> =
            self.cluster.list(&Scope::Labelled(LABEL), Freshness::Latest { limit: None }).await?;
        let others = page.items.iter().filter(|node| node.name != self.name).count();
        let is_won = others < self.limit.among(self.count_nodes().await?);
        self.label(is_won).await?;
        Ok(is_won)
    }

    async fn await_room(&mut self, nodes: usize) {
        let (cap, Self { cluster, name, holders, .. }) = (self.limit.among(nodes), self);
        holders.follower.get_or_insert_with(|| {
            let (scope, what) = (Scope::Labelled(LABEL), "watching advisory cordons");
            ListWatch::renewed(Renewal::Seldom, cluster.clone(), scope, what)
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
