//! What an urgent deadline does to held pods and to grace periods.

use jiff::{SignedDuration, Timestamp};
use lab::{Maintenance, holds_for, secs};
use serde_json::json;

use crate::scene::{Scene, stragglers};

/// The last call of a pod with this grace period.
fn last_call(deadline: Timestamp, grace: i64) -> Timestamp {
    deadline - SignedDuration::from_secs(grace.min(60) + 5)
}

#[tokio::test]
async fn a_held_pod_serves_until_last_call_and_then_gets_its_grace_period() {
    let scene = Scene::new().await;
    scene.pod("held").grace(3).lingers().create().await;
    scene.lab.hold("held").await;
    let lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 15);

    let stop = scene.kubelet().told_to_stop("held").await;
    assert!(stop.at >= last_call(deadline, 3), "{stop:?} for {deadline}");
    assert_eq!(stop.grace, 3);
    assert!(stop.disruption.is_some());
    assert!(scene.account.evictions_of("held").contains(&429));

    let line = lifeboat.logged("last call: deleted a held pod").await;
    assert_eq!(line.field("pod"), scene.logged_name("held"));
    lifeboat.logged("drained").await;
    assert_eq!(scene.account.requests_to("delete", "pods").len(), 1);
}

#[tokio::test]
async fn a_long_grace_period_brings_last_call_forward_by_a_minute_at_most() {
    let scene = Scene::new().await;
    scene.pod("held").grace(3600).create().await;
    scene.lab.hold("held").await;
    let _lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 70);

    let stop = scene.kubelet().told_to_stop("held").await;
    assert!(stop.at >= last_call(deadline, 3600), "{stop:?} for {deadline}");
    assert!((50..=65).contains(&stop.grace), "{stop:?}");
}

#[tokio::test]
async fn a_pod_with_two_budgets_gets_last_call() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    scene.lab.budget("held", json!({"minAvailable": 0})).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 38);

    lifeboat.logged("last call: deleted a held pod").await;
    scene.left_with(&[]).await;
}

#[tokio::test]
async fn a_grace_period_is_shortened_to_fit_an_urgent_deadline() {
    let scene = Scene::new().await;
    scene.pod("slow").grace(3600).create().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 120);

    let stop = scene.kubelet().told_to_stop("slow").await;
    assert!((60..120).contains(&stop.grace), "{stop:?}");
}

#[tokio::test]
async fn a_grace_period_is_never_shortened_to_nothing() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 2);

    assert!(scene.kubelet().told_to_stop("web").await.grace > 0);
}

#[tokio::test]
async fn a_deadline_already_past_permits_only_ordinary_evictions() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    scene.pod("web").grace(45).create().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", -10);

    assert_eq!(scene.kubelet().told_to_stop("web").await.grace, 45);
    scene.eviction_answered("held", 429).await;
    scene.keeps_serving("held").await;
}

#[tokio::test]
async fn an_advisory_never_bypasses_a_budget_or_shortens_a_grace_period() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    scene.pod("web").grace(3600).create().await;
    let lifeboat = scene.lifeboat().env("NODE_TERMINATION_GRACE_PERIOD", "2").start().await;
    let imminent =
        Maintenance { not_before: lab::from_now(10), ..Maintenance::new("system-reboot") };
    scene.imds.schedule(&[&imminent]);

    assert_eq!(scene.kubelet().told_to_stop("web").await.grace, 3600);
    lifeboat.logged("the drain is late").await;
    scene.keeps_serving("held").await;
}

#[tokio::test]
async fn last_call_can_be_turned_off() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    scene.pod("web").grace(3600).create().await;
    let lifeboat = scene.lifeboat().env("LAST_CALL", "off").start().await;
    scene.imds.spot("terminate", 6);

    assert_eq!(scene.kubelet().told_to_stop("web").await.grace, 3600);
    lifeboat.logged("the drain is late").await;
    stragglers(&lifeboat, 1).await;
    holds_for(secs(1), "the pod serves", async || scene.kubelet().is_serving("held")).await;
}

#[tokio::test]
async fn a_spot_notice_brings_its_deadline_to_a_drain_in_flight() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    let lifeboat = scene.lifeboat().enable(&["ENABLE_REBALANCE_DRAINING"]).start().await;
    scene.imds.rebalance();
    scene.eviction_answered("held", 429).await;

    let deadline = scene.imds.spot("terminate", 38);
    assert!(scene.kubelet().told_to_stop("held").await.at >= last_call(deadline, 30));
    lifeboat.logged("drained").await;
    assert_eq!(lifeboat.lines("draining").len(), 1);
}
