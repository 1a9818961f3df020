//! What is said of a case: how it changed, how far it has come, and its marks.

use std::collections::BTreeMap;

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
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Cause {
    #[strum(to_string = "it was cancelled or is complete")]
    Withdrawn,
    #[strum(to_string = "the machine has restarted")]
    Restarted,
    #[strum(to_string = "somebody uncordoned the node")]
    Uncordoned,
    #[strum(to_string = "the policy lets it expire")]
    Expired,
    #[strum(to_string = "the machine has outlived it")]
    Outlived,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum RecordedPhase {
    /// Nothing keeps pods off the node.
    #[default]
    Noted,
    Cordoned,
    Draining,
    Drained,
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
