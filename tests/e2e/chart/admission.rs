//! The admission policy, which confines each node's token.

use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use lab::{Imds, Maintenance, NODE_MODE_RIGHTS};

use super::manifests::kustomized;
use super::*;

const POLICY: &str = "ValidatingAdmissionPolicy";

/// What the server says to a write: nothing if it is allowed.
type Verdict = Option<String>;

fn verdict<T>(result: kube::Result<T>) -> Verdict {
    result.err().map(|error| error.to_string())
}

#[track_caller]
fn assert_refused(verdict: &Verdict, words: &str) {
    assert!(verdict.as_ref().is_some_and(|it| it.contains(words)), "{verdict:?}, not {words}");
}

async fn try_patch(account: &Account, node: &TestNode, patch: Value) -> Verdict {
    let nodes = Api::<Node>::all(account.client().await);
    verdict(nodes.patch(&node.name, &PatchParams::default().dry_run(), &Patch::Merge(patch)).await)
}

async fn try_cordon(account: &Account, node: &TestNode) -> Verdict {
    try_patch(account, node, json!({"spec": {"unschedulable": true}})).await
}

async fn kept_from(account: &Account, other: &TestNode) {
    eventually("the policy refuses a write to another node", async || {
        try_cordon(account, other).await.is_some_and(|error| error.contains("only its own node"))
    })
    .await;
}

/// An account's token for a new pod, which is on no node unless it is given one.
async fn token_of(lab: &Lab, account: &Value, name: &str, node: Option<&TestNode>) -> Account {
    let pod = lab.pod(name).spec("serviceAccountName", account.clone());
    let pod = match node {
        Some(node) => pod.on(node),
        None => pod.spec("nodeSelector", json!({"lab/name": "nowhere"})),
    };
    lab.account_of(&pod.submit().await).await
}

async fn service_account(lab: &Lab, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": lab.name});
    lab.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
    json!(name)
}

/// An Event as NTH and Lifeboat write them.
fn event(name: &str, host: &TestNode, kind: &str, about: &str, namespace: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": namespace},
        "involvedObject": {"kind": kind, "name": about, "namespace": namespace},
        "source": {"component": NTH, "host": host.name},
    })
}

async fn try_record(account: &Account, event: Value) -> Verdict {
    let namespace = event["metadata"]["namespace"].as_str().unwrap();
    let events = Api::<Event>::namespaced(account.client().await, namespace);
    verdict(events.create(&PostParams::default(), &serde_json::from_value(event).unwrap()).await)
}

#[tokio::test]
async fn it_is_installed_wherever_it_can_work_unless_the_values_say_otherwise() {
    let create = |create| json!({"admissionPolicy": {"create": create}});
    let no_rbac = json!({"rbac": {"create": false, "grantedElsewhere": true}});
    for (version, values, installed) in [
        ("1.30.0", node_mode(json!({})), true),
        ("v1.30.0-eks-036c24b", node_mode(json!({"admissionPolicy": null})), true),
        ("1.29.9", node_mode(json!({})), false),
        ("1.29.9", node_mode(create(json!(true))), true),
        ("1.34", node_mode(create(json!(false))), false),
        ("1.34", node_mode(create(json!("false"))), false),
        ("1.34", node_mode(no_rbac.clone()), false),
        ("1.34", node_mode(with(no_rbac, create(json!(true)))), true),
        ("1.34", queue_mode(json!({})), false),
    ] {
        let chart = Rendered::for_kubernetes(version, "lifeboat", values.clone()).await;
        for kind in [POLICY, "ValidatingAdmissionPolicyBinding"] {
            assert_eq!(chart.all(kind).len(), usize::from(installed), "{version}: {values}");
        }
    }
}

#[tokio::test]
async fn a_token_may_make_lifeboats_marks_and_events_and_no_other_change() {
    let lab = Lab::shared().await;
    let (own, other) = tokio::join!(linux_node(&lab, "own"), lab.node("other"));
    let dedicated = json!({"key": "dedicated", "value": "vault", "effect": "NoSchedule"});
    own.patch(json!({"spec": {"taints": [dedicated]}})).await;
    let release = Release::new(&lab, "lifeboat");
    release.apply(&node_mode(json!({}))).await;
    let [pod] = release.rolled_out().await.try_into().unwrap();
    let account = lab.account_of(&pod).await;
    kept_from(&account, &other).await;

    let labels = |labels| json!({"metadata": {"labels": labels}});
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "gone"});
    let claim = json!({"marks": {"taints": [{"key": "dedicated"}]}}).to_string();
    let softer = with(dedicated.clone(), json!({"effect": "PreferNoSchedule"}));
    for (patch, words) in [
        (labels(json!({"pool": "vault"})), "no label but its own"),
        (labels(json!({"kubernetes.io/hostname": null})), "no label but its own"),
        (json!({"metadata": {"ownerReferences": [owner]}}), "no owner"),
        (json!({"metadata": {"finalizers": ["example.com/stay"]}}), "finalizer"),
        (json!({"spec": {"podCIDR": "10.0.0.0/8", "podCIDRs": ["10.0.0.0/8"]}}), "only the cordon"),
        (json!({"spec": {"taints": null}}), "no taint but its own"),
        (json!({"spec": {"taints": [softer]}}), "no taint but its own"),
        (json!({"metadata": {"annotations": {"lifeboat/case": claim}}}), "no taint but its own"),
    ] {
        assert_refused(&try_patch(&account, &own, patch).await, words);
    }

    lab.pod("here").on(&own).create().await;
    lab.pod("there").on(&other).create().await;
    let pods = Api::<Pod>::namespaced(account.client().await, &lab.name);
    let trial = PatchParams::default().dry_run();
    let try_status = async |name, patch: Value| {
        verdict(pods.patch_status(name, &trial, &Patch::Strategic(patch)).await)
    };
    let condition =
        |kind, status| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
    assert_eq!(try_status("here", condition("DisruptionTarget", "True")).await, None);
    for (name, patch, words) in [
        ("there", condition("DisruptionTarget", "True"), "only its own node"),
        ("here", condition("Ready", "False"), "only a pod's DisruptionTarget"),
        ("here", json!({"status": {"podIP": "10.0.0.9"}}), "only a pod's DisruptionTarget"),
        ("here", json!({"metadata": {"annotations": {"a": "b"}}}), "only a pod's DisruptionTarget"),
        ("here", labels(json!({"app": "there"})), "no label but its own"),
    ] {
        assert_refused(&try_status(name, patch).await, words);
    }

    let about = |name, host, kind, about| event(name, host, kind, about, &lab.name);
    assert_eq!(try_record(&account, about("ours", &own, "Pod", "here")).await, None);
    let casualty = |event| with(event, json!({"reason": "PodCasualty"}));
    assert_eq!(try_record(&account, casualty(about("lost", &own, "Job", "train"))).await, None);
    for forged in [
        casualty(about("forged", &own, "Node", &other.name)),
        casualty(about("forged", &other, "Job", "train")),
        about("forged", &other, "Pod", "there"),
        about("forged", &own, "Node", &other.name),
        about("forged", &own, "Deployment", "web"),
        with(
            about("forged", &own, "Pod", "here"),
            json!({"source": {"component": "kubelet", "host": own.name}}),
        ),
    ] {
        assert_refused(&try_record(&account, forged).await, "only its own Events");
    }
    lab.create(about("theirs", &other, "Pod", "there")).await;
    let events = Api::<Event>::namespaced(account.client().await, &lab.name);
    let repeat = Patch::Merge(json!({"count": 2, "source": {"host": own.name}}));
    assert_eq!(verdict(events.patch("ours", &trial, &repeat).await), None);
    assert_refused(&verdict(events.patch("theirs", &trial, &repeat).await), "only its own Events");
}

#[tokio::test]
async fn renamed_manifests_confine_their_own_pods_and_let_them_mark_and_unmark_a_node() {
    let lab = Lab::shared().await;
    let (own, other) = tokio::join!(linux_node(&lab, "own"), lab.node("other"));
    let dedicated = json!({"key": "dedicated", "effect": "NoSchedule"});
    own.patch(json!({"spec": {"taints": [dedicated]}})).await;
    let placed = json!([
        {"op": "remove", "path": "/spec/minReadySeconds"},
        {"op": "add", "path": "/spec/template/spec/nodeSelector/lab~1name", "value": lab.name},
        {"op": "add", "path": "/spec/template/metadata/labels/lab~1name", "value": lab.name},
    ]);
    let overlay = json!({
        "resources": ["../deploy/node"],
        "namespace": lab.name,
        "namePrefix": format!("{}-", lab.name),
        "nameSuffix": "-imds",
        "patches": [{"target": {"kind": "DaemonSet"}, "patch": placed.to_string()}],
    });
    for mut object in kustomized(&overlay.to_string()).0 {
        // kustomize gives these a namespace too, which kubectl ignores.
        if object["kind"].as_str().unwrap().starts_with(POLICY) {
            object["metadata"]["namespace"] = Value::Null;
        }
        lab.create(object).await;
    }
    let release = Release { lab: &lab, name: "lifeboat".into() };
    let [pod] = release.rolled_out().await.try_into().unwrap();
    kept_from(&lab.account_of(&pod).await, &other).await;

    // Neither another program with the same rights, nor one with every right, is taken for Lifeboat.
    for (name, rights) in [("peer", NODE_MODE_RIGHTS), ("admin", &[("*", "*", "*")])] {
        let bystander =
            token_of(&lab, &service_account(&lab, name).await, name, Some(&other)).await;
        lab.grant(&bystander, rights).await;
        assert_eq!(try_cordon(&bystander, &own).await, None, "{name}");
    }
    // Nor is the account that has the name which the manifests gave up, as queue mode's does.
    let queue = lab.account(NODE_MODE_RIGHTS).await;
    let subject = json!({"kind": "ServiceAccount", "name": "lifeboat", "namespace": "kube-system"});
    lab.create(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": format!("{}-queue", lab.name)},
        "roleRef": {"kind": "ClusterRole", "name": "system:controller:node-controller"},
        "subjects": [subject],
    }))
    .await;
    lab.grant(&queue, &[("", "serviceaccounts", "impersonate")]).await;
    let file = kube::config::Kubeconfig::read_from(queue.kubeconfig()).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &kube::config::KubeConfigOptions::default())
            .await
            .unwrap();
    config.auth_info.impersonate = Some("system:serviceaccount:kube-system:lifeboat".into());
    let nodes = Api::<Node>::all(config.try_into().unwrap());
    let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    eventually("that account may cordon any node", async || {
        nodes.patch(&other.name, &PatchParams::default().dry_run(), &cordon).await.is_ok()
    })
    .await;

    // The policy was rendered without these settings, as it is for an overlay that adds them.
    let (imds, account) = (Imds::start(&own.instance).await, lab.account_of(&pod).await);
    let launcher = release.lifeboat(&pod, &account).await.on_node(&own, &imds);
    let launcher = launcher.env("CORDON_TAINT", "example.com/leaving=yes");
    let switches =
        ["JSON_LOGGING", "TAINT_NODE", "EXCLUDE_FROM_LOAD_BALANCERS", "EMIT_KUBERNETES_EVENTS"];
    let lifeboat = launcher.enable(&switches).start().await;
    let before = own.view().await;
    let reboot = Maintenance::new("system-reboot");
    imds.schedule(&[&reboot]);
    lifeboat.logged("drained").await;
    let marked = own.view().await;
    assert!(marked.taints.len() == 3 && marked.labels.len() > before.labels.len(), "{marked:?}");
    imds.cancel(&reboot);
    own.until("the marks are gone", |node| {
        node.taints == before.taints && node.labels == before.labels
    })
    .await;
    eventually("an Event is recorded", async || {
        !account.requests_to("create", "events").is_empty()
    })
    .await;
    let requests = account.requests();
    assert!(requests.iter().all(|request| ![403, 422].contains(&request.code)), "{requests:?}");
}

#[tokio::test]
async fn a_pod_of_nth_that_outlives_the_upgrade_is_confined_and_can_do_its_work() {
    let lab = Lab::shared().await;
    let own = linux_node(&lab, "own").await;
    let release = Release::new(&lab, "spot");
    release.try_apply(NTH_CHART, &json!({}), &[]).await.unwrap();
    let [pod] = release.rolled_out().await.try_into().unwrap();
    let (account, other) = tokio::join!(lab.account_of(&pod), lab.node("other"));
    release
        .apply(&node_mode(json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}})))
        .await;
    kept_from(&account, &other).await;

    // NTH patches its labels and the cordon, and writes a whole Node for a taint.
    let nodes = Api::<Node>::all(account.client().await);
    let taint = json!({"key": format!("{NTH}/spot-itn"), "value": "id", "effect": "NoSchedule"});
    let out = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"});
    for (label, taints) in [(json!("id"), json!([taint, out])), (Value::Null, Value::Null)] {
        let balancers = "node.kubernetes.io/exclude-from-external-load-balancers";
        let labels = json!({format!("{NTH}/event-id"): label, balancers: label});
        let patch =
            json!({"metadata": {"labels": labels}, "spec": {"unschedulable": !label.is_null()}});
        let mut node =
            nodes.patch(&own.name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
        node.spec.as_mut().unwrap().taints = serde_json::from_value(taints).unwrap();
        node.metadata.resource_version = None;
        nodes.replace(&own.name, &PostParams::default(), &node).await.unwrap();
    }
    assert_eq!(
        try_record(&account, event(&own.name, &own, "Node", &own.name, "default")).await,
        None
    );
    lab.pod("web").on(&own).create().await;
    let pods = Api::<Pod>::namespaced(account.client().await, &lab.name);
    pods.evict("web", &kube::api::EvictParams::default()).await.unwrap();
    lab.kubelets.gone("web").await;
}

#[tokio::test]
async fn only_an_explicit_value_confines_a_shared_account_whole_or_a_token_that_names_no_node() {
    let lab = Lab::shared().await;
    let (own, other) = tokio::join!(linux_node(&lab, "own"), lab.node("other"));
    let name = service_account(&lab, "shared").await;
    let release = Release::new(&lab, "lifeboat");
    let values = node_mode(json!({"serviceAccount": {"create": false, "name": name}}));
    release.apply(&values).await;
    let [pod] = release.rolled_out().await.try_into().unwrap();
    kept_from(&lab.account_of(&pod).await, &other).await;

    let replica = format!("{}-queue-5d8f7c9b4-x2x7z", release.name);
    let replica = token_of(&lab, &name, &replica, Some(&own)).await;
    // This is the kind of token that Kubernetes 1.29 gave every pod.
    let older = token_of(&lab, &name, &format!("{}-older", release.name), None).await;
    assert_eq!(try_cordon(&replica, &other).await, None);
    assert_eq!(try_cordon(&older, &own).await, None);

    release.apply(&with(values, json!({"admissionPolicy": {"create": true}}))).await;
    kept_from(&replica, &other).await;
    assert_refused(&try_cordon(&older, &own).await, "token of a pod on a node");
}
