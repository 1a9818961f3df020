//! The `lifeboat/case` Node annotation. Every later release must be able to read version 1.

use serde::{Deserialize, Serialize};

use crate::model::{Event, Marks, Node, RecordedPhase};
use crate::util::text::excerpt;

const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    v: u64,
    node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance: Option<String>,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub phase: RecordedPhase,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// Events that are over, though their source may still list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finished: Vec<Event>,
    pub marks: Marks,
    /// Pods on the Node may carry annotations that are to be removed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub annotated: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it cannot be read: {}", excerpt(&.0.to_string()))]
    Unreadable(#[from] serde_json::Error),
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    Version(u64),
    #[error("it belongs to another Node or instance")]
    Foreign,
}

impl Record {
    pub fn blank(node: &Node) -> Self {
        Self {
            v: VERSION,
            node: node.name.clone(),
            instance: node.instance().map(Into::into),
            boot_id: node.boot_id.clone(),
            ..Self::default()
        }
    }

    /// Others can write a Node, so a record counts only on the Node and instance that it names.
    pub fn read(node: &Node) -> Result<Option<Self>, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let Some(text) = &node.record else { return Ok(None) };
        let Versioned { v } = serde_json::from_str(text)?;
        if v != VERSION {
            return Err(RecordError::Version(v));
        }
        let record: Self = serde_json::from_str(text)?;
        let other_instance =
            record.instance.as_deref().is_some_and(|instance| Some(instance) != node.instance());
        if record.node != node.name || other_instance {
            return Err(RecordError::Foreign);
        }
        Ok(Some(record))
    }

    /// The Node's record, if it has one that counts.
    pub fn of(node: &Node) -> Option<Self> {
        Self::read(node).ok().flatten()
    }

    /// The annotation's text, or nothing if there is nothing to remember.
    pub fn write(&self) -> Option<String> {
        let empty = self.events.is_empty() && self.finished.is_empty() && self.marks.is_empty();
        serde_json::to_string(self).ok().filter(|_| !empty || self.annotated)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Released records. Never edit them: add a file for each new shape.
    const VERSION_1: &str = include_str!("../../tests/records/v1-node-mode.json");
    const VERSION_1_QUEUE: &str = include_str!("../../tests/records/v1-queue-mode.json");

    fn node(record: &str) -> Node {
        Node {
            name: "worker-7".into(),
            provider_id: "aws:///us-east-1a/i-0123456789abcdef0".into(),
            record: Some(record.into()),
            ..Node::default()
        }
    }

    #[test]
    fn a_released_record_opens_whole() {
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        for released in [VERSION_1, VERSION_1_QUEUE] {
            let written = Record::read(&node(released)).unwrap().unwrap().write().unwrap();
            assert_eq!(json(&written), json(released));
        }
    }

    #[test]
    fn a_record_as_large_as_kubernetes_allows_is_read_or_refused_in_one_short_line() {
        let (half, start) = (128 << 10, r#"{"v":1,"node":"worker-7","#);
        let nested = format!(r#"{start}"later":{}{}}}"#, "[".repeat(half), "]".repeat(half));
        assert!(Record::read(&node(&nested)).is_ok());
        let garbled = format!(r#"{start}"phase":"{}"}}"#, r"\n".repeat(half));
        let error = Record::read(&node(&garbled)).unwrap_err().to_string();
        assert!(error.len() < 700 && !error.contains('\n') && error.contains("`noted`"), "{error}");
    }

    #[test]
    fn a_record_that_is_not_this_nodes_is_refused_with_the_cause() {
        for (text, cause) in [
            (VERSION_1.replace("worker-7", "worker-8"), "another Node"),
            (
                VERSION_1.replace("i-0123456789abcdef0", "i-0123456789abcdef1"),
                "another Node or instance",
            ),
            (r#"{"v":2,"events":7}"#.into(), "format version 2"),
            (r#"{"v":1,"events":7}"#.into(), "cannot be read"),
            ("[".repeat(100_000), "cannot be read"),
        ] {
            let error = Record::read(&node(&text)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
