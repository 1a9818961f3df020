//! Connections that die, crawl, or stop being let in.

use std::time::Duration;

use lab::{ApiProxy, Daemon, Wire, eventually};

use super::{RECOVERY, told_within, within};
use crate::scene::Scene;

/// Enough for requests to overlap, so that a pool of connections fills.
const ROUND_TRIP: Duration = Duration::from_millis(100);

async fn start_over(scene: &Scene, wire: &Wire) -> Daemon {
    wire.delay(ROUND_TRIP);
    scene.lifeboat().over(wire).start().await
}

/// Only a watch shows that the budget has gone, that a pod has landed, and that both have left.
async fn a_drain_survives_silence(scene: &Scene, wire: &Wire) {
    scene.pod("web").create_many(16).await;
    let budget = scene.held_pod("last-held").await;
    let lifeboat = start_over(scene, wire).await;
    scene.distant_spot_notice();
    scene.eviction_answered("last-held", 429).await;
    scene.left_with(&["last-held"]).await;

    wire.silence();
    scene.pod("last-landed").create().await;
    scene.lab.delete(&budget).await;
    told_within(&scene.lab, "last", RECOVERY).await;
    within(RECOVERY, "the drain ends", lifeboat.logged("drained")).await;
}

#[tokio::test]
async fn silent_connections_are_replaced_over_tls() {
    let scene = Scene::new().await;
    a_drain_survives_silence(&scene, &Wire::start(&scene.account)).await;
}

#[tokio::test]
async fn silent_connections_are_replaced_where_only_http_1_is_spoken() {
    let scene = Scene::new().await;
    let proxy = ApiProxy::start(&scene.account);
    a_drain_survives_silence(&scene, &Wire::before(&proxy)).await;
}

#[tokio::test]
async fn connections_that_went_silent_before_the_notice_do_not_stall_the_drain() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let wire = Wire::start(&scene.account);
    let _lifeboat = start_over(&scene, &wire).await;

    wire.silence();
    scene.distant_spot_notice();
    told_within(&scene.lab, "web", RECOVERY).await;
    assert!(scene.node.view().await.cordoned);
}

#[tokio::test]
async fn a_drain_goes_on_through_resets_on_a_narrow_wire() {
    let scene = Scene::new().await;
    scene.pod("web").create_many(30).await;
    let wire = Wire::start(&scene.account);
    let lifeboat = start_over(&scene, &wire).await;
    wire.throttle(128 << 10);
    scene.distant_spot_notice();

    scene.node.cordoned().await;
    wire.reset();
    for left in [29, 15, 0] {
        let have_left = async || scene.kubelet().remaining_on(&scene.node).len() <= left;
        within(RECOVERY, "more pods leave", eventually("more pods leave", have_left)).await;
        wire.reset();
    }
    assert_eq!(lifeboat.logged("drained").await.field("left"), "0");
    assert!(scene.account.requests_to("delete", "pods").is_empty());
}

#[tokio::test]
async fn a_401_is_tried_again_on_a_new_connection() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let proxy = ApiProxy::start(&scene.account);
    let _lifeboat = scene.lifeboat().env("KUBECONFIG", proxy.kubeconfig()).start().await;

    proxy.retire();
    scene.distant_spot_notice();
    told_within(&scene.lab, "web", RECOVERY).await;
    assert!(scene.node.view().await.cordoned);
}

#[tokio::test]
async fn a_401_has_the_token_file_read_again() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let wire = Wire::start(&scene.account);
    let _lifeboat = start_over(&scene, &wire).await;

    scene.lab.replace_token(&scene.account).await;
    scene.distant_spot_notice();
    told_within(&scene.lab, "web", RECOVERY).await;
    assert!(scene.node.view().await.cordoned);
}
