//! What is said about a case at one moment, to any receiver.

use jiff::Timestamp;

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

#[derive(Clone, Copy, Debug, PartialEq)]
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

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::InProgress => "in-progress",
            Self::Cordoned => "cordoned",
            Self::Drained => "drained",
            Self::Late => "late",
            Self::Incomplete => "incomplete",
            Self::Cancelled => "cancelled",
        }
    }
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
    /// Says that it is a test wherever a receiver may look, and names no real node or instance.
    pub fn test_message(now: Timestamp) -> Self {
        let description = "TEST from lifeboat doctor. No node is being interrupted.".into();
        let event = Event::new("lifeboat-doctor-test".into(), Kind::Spot, Channel::Imds, now);
        Self {
            moment: Moment::Summary,
            time: now,
            opened: now,
            node_name: "TEST-not-a-real-node".into(),
            labels: Labels::default(),
            provider_id: String::new(),
            machine: Machine {
                instance_id: "TEST-not-a-real-instance".into(),
                ..Machine::default()
            },
            event: Event { description, ..event },
            action: Action::Drain,
            deadline: None,
            outcome: Outcome::Drained,
            pods: Vec::new(),
            report: None,
        }
    }
}

#[cfg(test)]
impl Notification {
    /// A spot notice with two minutes left, on an empty node.
    pub fn example(moment: Moment) -> Self {
        use crate::util::clock::at;
        Self {
            moment,
            time: at(0),
            opened: at(0),
            node_name: "worker-7".into(),
            labels: Labels::default(),
            provider_id: "aws:///us-east-1a/i-0123456789abcdef0".into(),
            machine: Machine { instance_id: "i-0123456789abcdef0".into(), ..Machine::default() },
            event: Event::example(Kind::Spot, "spot-itn-example", Some(120)),
            action: Action::Drain,
            deadline: Some(at(120)),
            outcome: Outcome::InProgress,
            pods: Vec::new(),
            report: None,
        }
    }
}
