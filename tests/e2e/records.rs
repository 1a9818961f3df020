//! Records that an earlier release wrote must resume, in node mode.
//!
//! The files in `tests/records/5c9ebe1` are the annotation as that commit's binary wrote it. Never
//! edit them.

use std::path::Path;

use jiff::Timestamp;
use lab::{Daemon, NodeView, TestNode, from_now};
use serde_json::{Value, json};

use crate::ends::{LEAD_TIME, PLANNED, keeps_marks};
use crate::scene::{ALL_MARKS, MAINTENANCE_TAINT, REBALANCE_TAINT, Scene};
use crate::webhooks::with_settings;

/// The age at which a rebalance recommendation has this many seconds left.
pub const fn expiring_in(seconds: i64) -> i64 {
    3600 - seconds
}

/// Puts a released record on a Node, with the marks that it names, and returns it. It is changed
/// to name this Node and instance, and its times are moved so that its event is `age` seconds old.
pub async fn plant(file: &str, node: &TestNode, age: i64) -> Value {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/records/5c9ebe1");
    let text = std::fs::read_to_string(folder.join(file)).unwrap();
    let released: Value = serde_json::from_str(&text).unwrap();
    let text = text.replace(released["instance"].as_str().unwrap(), &node.instance);
    let mut record: Value = serde_json::from_str(&text).unwrap();
    record["node"] = json!(node.name);
    let shift = time(&record["events"][0]["time"]).duration_until(from_now(-age));
    for field in ["time", "deadline", "windowEnd"] {
        if let Some(value) = record["events"][0].get_mut(field) {
            *value = json!(time(value) + shift);
        }
    }

    let marks = &record["marks"];
    node.patch_status(json!({"nodeInfo": {"bootID": record["bootID"]}})).await;
    node.patch(json!({
        "metadata": {
            "annotations": {NodeView::RECORD: record.to_string()},
            "labels": marks.get("labels").unwrap_or(&json!({})),
        },
        "spec": {"unschedulable": marks["cordon"], "taints": marks["taints"]},
    }))
    .await;
    record
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

/// When the lead time of a record's maintenance begins.
pub fn lead_time_of(record: &Value) -> Timestamp {
    time(&record["events"][0]["deadline"]) - LEAD_TIME
}

/// Starts Lifeboat with no IMDS, so that the record is all that it knows.
async fn resume(scene: &Scene, settings: &str) -> Daemon {
    scene.imds.go_down().await;
    with_settings(scene.lifeboat(), settings).enable(ALL_MARKS).start().await
}

#[tokio::test]
async fn a_released_record_of_noted_maintenance_is_drained_at_its_lead_time() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let due = lead_time_of(&plant("node-noted.json", &scene.node, 0).await);
    let _lifeboat = resume(&scene, PLANNED).await;

    let stop = scene.kubelet().told_to_stop("web").await;
    assert!(stop.at >= due, "{stop:?} for {due}");
    assert!(scene.phase("drained").await.cordoned);
}

#[tokio::test]
async fn a_released_record_of_a_rebalance_cordon_is_undone_when_it_expires() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let (before, expiry) = (scene.node.view().await, from_now(15));
    plant("node-cordoned.json", &scene.node, expiring_in(15)).await;
    assert!(scene.node.cordoned().await.taints.contains_key(REBALANCE_TAINT));
    let _lifeboat = resume(&scene, PLANNED).await;

    scene.returns_to(&before).await;
    assert!(Timestamp::now() >= expiry && scene.kubelet().is_serving("web"));
}

#[tokio::test]
async fn a_released_record_of_a_spot_drain_is_finished() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    // A spot notice is dated at its deadline.
    let planted = plant("node-draining.json", &scene.node, -120).await;
    let _lifeboat = resume(&scene, "").await;

    scene.left_with(&[]).await;
    assert_eq!(scene.phase("drained").await.record()["marks"], planted["marks"]);
}

#[tokio::test]
async fn a_released_record_of_a_drained_node_is_undone_by_its_reboot() {
    let scene = Scene::new().await;
    let before = scene.node.view().await;
    plant("node-drained.json", &scene.node, 0).await;
    let _lifeboat = resume(&scene, "").await;

    keeps_marks(&scene.node, MAINTENANCE_TAINT).await;
    scene.node.reboot().await;
    scene.returns_to(&before).await;
}
