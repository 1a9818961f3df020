//! Pods that a disruption budget holds.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use lab::{Maintenance, eventually, secs};
use serde_json::json;

use crate::scene::{Scene, stragglers};

#[tokio::test]
async fn a_deployment_moves_to_another_node_within_its_budget() {
    let scene = Scene::new().await;
    scene.lab.pod("web").ready_after(secs(1)).deploy(4).await;
    scene.lab.budget("web", json!({"maxUnavailable": 1})).await;
    let spare = scene.lab.node("spare").await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    lifeboat.logged("drained").await;
    eventually("all four have moved", async || scene.kubelet().remaining_on(&spare).len() == 4)
        .await;
    assert_eq!(scene.kubelet().pods().len(), 8, "no replacement landed on the doomed node");
    assert!(scene.account.requests_to("delete", "pods").is_empty());
    let evictions = scene.account.requests_to("create", "pods/eviction");
    assert!(evictions.len() <= 20, "{evictions:#?}");
}

#[tokio::test]
async fn a_held_pod_is_named_and_holds_up_no_other() {
    let scene = Scene::new().await;
    let budget = scene.held_pod("held").await;
    scene.pod("free").create_many(5).await;
    let lifeboat = scene.lifeboat().env("NODE_TERMINATION_GRACE_PERIOD", "6").start().await;
    scene.imds.schedule(&[&Maintenance::new("instance-stop")]);

    scene.left_with(&["held"]).await;
    lifeboat.logged("the drain is late").await;
    let report = stragglers(&lifeboat, 1).await;
    let (_, reason) = report.iter().find(|(pod, _)| *pod == scene.logged_name("held")).unwrap();
    assert!(reason.contains(budget["metadata"]["name"].as_str().unwrap()), "{reason}");

    scene.lab.delete(&budget).await;
    lifeboat.logged("drained").await;
    scene.left_with(&[]).await;
}

#[tokio::test]
async fn a_held_pod_is_not_retried_while_its_budget_stays_the_same() {
    let scene = Scene::new().await;
    let budget = scene.held_pod("held").await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    // The times are the API server's, so it does not matter how late this test looks.
    let tries = || scene.account.requests_to("create", "pods/eviction");
    eventually("only the slow timer brings a retry", async || {
        let tries = tries();
        let after_a_pause = tries.windows(2).position(|pair| pair[1].at >= pair[0].at + secs(8));
        // On a busy machine the first try can precede the list of budgets, which earns a second.
        assert!(after_a_pause.map_or(tries.len(), |index| index + 1) <= 2, "{tries:#?}");
        after_a_pause.is_some()
    })
    .await;

    // That timer has just begun again, so it cannot be what brings the next.
    let (budgets, name) = (scene.lab.api_for(&budget), budget["metadata"]["name"].as_str());
    let open = Patch::Merge(json!({"spec": {"minAvailable": 0}}));
    budgets.patch(name.unwrap(), &PatchParams::default(), &open).await.unwrap();
    eventually("the budget opens", async || {
        let status = &scene.lab.refresh(&budget).await["status"];
        status["observedGeneration"] == 2
    })
    .await;
    let opened = Timestamp::now();
    scene.eviction_answered("held", 201).await;
    let accepted = tries().into_iter().find(|request| request.code == 201).unwrap();
    assert!(accepted.at <= opened + secs(3), "{accepted:?} for a budget open by {opened}");
}

#[tokio::test]
async fn a_budget_that_no_controller_has_seen_holds_its_pod() {
    let scene = Scene::in_lab(lab::Lab::private().await).await;
    scene.pod("web").create().await;
    let budget = scene.lab.unobserved_budget("web", json!({"minAvailable": 0})).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    scene.eviction_answered("web", 429).await;
    scene.keeps_serving("web").await;
    scene.lab.delete(&budget).await;
    lifeboat.logged("drained").await;
}

#[tokio::test]
async fn a_pod_with_two_budgets_is_held_until_one_goes() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    scene.lab.budget("web", json!({"minAvailable": 0})).await;
    let second = scene.lab.budget("web", json!({"minAvailable": 0})).await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    scene.eviction_answered("web", 500).await;
    scene.keeps_serving("web").await;
    scene.lab.delete(&second).await;
    lifeboat.logged("drained").await;
    scene.eviction_answered("web", 201).await;
}

#[tokio::test]
async fn a_spent_budget_does_not_hold_pods_that_are_not_ready() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let limit = json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    scene.lab.budget("web", limit).await;
    let starting = scene.pod("starting").label("app", "web");
    starting.ready_after(secs(600)).submit().await;
    scene.pod("lost").label("app", "web").phase("Unknown").create().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    scene.left_with(&["web"]).await;
    scene.keeps_serving("web").await;
}

#[tokio::test]
async fn a_held_pod_that_someone_else_deletes_ends_the_drain() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();
    scene.eviction_answered("held", 429).await;

    scene.kubelet().finish("held").await;
    lifeboat.logged("drained").await;
}
