//! How a hook's time is spent with nothing set: heartbeats first, and then last call.

use lab::AwsFault;

use super::*;

const HEARTBEAT: &str = "RecordLifecycleActionHeartbeat";

#[tokio::test]
async fn heartbeats_keep_a_short_hook_alive_for_a_slow_pod_and_a_slow_budget() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(8));
    let node = fleet.slow("slow").await;
    fleet.lab.pod("held").on(&node).create().await;
    let budget = fleet.hold("held").await;
    let lifeboat = fleet.lifeboat().start().await;

    let (hook, _) = fleet.scale_in(&node.instance);
    fleet.heartbeats(&hook, 3).await;
    assert!(fleet.kubelet().is_serving("held"));
    fleet.lab.delete(&budget).await;
    assert_eq!(fleet.kubelet().told_to_stop("held").await.grace, 30);
    fleet.kubelet().finish("slow").await;
    fleet.aws.continued(&hook).await;
    assert!(lifeboat.complaints().is_empty(), "{:?}", lifeboat.complaints());
}

async fn last_call_without_heartbeats(fault: AwsFault) {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(30));
    fleet.aws.fail(HEARTBEAT, fault);
    let node = fleet.busy("web").await;
    fleet.hold("web").await;
    let _lifeboat = fleet.lifeboat().start().await;

    let (hook, _) = fleet.scale_in(&node.instance);
    let stop = fleet.kubelet().told_to_stop("web").await;
    // EventBridge dates the hook to the second.
    assert!(stop.at >= hook.began + secs(14), "the budget has half of the time: {stop:?}");
    assert!(stop.grace < 15, "{stop:?}");
    fleet.aws.continued(&hook).await;
}

#[tokio::test]
async fn where_iam_forbids_heartbeats_last_call_comes_halfway_through_the_hook() {
    last_call_without_heartbeats(AwsFault::Deny).await;
}

#[tokio::test]
async fn where_heartbeats_keep_failing_last_call_still_comes_before_the_hook_expires() {
    last_call_without_heartbeats(AwsFault::Throttle).await;
}
