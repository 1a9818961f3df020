//! What is said about a case at one moment, to any receiver.

use jiff::Timestamp;

use crate::config::NotifyPhase;
use crate::model::{Action, Channel, Event, Kind, Labels, Machine, PodName, Report};

/// Each is told once for a case, and once more if a stronger signal changes the action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Noticed,
    Finished,
    /// Pods are still there when time runs short. `Finished` may yet follow.
    Failed,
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
        }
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
            (Failed, _) | (Summary, Outcome::Late | Outcome::Incomplete) => NotifyPhase::Failed,
            (Cancelled, _) | (Summary, Outcome::Cancelled) => NotifyPhase::Cancelled,
            (Finished | Summary, _) => NotifyPhase::Finished,
        }
    }
}
