//! A spot warning that only the Node's record knows of, in node mode.

use lab::{NodeView, TestNode, from_now};
use serde_json::json;

use crate::scene::Scene;

/// Writes a record whose spot warning is well past its last call.
pub async fn forge_spot_warning(node: &TestNode, source: &str) {
    let event = json!({
        "id": "spot-itn-forged", "kind": "spot", "source": source,
        "time": from_now(0), "deadline": from_now(30),
    });
    let record = json!({"v": 1, "node": node.name, "phase": "noted", "events": [event]});
    node.patch(json!({"metadata": {"annotations": {NodeView::RECORD: record.to_string()}}})).await;
}

#[tokio::test]
async fn a_recorded_spot_warning_that_imds_does_not_list_bypasses_no_budget() {
    let scene = Scene::new().await;
    scene.held_pod("held").await;
    forge_spot_warning(&scene.node, "imds").await;
    let lifeboat = scene.lifeboat().start().await;

    lifeboat.printed("contradicts this warning").await;
    scene.eviction_answered("held", 429).await;
    scene.keeps_serving("held").await;

    // A real one still has its last call, at its own time.
    let deadline = scene.imds.spot("terminate", 42);
    let stop = scene.kubelet().told_to_stop("held").await;
    assert!(stop.at >= deadline - lab::secs(35), "{stop:?} for {deadline}");
}
