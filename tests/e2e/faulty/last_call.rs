//! Last call comes in time, whatever else is slow and however many pods are held.

use std::time::Duration;

use futures::{StreamExt, stream};
use lab::{EVICTIONS, Lab, NODE_UPDATES, Operation, StuckWebhook, TestNode, Wire, secs};

use super::given_grace;
use crate::scene::Scene;

async fn last_call_passes(hanging: Operation) {
    let scene = Scene::new().await;
    scene.pod("held").grace(8).create().await;
    scene.lab.hold("held").await;
    let _lifeboat = scene.lifeboat().start().await;
    let webhook = StuckWebhook::blocking(&scene.lab, &[hanging]).await;
    let deadline = scene.imds.spot("terminate", 20);

    given_grace(&scene.lab, "held", 8, deadline).await;
    assert!(webhook.most_held() > 0, "nothing hung");
}

#[tokio::test]
async fn an_eviction_that_hangs_does_not_delay_its_pods_last_call() {
    last_call_passes(EVICTIONS).await;
}

#[tokio::test]
async fn a_cordon_that_hangs_does_not_delay_last_call() {
    last_call_passes(NODE_UPDATES).await;
}

#[tokio::test]
async fn a_condition_that_hangs_does_not_delay_last_call() {
    last_call_passes(("UPDATE", "pods/status")).await;
}

async fn each_with_a_closed_budget(lab: &Lab, node: &TestNode, count: usize, grace: u64) {
    let held = async |index| {
        let name = format!("held-{index}");
        lab.pod(&name).on(node).grace(grace).create().await;
        lab.hold(&name).await;
    };
    stream::iter(0..count).for_each_concurrent(16, held).await;
}

#[tokio::test]
async fn evictions_under_many_closed_budgets_leave_room_for_last_call() {
    let (scene, crowd) = tokio::join!(Scene::new(), Lab::shared());
    each_with_a_closed_budget(&scene.lab, &scene.node, 10, 20).await;
    each_with_a_closed_budget(&crowd, &scene.node, 50, 3).await;
    // With slow refusals, a few pods keep as many requests in flight as thousands would.
    let _webhook = StuckWebhook::slow(&crowd, &[EVICTIONS], secs(10)).await;
    let _lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 38);

    given_grace(&scene.lab, "held", 20, deadline).await;
    given_grace(&crowd, "held", 3, deadline).await;
}

async fn far_pods_get_their_grace(count: usize, round_trip: Duration, cap: Option<&str>) {
    let scene = Scene::new().await;
    scene.pod("held").grace(3).create_many(count).await;
    scene.lab.hold("held").await;
    let wire = Wire::start(&scene.account);
    let mut launcher = scene.lifeboat().over(&wire);
    if let Some(cap) = cap {
        launcher = launcher.env("MAX_EVICTIONS_IN_FLIGHT", cap);
    }
    let _lifeboat = launcher.start().await;
    wire.delay(round_trip);
    let deadline = scene.imds.spot("terminate", 35);

    given_grace(&scene.lab, "held", 3, deadline).await;
}

#[tokio::test]
async fn many_held_pods_far_away_all_get_their_grace() {
    far_pods_get_their_grace(100, secs(1), None).await;
}

/// Two at a time, their last calls take 12 s, so they must begin early.
#[tokio::test]
async fn last_call_begins_early_enough_for_the_latency_and_the_cap() {
    far_pods_get_their_grace(40, Duration::from_millis(300), Some("2")).await;
}
