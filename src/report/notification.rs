//! What is said about a case at one moment, to any receiver.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::ledger::Uncounted;
use crate::config::NotifyPhase;
use crate::model::{Action, Channel, Event, Kind, Labels, Machine, PodName, PodOutcome, Report};
use crate::util::clock::Saturating;

/// Each is told once for a case, and again after a stronger signal. An ending is also told again if
/// some pod's outcome has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Noticed,
    Finished,
    /// Pods are in trouble when time runs short, or the drain is given up. `Finished` may yet follow.
    Failed,
    /// The drain has finished at some pod's cost. `Finished` follows at once.
    Casualties,
    Cancelled,
    /// NTH's one post: when the work ends, or shortly before the deadline if it has not.
    Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Outcome {
    InProgress,
    Cordoned,
    Drained,
    /// Pods remain, and the drain goes on.
    Late,
    /// Pods remain, and the drain has ended.
    Incomplete,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Notification {
    pub moment: Moment,
    pub time: Timestamp,
    /// When the case was first heard of by this process.
    pub opened: Timestamp,
    pub node_name: String,
    /// As they were before Lifeboat marked the Node.
    pub labels: Labels,
    pub provider_id: String,
    /// What EC2 or IMDS said, with gaps filled from the Node.
    pub machine: Machine,
    /// The strongest event.
    pub event: Event,
    pub action: Action,
    pub deadline: Option<Timestamp>,
    pub outcome: Outcome,
    /// Every pod that was on the node when the drain began, sorted.
    pub pods: Vec<PodName>,
    /// The drain's latest report, if it has made one.
    pub report: Option<Report>,
    /// What became of each pod in all of the case's drains, casualties first.
    pub outcomes: Vec<Arc<PodOutcome>>,
    /// An earlier process began the drain, and what it saw is not among them.
    pub is_partial: bool,
    pub uncounted: Uncounted,
    pub cluster: String,
    pub node_created: Option<Timestamp>,
    /// It says how the work ended.
    pub is_record: bool,
    /// And is the first to, for this kind of signal.
    pub is_first_record: bool,
    /// This moment has been told before, for the same action.
    pub is_repeat: bool,
    /// It follows the pages that went out under these kinds.
    pub ends_pages: BTreeSet<Kind>,
}

impl Notification {
    /// A drain that has just been called for, with nothing else known.
    pub fn new(node_name: &str, event: Event, now: Timestamp) -> Self {
        Self {
            moment: Moment::Noticed,
            time: now,
            opened: now,
            node_name: node_name.into(),
            labels: Labels::default(),
            provider_id: String::new(),
            machine: Machine::default(),
            action: Action::Drain,
            deadline: event.deadline,
            event,
            outcome: Outcome::InProgress,
            pods: Vec::new(),
            report: None,
            outcomes: Vec::new(),
            is_partial: false,
            uncounted: Uncounted::default(),
            cluster: String::new(),
            node_created: None,
            is_record: false,
            is_first_record: false,
            is_repeat: false,
            ends_pages: BTreeSet::new(),
        }
    }

    pub fn each_pod(&self) -> impl Iterator<Item = &PodOutcome> {
        self.outcomes.iter().map(Arc::as_ref)
    }

    pub fn casualties(&self) -> impl Iterator<Item = &PodOutcome> {
        self.each_pod().filter(|it| it.is_casualty)
    }

    pub fn node_age(&self) -> Option<Duration> {
        self.node_created.map(|created| created.left_until(self.time))
    }

    /// Says that it is a test wherever a receiver may look, and names no real node or instance.
    pub fn test_message(now: Timestamp) -> Self {
        let mut event = Event::new("lifeboat-doctor-test".into(), Kind::Spot, Channel::Imds, now);
        event.description = "TEST from lifeboat doctor. No node is being interrupted.".into();
        let mut test = Self::new("TEST-not-a-real-node", event, now);
        test.machine.instance_id = "TEST-not-a-real-instance".into();
        Self { moment: Moment::Summary, outcome: Outcome::Drained, ..test }
    }

    /// The moment as users know it. A summary has the phase that its outcome stands for.
    pub fn phase(&self) -> NotifyPhase {
        use Moment::*;
        match (self.moment, self.outcome) {
            (Noticed, _) | (Summary, Outcome::InProgress) => NotifyPhase::Noticed,
            (Failed | Casualties, _) | (Summary, Outcome::Late | Outcome::Incomplete) => {
                NotifyPhase::Failed
            }
            (Cancelled, _) | (Summary, Outcome::Cancelled) => NotifyPhase::Cancelled,
            (Finished | Summary, _) => NotifyPhase::Finished,
        }
    }
}
