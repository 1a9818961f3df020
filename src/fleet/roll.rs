//! Follows the Nodes, and knows since when a Node that it has not seen is sure to be absent.
//!
//! Only a fresh list proves an absence, since a watch can die silently.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::k8s::{Cluster, ListWatch, Scope, WatchEvent};
use crate::model::Node;
use crate::util::clock::Saturating;

/// Between lists that can wait: five minutes for 5,000 Nodes, whose list is 50 MB. That is no more
/// than the watch brings, as each kubelet reports once in five minutes.
const GAP_PER_NODE: Duration = Duration::from_millis(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A hook or a deadline of this cluster's waits.
    Pressing,
    /// Only a message waits, and other clusters' messages come all day.
    Idle,
}

/// A list that is under way.
struct Call {
    asked: Timestamp,
    absent: BTreeSet<String>,
    present: u32,
}

pub struct Roll {
    cluster: Arc<dyn Cluster>,
    follower: Option<ListWatch<Node>>,
    call: Option<Call>,
    /// A Node that is not known did not exist at this time.
    complete_as_of: Timestamp,
    next_idle_call: Timestamp,
}

impl Roll {
    pub fn start(cluster: Arc<dyn Cluster>, now: Timestamp) -> Self {
        let never = Timestamp::MIN;
        let mut roll = Self {
            cluster,
            follower: None,
            call: None,
            complete_as_of: never,
            next_idle_call: never,
        };
        roll.call(now);
        roll
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> WatchEvent<Node> {
        ListWatch::next(&mut self.follower).await
    }

    /// Whether the Nodes are known as of `since`. If not, they are listed when the need allows.
    pub fn proves_absence(&mut self, since: Timestamp, need: Need, now: Timestamp) -> bool {
        let proven = self.complete_as_of >= since;
        if !proven && self.call.is_none() && (need == Need::Pressing || now >= self.next_idle_call)
        {
            self.call(now);
        }
        proven
    }

    /// When to ask for a proof again, unless a list is under way.
    pub fn next_chance(&self) -> Option<Timestamp> {
        self.call.is_none().then_some(self.next_idle_call)
    }

    fn call(&mut self, asked: Timestamp) {
        self.call = Some(Call { asked, absent: BTreeSet::new(), present: 0 });
        self.follower = Some(ListWatch::start(self.cluster.clone(), Scope::All, "watching Nodes"));
    }

    /// A list begins, whether it was called for or the watch lost its place.
    pub fn begin(&mut self, known: BTreeSet<String>) {
        let asked = self.call.as_ref().map_or(self.complete_as_of, |call| call.asked);
        self.call = Some(Call { asked, absent: known, present: 0 });
    }

    pub fn note_present(&mut self, name: &str) {
        if let Some(call) = &mut self.call {
            call.absent.remove(name);
            call.present += 1;
        }
    }

    /// Returns the Nodes that the list did not bring.
    pub fn end(&mut self, now: Timestamp) -> BTreeSet<String> {
        let Some(Call { asked, absent, present }) = self.call.take() else {
            return BTreeSet::new();
        };
        (self.complete_as_of, self.next_idle_call) = (asked, now.plus(GAP_PER_NODE * present));
        absent
    }
}
