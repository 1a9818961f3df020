//! Empties nodes, earliest deadline first.
//!
//! `classify`, `timing` and `schedule` decide; `feed` and `evictor` talk to the cluster.

mod classify;
mod evictor;
mod feed;
mod node_drain;
mod pace;
mod pdbs;
mod pod_rule;
mod reply;
mod schedule;
mod timing;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use classify::{OwnPod, Reason, Rules, Treatment, Verdict, classify};
pub use evictor::{Drainer, Updates};
pub use pace::{Rate, RateLimiter};
pub use pod_rule::{Handling, PodRule};
pub use reply::{Hold, Reply};

use crate::cluster::{Claim, Pod, PodName};

/// Leaves time for a message to get out while the machine is still there.
pub const NEARING: Duration = Duration::from_secs(10);

/// What holds for every drain.
#[derive(Clone, Debug)]
pub struct Options {
    pub rules: Rules,
    /// Seconds that replace each pod's own grace period.
    pub grace: Option<u32>,
    /// A drain that takes longer is reported as late, and goes on.
    pub late_after: Option<Duration>,
    pub max_in_flight: usize,
    /// Paces the evictions that are not urgent.
    pub rate: Option<Rate>,
    /// Delete pods from the start, whatever their budgets say.
    pub disable_eviction: bool,
}

/// What holds for one drain. A stronger signal changes it in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DrainTerms {
    pub urgent: bool,
    /// When the machine is expected to go.
    pub deadline: Option<Timestamp>,
    /// The deadline, if any, for which budgets may be bypassed and grace periods shortened.
    pub last_call: Option<Timestamp>,
    /// If the deadline is a lifecycle hook's, when half of the hook's time has passed.
    pub halfway: Option<Timestamp>,
    /// The machine may never go, so pods whose work or data would be lost stay.
    pub spares: bool,
    pub kubelet: Kubelet,
}

/// Whether anything on the node will confirm that a pod has stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kubelet {
    #[default]
    Ready,
    Silent,
    /// The machine is off, so its pods have stopped.
    Off,
}

/// Tells a drain from an earlier one of the same node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DrainId(u64);

/// News of one drain.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// The pods that were on the node at the start.
    Began(Vec<(Arc<Pod>, Verdict)>),
    Evicted(PodName),
    /// Sent when the kind of hold changes, not for each refusal.
    Held(PodName, Hold),
    /// Deleted at last call, with this grace period.
    Deleted(Arc<Pod>, u32),
    /// Only pods that the settings protect remain. The drain ends if they go.
    Stalled(Report),
    /// The deadline is [`NEARING`] away, and the drain is not over.
    Nearing(Report),
    /// The time allowed, or the deadline, has run out. The drain goes on.
    Late(Report),
    /// Nothing is left to gain by going on.
    GivenUp(Report),
    Finished(Report),
}

impl Update {
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Stalled(report)
            | Self::Nearing(report)
            | Self::Late(report)
            | Self::GivenUp(report)
            | Self::Finished(report) => Some(report),
            Self::Began(_) | Self::Evicted(_) | Self::Held(..) | Self::Deleted(..) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub elapsed: Duration,
    pub evicted: usize,
    /// Deleted at last call.
    pub deleted: usize,
    /// The pods that should have left, and have not.
    pub left: Vec<(PodName, PendingReason)>,
    /// False while the node's pods could not be listed.
    pub listed: bool,
    /// Some pod on the node, even one that was meant to stay, has a persistent volume.
    pub volumes_in_use: bool,
    /// The claims of those pods.
    pub claims: Vec<Claim>,
}

/// Why a pod has not left.
#[derive(Clone, Debug, PartialEq)]
pub enum PendingReason {
    Protected(Reason),
    Spared(Reason),
    Held(Hold),
    Queued,
    /// A rule lets it finish first.
    Finishing,
    Terminating,
    /// Its grace period is over and nothing will confirm its end.
    Abandoned,
}

impl fmt::Display for PendingReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Protected(reason) => write!(f, "protected: {reason}"),
            Self::Spared(reason) => write!(f, "stays until the machine is about to go: {reason}"),
            Self::Held(hold) => hold.fmt(f),
            Self::Queued => f.write_str("waiting for its turn"),
            Self::Finishing => f.write_str("being given time to finish"),
            Self::Terminating => f.write_str("still terminating"),
            Self::Abandoned => f.write_str("terminating, and not waited for past its grace period"),
        }
    }
}
