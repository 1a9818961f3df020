//! The binary as an installed pod would run it: with its variables, its files and its token.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use lab::{Aws, Dialect, Imds, Instance, Page, Receiver, eventually_some, messages};

use super::*;
use crate::queue::hooks::{attach, volumes};

impl Release<'_> {
    async fn store(&self, kind: &str, name: &str, key: &str, value: &str) {
        let field = if kind == "Secret" { "stringData" } else { "data" };
        let metadata = json!({"name": name, "namespace": self.lab.name});
        let object =
            json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: {key: value}});
        self.lab.create(object).await;
    }
}

/// Waits until each of these requests has succeeded, and checks that none at all was forbidden.
async fn assert_allowed(account: &Account, expected: &[(&str, &str)]) {
    let last_call_and_events = [("patch", "pods/status"), ("delete", "pods"), ("create", "events")];
    for (verb, resource) in expected.iter().chain(&last_call_and_events) {
        eventually(&format!("it may {verb} {resource}"), async || {
            account.requests_to(verb, resource).iter().any(|request| request.code < 300)
        })
        .await;
    }
    let requests = account.requests();
    assert!(requests.iter().all(|request| ![401, 403].contains(&request.code)), "{requests:?}");
}

#[tokio::test]
async fn a_daemonset_pod_drains_its_own_node_and_may_touch_no_other() {
    let lab = Lab::shared().await;
    let (own, other) = tokio::join!(linux_node(&lab, "own"), lab.node("other"));
    let imds = Imds::start(&own.instance).await;
    let (slack, webhook) = (Receiver::start(Dialect::Slack), Receiver::start(Dialect::Json));
    let release = Release::new(&lab, "lifeboat");
    release.store("Secret", "slack", "url", &slack.url()).await;
    release.store("Secret", "webhook", "webhookurl", &webhook.url()).await;
    release.store("ConfigMap", "bodies", "short", r#"{"text":"{{ .NodeName }}"}"#).await;
    let values = node_mode(json!({
        "instanceMetadataURL": imds.url(),
        "jsonLogging": true,
        "emitKubernetesEvents": true,
        "taintNode": true,
        "excludeFromLoadBalancers": true,
        "webhookURL": "http://127.0.0.1:1/loses",
        "webhookURLSecretName": "webhook",
        "webhookTemplate": "loses",
        "webhookTemplateConfigMapName": "bodies",
        "webhookTemplateConfigMapKey": "short",
        "config": {
            "pod_rule": [{"selector": "app=spared", "rule": "skip"}],
            "notify": [{"format": "slack", "url_secret": {"name": "slack", "key": "url"}}],
        },
    }));
    release.apply(&values).await;
    let [pod] = release.rolled_out().await.try_into().unwrap();
    let account = lab.account_of(&pod).await;
    for (name, node) in [("free", &own), ("spared", &own), ("held", &own), ("elsewhere", &other)] {
        lab.pod(name).on(node).grace(2).create().await;
    }
    lab.hold("held").await;

    let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    let trial = PatchParams::default().dry_run();
    let cordon_as = async |account: &Account, node: &TestNode| {
        let nodes = Api::<Node>::all(account.client().await);
        nodes.patch(&node.name, &trial, &cordon).await.map(drop).map_err(|error| error.to_string())
    };
    eventually("the policy refuses a write to another node", async || {
        cordon_as(&account, &other).await.is_err_and(|error| error.contains("only its own node"))
    })
    .await;
    assert_eq!(cordon_as(&account, &own).await, Ok(()));
    let unbound = lab.sign_in(release.name.clone(), Value::Null).await;
    assert!(cordon_as(&unbound, &own).await.unwrap_err().contains("token of a pod"));
    let pods = Api::<Pod>::namespaced(account.client().await, &lab.name);
    let refusal = pods.delete("elsewhere", &DeleteParams::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("only its own node"), "{refusal}");
    eventually("the refusals are on record", async || {
        !account.requests_to("delete", "pods").is_empty()
    })
    .await;

    // A new token starts a trail without them.
    let account = lab.account_of(&pod).await;
    let lifeboat = release.lifeboat(&pod, &account).await.start().await;
    imds.spot("terminate", 15);
    lifeboat.logged("drained").await;
    assert!(own.view().await.cordoned);
    assert_eq!(
        lab.kubelets.remaining_on(&own),
        [pod["metadata"]["name"].as_str().unwrap(), "spared"]
    );
    assert!(slack.received(1).await[0].text.contains(&own.name));
    assert_eq!(webhook.received(1).await[0].json(), json!({"text": own.name}));
    assert_allowed(&account, &[("patch", "nodes"), ("create", "pods/eviction")]).await;
}

#[tokio::test]
async fn the_replicas_elect_a_leader_that_drains_awaits_volumes_and_completes_the_hook() {
    let (lab, aws) = (Lab::exclusive().await, Aws::start());
    lab.plane.start_controllers();
    tokio::join!(linux_node(&lab, "a"), linux_node(&lab, "b"));
    let release = Release::new(&lab, "lifeboat");
    let values = queue_mode(json!({
        "queueURL": aws.queue_url(),
        "awsEndpoint": aws.url(),
        "jsonLogging": true,
        "emitKubernetesEvents": true,
        "config": {"queue": {"volume_wait": 600}},
    }));
    release.apply(&values).await;
    let pods = release.rolled_out().await;
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
    let account = lab.account_of(&pods[0]).await;
    let mut replicas = Vec::new();
    for (pod, role) in pods.iter().zip(["leading", "standing by"]) {
        let replica = release.lifeboat(pod, &account).await.env("PROBES_SERVER_PORT", "0").spawn();
        replica.logged(role).await;
        let address = replica.logged("listening").await.field("address");
        for probe in ["livenessProbe", "readinessProbe"] {
            let path = pod["spec"]["containers"][0][probe]["httpGet"]["path"].as_str().unwrap();
            let url = format!("http://{address}{path}");
            eventually_some(probe, async || {
                Page::get(&url).await.filter(|page| page.status == 200)
            })
            .await;
        }
        replicas.push(replica);
    }

    let ending = lab.node_of(&aws.add(Instance::default()), "ending", |_| {}).await;
    let spot = lab.node_of(&aws.add(Instance::default()), "spot", |_| {}).await;
    lab.pod("database").on(&ending).spec("volumes", volumes("chart")).create().await;
    let attachment = attach(&lab, &ending, "chart").await;
    let agent = lab.pod("agent").on(&ending).owned_by("DaemonSet");
    agent.spec("volumes", volumes("chart-agent")).create().await;
    attach(&lab, &ending, "chart-agent").await;
    lab.pod("held").on(&spot).grace(2).create().await;
    lab.hold("held").await;
    let hook = aws.terminating(&ending.instance);
    aws.send(messages::hook(&hook));
    aws.send(messages::aged(messages::spot(&spot.instance), 105));

    tokio::join!(lab.kubelets.gone("database"), lab.kubelets.gone("held"));
    assert!(aws.is_waiting(&hook));
    lab.delete(&attachment).await;
    aws.continued(&hook).await;
    let expected = [
        ("create", "leases"),
        ("get", "leases"),
        ("update", "leases"),
        ("get", "persistentvolumeclaims"),
        ("watch", "volumeattachments"),
    ];
    assert_allowed(&account, &expected).await;
}
