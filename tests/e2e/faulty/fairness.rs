//! API Priority and Fairness refuses what it has no seat for.

use std::time::Duration;

use lab::{EVICTIONS, LimitResponse, StuckWebhook, secs};

use super::told_within;
use crate::scene::Scene;

#[tokio::test]
async fn three_seats_are_used_with_few_refusals_and_none_is_taken_for_a_budgets() {
    const PODS: usize = 120;
    let scene = Scene::new().await;
    scene.pod("web").create_many(PODS).await;
    scene.held_pod("held").await;
    let webhook = StuckWebhook::slow(&scene.lab, &[EVICTIONS], Duration::from_millis(100)).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.lab.three_seats(&scene.account, LimitResponse::Reject).await;
    scene.imds.spot("terminate", 120);

    told_within(&scene.lab, "web", secs(60)).await;
    assert!(webhook.most_held() <= 3, "{} seats", webhook.most_held());
    let refusals = scene.account.requests().iter().filter(|request| request.code == 429).count();
    assert!(refusals < 2 * PODS, "{refusals} refusals");
    assert!(scene.kubelet().is_serving("held"));
    assert!(scene.account.requests_to("delete", "pods").is_empty());
    for line in lifeboat.lines("pod is held") {
        let is_held = line.field("pod") == scene.logged_name("held");
        assert!(is_held || !line.field("reason").contains("budget"), "{line:?}");
    }
}
