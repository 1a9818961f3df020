//! Somebody else writes the Node, or deletes it.

use std::time::{Duration, Instant};

use lab::{Daemon, Wire, eventually, holds_for, secs};
use serde_json::json;
use tokio::time::sleep;

use super::{RECOVERY, given_grace, told_within, within};
use crate::scene::{SPOT_TAINT, Scene};

const THEIR_TAINT: &str = "example.com/theirs";

/// Runs `claims` while a controller acts over and over.
async fn beside(controller: impl AsyncFn(), claims: impl Future<Output = ()>) {
    let acting = async {
        loop {
            controller().await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! { () = claims => {}, () = acting => {} }
}

fn blames_another_writer(lifeboat: &Daemon) -> bool {
    lifeboat.complaints().iter().any(|line| line.mentions("another writer"))
}

fn assert_few_patches(scene: &Scene, since: Instant) {
    let patches = scene.account.requests_to("patch", "nodes").len() as u64;
    let seconds = since.elapsed().as_secs();
    assert!(patches <= 15 + 2 * seconds, "{patches} patches in {seconds} s");
}

/// At this distance the Node has always changed by the time that a patch arrives.
async fn drains_beside_a_restless_controller(scene: &Scene, taints: bool) -> (Wire, Daemon) {
    scene.pod("web").create().await;
    scene
        .node
        .patch(json!({"spec": {"taints": [{"key": THEIR_TAINT, "effect": "NoSchedule"}]}}))
        .await;
    let wire = Wire::start(&scene.account);
    let lifeboat = scene.lifeboat().over(&wire).env("TAINT_NODE", taints.to_string()).start().await;
    wire.delay(Duration::from_millis(400));

    let began = Instant::now();
    let touch = async || {
        let annotations = json!({"example.com/seen": format!("{:?}", began.elapsed())});
        scene.node.patch(json!({"metadata": {"annotations": annotations}})).await;
    };
    beside(touch, async {
        scene.distant_spot_notice();
        told_within(&scene.lab, "web", RECOVERY).await;
        within(RECOVERY, "the node is cordoned", scene.node.cordoned()).await;
        eventually("a missing taint is explained", async || {
            let is_missing = taints && !scene.node.view().await.taints.contains_key(SPOT_TAINT);
            !is_missing || blames_another_writer(&lifeboat)
        })
        .await;
    })
    .await;
    assert_few_patches(scene, began);
    (wire, lifeboat)
}

#[tokio::test]
async fn a_node_that_is_patched_without_pause_is_cordoned_and_drained() {
    drains_beside_a_restless_controller(&Scene::new().await, false).await;
}

#[tokio::test]
async fn a_node_that_is_patched_without_pause_gets_its_taint_and_loses_no_other() {
    let scene = Scene::new().await;
    let _running = drains_beside_a_restless_controller(&scene, true).await;
    let node = scene.node.until("it is tainted", |node| node.taints.contains_key(SPOT_TAINT)).await;
    assert!(node.taints.contains_key(THEIR_TAINT));
}

#[tokio::test]
async fn a_node_whose_every_cordon_is_undone_is_drained_with_few_patches_and_a_warning() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let lifeboat = scene.lifeboat().start().await;

    let began = Instant::now();
    beside(async || scene.node.set_cordoned(false).await, async {
        scene.distant_spot_notice();
        told_within(&scene.lab, "web", RECOVERY).await;
        holds_for(secs(5), "it runs", async || lifeboat.is_running()).await;
        assert_few_patches(&scene, began);
        eventually("it warns of another writer", async || blames_another_writer(&lifeboat)).await;
    })
    .await;
    assert_few_patches(&scene, began);
    scene.node.cordoned().await;
}

#[tokio::test]
async fn a_doomed_machine_stays_doomed_when_its_node_is_deleted_and_registers_again() {
    let scene = Scene::new().await;
    scene.pod("held").grace(20).create().await;
    scene.lab.hold("held").await;
    let _lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 38);
    scene.eviction_answered("held", 429).await;

    scene.node.delete().await;
    given_grace(&scene.lab, "held", 20, deadline).await;
    let again = scene.lab.node_of(&scene.node.instance, "a", |_| {}).await;
    within(RECOVERY, "it is cordoned again", again.cordoned()).await;
}
