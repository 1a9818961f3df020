//! Drains that could loop or wait for ever, and pods that could be overlooked.

use futures::future::join_all;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use lab::{
    Account, Daemon, EvictionWebhook, Lab, Maintenance, TestNode, eventually, eventually_some,
    holds_for, paths, secs,
};
use serde_json::{Value, json};

use crate::pod_rules::RULE;
use crate::pod_terms::{EARLY, SLACK, nth_pod_of, pods_of, told_of};
use crate::scene::Scene;

/// Waits until the log names this pod as one that did not leave.
pub async fn reported_as_left(lifeboat: &Daemon, lab: &Lab, pod: &str) {
    let name = format!("{}/{pod}", lab.name);
    eventually(&format!("{pod} is reported as left"), async || {
        lifeboat.lines("pod did not leave").iter().any(|line| line.field("pod") == name)
    })
    .await;
}

/// When the API server received the first eviction of this pod.
pub async fn first_asked(account: &Account, pod: &str) -> Timestamp {
    eventually_some(&format!("{pod} is asked to leave"), async || {
        let evictions = account.requests_to("create", "pods/eviction");
        evictions.iter().find(|request| request.name == pod).map(|request| request.at)
    })
    .await
}

/// Binds a new pod to a Node whatever its marks, and waits until it has been evicted.
pub async fn lands_and_leaves(lab: &Lab, account: &Account, node: &TestNode, pod: &str) {
    lab.pod(pod).on(node).submit().await;
    let what = format!("{pod} is evicted");
    eventually(&what, async || account.evictions_of(pod).contains(&201)).await;
}

async fn gone_by(lab: &Lab, pod: &Value) -> Timestamp {
    let time = &lab.refresh(pod).await["metadata"]["deletionTimestamp"];
    time.as_str().expect("a terminating pod").parse().unwrap()
}

#[tokio::test]
async fn pods_that_keep_landing_cost_two_evictions_each_and_are_then_left_and_reported() {
    let scene = Scene::new().await;
    scene.pod("pinned").deploy(3).await;
    let originals = scene.kubelet().remaining_on(&scene.node);
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    join_all(originals.iter().map(|pod| scene.eviction_answered(pod, 201))).await;
    lifeboat.logged("drained").await;
    lifeboat.logged("pod did not leave").await;
    holds_for(secs(5), "no pod is replaced a third time", async || {
        pods_of(&scene.lab, "pinned").len() <= 3 * 3
    })
    .await;
    let evictions = scene.account.requests_to("create", "pods/eviction");
    assert!(evictions.len() <= 2 * 3, "{evictions:#?}");
}

#[tokio::test]
async fn a_restart_does_not_send_a_pod_that_keeps_landing_round_for_ever() {
    let scene = Scene::new().await;
    scene.pod("pinned").deploy(1).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();
    reported_as_left(&lifeboat, &scene.lab, &nth_pod_of(&scene.lab, "pinned", 3).await).await;
    scene.phase("drained").await;

    lifeboat.kill();
    let _lifeboat = scene.lifeboat().start().await;
    holds_for(secs(8), "the restart costs two more evictions at most", async || {
        pods_of(&scene.lab, "pinned").len() <= 3 + 2
    })
    .await;
}

#[tokio::test]
async fn a_held_wave_lets_the_next_one_start_after_fifteen_seconds() {
    let scene = Scene::new().await;
    let (budget, _) =
        tokio::join!(scene.held_pod("storage"), scene.pod("user").critical().create());
    let lifeboat = scene.lifeboat().start().await;
    let notice = Timestamp::now();
    scene.imds.schedule(&[&Maintenance::new("instance-stop")]);

    let held = first_asked(&scene.account, "storage").await;
    let next = first_asked(&scene.account, "user").await;
    assert!((notice + secs(15)..held + secs(15) + SLACK).contains(&next), "{held}, then {next}");
    scene.kubelet().gone("user").await;
    scene.lab.delete(&budget).await;
    assert_eq!(lifeboat.logged("drained").await.field("evicted"), "2");
}

#[tokio::test]
async fn an_eviction_that_a_webhook_makes_a_dry_run_is_a_hold_and_is_tried_again() {
    let scene = Scene::new().await;
    scene.pod("vm").create().await;
    let webhook = EvictionWebhook::keeping(&scene.lab, &["vm"]).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    assert_eq!(lifeboat.logged("pod is held").await.field("pod"), scene.logged_name("vm"));
    eventually("it is asked again", async || scene.account.evictions_of("vm").len() >= 2).await;
    assert_eq!(scene.account.evictions_of("vm")[..2], [201, 201]);
    assert!(scene.kubelet().is_serving("vm") && lifeboat.lines("drained").is_empty());

    webhook.release("vm");
    scene.kubelet().gone("vm").await;
    let drained = lifeboat.logged("drained").await;
    assert_eq!(["evicted", "deleted", "left"].map(|name| drained.field(name)), ["1", "0", "0"]);
}

#[tokio::test]
async fn a_pod_whose_evictions_stay_dry_runs_gets_its_last_call() {
    let scene = Scene::new().await;
    scene.pod("vm").grace(20).create().await;
    let _webhook = EvictionWebhook::keeping(&scene.lab, &["vm"]).await;
    let lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 45);

    scene.eviction_answered("vm", 201).await;
    let stop = scene.kubelet().told_to_stop("vm").await;
    assert!((deadline - secs(20 + 5) - EARLY..deadline).contains(&stop.at), "{stop:?}, {deadline}");
    let drained = lifeboat.logged("drained").await;
    assert_eq!(["evicted", "deleted", "left"].map(|name| drained.field(name)), ["0", "1", "0"]);
}

#[tokio::test]
async fn every_pod_under_a_closed_budget_costs_one_attempt_and_one_annotation() {
    const BROKERS: usize = 20;
    let scene = Scene::new().await;
    scene.pod("broker").create_many(BROKERS).await;
    scene.lab.hold("broker").await;
    let _lifeboat = scene.lifeboat().start().await;
    let notice = Timestamp::now();
    scene.distant_spot_notice();

    for broker in scene.kubelet().remaining_on(&scene.node) {
        scene.eviction_answered(&broker, 429).await;
    }
    let patches = || scene.account.requests_to("patch", "pods/status").len();
    eventually("each is told", async || patches() >= BROKERS).await;
    scene.imds.polled(paths::SPOT, 8).await;
    assert_eq!(patches(), BROKERS);

    // One pod stands for the rest when the budget is first listed, and then on the slow timer.
    let evictions = scene.account.requests_to("create", "pods/eviction");
    let retries = 2 + Timestamp::now().duration_since(notice).as_secs() as usize / 8;
    assert!(evictions.len() <= BROKERS + retries, "{evictions:#?}");
}

#[tokio::test]
async fn a_terminating_pod_in_a_terminal_phase_got_out_although_its_object_stays() {
    let scene = Scene::new().await;
    let pods = join_all(["clean", "killed"].map(|pod| scene.pod(pod).grace(1).create())).await;
    scene.kubelet().pause(&scene.node);
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    for (pod, phase) in pods.iter().zip(["Succeeded", "Failed"]) {
        let name = pod["metadata"]["name"].as_str().unwrap();
        scene.kubelet().told_to_stop(name).await;
        let ended = Patch::Merge(json!({"status": {"phase": phase}}));
        scene.lab.api_for(pod).patch_status(name, &PatchParams::default(), &ended).await.unwrap();
    }
    let drained = lifeboat.logged("drained").await;
    assert_eq!(["evicted", "left"].map(|name| drained.field(name)), ["2", "0"]);
    assert!(lifeboat.lines("pod did not leave").is_empty());
    assert_eq!(scene.kubelet().remaining_on(&scene.node), ["clean", "killed"]);
}

#[tokio::test]
async fn a_pod_that_lands_after_the_drain_leaves_too_even_across_a_restart() {
    let scene = Scene::new().await;
    let lands = async |pod| lands_and_leaves(&scene.lab, &scene.account, &scene.node, pod).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();
    scene.phase("drained").await;

    lands("late").await;
    lands("later").await;
    scene.left_with(&[]).await;
    scene.phase("drained").await;

    lifeboat.kill();
    scene.pod("unseen").create().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.eviction_answered("unseen", 201).await;
    scene.kubelet().gone("unseen").await;
    lands("last").await;
}

#[tokio::test]
async fn a_held_pod_that_lands_after_the_drain_is_told_and_gets_its_last_call() {
    let scene = Scene::new().await;
    let elsewhere = scene.lab.node("b").await;
    scene.lab.pod("peer").label("app", "held").on(&elsewhere).create().await;
    scene.lab.hold("held").await;
    let lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 60);
    scene.phase("drained").await;

    // No budget holds a pod that is still pending, so it is bound only once it runs.
    let pod = scene.lab.pod("held").grace(20).spec("schedulerName", json!("nobody")).submit().await;
    let running = Patch::Merge(json!({"status": {
        "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
    }}));
    let pods = scene.lab.api_for(&pod);
    pods.patch_status("held", &PatchParams::default(), &running).await.unwrap();
    scene
        .lab
        .create(json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": "held", "namespace": scene.lab.name},
            "target": {"name": scene.node.name},
        }))
        .await;

    assert_eq!(told_of(&scene.lab, &pod, "spot").await, Some(deadline.to_string()));
    scene.eviction_answered("held", 429).await;
    lifeboat.logged("last call: deleted a held pod").await;
    let stop = scene.kubelet().told_to_stop("held").await;
    assert!((deadline - secs(20 + 5) - EARLY..deadline).contains(&stop.at), "{stop:?}, {deadline}");
}

#[tokio::test]
async fn a_spot_notice_shortens_the_grace_period_of_a_pod_that_is_already_terminating() {
    let scene = Scene::new().await;
    let slow = |name| scene.pod(name).grace(3600).lingers();
    let (evicted, deleted, exempt) = tokio::join!(
        slow("evicted").create(),
        slow("deleted").create(),
        slow("exempt").annotation(RULE, "evict-only").create(),
    );
    scene.lab.delete(&deleted).await;
    let lifeboat = scene.lifeboat().enable(&["ENABLE_REBALANCE_DRAINING"]).start().await;
    scene.imds.rebalance();
    for pod in ["evicted", "deleted", "exempt"] {
        assert_eq!(scene.kubelet().told_to_stop(pod).await.grace, 3600);
    }
    // The API server counts a shorter period from the first delete, which this puts well back.
    scene.imds.polled(paths::SPOT, 5).await;
    let deadline = scene.imds.spot("terminate", 120);

    for pod in [&evicted, &deleted] {
        let shortened = async || Some(gone_by(&scene.lab, pod).await).filter(|it| *it <= deadline);
        let gone_by = eventually_some("its grace period ends by the deadline", shortened).await;
        assert!(gone_by >= deadline - secs(5), "{gone_by} for {deadline}");
    }
    scene.imds.polled(paths::SPOT, 2).await;
    assert!(gone_by(&scene.lab, &exempt).await > deadline);
    assert_eq!(scene.account.requests_to("delete", "pods").len(), 2);
    assert!(lifeboat.lines("last call: deleted a held pod").is_empty());
}
