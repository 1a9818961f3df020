//! `lifeboat drain` comes to an end, and says what became of each pod.

use futures::future::join_all;
use lab::{ApiProxy, Canned};
use serde_json::{Value, json};

use crate::commands::{ended, json_in, results, says, text};
use crate::plan::{items, named, texts};
use crate::scene::Scene;

async fn with_every_kind_of_pod() -> Scene {
    let scene = Scene::new().await;
    let pods = [
        scene.pod("agent").owned_by("DaemonSet").annotation("lifeboat/drain", "last"),
        scene.pod("db"),
        scene.pod("done").owned_by("Job").phase("Succeeded"),
        scene.pod("job").owned_by("Job"),
        scene.pod("web"),
    ];
    join_all(pods.map(|pod| pod.create())).await;
    scene.lab.hold("db").await;
    scene
}

/// Last call comes 35 s before the deadline.
const REHEARSAL: &str = "drain --ignore-daemonsets --deadline 39s";

#[tokio::test]
async fn each_pod_has_one_outcome_in_json() {
    let scene = with_every_kind_of_pod().await;
    let node = &results(scene.command(REHEARSAL), 0).await["nodes"][0];
    let outcomes = ["skipped", "deleted-past-budget", "finished", "cut-short", "evicted"];
    assert_eq!(texts(&node["pods"], "outcome"), outcomes, "{node}");
    assert_eq!((&node["result"], &node["casualties"]), (&json!("drained"), &json!(2)));
    assert_eq!(texts(&node["evicted"], "name"), ["done", "job", "web"]);
    assert!(named(&node["pods"], "db")["budget"].as_str().unwrap().starts_with("db-"));
    assert!(texts(&node["pods"], "reason").iter().all(|reason| !reason.is_empty()));
    assert!(texts(&node["pods"], "time").iter().all(|it| it.parse::<jiff::Timestamp>().is_ok()));

    assert!(scene.kubelet().is_serving("agent"));
    // The one patch is the condition that comes before last call.
    assert_eq!(scene.account.requests_to("patch", "pods/status").len(), 1);
}

#[tokio::test]
async fn the_text_names_each_casualty_and_does_not_say_drained() {
    let scene = with_every_kind_of_pod().await;
    let output = text(scene.command(REHEARSAL), 0).await;
    for (verb, pod) in [
        ("skipped", "agent"),
        ("deleted past its budget", "db"),
        ("finished", "done"),
        ("cut short", "job"),
        ("evicted", "web"),
    ] {
        says(&output, &[&format!("  {verb} {}: ", scene.logged_name(pod))]);
    }
    says(&output, &["with 2 casualties", "(casualty, budget db-"]);
    assert!(!output.contains("drained"), "{output}");
}

#[tokio::test]
async fn a_pod_that_would_only_come_back_is_left() {
    let scene = Scene::new().await;
    scene.pod("pinned").deploy(1).await;
    let node = &results(scene.command("drain"), 0).await["nodes"][0];
    let left = items(&node["pods"]).iter().filter(|pod| pod["outcome"] == "left");
    let left: Value = left.cloned().collect();
    assert_eq!(texts(&left, "name"), texts(&node["left"], "name"), "{node}");
    assert!(items(&left).len() == 1 && node["casualties"] == 1, "{node}");
    assert!(scene.kubelet().is_serving(texts(&left, "name")[0]));
    assert!(scene.account.requests_to("create", "pods/eviction").len() <= 2);
}

#[tokio::test]
async fn a_storage_pod_leaves_once_its_critical_user_has() {
    let scene = Scene::new().await;
    let (budget, _) =
        tokio::join!(scene.held_pod("storage"), scene.pod("user").critical().create());
    let drain = scene.command("drain -o json").spawn();
    scene.kubelet().gone("user").await;
    scene.lab.delete(&budget).await;

    let node = &json_in(&ended(&drain, 0).await)["nodes"][0];
    assert_eq!(texts(&node["pods"], "outcome"), ["evicted", "evicted"]);
    assert_eq!((&node["result"], &node["casualties"]), (&json!("drained"), &json!(0)));
}

#[tokio::test]
async fn a_node_that_stops_being_ready_is_not_waited_for_a_week() {
    let scene = Scene::new().await;
    scene.pod("slow").grace(7 * 24 * 3600).lingers().create().await;
    let drain = scene.command("drain -o json").spawn();
    drain.printed("/slow: evicted").await;
    scene.kubelet().pause(&scene.node);
    scene.node.set_ready("Unknown").await;

    let node = &json_in(&ended(&drain, 0).await)["nodes"][0];
    assert_eq!(texts(&node["pods"], "outcome"), ["left"]);
    assert_eq!(node["casualties"], 1);
}

#[tokio::test]
async fn a_pod_that_a_flag_deletes_is_reported_so() {
    let scene = Scene::new().await;
    tokio::join!(scene.held_pod("db"), scene.pod("web").create());
    let node = &results(scene.command("drain --disable-eviction"), 0).await["nodes"][0];
    assert_eq!(texts(&node["deleted"], "name"), ["db", "web"]);
    says(texts(&node["pods"], "reason")[0], &["no budget consulted"]);
}

#[tokio::test]
async fn no_wait_returns_only_once_a_pod_is_seen_to_stop() {
    let scene = Scene::new().await;
    scene.pod("slow").grace(600).lingers().create().await;
    let proxy = ApiProxy::start(&scene.account);
    proxy.answer("/eviction", Canned::Status(201, "Created"), 1);
    let drain = scene.command("drain --no-wait").env("KUBECONFIG", proxy.kubeconfig());
    let node = &results(drain, 0).await["nodes"][0];
    assert_eq!((&node["result"], &node["casualties"]), (&json!("stopping"), &json!(0)));
    assert_eq!(texts(&node["evicted"], "name"), ["slow"]);
    assert_eq!(scene.account.evictions_of("slow"), [201]);
}
