//! Replies that mislead, or have no end.

use lab::{ApiProxy, Canned};

use super::{RECOVERY, told_within};
use crate::replies::start_behind_a_proxy;
use crate::scene::Scene;

#[tokio::test]
async fn a_404_about_the_budget_does_not_mean_that_the_pod_is_gone() {
    let scene = Scene::new().await;
    let (proxy, lifeboat) = start_behind_a_proxy(&scene).await;
    for (pod, budget) in [("web-a", "web"), ("web-namesake", "web-namesake")] {
        scene.pod(pod).create().await;
        proxy.answer(&format!("/{pod}/eviction"), Canned::BudgetNotFound(budget), 1);
    }
    scene.distant_spot_notice();

    told_within(&scene.lab, "web", RECOVERY).await;
    assert_eq!(lifeboat.logged("drained").await.field("evicted"), "2");
    assert_eq!(proxy.count("/eviction"), 4);
}

async fn survives_an_oversized_reply_to(uri: &str) -> ApiProxy {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let (proxy, lifeboat) = start_behind_a_proxy(&scene).await;
    let before = lifeboat.usage().peak;
    proxy.answer(uri, Canned::Oversized(256), 1);
    scene.distant_spot_notice();

    lifeboat.logged("drained").await;
    scene.left_with(&[]).await;
    // The limit is 64 MiB, and a buffer that grows may be copied.
    let growth = lifeboat.usage().peak - before;
    assert!(growth < 160.0, "its memory grew by {growth:.0} MiB");
    proxy
}

#[tokio::test]
async fn an_oversized_list_is_refused() {
    assert!(survives_an_oversized_reply_to("/v1/pods?").await.count("/v1/pods?") >= 2);
}

#[tokio::test]
async fn an_oversized_watch_event_is_refused() {
    let watch = "/v1/pods?&watch=true";
    assert!(survives_an_oversized_reply_to(watch).await.count(watch) >= 1);
}
