//! Taints, labels and the record on the Node.

use lab::{Maintenance, VOLUME_RIGHTS, paths};
use serde_json::json;

use crate::queue::hooks::{attach, volumes};
use crate::scene::*;

#[tokio::test]
async fn by_default_a_spot_notice_adds_only_the_cordon_and_the_record() {
    let scene = Scene::new().await;
    let before = scene.node.view().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    let node = scene.phase("drained").await;
    let record = node.record();
    assert_eq!(node.without_record(), lab::NodeView { cordoned: true, ..before });
    assert_eq!(record["v"], 1);
    assert_eq!(record["node"], scene.node.name);
    assert_eq!(record["instance"], scene.node.instance);
}

#[tokio::test]
async fn each_kind_of_signal_has_its_own_taint() {
    let scene = Scene::new().await;
    let settings = ["TAINT_NODE", "ENABLE_REBALANCE_DRAINING", "ENABLE_ASG_LIFECYCLE_DRAINING"];
    let _lifeboat = scene.lifeboat().enable(&settings).start().await;
    let maintenance = Maintenance::new("instance-retirement");
    scene.imds.schedule(&[&maintenance]);
    scene.imds.rebalance();
    scene.imds.target_state("Terminated");
    scene.distant_spot_notice();

    let taints = scene.node.until("it has four taints", |node| node.taints.len() == 4).await.taints;
    assert_eq!(taints[MAINTENANCE_TAINT], format!("{}:NoSchedule", maintenance.id));
    assert!(taints[REBALANCE_TAINT].starts_with("rebalance-recommendation-"));
    assert!(taints[SCALE_IN_TAINT].starts_with("target-lifecycle-state-terminated"));
    let (value, effect) = taints[SPOT_TAINT].split_once(':').unwrap();
    assert!(value.starts_with("spot-itn-"));
    assert_eq!((value.len(), effect), (63, "NoSchedule"));
}

#[tokio::test]
async fn the_marks_are_one_patch_that_keeps_other_peoples_taints() {
    let scene = Scene::new().await;
    scene.pod("slow").grace(300).lingers().create().await;
    let _lifeboat =
        scene.lifeboat().enable(ALL_MARKS).env("TAINT_EFFECT", "NoExecute").start().await;
    scene.node.patch(json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})).await;
    scene.distant_spot_notice();

    let node = scene.node.cordoned().await;
    assert!(node.taints[SPOT_TAINT].ends_with(":NoExecute"));
    assert_eq!(node.taints["gpu"], ":NoSchedule");
    assert_eq!(node.labels[LOAD_BALANCER_LABEL], "aws-node-termination-handler");
    scene.eviction_answered("slow", 201).await;
    let patches = scene.account.requests_to("patch", "nodes");
    assert_eq!(patches.iter().filter(|patch| patch.code == 200).count(), 1);
}

#[tokio::test]
async fn maintenance_that_restarts_the_machine_gets_the_labels_that_nth_gives_it() {
    let scene = Scene::new().await;
    let reboot = Maintenance::new("system-reboot");
    scene.imds.schedule(&[&reboot]);
    let _lifeboat = scene.lifeboat().start().await;

    let labels = scene.phase("drained").await.labels;
    assert_eq!(labels[EVENT_ID_LABEL], reboot.id);
    assert_eq!(labels[ACTION_LABEL], "UncordonAfterReboot");
    assert!(labels[ACTION_TIME_LABEL].parse::<i64>().unwrap() <= lab::from_now(0).as_second());
}

#[tokio::test]
async fn a_node_that_is_only_cordoned_stays_in_its_load_balancers_and_in_service() {
    let scene = Scene::new().await;
    let settings = ["CORDON_ONLY", "ENABLE_OUT_OF_SERVICE_TAINT"];
    let _lifeboat = scene.lifeboat().enable(ALL_MARKS).enable(&settings).start().await;
    scene.distant_spot_notice();

    let node = scene.phase("cordoned").await;
    assert!(!node.labels.contains_key(LOAD_BALANCER_LABEL));
    assert_eq!(node.taints.keys().collect::<Vec<_>>(), [SPOT_TAINT]);
    scene.stays(&node, paths::SCHEDULED).await;
}

#[tokio::test]
async fn the_out_of_service_taint_follows_the_drain_and_comes_off_when_the_node_returns() {
    let scene = Scene::new().await;
    let before = scene.node.view().await;
    scene.pod("database").persistent_volume().grace(300).lingers().create().await;
    let lifeboat = scene.lifeboat().enable(&["ENABLE_OUT_OF_SERVICE_TAINT"]).start().await;
    scene.imds.spot("stop", 600);

    scene.kubelet().told_to_stop("database").await;
    assert!(scene.node.view().await.taints.is_empty());
    scene.kubelet().finish("database").await;
    let node = scene.node.until("it is out of service", |node| !node.taints.is_empty()).await;
    assert_eq!(node.taints[OUT_OF_SERVICE_TAINT], "nodeshutdown:NoExecute");

    lifeboat.kill();
    scene.imds.clear(paths::SPOT);
    scene.node.reboot().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.returns_to(&before).await;
}

#[tokio::test]
async fn the_out_of_service_taint_is_withheld_while_a_pod_has_a_persistent_volume() {
    let scene = Scene::new().await;
    scene.pod("agent").owned_by("DaemonSet").persistent_volume().create().await;
    let _lifeboat = scene.lifeboat().enable(&["ENABLE_OUT_OF_SERVICE_TAINT"]).start().await;
    scene.distant_spot_notice();

    let node = scene.phase("drained").await;
    assert!(node.taints.is_empty());
    scene.stays(&node, paths::SCHEDULED).await;
}

#[tokio::test]
async fn the_out_of_service_taint_waits_for_an_attachment_and_for_the_nodes_own_list_of_volumes() {
    let scene = Scene::new().await;
    scene.lab.grant(&scene.account, VOLUME_RIGHTS).await;
    let name = &scene.node.name;
    scene.pod("database").spec("volumes", volumes(name)).create().await;
    let attachment = attach(&scene.lab, &scene.node, name).await;
    let _lifeboat = scene.lifeboat().enable(&["ENABLE_OUT_OF_SERVICE_TAINT"]).start().await;
    scene.distant_spot_notice();

    let node = scene.phase("drained").await;
    assert!(node.taints.is_empty());
    scene.stays(&node, paths::SCHEDULED).await;
    scene.node.patch_status(json!({"volumesInUse": ["kubernetes.io/csi/data"]})).await;
    scene.imds.polled(paths::SCHEDULED, 1).await;
    scene.lab.delete(&attachment).await;
    scene.stays(&node, paths::SCHEDULED).await;
    scene.node.patch_status(json!({"volumesInUse": []})).await;
    scene.node.until("it is out of service", |node| !node.taints.is_empty()).await;
}

#[tokio::test]
async fn the_out_of_service_taint_is_never_given_for_an_advisory() {
    let scene = Scene::new().await;
    scene.imds.schedule(&[&Maintenance::new("system-reboot")]);
    let _lifeboat = scene.lifeboat().enable(&["ENABLE_OUT_OF_SERVICE_TAINT"]).start().await;

    let node = scene.phase("drained").await;
    assert!(node.taints.is_empty());
    scene.stays(&node, paths::SCHEDULED).await;
}

#[tokio::test]
async fn a_taint_that_admission_refuses_is_reported_and_does_not_stop_the_drain() {
    let scene = Scene::new().await;
    let taint = json!({"spec": {"taints": [{"key": "any", "effect": "NoSchedule"}]}});
    admit_only(&scene.lab, &scene.node, "!has(object.spec.taints)", taint).await;
    scene.pod("web").create().await;
    let lifeboat = scene.lifeboat().enable(&["TAINT_NODE"]).start().await;
    scene.distant_spot_notice();

    assert!(scene.phase("drained").await.cordoned);
    scene.left_with(&[]).await;
    assert!(lifeboat.complaints().iter().any(|line| line.mentions("against the house rules")));
}

#[tokio::test]
async fn a_label_that_admission_refuses_does_not_stop_the_drain() {
    let scene = Scene::new().await;
    let rule = format!("!('{LOAD_BALANCER_LABEL}' in object.metadata.labels)");
    admit_only(
        &scene.lab,
        &scene.node,
        &rule,
        json!({"metadata": {"labels": {LOAD_BALANCER_LABEL: ""}}}),
    )
    .await;
    scene.pod("web").create().await;
    let _lifeboat = scene.lifeboat().enable(ALL_MARKS).start().await;
    scene.distant_spot_notice();

    assert!(scene.phase("drained").await.cordoned);
    scene.left_with(&[]).await;
}

#[tokio::test]
async fn pods_leave_a_doomed_node_that_cannot_be_cordoned() {
    let scene = Scene::new().await;
    admit_only(
        &scene.lab,
        &scene.node,
        "!has(object.spec.unschedulable)",
        json!({"spec": {"unschedulable": true}}),
    )
    .await;
    scene.pod("web").create().await;
    let lifeboat = scene.lifeboat().start().await;
    let deadline = scene.imds.spot("terminate", 40);

    assert!(scene.kubelet().told_to_stop("web").await.at < deadline);
    assert!(lifeboat.complaints().iter().any(|line| line.mentions("against the house rules")));
}
