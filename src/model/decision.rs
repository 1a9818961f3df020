//! What the policy makes of a case.

use jiff::Timestamp;

use super::{Event, Strength};

/// A number of Nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeLimit {
    Count(usize),
    Percent(usize),
}

impl NodeLimit {
    /// Never less than one, so that a small cluster still acts.
    pub fn among(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(share) => (nodes.saturating_mul(share) / 100).max(1),
        }
    }
}

/// From the mildest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Action {
    Ignore,
    Notify,
    /// Steer new pods away, without forbidding them.
    Taint,
    Cordon,
    Drain,
}

/// What to do about all of a case's events together.
#[derive(Clone, Debug, PartialEq)]
pub struct CaseDecision {
    pub action: Action,
    /// The strongest event that calls for the action.
    pub lead: Event,
    /// Every event that is not ignored.
    pub events: Vec<Event>,
    /// What each of those calls for.
    pub actions: Vec<Action>,
    pub deadline: Option<Timestamp>,
    pub last_call: Option<Timestamp>,
}

impl CaseDecision {
    pub fn strength(&self) -> Strength {
        self.lead.kind.strength()
    }

    /// Each event with its own action.
    pub fn each(&self) -> impl Iterator<Item = (&Event, Action)> + Clone {
        self.events.iter().zip(self.actions.iter().copied())
    }
}
