//! What is read follows the work, not the cluster's size.

use lab::{Account, ApiRequest, Lab, Maintenance, TestNode, eventually, holds_for, secs};
use serde_json::json;

use super::{RECOVERY, within};
use crate::scene::Scene;

/// Whether its reply grows with the cluster. A list of one only asks for the current version.
pub fn reads_everything(request: &ApiRequest) -> bool {
    ["list", "watch"].contains(&request.verb.as_str())
        && !request.uri.contains("/namespaces/")
        && request.parameter("fieldSelector").is_none()
        && request.parameter("limit").is_none_or(|limit| limit != "1")
}

/// Checks the reads of a drain that a budget holds.
pub async fn assert_scoped(account: &Account) {
    let resources = ["pods", "poddisruptionbudgets"];
    let are_watched = async || resources.iter().all(|it| !account.open_watches(it).is_empty());
    eventually("pods and budgets are watched", are_watched).await;
    let mut wide = account.requests();
    wide.retain(|it| resources.contains(&it.resource.as_str()) && reads_everything(it));
    assert!(wide.is_empty(), "{:#?}", Vec::from_iter(wide.iter().map(|it| &it.uri)));
}

/// Has `announce` give notice of maintenance that is weeks off, under which two pods stay.
pub async fn assert_waiting_holds_no_pod_watch(
    lab: &Lab,
    account: &Account,
    node: &TestNode,
    announce: impl FnOnce(),
) {
    lab.pod("plain").on(node).create().await;
    lab.pod("job").on(node).owned_by("Job").create().await;
    lab.pod("held").on(node).create().await;
    let budget = lab.unobserved_budget("held", json!({"minAvailable": 1})).await;
    announce();
    lab.kubelets.gone("plain").await;

    let is_unwatched = async || account.open_watches("pods").is_empty();
    within(RECOVERY, "no pod is watched", eventually("no pod is watched", is_unwatched)).await;
    holds_for(secs(3), "no pod is watched", is_unwatched).await;
    assert!(lab.kubelets.is_serving("job") && lab.kubelets.is_serving("held"));
    lab.delete(&budget).await;
}

#[tokio::test]
async fn a_drain_reads_only_its_node_its_pods_and_their_namespaces_budgets() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    scene.eviction_answered("held", 429).await;
    assert_scoped(&scene.account).await;
    assert!(!scene.account.requests().iter().any(reads_everything));
}

#[tokio::test]
async fn maintenance_that_is_weeks_off_holds_no_pod_watch() {
    let scene = Scene::new().await;
    let _lifeboat = scene.lifeboat().env("NODE_TERMINATION_GRACE_PERIOD", "2").start().await;
    let announce = || scene.imds.schedule(&[&Maintenance::new("instance-stop")]);
    assert_waiting_holds_no_pod_watch(&scene.lab, &scene.account, &scene.node, announce).await;

    scene.distant_spot_notice();
    scene.left_with(&[]).await;
}
