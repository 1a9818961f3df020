//! The parts of a Node that Lifeboat reads and writes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Labels, Version};

pub const RECORD_ANNOTATION: &str = "lifeboat/case";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub version: Version,
    pub created: Option<Timestamp>,
    pub provider_id: String,
    pub boot_id: String,
    pub ready: bool,
    /// Its status lists a volume as attached or in use.
    pub has_volumes: bool,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub labels: Labels,
    /// By the annotation `lifeboat/ignore-advisories`.
    pub ignores_advisories: bool,
    /// The text of [`RECORD_ANNOTATION`].
    pub record: Option<String>,
}

/// Every field of a taint, because a patch must write the whole list back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: &str) -> Self {
        Self { key: key.into(), value: value.into(), effect: effect.into(), time_added: None }
    }

    pub fn is(&self, other: &Self) -> bool {
        (&self.key, &self.value, &self.effect) == (&other.key, &other.value, &other.effect)
    }
}

impl Node {
    /// The EC2 instance that `spec.providerID` names. Fargate and hybrid Nodes have none.
    pub fn instance(&self) -> Option<&str> {
        let id = match self.provider_id.strip_prefix("aws://") {
            Some(path) => path.trim_start_matches('/').splitn(2, '/').last()?,
            None => &self.provider_id,
        };
        is_instance_id(id).then_some(id)
    }
}

pub fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(|digits| {
        matches!(digits.len(), 8 | 17) && digits.bytes().all(|b| b.is_ascii_hexdigit())
    })
}

/// Changes to one Node, made at once. What is `None` or absent stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePatch {
    /// The patch fails with a conflict unless the Node is still at this version.
    pub version: Option<Version>,
    pub unschedulable: Option<bool>,
    pub taints: Option<Vec<Taint>>,
    /// `None` removes a label.
    pub labels: BTreeMap<String, Option<String>>,
    /// `Some(None)` removes the record.
    pub record: Option<Option<String>>,
}

impl NodePatch {
    pub fn changes_nothing(&self) -> bool {
        self.has_effect_of(&Self::default())
    }

    pub fn has_effect_of(&self, other: &Self) -> bool {
        (self.unschedulable, &self.taints, &self.labels, &self.record)
            == (other.unschedulable, &other.taints, &other.labels, &other.record)
    }

    pub fn apply(&self, node: &mut Node) {
        node.unschedulable = self.unschedulable.unwrap_or(node.unschedulable);
        if let Some(taints) = &self.taints {
            node.taints.clone_from(taints);
        }
        if let Some(record) = &self.record {
            node.record.clone_from(record);
        }
        let mut labels: BTreeMap<&str, &str> = node.labels.iter().collect();
        for (key, value) in &self.labels {
            match value {
                Some(value) => labels.insert(key, value),
                None => labels.remove(key.as_str()),
            };
        }
        node.labels = labels.into_iter().collect();
    }

    /// The patch as a JSON merge patch.
    pub fn to_json(&self) -> Value {
        let (mut metadata, mut spec) = (Map::new(), Map::new());
        if let Some(version) = self.version {
            metadata.insert("resourceVersion".into(), version.to_string().into());
        }
        if !self.labels.is_empty() {
            metadata.insert("labels".into(), json!(self.labels));
        }
        if let Some(record) = &self.record {
            metadata.insert("annotations".into(), json!({ RECORD_ANNOTATION: record }));
        }
        if let Some(unschedulable) = self.unschedulable {
            spec.insert("unschedulable".into(), unschedulable.into());
        }
        if let Some(taints) = &self.taints {
            spec.insert("taints".into(), json!(taints));
        }
        json!({ "metadata": metadata, "spec": spec })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ec2_provider_ids_name_an_instance() {
        for (provider_id, instance) in [
            ("aws:///us-east-1a/i-0123456789abcdef0", Some("i-0123456789abcdef0")),
            ("aws:////i-01234567", Some("i-01234567")),
            ("i-0123456789abcdef0", Some("i-0123456789abcdef0")),
            ("", None),
            ("aws:///us-east-1a/fargate-ip-10-0-0-1", None),
            ("aws:///us-east-1a/0123abcd/i-0123456789abcdef0", None),
            ("eks-hybrid:///us-east-1/prod/i-0123456789abcdef0", None),
            ("aws:///us-east-1a/i-0123", None),
        ] {
            let node = Node { provider_id: provider_id.into(), ..Node::default() };
            assert_eq!(node.instance(), instance, "{provider_id}");
        }
    }
}
