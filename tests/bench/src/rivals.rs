//! What Lifeboat is compared with.

use std::process::Command;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{EvictParams, Patch, PatchParams};
use kube::{Api, Client};
use lab::{Account, Lab, Process, TestNode, scratch_dir, tools};
use serde_json::json;

/// The least that any drain must do: a cordon for each node and an eviction for each pod, from
/// lists that it already has.
pub struct BareClient {
    nodes: Api<Node>,
    pods: Api<Pod>,
    pod_names: Vec<String>,
    in_flight: usize,
}

impl BareClient {
    pub async fn new(lab: &Lab, client: Client, in_flight: usize) -> Self {
        // Like Lifeboat, it has talked to the server before the notice comes.
        client.apiserver_version().await.expect("the API server's version");
        let present = lab.kubelets.pods().into_iter().filter(|pod| pod.gone_at.is_none());
        Self {
            nodes: Api::all(client.clone()),
            pods: Api::namespaced(client, &lab.name),
            pod_names: present.map(|pod| pod.name).collect(),
            in_flight,
        }
    }

    pub async fn drain(&self, nodes: &[TestNode]) {
        let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
        stream::iter(nodes)
            .for_each_concurrent(self.in_flight, async |node| {
                let params = PatchParams::default();
                self.nodes.patch(&node.name, &params, &cordon).await.expect("a cordon");
            })
            .await;
        stream::iter(&self.pod_names)
            .for_each_concurrent(self.in_flight, async |name| {
                self.pods.evict(name, &EvictParams::default()).await.expect("an eviction");
            })
            .await;
    }
}

pub fn kubectl(account: &Account, args: &[&str]) -> Process {
    let home = scratch_dir("kubectl");
    let mut command = Command::new(tools::find("kubectl"));
    command.args(args).env_clear().env("HOME", &home).env("KUBECONFIG", account.kubeconfig());
    Process::spawn(&mut command, &home.join("output"))
}

pub fn kubectl_drain(account: &Account, nodes: &[TestNode]) -> Process {
    let names = nodes.iter().map(|node| node.name.as_str());
    kubectl(account, &["drain"].into_iter().chain(names).collect::<Vec<_>>())
}
