//! Nodes, as EC2 instances would register them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::lab::LAB_LABEL;
use crate::{Lab, eventually_some, from_now};

pub(crate) const ZONE: &str = "us-east-1a";

/// A Node of a lab.
#[derive(Clone)]
pub struct TestNode {
    /// The Node's name.
    pub name: String,
    /// The id of its EC2 instance.
    pub instance: String,
    api: Api<Node>,
}

impl Lab {
    /// Registers a Ready Node, named after the lab and `suffix`.
    pub async fn node(&self, suffix: &str) -> TestNode {
        self.node_with(suffix, |_| {}).await
    }

    /// Registers a Node whose manifest `edit` has changed.
    pub async fn node_with(&self, suffix: &str, edit: impl FnOnce(&mut Value)) -> TestNode {
        self.node_of(&instance_id(), suffix, edit).await
    }

    /// Registers the Node of a given instance.
    pub async fn node_of(
        &self,
        instance: &str,
        suffix: &str,
        edit: impl FnOnce(&mut Value),
    ) -> TestNode {
        let name = format!("{}-{suffix}", self.name);
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "250"});
        let mut manifest = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {
                LAB_LABEL: self.name,
                "kubernetes.io/hostname": name,
                "topology.kubernetes.io/zone": ZONE,
            }},
            "spec": {"providerID": format!("aws:///{ZONE}/{instance}")},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"bootID": boot_id()},
            },
        });
        edit(&mut manifest);
        let stored = self.create(manifest).await;
        let name = stored["metadata"]["name"].as_str().expect("a name").to_owned();
        self.node_named(name, instance)
    }

    pub(crate) fn node_named(&self, name: String, instance: &str) -> TestNode {
        TestNode { name, instance: instance.into(), api: Api::all(self.client.clone()) }
    }
}

pub(crate) fn instance_id() -> String {
    format!("i-0{:016x}", fastrand::u64(..))
}

fn boot_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl TestNode {
    /// The Node as it is now.
    pub async fn view(&self) -> NodeView {
        NodeView::of(self.api.get(&self.name).await.expect("the Node should exist"))
    }

    /// Waits until the Node passes `test`, and returns it as it was then.
    pub async fn until(&self, what: &str, test: impl Fn(&NodeView) -> bool) -> NodeView {
        eventually_some(what, async || Some(self.view().await).filter(&test)).await
    }

    /// Waits until the Node is cordoned.
    pub async fn cordoned(&self) -> NodeView {
        self.until("the node is cordoned", |node| node.cordoned).await
    }

    /// Waits until the Node is not cordoned.
    pub async fn uncordoned(&self) -> NodeView {
        self.until("the node is uncordoned", |node| !node.cordoned).await
    }

    /// Changes the Node as an administrator would, with a JSON merge patch.
    pub async fn patch(&self, patch: Value) {
        let patch = Patch::Merge(patch);
        self.api.patch(&self.name, &PatchParams::default(), &patch).await.expect("a Node patch");
    }

    /// Cordons or uncordons it as an administrator would.
    pub async fn set_cordoned(&self, cordoned: bool) {
        self.patch(json!({"spec": {"unschedulable": cordoned}})).await;
    }

    /// Deletes the Node.
    pub async fn delete(&self) {
        self.api.delete(&self.name, &DeleteParams::default()).await.expect("the Node should exist");
    }

    /// Reports a new boot id, as the kubelet does after a reboot.
    pub async fn reboot(&self) {
        self.patch_status(json!({"nodeInfo": {"bootID": boot_id()}})).await;
    }

    /// Sets the status of its `Ready` condition: `True`, `False` or `Unknown`.
    pub async fn set_ready(&self, status: &str) {
        self.patch_status(json!({"conditions": [{"type": "Ready", "status": status}]})).await;
    }

    /// Says that it is still Ready, as a kubelet does every few minutes.
    pub async fn heartbeat(&self) {
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": from_now(0)});
        self.patch_status(json!({"conditions": [ready]})).await;
    }

    /// Changes its status as the kubelet or a controller would.
    pub async fn patch_status(&self, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        let params = PatchParams::default();
        self.api.patch_status(&self.name, &params, &patch).await.expect("a Node status patch");
    }
}

/// The parts of a Node that Lifeboat may change.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeView {
    /// Whether it is unschedulable.
    pub cordoned: bool,
    /// Each taint's `value:effect`, by key.
    pub taints: BTreeMap<String, String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
}

impl NodeView {
    /// The annotation in which Lifeboat records a case.
    pub const RECORD: &str = "lifeboat/case";

    fn of(node: Node) -> Self {
        let (labels, annotations) = (node.labels().clone(), node.annotations().clone());
        let spec = node.spec.unwrap_or_default();
        let taints = spec.taints.into_iter().flatten().map(|taint| {
            (taint.key, format!("{}:{}", taint.value.unwrap_or_default(), taint.effect))
        });
        Self {
            cordoned: spec.unschedulable == Some(true),
            taints: taints.collect(),
            labels,
            annotations,
        }
    }

    /// Lifeboat's record, or `null` if there is none that is JSON.
    pub fn record(&self) -> Value {
        let text = self.annotations.get(Self::RECORD);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The Node apart from Lifeboat's record.
    pub fn without_record(mut self) -> Self {
        self.annotations.remove(Self::RECORD);
        self
    }
}
