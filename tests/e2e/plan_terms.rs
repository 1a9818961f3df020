//! `lifeboat plan` judges each pod on the daemon's terms, and can ask the API server too.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::join_all;
use lab::{
    ApiProxy, Canned, Dialect, Https, Launcher, NODE_MODE_RIGHTS, Receiver, eventually_some,
    scratch_dir,
};
use serde_json::{Value, json};

use crate::commands::{says, text};
use crate::plan::{items, named, plan, run, texts};
use crate::scene::Scene;

/// The names of the pods that have this risk.
fn at_risk<'a>(plan: &'a Value, code: &str) -> Vec<&'a str> {
    let risks = items(&plan["nodes"][0]["risks"]).iter().filter(|risk| risk["code"] == code);
    let pods = risks.flat_map(|risk| items(&risk["pods"]));
    let mut names: Vec<_> =
        pods.map(|pod| pod.as_str().unwrap().split_once('/').unwrap().1).collect();
    names.sort();
    names
}

fn pod<'a>(plan: &'a Value, name: &str) -> &'a Value {
    named(&plan["nodes"][0]["pods"], name)
}

#[tokio::test]
async fn it_plans_for_a_spot_warning_unless_told_of_another_kind() {
    let scene = Scene::new().await;
    let pods = [
        scene.pod("bare").unmanaged(),
        scene.pod("done").owned_by("Job").phase("Succeeded"),
        scene.pod("job").owned_by("Job"),
        scene.pod("ruled").annotation("team", "data"),
        scene.pod("shipper").owned_by("DaemonSet").annotation("lifeboat/drain", "last"),
        scene.pod("static").mirror(),
    ];
    join_all(pods.map(|pod| pod.create())).await;
    let file = scratch_dir("plan").join("lifeboat.toml");
    let rule = "kinds = [\"scale-in\"]\nannotation_selector = \"team=data\"\nrule = \"skip\"";
    std::fs::write(&file, format!("[[pod_rule]]\n{rule}\n")).unwrap();
    let common = [&scene.node.name, "--config", file.to_str().unwrap()];

    for (args, kind, outcomes, lost) in [
        (&[][..], "spot", "evict evict evict evict evict skip", &["bare", "job"][..]),
        (
            &["--kind", "scale-in"],
            "scale-in",
            "evict evict evict skip evict skip",
            &["bare", "job"],
        ),
        (&["--kind", "rebalance"], "rebalance", "skip evict skip evict skip skip", &[]),
    ] {
        let plan = plan(&scene.account, &[&common, args].concat()).await;
        assert_eq!(plan["options"]["kind"], kind);
        assert_eq!(texts(&plan["nodes"][0]["pods"], "outcome").join(" "), outcomes, "{kind}");
        assert_eq!(at_risk(&plan, "lost-work"), lost, "{kind}");
        assert_eq!(pod(&plan, "job")["losesWork"], !lost.is_empty());
    }
    let check = [&scene.node.name, "--check", "--ignore-risk", "single-replica"];
    let (code, output) = run(&scene.account, &check).await;
    assert_eq!(code, 3);
    says(&output, &["lost-work", "its work is lost", "kind spot"]);
    let (code, output) = run(&scene.account, &[&check[..], &["--kind=rebalance"]].concat()).await;
    assert!(code == 0 && output.contains("no deadline"), "{output}");
}

#[tokio::test]
async fn it_flags_a_pod_that_needs_longer_than_it_would_get_or_might_get_no_sigterm() {
    let scene = Scene::new().await;
    let slow = |name| scene.pod(name).grace(90);
    let pods = [
        slow("broker"),
        slow("declared").annotation("lifeboat/stop-time", "90s"),
        slow("free"),
        slow("greedy").annotation("lifeboat/stop-time", "200s"),
        slow("late").annotation("lifeboat/drain", "last"),
        slow("quorum").annotation("lifeboat/drain", "evict-only"),
        slow("waiting").annotation("lifeboat/drain", "wait"),
    ];
    join_all(pods.map(|pod| pod.create())).await;
    join_all(["broker", "declared", "quorum"].map(|app| scene.lab.hold(app))).await;

    let spot = plan(&scene.account, &[&scene.node.name]).await;
    let gets = items(&spot["nodes"][0]["pods"]).iter().map(|pod| pod["getsSeconds"].clone());
    assert_eq!(gets.collect::<Value>(), json!([63, 90, 90, 118, 73, 0, 73]));
    assert_eq!(at_risk(&spot, "too-little-time"), ["broker", "greedy", "late", "waiting"]);
    assert_eq!(at_risk(&spot, "evict-only"), ["quorum"]);
    let messages = texts(&spot["nodes"][0]["risks"], "message").join("\n");
    says(&messages, &["and has 63 s if it stays held", "no SIGTERM", "200 s to stop"]);

    let hook = plan(&scene.account, &[&scene.node.name, "--kind=scale-in", "--deadline=10m"]).await;
    assert!(at_risk(&hook, "too-little-time").is_empty());
}

#[tokio::test]
async fn a_held_pod_gets_from_the_daemon_what_the_plan_said() {
    let scene = Scene::new().await;
    scene.pod("broker").grace(90).annotation("lifeboat/stop-time", "10s").create().await;
    scene.lab.hold("broker").await;
    let plan = plan(&scene.account, &[&scene.node.name, "--deadline=22s"]).await;
    let planned = pod(&plan, "broker")["getsSeconds"].as_i64().unwrap();

    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 22);
    let given = scene.kubelet().told_to_stop("broker").await.grace;
    assert!((planned - 3..=planned).contains(&given), "{given} of {planned}");
}

#[tokio::test]
async fn asking_the_server_shows_a_webhook_that_refuses_and_evicts_nothing() {
    let scene = Scene::new().await;
    let (lab, node) = (&scene.lab, scene.node.name.as_str());
    tokio::join!(
        scene.pod("agent").owned_by("DaemonSet").create(),
        scene.held_pod("db"),
        scene.pod("kafka").create(),
        scene.pod("web").create(),
    );
    // It answers with no review, and so fails closed.
    let receiver = Receiver::start(Dialect::Json);
    let https = Https::before(&receiver, lab);
    let roots = BASE64_STANDARD.encode(std::fs::read(&https.roots).unwrap());
    let webhook = lab.create(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": lab.name},
        "webhooks": [{
            "name": "kafka.example.com",
            "clientConfig": {"url": https.url, "caBundle": roots},
            "rules": [{
                "apiGroups": [""], "apiVersions": ["v1"],
                "operations": ["CREATE"], "resources": ["pods/eviction"],
            }],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.name}},
            "matchConditions": [{"name": "kafka", "expression": "request.name == 'kafka'"}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
        }],
    }));
    let webhook = webhook.await;

    assert_eq!(pod(&plan(&scene.account, &[node]).await, "kafka")["outcome"], "evict");
    assert!(receiver.requests().is_empty());
    let asked = eventually_some("the webhook is in force", async || {
        let plan = plan(&scene.account, &[node, "--ask-server"]).await;
        (at_risk(&plan, "eviction-refused") == ["kafka"]).then_some(plan)
    });
    let asked = asked.await;
    lab.delete(&webhook).await;
    let answers = items(&asked["nodes"][0]["pods"]).iter().map(|it| it["server"]["answer"].clone());
    assert_eq!(answers.collect::<Value>(), json!([null, "held", "refused", "allowed"]));
    assert_eq!(pod(&asked, "kafka")["outcome"], "may-block");
    says(&texts(&asked["nodes"][0]["risks"], "message").join("\n"), &["kafka.example.com"]);
    assert_eq!(receiver.requests()[0].json()["request"]["dryRun"], true);
    scene.keeps_serving("web").await;
    assert_eq!(scene.kubelet().remaining_on(&scene.node), ["agent", "db", "kafka", "web"]);
}

#[tokio::test]
async fn a_server_that_cannot_be_asked_is_not_taken_to_agree() {
    let scene = Scene::new().await;
    scene.pod("web").create_many(40).await;
    let rights = NODE_MODE_RIGHTS.iter().filter(|right| right.1 != "pods/eviction");
    let reader = scene.lab.account(&Vec::from_iter(rights.copied())).await;
    let asked = plan(&reader, &[&scene.node.name, "--ask-server"]).await;
    assert_eq!(at_risk(&asked, "eviction-unchecked").len(), 40);
    assert!(at_risk(&asked, "eviction-refused").is_empty());

    let proxy = ApiProxy::start(&scene.account);
    proxy.answer("/eviction", Canned::Status(503, "ServiceUnavailable"), usize::MAX);
    let launcher = Launcher::default().env("KUBECONFIG", proxy.kubeconfig());
    let args = ["plan", &scene.node.name, "--ask-server", "--check"];
    says(&text(launcher.args(&args), 3).await, &["eviction-unchecked", "40 pods"]);
    // Three tries each, for 16 failures and the 7 that were in flight.
    assert!(proxy.count("/eviction") <= 3 * 23);
}
