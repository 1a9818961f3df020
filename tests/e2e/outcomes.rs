//! What is said of each pod, and the record of an interruption.

use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use lab::{
    Daemon, Dialect, EVENT_RIGHTS, Launcher, Page, Receiver, eventually, eventually_some, paths,
};
use serde_json::{Value, json};

use crate::pod_rules::{RULE, succeed};
use crate::scene::Scene;
use crate::webhooks::{target, types, with_settings};

const PAGES: &str = "phases = ['failed']";
const RECORD: &str = "interruption record";

fn with_metrics(launcher: Launcher) -> Launcher {
    launcher.enable(&["ENABLE_PROMETHEUS_SERVER"]).env("PROMETHEUS_SERVER_PORT", "0")
}

async fn counts(lifeboat: &Daemon, lines: &[&str]) {
    let url = format!("http://{}/metrics", lifeboat.logged("listening").await.field("address"));
    for line in lines {
        let line = format!("lifeboat_{line}\n");
        eventually(&line, async || Page::get(&url).await.is_some_and(|it| it.body.contains(&line)))
            .await;
    }
}

async fn events(scene: &Scene, namespace: &str, fields: &str, count: usize) -> Vec<Event> {
    let api = Api::<Event>::namespaced(scene.lab.client.clone(), namespace);
    eventually_some(&format!("{count} Events have {fields}"), async || {
        let found = api.list(&ListParams::default().fields(fields)).await.unwrap().items;
        (found.len() >= count).then_some(found)
    })
    .await
}

/// Whatever was to be posted or written has been by then.
async fn stop(lifeboat: &Daemon) {
    lifeboat.signal("TERM");
    lifeboat.exited().await;
}

/// Each pod's name and outcome.
pub fn fates(outcomes: &Value) -> Vec<String> {
    let word = |it: &Value, key: &str| it[key].as_str().unwrap().to_owned();
    let all = outcomes.as_array().unwrap().iter();
    all.map(|it| format!("{} {}", word(it, "name"), word(it, "outcome"))).collect()
}

fn records(receiver: &Receiver) -> Vec<Value> {
    let all = receiver.posts().into_iter().map(|post| post.json()["data"].clone());
    all.filter(|data| data["record"] == true).collect()
}

#[tokio::test]
async fn every_channel_names_the_same_casualties() {
    let scene = Scene::new().await;
    scene.lab.grant(&scene.account, EVENT_RIGHTS).await;
    let (budget, job, ..) = tokio::join!(
        scene.held_pod("held"),
        // With the usual grace, the notice would begin at their last call.
        scene.pod("job").grace(5).owned_by("Job").create(),
        scene.pod("bare").grace(5).unmanaged().create(),
        scene.pod("kept").annotation(RULE, "skip").create(),
        scene.pod("agent").owned_by("DaemonSet").create(),
        scene.pod("web").grace(5).create(),
    );
    let [pager, chat, machine] =
        [Dialect::Slack, Dialect::Slack, Dialect::CloudEvents].map(Receiver::start);
    let settings = [
        target("slack", &pager, PAGES),
        target("slack", &chat, ""),
        target("cloudevents", &machine, ""),
    ];
    let launcher = with_metrics(with_settings(scene.lifeboat(), &settings.concat()));
    let lifeboat = launcher.enable(&["EMIT_KUBERNETES_EVENTS"]).start().await;
    scene.imds.spot("terminate", 30);

    for text in [&pager.received(1).await[0].text, &chat.received(2).await[1].text] {
        for words in ["held was deleted past", "job was cut", "bare was cut", "kept was skipped"] {
            assert!(text.contains(words), "{words}: {text}");
        }
        assert!(!["got out", "/web", "/agent"].iter().any(|it| text.contains(it)), "{text}");
    }
    counts(
        &lifeboat,
        &[
            r#"interruptions_total{instance_type="m6i.large",kind="spot",zone="us-east-1a"} 1"#,
            r#"casualties_total{outcome="cut-short"} 2"#,
            r#"casualties_total{outcome="skipped"} 1"#,
            r#"pod_outcomes_total{outcome="skipped"} 2"#,
            r#"pod_outcomes_total{outcome="evicted"} 1"#,
            r#"drains_total{outcome="drained"} 1"#,
        ],
    )
    .await;
    stop(&lifeboat).await;
    assert_eq!((pager.posts().len(), chat.posts().len()), (1, 2));
    assert_eq!(types(&machine), ["noticed", "failed", "finished"]);

    let ([record], [line]) = (&records(&machine)[..], &lifeboat.lines(RECORD)[..]) else {
        panic!("{}", lifeboat.output())
    };
    let expected = [
        "bare cut-short",
        "held deleted-past-budget",
        "job cut-short",
        "kept skipped",
        "agent skipped",
        "web evicted",
    ];
    assert_eq!(fates(&record["outcomes"]), expected);
    assert_eq!(record["outcomes"][1]["budget"], budget["metadata"]["name"]);
    assert!(record["nodeAgeSeconds"].is_u64() && record["casualties"] == 4, "{record}");
    assert_eq!(line.field("pods"), record["outcomes"].to_string());
    let facts = ["kind", "instance_type", "zone"].map(|name| line.field(name));
    assert_eq!(facts, ["spot", "m6i.large", "us-east-1a"]);

    let warnings = events(&scene, &scene.lab.name, "reason=PodCasualty", 4).await;
    let kinds = warnings.iter().map(|it| it.involved_object.kind.as_deref().unwrap());
    assert_eq!(Vec::from_iter(kinds), ["Pod", "ReplicaSet", "Job", "ReplicaSet"]);
    let owner = &job["metadata"]["ownerReferences"][0];
    assert_eq!(warnings[2].involved_object.uid.as_deref(), owner["uid"].as_str());

    let drain = format!("reason=CordonAndDrain,involvedObject.name={}", scene.node.name);
    let agent = "reason=PodEviction,involvedObject.name=agent";
    for (namespace, fields, words) in
        [("default", &*drain, "not every pod got out"), (&scene.lab.name, agent, "not evicted")]
    {
        let message = events(&scene, namespace, fields, 1).await.remove(0).message.unwrap();
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test]
async fn a_job_that_is_waited_for_pages_nobody() {
    let (scene, pager) = (Scene::new().await, Receiver::start(Dialect::Slack));
    scene.pod("job").owned_by("Job").annotation(RULE, "wait").create().await;
    let launcher = with_settings(scene.lifeboat(), &target("slack", &pager, PAGES));
    let launcher = launcher.enable(&["ENABLE_ASG_LIFECYCLE_DRAINING"]);
    let lifeboat = launcher.env("NODE_TERMINATION_GRACE_PERIOD", "2").start().await;
    scene.imds.target_state("Terminated");

    lifeboat.logged("the drain is late").await;
    succeed(&scene.lab, "job").await;
    let pods = lifeboat.logged(RECORD).await.field("pods");
    assert_eq!(fates(&serde_json::from_str(&pods).unwrap()), ["job finished"]);
    stop(&lifeboat).await;
    assert!(pager.posts().is_empty());
}

#[tokio::test]
async fn a_page_is_followed_by_how_it_ended() {
    let check = async |shuts_down: bool, expected: [&str; 3]| {
        let (scene, pager) = (Scene::new().await, Receiver::start(Dialect::CloudEvents));
        let budget = scene.held_pod("held").await;
        let launcher = with_settings(scene.lifeboat(), &target("cloudevents", &pager, PAGES));
        let launcher = launcher.enable(&["ENABLE_ASG_LIFECYCLE_DRAINING"]);
        let launcher = launcher.env("SHUTDOWN_GRACE_PERIOD", "1s");
        let lifeboat = launcher.env("NODE_TERMINATION_GRACE_PERIOD", "2").start().await;
        scene.imds.target_state("Terminated");

        assert_eq!(pager.received(1).await[0].json()["data"]["outcome"], "late");
        if shuts_down {
            lifeboat.signal("TERM");
        } else {
            scene.lab.delete(&budget).await;
        }
        let end = pager.received(2).await[1].json()["data"].clone();
        let outcome = end["outcome"].as_str().unwrap();
        assert_eq!([&types(&pager)[1], outcome, &fates(&end["outcomes"])[0]], expected);
        assert_eq!(lifeboat.logged(RECORD).await.field("outcome"), outcome);
    };
    tokio::join!(
        check(false, ["finished", "drained", "held evicted"]),
        check(true, ["failed", "late", "held left"]),
    );
}

#[tokio::test]
async fn node_mode_records_a_stuck_drain_while_its_machine_still_runs() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    let lifeboat = scene.lifeboat().env("LAST_CALL", "off").start().await;
    let deadline = scene.imds.spot("terminate", 15);

    let line = lifeboat.logged(RECORD).await;
    assert!(jiff::Timestamp::now() < deadline);
    assert_eq!([line.field("outcome"), line.field("casualties")], ["late", "1"]);
}

#[tokio::test]
async fn a_dry_run_says_so_and_names_the_pods_that_would_be_held() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    let [nth, chat] = [Dialect::Json, Dialect::Slack].map(Receiver::start);
    let launcher = with_settings(scene.lifeboat(), &target("slack", &chat, ""));
    let lifeboat = launcher.env("WEBHOOK_URL", nth.url()).enable(&["DRY_RUN"]).start().await;
    scene.distant_spot_notice();

    let (post, held) = (&nth.received(1).await[0], scene.logged_name("held"));
    let text = post.json()["text"].as_str().unwrap().to_owned();
    assert!(text.starts_with("[dry run] [NTH]") && text.ends_with(&held), "{text}");
    assert_eq!(post.headers["lifeboat-dry-run"], "true");
    let text = &chat.received(2).await[1].text;
    assert!(text.contains("not fully drained") && text.contains(&held), "{text}");
    assert_eq!(lifeboat.logged("dry run: pod would not get out").await.field("pod"), held);
}

#[tokio::test]
async fn a_spot_warning_after_a_rebalances_drain_is_posted_and_recorded() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let [nth, machine] = [Dialect::Json, Dialect::CloudEvents].map(Receiver::start);
    let launcher = with_settings(scene.lifeboat(), &target("cloudevents", &machine, ""));
    let launcher = with_metrics(launcher).env("WEBHOOK_URL", nth.url());
    let lifeboat = launcher.enable(&["ENABLE_REBALANCE_DRAINING"]).start().await;
    scene.imds.rebalance();
    machine.received(2).await;
    scene.distant_spot_notice();

    assert!(nth.received(2).await[1].text.contains("SPOT_ITN"));
    scene.imds.polled(paths::SPOT, 2).await;
    let once =
        [r#"pod_outcomes_total{outcome="evicted"} 1"#, r#"drains_total{outcome="drained"} 1"#];
    counts(&lifeboat, &once).await;
    stop(&lifeboat).await;
    assert_eq!(types(&machine), ["noticed", "finished", "noticed", "finished"]);
    let told = records(&machine).into_iter().map(|it| json!([it["kind"], fates(&it["outcomes"])]));
    let expected = json!([["rebalance", ["web evicted"]], ["spot", ["web evicted"]]]);
    assert_eq!((Value::from_iter(told), lifeboat.lines(RECORD).len()), (expected, 2));
}

#[tokio::test]
async fn every_format_names_the_cluster() {
    use Dialect::*;
    let scene = Scene::new().await;
    let receivers = [Slack, Teams, Discord, CloudEvents, Json, Json].map(Receiver::start);
    let formats = ["slack", "teams", "discord", "cloudevents"].into_iter().zip(&receivers);
    let mut settings: String = formats.map(|(format, to)| target(format, to, "")).collect();
    settings += &target("template", &receivers[4], "template = '[\"{{ .ClusterName }}\"]'");
    let launcher = with_settings(scene.lifeboat(), &settings).env("CLUSTER_NAME", "shop-prod");
    let lifeboat = launcher.env("WEBHOOK_URL", receivers[5].url()).start().await;
    scene.distant_spot_notice();

    for receiver in &receivers {
        let post = &receiver.received(1).await[0];
        assert!(post.text.contains("shop-prod"), "{}", post.text);
        assert!(!post.headers.contains_key("lifeboat-dry-run"));
    }
    assert_eq!(lifeboat.logged(RECORD).await.field("cluster"), "shop-prod");
}
