//! Requests that wait for an admission webhook.

use lab::FailurePolicy::Ignore;
use lab::{EVICTIONS, NODE_UPDATES, StuckWebhook, secs};
use serde_json::json;

use super::{told_within, within};
use crate::scene::Scene;

#[tokio::test]
async fn an_eviction_outwaits_a_dead_webhook() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let _webhook = StuckWebhook::dead(&scene.lab, &[EVICTIONS], 15, Ignore).await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    told_within(&scene.lab, "web", secs(35)).await;
    scene.eviction_answered("web", 201).await;
    assert_eq!(scene.account.evictions_of("web"), [201]);
}

#[tokio::test]
async fn a_cordon_outwaits_a_dead_webhook() {
    let scene = Scene::new().await;
    let _lifeboat = scene.lifeboat().start().await;
    let webhook = StuckWebhook::dead(&scene.lab, &[NODE_UPDATES], 15, Ignore).await;
    scene.distant_spot_notice();

    webhook.has_held(1).await;
    within(secs(35), "the node is cordoned", scene.node.cordoned()).await;
}

/// Sixteen at a time, these would take 70 s.
async fn a_hundred_pods_wait_together(has_budget: bool) {
    let scene = Scene::new().await;
    scene.pod("web").create_many(100).await;
    if has_budget {
        scene.lab.budget("web", json!({"minAvailable": 0})).await;
    }
    let webhook = StuckWebhook::dead(&scene.lab, &[EVICTIONS], 10, Ignore).await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    told_within(&scene.lab, "web", secs(60)).await;
    assert!(webhook.most_held() >= 40, "only {} were in flight at once", webhook.most_held());
}

#[tokio::test]
async fn latency_raises_the_number_in_flight() {
    a_hundred_pods_wait_together(false).await;
}

#[tokio::test]
async fn latency_raises_the_number_in_flight_under_one_generous_budget() {
    a_hundred_pods_wait_together(true).await;
}

#[tokio::test]
async fn a_limit_that_is_set_stays_a_cap() {
    let scene = Scene::new().await;
    scene.pod("web").create_many(12).await;
    let webhook = StuckWebhook::slow(&scene.lab, &[EVICTIONS], secs(3)).await;
    let _lifeboat = scene.lifeboat().env("MAX_EVICTIONS_IN_FLIGHT", "4").start().await;
    scene.distant_spot_notice();

    scene.left_with(&[]).await;
    assert_eq!(webhook.most_held(), 4);
}

#[tokio::test]
async fn evictions_that_hang_in_one_namespace_do_not_hold_up_another() {
    let scene = Scene::new().await;
    let other = scene.lab.namespace("other").await;
    scene.pod("stuck").create_many(48).await;
    // Their last call is later, so they are not first in line.
    scene.pod("healthy").in_namespace(&other).grace(5).create_many(5).await;
    let webhook = StuckWebhook::blocking(&scene.lab, &[EVICTIONS]).await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    webhook.has_held(1).await;
    told_within(&scene.lab, "healthy", secs(11)).await;
    assert!(scene.kubelet().is_serving("stuck-0"));
}
