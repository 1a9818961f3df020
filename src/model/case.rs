//! What is said of a case: how it changed, how far it has come, and its marks.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Event, Node, Taint};

#[derive(Clone, Debug, PartialEq)]
pub enum CaseChange {
    Raised(Event),
    Resumed(Event),
    Rescheduled(Event),
    Contradicted(Event),
    Ended(Event, Cause),
}

/// Why an event no longer applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Withdrawn,
    Restarted,
    Uncordoned,
    Expired,
    Outlived,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Withdrawn => "it was cancelled or is complete",
            Self::Restarted => "the machine has restarted",
            Self::Expired => "the policy lets it expire",
            Self::Outlived => "the machine has outlived it",
            Self::Uncordoned => "somebody uncordoned the node",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordedPhase {
    /// Nothing keeps pods off the node.
    #[default]
    Noted,
    Cordoned,
    Draining,
    Drained,
}

impl RecordedPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Noted => "noted",
            Self::Cordoned => "cordoned",
            Self::Draining => "draining",
            Self::Drained => "drained",
        }
    }
}

/// What is, or should be, put on a Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    pub cordon: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Drops those that somebody has since removed or changed.
    pub fn still_on(mut self, node: &Node) -> Self {
        self.cordon &= node.unschedulable;
        self.taints.retain(|ours| node.taints.iter().any(|taint| taint.is(ours)));
        self.labels.retain(|key, value| node.labels.get(key) == Some(value));
        self
    }
}
