//! What most tests of node mode start from.

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use lab::{
    Account, Daemon, Imds, Kubelets, Lab, Launcher, NODE_MODE_RIGHTS, NodeView, PodBuilder,
    TestNode, eventually, eventually_some, holds_for, secs,
};
use serde_json::json;

pub const SPOT_TAINT: &str = "aws-node-termination-handler/spot-itn";
pub const REBALANCE_TAINT: &str = "aws-node-termination-handler/rebalance-recommendation";
pub const MAINTENANCE_TAINT: &str = "aws-node-termination-handler/scheduled-maintenance";
pub const SCALE_IN_TAINT: &str = "aws-node-termination-handler/asg-lifecycle-termination";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
pub const EVENT_ID_LABEL: &str = "aws-node-termination-handler/event-id";
pub const ACTION_LABEL: &str = "aws-node-termination-handler/action";
pub const ACTION_TIME_LABEL: &str = "aws-node-termination-handler/action-time";
pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The settings that make Lifeboat mark a Node in every way that it can undo.
pub const ALL_MARKS: &[&str] = &["TAINT_NODE", "EXCLUDE_FROM_LOAD_BALANCERS"];

/// One Node, its IMDS, and an account with the least rights that node mode needs.
pub struct Scene {
    pub lab: Lab,
    pub node: TestNode,
    pub imds: Imds,
    pub account: Account,
}

impl Scene {
    pub async fn new() -> Self {
        Self::in_lab(Lab::shared().await).await
    }

    pub async fn in_lab(lab: Lab) -> Self {
        let (node, account) = tokio::join!(lab.node("a"), lab.account(NODE_MODE_RIGHTS));
        let imds = Imds::start(&node.instance).await;
        Self { lab, node, imds, account }
    }

    /// With no cap on advisories, which would count the Nodes of other tests.
    pub fn lifeboat(&self) -> Launcher {
        let launcher = Launcher::default().on_node(&self.node, &self.imds).account(&self.account);
        launcher.env("MAX_ADVISORY_NODES", "0")
    }

    /// A pod on the Node.
    pub fn pod(&self, name: &str) -> PodBuilder<'_> {
        self.lab.pod(name).on(&self.node)
    }

    /// Creates a pod and a budget that holds it, and returns the budget.
    pub async fn held_pod(&self, name: &str) -> serde_json::Value {
        self.pod(name).create().await;
        self.lab.hold(name).await
    }

    pub fn kubelet(&self) -> &Kubelets {
        &self.lab.kubelets
    }

    /// A spot notice so far ahead that no test lasts until its last call.
    pub fn distant_spot_notice(&self) {
        self.imds.spot("terminate", 600);
    }

    /// Waits until the Node's record has this phase.
    pub async fn phase(&self, phase: &str) -> NodeView {
        self.node
            .until(&format!("the phase is {phase}"), |node| node.record()["phase"] == phase)
            .await
    }

    /// Waits until exactly these pods, given in sorted order, are on the Node.
    pub async fn left_with(&self, pods: &[&str]) {
        let what = format!("the pods on the node are {pods:?}");
        eventually(&what, async || self.kubelet().remaining_on(&self.node) == pods).await;
    }

    /// Waits until an eviction of this pod has been answered with this status.
    pub async fn eviction_answered(&self, pod: &str, code: u64) {
        let what = format!("an eviction of {pod} gets {code}");
        eventually(&what, async || self.account.evictions_of(pod).contains(&code)).await;
    }

    /// Checks that this pod is not told to stop in the next two seconds.
    pub async fn keeps_serving(&self, pod: &str) {
        holds_for(secs(2), &format!("{pod} serves"), async || self.kubelet().is_serving(pod)).await;
    }

    /// Checks that the Node stays as `expected`, apart from the record, while IMDS is polled for
    /// this item twice more.
    pub async fn stays(&self, expected: &NodeView, path: &str) {
        self.imds.polled(path, 2).await;
        assert_eq!(self.node.view().await.without_record(), expected.clone().without_record());
    }

    /// Waits until the Node is as `expected`, apart from the record.
    pub async fn returns_to(&self, expected: &NodeView) {
        let expected = expected.clone().without_record();
        let what = format!("the node is {expected:?}");
        self.node.until(&what, |node| node.clone().without_record() == expected).await;
    }

    /// A pod's name as the log gives it.
    pub fn logged_name(&self, pod: &str) -> String {
        format!("{}/{pod}", self.lab.name)
    }
}

/// Waits for the report of the pods that did not leave, and returns each one's name and reason.
pub async fn stragglers(lifeboat: &Daemon, count: usize) -> Vec<(String, String)> {
    let lines =
        async || Some(lifeboat.lines("pod did not leave")).filter(|lines| lines.len() >= count);
    let lines = eventually_some("the pods that did not leave are named", lines).await;
    lines.iter().map(|line| (line.field("pod"), line.field("reason"))).collect()
}

/// Has admission refuse every update of a Node that fails `rule`, as `example` does.
pub async fn admit_only(lab: &Lab, node: &TestNode, rule: &str, example: serde_json::Value) {
    let name = &node.name;
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": name},
        "spec": {
            "matchConstraints": {"resourceRules": [{
                "apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"],
                "operations": ["UPDATE"], "resourceNames": [name],
            }]},
            "validations": [{"expression": rule, "message": "against the house rules"}],
        },
    });
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    });
    tokio::join!(lab.create(policy), lab.create(binding));

    let nodes = Api::<Node>::all(lab.client.clone());
    let (trial, example) = (PatchParams::default().dry_run(), Patch::Merge(example));
    eventually("the policy is in force", async || {
        nodes.patch(name, &trial, &example).await.is_err()
    })
    .await;
}
