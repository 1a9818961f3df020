//! An Event as the API server takes it: core/v1, whose `source` users select on.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::backlog::Entry;
use super::wording::{Draft, Object};
use crate::model::Machine;

const COMPONENT: &str = "aws-node-termination-handler";

/// What all of one process's Events share.
#[derive(Default)]
pub struct Origin {
    pub host: String,
    /// In node mode, the latest that IMDS has said.
    pub own_machine: Option<Machine>,
    pub extras: BTreeMap<String, String>,
}

pub fn event(entry: &Entry, origin: &Origin) -> Value {
    let Draft { object, reason, message } = &entry.draft;
    let (name, namespace) = (object.name(), object.namespace());
    let involved = match object {
        Object::Pod { uid, .. } => {
            json!({"apiVersion": "v1", "kind": "Pod", "name": name, "namespace": namespace, "uid": uid})
        }
        Object::Workload { owner, .. } => json!({
            "apiVersion": owner.api_version, "kind": owner.kind, "name": name,
            "namespace": namespace, "uid": owner.uid,
        }),
        Object::Node { .. } if origin.own_machine.is_some() => {
            json!({"apiVersion": "v1", "kind": "Node", "name": name, "namespace": namespace})
        }
        Object::Node { uid, .. } => {
            json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid})
        }
    };
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": entry.name(), "annotations": annotations(object, origin)},
        "involvedObject": involved,
        "type": if entry.draft.is_warning() { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": {"component": COMPONENT, "host": origin.host},
        "reportingComponent": COMPONENT,
        "reportingInstance": origin.host,
        "firstTimestamp": format!("{:.0}", entry.first),
        "lastTimestamp": format!("{:.0}", entry.last),
        "count": entry.count,
    })
}

/// The patch that counts an Event's repeats.
pub fn repeat(entry: &Entry) -> Value {
    json!({"count": entry.count, "lastTimestamp": format!("{:.0}", entry.last)})
}

/// Later pairs win.
fn annotations<'a>(object: &'a Object, origin: &'a Origin) -> BTreeMap<&'a str, &'a str> {
    let extras = origin.extras.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let account = |machine: &'a Machine| [("account-id", machine.account_id.as_str())].into_iter();
    match (object, &origin.own_machine) {
        (Object::Pod { node, labels, .. }, _) => {
            [("node", node.as_str())].into_iter().chain(labels.iter()).collect()
        }
        (Object::Workload { node, .. }, _) => [("node", node.as_str())].into(),
        (Object::Node { .. }, Some(own)) => {
            let identity = identity(own, &own.local_hostname);
            account(own).chain(identity).chain(details(own)).chain(extras).collect()
        }
        (Object::Node { name, machine, .. }, None) => {
            let known = details(machine).into_iter().filter(|(_, value)| !value.is_empty());
            account(machine).chain(known).chain(extras).chain(identity(machine, name)).collect()
        }
    }
}

fn identity<'a>(machine: &'a Machine, hostname: &'a str) -> [(&'a str, &'a str); 5] {
    [
        ("availability-zone", &machine.zone),
        ("instance-id", &machine.instance_id),
        ("instance-type", &machine.instance_type),
        ("local-hostname", hostname),
        ("region", &machine.region),
    ]
}

fn details(machine: &Machine) -> [(&str, &str); 4] {
    [
        ("instance-life-cycle", &machine.life_cycle),
        ("local-ipv4", &machine.local_ip),
        ("public-hostname", &machine.public_hostname),
        ("public-ipv4", &machine.public_ip),
    ]
}
