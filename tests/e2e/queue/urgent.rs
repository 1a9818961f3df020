//! Which urgent signals are believed, and how far.

use lab::AwsFault;
use lab::messages::*;

use super::hooks::{attach, volumes};
use super::*;
use crate::forged::forge_spot_warning;
use crate::scene::OUT_OF_SERVICE_TAINT;

#[tokio::test]
async fn an_urgent_signal_needs_no_tag_unless_the_check_is_asked_for() {
    let fleet = Fleet::new().await;
    let untagged = async |name| fleet.busy_of(Instance::default().unmanaged(), name).await;
    let (reclaimed, reserved, stopping, other) = tokio::join!(
        untagged("spot"),
        untagged("reserved"),
        untagged("stopping"),
        untagged("other")
    );
    let lifeboat = fleet.lifeboat().start().await;

    fleet.aws.set_state(&stopping.instance, "stopping");
    fleet.aws.send_all([
        spot(&reclaimed.instance),
        capacity_reservation(&reserved.instance, 120),
        state_change(&stopping.instance, "stopping"),
        rebalance(&other.instance),
    ]);
    let (hook, _) = fleet.scale_in(&other.instance);
    tokio::join!(fleet.drained(&reclaimed), fleet.drained(&reserved), fleet.drained(&stopping));
    fleet.aws.emptied().await;
    assert!(fleet.aws.is_waiting(&hook));

    drop(lifeboat);
    let _lifeboat = fleet.lifeboat().enable(&["CHECK_TAG_BEFORE_DRAINING"]).start().await;
    fleet.aws.deleted(fleet.aws.send(spot(&other.instance))).await;
    fleet.assert_untouched(&other).await;
}

#[tokio::test]
async fn a_warning_that_ec2_contradicts_bypasses_no_budget_and_one_that_it_cannot_check_does() {
    let fleet = Fleet::new().await;
    let on_demand = async |name| {
        fleet.hold(name).await;
        fleet.busy_of(Instance { spot: false, ..Instance::default() }, name).await
    };
    let (sent, recorded, running) =
        tokio::join!(on_demand("sent"), on_demand("recorded"), on_demand("running"));
    forge_spot_warning(&recorded, "queue").await;
    let lifeboat = fleet.lifeboat().start().await;

    fleet.aws.send(aged(spot(&sent.instance), 95));
    fleet.aws.send(aged(state_change(&running.instance, "stopping"), -25));
    let pods = ["sent", "recorded", "running"];
    futures::future::join_all(pods.map(|pod| fleet.held(pod))).await;
    let serve = async || pods.iter().all(|pod| fleet.kubelet().is_serving(pod));
    holds_for(secs(2), "the budgets hold", serve).await;
    lifeboat.printed("contradicts this warning").await;

    fleet.aws.fail("DescribeInstances", AwsFault::Hang);
    let unchecked = on_demand("unchecked").await;
    fleet.aws.send(aged(spot(&unchecked.instance), 95));
    fleet.kubelet().told_to_stop("unchecked").await;
}

#[tokio::test]
async fn a_running_machine_is_out_of_service_only_once_its_volumes_have_detached() {
    let fleet = Fleet::new().await;
    let (running, off) = tokio::join!(fleet.node("running"), fleet.node("off"));
    for (node, name) in [(&running, "data"), (&off, "logs")] {
        fleet.lab.pod(name).on(node).spec("volumes", volumes(name)).create().await;
    }
    let (attachment, _) =
        tokio::join!(attach(&fleet.lab, &running, "data"), attach(&fleet.lab, &off, "logs"));
    let launcher = fleet.lifeboat().enable(&["ENABLE_OUT_OF_SERVICE_TAINT"]);
    let lifeboat = launcher.start().await;
    let is_out = |node: &NodeView| node.taints.contains_key(OUT_OF_SERVICE_TAINT);

    fleet.aws.send_all([spot(&running.instance), spot(&off.instance)]);
    fleet.aws.emptied().await;
    holds_for(secs(2), "it is in service", async || !is_out(&running.view().await)).await;
    fleet.aws.set_state(&off.instance, "stopped");
    fleet.aws.send(state_change(&off.instance, "stopped"));
    off.until("it is out of service", is_out).await;

    lifeboat.kill();
    let _lifeboat = launcher.start().await;
    holds_for(secs(2), "it is in service", async || !is_out(&running.view().await)).await;
    fleet.lab.delete(&attachment).await;
    running.until("it is out of service", is_out).await;
}

#[tokio::test]
async fn a_warning_from_another_account_than_the_instances_bypasses_no_budget() {
    let fleet = Fleet::new().await;
    let held = async |name| tokio::join!(fleet.busy(name), fleet.hold(name)).0;
    let (foreign, own) = tokio::join!(held("foreign"), held("own"));
    let lifeboat = fleet.lifeboat().start().await;

    // Both are so old that last call is due on receipt.
    let mut warning = aged(spot(&foreign.instance), 90);
    warning["account"] = json!("210987654321");
    fleet.aws.send_all([warning, aged(spot(&own.instance), 90)]);
    tokio::join!(fleet.held("foreign"), fleet.kubelet().told_to_stop("own"));
    lifeboat.printed("contradicts this warning").await;
    holds_for(secs(3), "the budget holds", async || fleet.kubelet().is_serving("foreign")).await;
}
