//! Launch hooks and warm pools.

use jiff::Timestamp;

use super::*;
use crate::scene::ALL_MARKS;

#[tokio::test]
async fn a_launch_hook_is_completed_once_its_node_is_ready_and_nothing_is_drained() {
    let fleet = Fleet::new().await;
    let launcher = fleet.lifeboat().env("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "1");
    let _lifeboat = launcher.env(VISIBILITY, "2").start().await;

    // The first instance of its group, so nothing ties it to this cluster until it registers.
    let (hook, message) = fleet.announce(fleet.aws.launching(&fleet.aws.add(Instance::default())));
    fleet.aws.received(message, 1).await;
    let not_ready = |node: &mut Value| node["status"]["conditions"][0]["status"] = json!("False");
    let node = fleet.lab.node_of(&hook.instance, "new", not_ready).await;
    fleet.lab.pod("web").on(&node).create().await;
    fleet.keep_waiting(&[&hook]).await;

    let ready = Timestamp::now();
    node.set_ready("True").await;
    assert!(fleet.aws.continued(&hook).await >= ready + secs(1));
    fleet.aws.deleted(message).await;
    assert_eq!(fleet.aws.hook(&hook).completions, 1);
    fleet.assert_untouched(&node).await;
}

#[tokio::test]
async fn a_warm_pool_is_entered_without_a_node_and_left_without_marks() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    let before = node.view().await;
    let launcher = fleet.lifeboat().env("LIFECYCLE_HOOK_NAMES", "on-launch,on-terminate");
    let _lifeboat = launcher.enable(ALL_MARKS).start().await;

    let warming = fleet.aws.add(Instance::default());
    fleet.aws.continued(&fleet.announce(fleet.aws.moving(&warming, "EC2", "WarmPool")).0).await;

    let parking = fleet.aws.moving(&node.instance, "AutoScalingGroup", "WarmPool");
    fleet.aws.send(messages::aged(messages::hook(&parking), 60));
    fleet.aws.continued(&parking).await;
    assert_eq!(fleet.drained(&node).await.taints.len(), 1);

    let (back, _) =
        fleet.announce(fleet.aws.moving(&node.instance, "WarmPool", "AutoScalingGroup"));
    fleet.aws.continued(&back).await;
    assert_eq!(node.view().await.without_record(), before);

    fleet.lab.pod("again").on(&node).create().await;
    let left = lab::from_now(0);
    eventually("the clock has moved on", async || lab::from_now(0) > left).await;
    fleet.aws.continued(&fleet.scale_in(&node.instance).0).await;
    fleet.drained(&node).await;
    fleet.aws.emptied().await;
}
