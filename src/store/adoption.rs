//! Takes over a node that aws-node-termination-handler had cordoned for a reboot.

use jiff::Timestamp;

use super::marks::{
    ACTION_LABEL, ACTION_TIME_LABEL, EVENT_ID_LABEL, KIND_TAINTS, LABELS, LOAD_BALANCER_LABEL,
    LOAD_BALANCER_VALUE, UNCORDON_AFTER_REBOOT,
};
use crate::model::{Channel, Event, Kind, Marks, Node};
use crate::store::Record;

/// The record that Lifeboat would have written in its place.
pub fn adopt(node: &Node, booted_at: Timestamp) -> Option<Record> {
    node.labels.get(ACTION_LABEL).filter(|action| *action == UNCORDON_AFTER_REBOOT)?;
    let time = Timestamp::from_second(node.labels.get(ACTION_TIME_LABEL)?.parse().ok()?).ok()?;
    let event = Event {
        // The labels do not say which restart it is. IMDS will, if it is still to come.
        code: "instance-reboot".into(),
        ..Event::new(
            node.labels.get(EVENT_ID_LABEL)?.into(),
            Kind::Maintenance,
            Channel::Imds,
            time,
        )
    };
    let is_its_label = |&(key, value): &(&str, &str)| {
        LABELS.contains(&key) && (key != LOAD_BALANCER_LABEL || value == LOAD_BALANCER_VALUE)
    };
    let mut record = Record::blank(node);
    record.marks = Marks {
        cordon: node.unschedulable,
        taints: node
            .taints
            .iter()
            .filter(|taint| KIND_TAINTS.iter().any(|(_, key)| taint.key == *key))
            .cloned()
            .collect(),
        labels: node
            .labels
            .iter()
            .filter(is_its_label)
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    };
    if event.time <= booted_at { &mut record.finished } else { &mut record.events }.push(event);
    Some(record)
}
