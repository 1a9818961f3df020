//! What a template sees of a notification.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gotmpl::Value;
use jiff::Timestamp;

use super::time::Time;
use crate::model::{Channel, Kind, Machine, PodOutcome, Report};
use crate::report::notification::{Notification, Outcome};

pub type Map = BTreeMap<Arc<str>, Value>;

/// A receiver that takes certain text as a call for people's attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chat {
    Slack,
    Discord,
}

/// A field of `.NodeMetadata`, its key in JSON, and its value.
type Metadatum = (&'static str, &'static str, fn(&Machine) -> &str);

const METADATA: [Metadatum; 10] = [
    ("AccountId", "accountId", |it| &it.account_id),
    ("AvailabilityZone", "availabilityZone", |it| &it.zone),
    ("InstanceID", "instanceId", |it| &it.instance_id),
    ("InstanceLifeCycle", "instanceLifeCycle", |it| &it.life_cycle),
    ("InstanceType", "instanceType", |it| &it.instance_type),
    ("LocalHostname", "localHostname", |it| &it.local_hostname),
    ("LocalIP", "privateIp", |it| &it.local_ip),
    ("PublicHostname", "publicHostname", |it| &it.public_hostname),
    ("PublicIP", "publicIp", |it| &it.public_ip),
    ("Region", "region", |it| &it.region),
];

pub fn of(notification: &Notification, chat: Option<Chat>, dry_run: bool) -> Value {
    let metadata = map(METADATA.map(|(field, _, of)| (field, text(of(&notification.machine)))));
    let event = interruption(notification);
    let mut root = progress(notification);
    root.insert("DryRun".into(), Value::Bool(dry_run));
    root.extend(metadata.clone().into_iter().chain(event.clone()));
    root.extend(map([("NodeMetadata", metadata.into()), ("InterruptionEvent", event.into())]));
    let root = root.into();
    chat.map(|chat| muted(&root, chat)).unwrap_or(root)
}

/// A map's entries as Go marshals them: the metadata has keys of its own, and the two embedded
/// records are flattened into the root.
pub fn as_marshalled(map: &Map) -> impl Iterator<Item = (&str, &Value)> {
    let has_metadata = METADATA.iter().all(|(field, ..)| map.contains_key(*field));
    let is_root = has_metadata && map.contains_key("NodeMetadata");
    let renamed = METADATA.iter().filter(move |_| has_metadata);
    let is_kept = move |key: &str| match key {
        "InstanceID" | "InstanceType" if is_root => true,
        "NodeMetadata" | "InterruptionEvent" => !is_root,
        _ => !has_metadata || METADATA.iter().all(|(field, ..)| *field != key),
    };
    let kept = map.iter().map(|(key, value)| (&**key, value)).filter(move |(key, _)| is_kept(key));
    renamed.map(|(field, key, _)| (*key, &map[*field])).chain(kept)
}

fn interruption(notification: &Notification) -> Map {
    let Notification { event, machine, .. } = notification;
    let kind = match event.kind {
        Kind::Spot => "SPOT_ITN",
        Kind::CapacityReservation => "CAPACITY_RESERVATION",
        Kind::StateChange => "STATE_CHANGE",
        Kind::ScaleIn => "ASG_LIFECYCLE",
        Kind::Maintenance => "SCHEDULED_EVENT",
        Kind::Rebalance => "REBALANCE_RECOMMENDATION",
    };
    let from_queue = event.source == Channel::Queue;
    let (start, end, state) = match event.kind {
        Kind::Spot if !from_queue => (event.deadline.unwrap_or(event.time), None, ""),
        Kind::Maintenance => {
            let state =
                if notification.outcome == Outcome::Cancelled { "canceled" } else { "active" };
            (notification.opened, event.window_end.or(event.deadline), state)
        }
        _ => (event.time, None, ""),
    };
    let mut pods: Vec<_> = notification.pods.iter().map(|pod| pod.name.as_str()).collect();
    pods.sort_unstable();
    map([
        ("EventID", text(&event.id)),
        ("Kind", kind.into()),
        ("Monitor", format!("{}_MONITOR", if from_queue { "SQS" } else { kind }).into()),
        ("Description", text(&event.description)),
        ("State", state.into()),
        ("AutoScalingGroupName", text(&machine.group)),
        ("NodeName", text(&notification.node_name)),
        ("NodeLabels", map(notification.labels.iter().map(|(key, it)| (key, it.into()))).into()),
        ("Pods", Value::List(pods.into_iter().map(text).collect())),
        ("InstanceID", text(&machine.instance_id)),
        ("InstanceType", text(&machine.instance_type)),
        ("ProviderID", text(&notification.provider_id)),
        ("IsManaged", Value::Bool(from_queue)),
        ("StartTime", time(Some(start))),
        ("EndTime", time(end)),
        ("InProgress", Value::Bool(true)),
        ("NodeProcessed", Value::Bool(false)),
    ])
}

/// The fields that NTH lacks.
fn progress(notification: &Notification) -> Map {
    let no_report = Report::default();
    let report = notification.report.as_ref().unwrap_or(&no_report);
    let mut left: Vec<_> = report.left.iter().collect();
    left.sort_by_key(|(pod, _)| (&pod.namespace, &pod.name));
    let left = left.into_iter().map(|(pod, stay)| {
        let reason = ("Reason", stay.to_string().into());
        map([("Namespace", text(&pod.namespace)), ("Name", text(&pod.name)), reason]).into()
    });
    let seconds_left =
        notification.deadline.map(|it| it.duration_since(notification.time).as_secs());
    let count = |count: usize| Value::Int(count as i64);
    map([
        ("ClusterName", text(&notification.cluster)),
        ("NodeAgeSeconds", seconds(notification.node_age())),
        ("Casualties", Value::List(notification.casualties().map(outcome).collect())),
        ("PodOutcomes", Value::List(notification.each_pod().map(outcome).collect())),
        ("Phase", notification.phase().into_str().into()),
        ("Action", notification.action.into_str().into()),
        ("Outcome", notification.outcome.into_str().into()),
        ("Time", time(Some(notification.time))),
        ("Deadline", time(notification.deadline)),
        ("SecondsLeft", Value::Int(seconds_left.unwrap_or(0).max(0))),
        ("DrainSeconds", Value::Int(report.elapsed.as_secs() as i64)),
        ("PodCount", count(notification.pods.len())),
        ("EvictedCount", count(report.evicted)),
        ("DeletedCount", count(report.deleted)),
        ("LeftCount", count(report.left.len())),
        ("PodsLeft", Value::List(left.collect())),
    ])
}

fn outcome(it: &PodOutcome) -> Value {
    let workload = it.owner.as_ref().map(|owner| format!("{}/{}", owner.kind, owner.name));
    map([
        ("Namespace", text(&it.pod.namespace)),
        ("Name", text(&it.pod.name)),
        ("Workload", workload.unwrap_or_default().into()),
        ("Outcome", it.kind.into_str().into()),
        ("Casualty", Value::Bool(it.is_casualty)),
        ("Reason", text(&it.reason)),
        ("Budget", text(it.budget.as_deref().unwrap_or_default())),
        ("Time", time(Some(it.time))),
        ("RunSeconds", seconds(it.run_time)),
    ])
    .into()
}

fn seconds(span: Option<Duration>) -> Value {
    Value::Int(span.unwrap_or_default().as_secs() as i64)
}

fn muted(value: &Value, chat: Chat) -> Value {
    let mute = |text: &str| {
        // A space of no width ends a mention, or an escape that spells one, and does not show.
        let text = text.replace('@', "@\u{200b}").replace('\\', "\\\u{200b}");
        match chat {
            Chat::Slack => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            Chat::Discord => text,
        }
    };
    match value {
        Value::String(text) => mute(text).into(),
        Value::List(items) => Value::List(items.iter().map(|item| muted(item, chat)).collect()),
        Value::Map(it) => map(it.iter().map(|(key, value)| (mute(key), muted(value, chat)))).into(),
        other => other.clone(),
    }
}

fn map<K: Into<Arc<str>>>(entries: impl IntoIterator<Item = (K, Value)>) -> Map {
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn text(text: &str) -> Value {
    text.into()
}

fn time(time: Option<Timestamp>) -> Value {
    time.map_or_else(Time::zero, Time::utc).value()
}
