//! What a drain makes of each pod, and what it tells of its progress.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Claim, Handling, Pod, PodName};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub treatment: Treatment,
    pub reason: Reason,
    pub handling: Handling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Evict,
    /// It is leaving already.
    Await,
    /// It belongs on the node to the end.
    Skip,
    /// It should leave, but the settings forbid evicting it.
    Protect,
    /// It stays for as long as the machine may.
    Spare,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    OwnPod,
    Mirror,
    DaemonSet,
    /// Its annotation, or a pod rule, says to skip it.
    Rule,
    ToleratesTaint,
    Terminating,
    Finished,
    EmptyDir,
    Unmanaged,
    Managed,
    RunningJob,
    /// An annotation asks Karpenter or the cluster autoscaler to leave it alone.
    DoNotDisrupt,
    UnknownRule,
    /// It replaced an evicted pod in spite of the cordon, as its own replacement would.
    ToleratesCordon,
}

impl fmt::Display for Treatment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Evict => "evict",
            Self::Await => "wait",
            Self::Skip => "skip",
            Self::Protect => "protect",
            Self::Spare => "spare",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OwnPod => "Lifeboat's own pod",
            Self::Mirror => "mirror pod",
            Self::DaemonSet => "DaemonSet pod",
            Self::Rule => "a rule says to skip it",
            Self::ToleratesTaint => "tolerates the taint that marks pods to leave alone",
            Self::UnknownRule => "its lifeboat/drain annotation is not understood",
            Self::Terminating => "already terminating",
            Self::Finished => "finished",
            Self::EmptyDir => "has emptyDir data",
            Self::Unmanaged => "unmanaged, so nothing will replace it",
            Self::Managed => "its controller will replace it",
            Self::RunningJob => "its Job has not finished",
            Self::DoNotDisrupt => "annotated as not safe to evict",
            Self::ToleratesCordon => "tolerates the cordon, and came back",
        })
    }
}

/// What keeps a pod on its node.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// With the API server's explanation, which names the budget.
    Budget(String),
    /// The Eviction API refuses such a pod until the budgets are changed.
    SeveralBudgets,
    NamespaceTerminating,
    /// By RBAC or admission.
    Refused(String),
    /// The API server was busy, broken or out of reach.
    Unavailable(String),
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget(explanation) => write!(f, "held by a budget: {explanation}"),
            Self::SeveralBudgets => f.write_str("held: more than one budget selects it"),
            Self::NamespaceTerminating => f.write_str("held: its namespace is being deleted"),
            Self::Refused(reply) => write!(f, "eviction refused: {reply}"),
            Self::Unavailable(error) => write!(f, "eviction failed: {error}"),
        }
    }
}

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
    /// This pod has landed since, and the drain goes on.
    Resumed(PodName),
}

impl Update {
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Stalled(report)
            | Self::Nearing(report)
            | Self::Late(report)
            | Self::GivenUp(report)
            | Self::Finished(report) => Some(report),
            Self::Began(_)
            | Self::Evicted(_)
            | Self::Held(..)
            | Self::Deleted(..)
            | Self::Resumed(_) => None,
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
