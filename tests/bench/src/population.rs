//! Nodes and pods in their thousands.

use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams};
use lab::{Aws, Instance, Lab, PodBuilder, TestNode, secs};
use serde_json::{Value, json};

use crate::trial::within;

const AT_ONCE: usize = 16;

/// Registers the Nodes of `count` managed instances.
pub async fn nodes(lab: &Lab, aws: &Aws, count: usize, edit: fn(&mut Value)) -> Vec<TestNode> {
    let node = async |index: usize| {
        lab.node_of(&aws.add(Instance::default()), &format!("{index:04}"), edit).await
    };
    stream::iter(0..count).map(node).buffered(AT_ONCE).collect().await
}

/// Starts one pod of each of `apps` workloads on every Node.
pub async fn pods(lab: &Lab, nodes: &[TestNode], apps: usize) {
    on_each(nodes, apps, async |node, app| drop(replica(lab, node, app).submit().await)).await;
    started(lab, nodes.len() * apps).await;
}

/// The same, but no kubelet starts them.
pub async fn bystanders(lab: &Lab, nodes: &[TestNode], apps: usize) {
    on_each(nodes, apps, async |node, app| {
        drop(replica(lab, node, app).unattended().submit().await)
    })
    .await;
}

/// Starts `count` pods on every Node, each under a closed budget of its own.
pub async fn held_pods(lab: &Lab, nodes: &[TestNode], count: usize, namespaces: usize, grace: u64) {
    let namespace = async |index: usize| lab.namespace(&format!("team{index}")).await;
    let namespaces: Vec<_> = stream::iter(0..namespaces).then(namespace).collect().await;
    on_each(nodes, count, async |node, index| {
        let (name, namespace) =
            (format!("{}-{index}", node.name), &namespaces[index % namespaces.len()]);
        lab.pod(&name).in_namespace(namespace).grace(grace).on(node).submit().await;
        closed_budget(lab, namespace, &name).await;
    })
    .await;
    started(lab, nodes.len() * count).await;
}

/// Its status is written here, since the controller would take the processor that Lifeboat needs.
async fn closed_budget(lab: &Lab, namespace: &str, app: &str) {
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": namespace},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    });
    let status = Patch::Merge(json!({"status": {
        "observedGeneration": 1, "disruptionsAllowed": 0,
        "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1,
    }}));
    let api = lab.api_for(&lab.create(budget).await);
    api.patch_status(app, &PatchParams::default(), &status).await.expect("a budget's status");
}

fn replica<'a>(lab: &'a Lab, node: &TestNode, app: usize) -> PodBuilder<'a> {
    lab.pod(&format!("app{app}-{}", node.name)).label("app", &format!("app{app}")).on(node)
}

async fn on_each(nodes: &[TestNode], times: usize, create: impl AsyncFn(&TestNode, usize)) {
    let places = nodes.iter().flat_map(|node| (0..times).map(move |index| (node, index)));
    stream::iter(places).for_each_concurrent(AT_ONCE, |(node, index)| create(node, index)).await;
}

async fn started(lab: &Lab, count: usize) {
    let started = within(secs(300), || {
        let pods = lab.kubelets.pods();
        let running = pods.iter().filter(|pod| pod.started_at.is_some() && pod.gone_at.is_none());
        running.count() == count
    });
    assert!(started.await, "the pods did not start");
}

/// Fills a Node out to the 10 KB that a kubelet and its cloud make of one.
pub fn lifelike(node: &mut Value) {
    let hex = || format!("{:032x}", fastrand::u128(..));
    for index in 0..25 {
        node["metadata"]["labels"][format!("node.example.com/property-{index}")] = hex().into();
    }
    for index in 0..5 {
        node["metadata"]["annotations"][format!("example.com/note-{index}")] = hex().into();
    }
    let image = |index| {
        let name = format!("registry.invalid/team/service-{index}");
        json!({
            "names": [format!("{name}@sha256:{}{}", hex(), hex()), format!("{name}:v1.2.3")],
            "sizeBytes": fastrand::u32(..),
        })
    };
    node["status"]["images"] = (0..33).map(image).collect();
}
