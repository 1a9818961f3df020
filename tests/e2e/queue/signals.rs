//! What each kind of message does to its Node, and what undoes it.

use futures::future::join_all;
use lab::messages::*;

use super::*;
use crate::scene::*;

#[tokio::test]
async fn every_kind_of_interruption_drains_its_node_in_any_envelope() {
    let fleet = Fleet::new().await;
    type Message = fn(&str) -> Value;
    let kinds: [(&str, Message, Option<&str>); 7] = [
        ("spot", spot, Some(SPOT_TAINT)),
        ("sns", |id| through_sns(&spot(id)), Some(SPOT_TAINT)),
        ("rebalance", rebalance, Some(REBALANCE_TAINT)),
        ("health", |id| health("AWS_EC2_INSTANCE_STOP_SCHEDULED", &[id]), Some(MAINTENANCE_TAINT)),
        ("reservation", |id| capacity_reservation(id, 120), None),
        ("stopping", |id| state_change(id, "stopping"), None),
        ("shutting-down", |id| state_change(id, "shutting-down"), None),
    ];
    let nodes = join_all(kinds.iter().map(|(name, ..)| fleet.busy(name))).await;
    let (by_id, by_arn, bystander) =
        tokio::join!(fleet.busy("by-id"), fleet.busy("by-arn"), fleet.busy("bystander"));
    for state in ["stopping", "shutting-down"] {
        let node = nodes.iter().find(|node| node.name.ends_with(state)).unwrap();
        fleet.aws.set_state(&node.instance, state);
    }
    let lifeboat = fleet.uncapped().enable(&["TAINT_NODE"]).start().await;

    fleet.aws.send_all(kinds.iter().zip(&nodes).map(|((_, make, _), node)| make(&node.instance)));
    let entities = [&by_id.instance, "vol-0123456789abcdef0", &instance_arn(&by_arn.instance)];
    fleet.aws.send(health("AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", &entities));
    fleet.aws.send(state_change(&bystander.instance, "pending"));
    fleet.aws.send(state_change(&bystander.instance, "running"));

    for ((name, _, taint), node) in kinds.iter().zip(&nodes) {
        let taints = fleet.drained(node).await.taints;
        assert!(taint.is_none_or(|taint| taints.contains_key(taint)), "{name}: {taints:?}");
    }
    fleet.drained(&by_id).await;
    fleet.drained(&by_arn).await;
    fleet.aws.emptied().await;
    fleet.assert_untouched(&bystander).await;
    assert!(lifeboat.complaints().is_empty(), "{:?}", lifeboat.complaints());
}

#[tokio::test]
async fn four_signals_for_one_instance_give_one_drain_and_one_completion() {
    let fleet = Fleet::new().await;
    let node = fleet.slow("web").await;
    fleet.lab.pod("agent").owned_by("DaemonSet").on(&node).create().await;
    fleet.lab.pod("static").mirror().on(&node).create().await;
    let lifeboat = fleet.lifeboat().enable(&["USE_APISERVER_CACHE"]).start().await;

    fleet.aws.send(rebalance(&node.instance));
    fleet.kubelet().told_to_stop("web").await;
    let (warning, hook) = (spot(&node.instance), fleet.aws.terminating(&node.instance));
    fleet.aws.set_state(&node.instance, "shutting-down");
    let signals = [
        through_sns(&warning),
        warning,
        messages::hook(&hook),
        direct_hook(&hook),
        state_change(&node.instance, "shutting-down"),
    ];
    for message in fleet.aws.send_all(signals) {
        fleet.aws.received(message, 1).await;
    }
    fleet.keep_waiting(&[&hook]).await;

    fleet.kubelet().finish("web").await;
    fleet.aws.continued(&hook).await;
    fleet.aws.emptied().await;
    fleet.aws.deleted(fleet.aws.send(messages::hook(&hook))).await;
    assert_eq!(fleet.aws.hook(&hook).completions, 1);
    assert_eq!(lifeboat.lines("drained").len(), 1);
    assert_eq!(fleet.account.evictions_of("web"), [201]);
    assert_eq!(fleet.kubelet().remaining_on(&node), ["agent", "static"]);
}

#[tokio::test]
async fn a_late_spot_warning_keeps_its_deadline_and_one_from_before_the_last_start_is_dropped() {
    let fleet = Fleet::new().await;
    let late = fleet.node("late").await;
    fleet.lab.pod("held").on(&late).grace(30).create().await;
    fleet.hold("held").await;
    let restarted = Instance { launched: lab::from_now(-30), ..Instance::default() };
    let restarted = fleet.busy_of(restarted, "restarted").await;
    let lifeboat = fleet.lifeboat().start().await;

    let stale = fleet.aws.send(aged(spot(&restarted.instance), 60));
    fleet.aws.send(aged(spot(&late.instance), 95));
    assert!((1..=25).contains(&fleet.kubelet().told_to_stop("held").await.grace));
    lifeboat.printed("last call").await;
    fleet.aws.deleted(stale).await;
    fleet.assert_untouched(&restarted).await;
}

#[tokio::test]
async fn a_node_loses_its_marks_when_its_maintenance_is_closed_or_it_reboots() {
    let fleet = Fleet::new().await;
    let (closed, rebooted) = tokio::join!(fleet.busy("closed"), fleet.busy("rebooted"));
    let before = tokio::join!(closed.view(), rebooted.view());
    let launcher = fleet.uncapped().enable(ALL_MARKS);
    let lifeboat = launcher.start().await;
    let stop = health("AWS_EC2_INSTANCE_STOP_SCHEDULED", &[&closed.instance]);
    let reboot = health("AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED", &[&rebooted.instance]);
    fleet.aws.send_all([stop.clone(), reboot]);
    tokio::join!(fleet.drained(&closed), fleet.drained(&rebooted), fleet.aws.emptied());

    lifeboat.kill();
    rebooted.reboot().await;
    let _lifeboat = launcher.start().await;
    returns_to(&rebooted, &before.1).await;
    assert!(closed.view().await.cordoned);
    fleet.aws.send(health_closed(&stop));
    returns_to(&closed, &before.0).await;
    fleet.aws.emptied().await;
}

#[tokio::test]
async fn a_machine_that_ec2_says_is_off_is_out_of_service_until_it_starts_again() {
    let fleet = Fleet::new().await;
    let (off, on) = tokio::join!(fleet.node("off"), fleet.node("on"));
    for (pod, node) in [("off", &off), ("on", &on)] {
        fleet.lab.pod(pod).on(node).persistent_volume().create().await;
        fleet.kubelet().pause(node);
    }
    let before = off.view().await;
    let _lifeboat = fleet.lifeboat().enable(&["ENABLE_OUT_OF_SERVICE_TAINT"]).start().await;

    fleet.aws.set_state(&off.instance, "stopped");
    let stopped = |node: &TestNode| aged(state_change(&node.instance, "stopped"), 20);
    let sent = fleet.aws.send_all([stopped(&on), stopped(&off)]);
    off.until("it is out of service", |node| node.taints.contains_key(OUT_OF_SERVICE_TAINT)).await;
    fleet.aws.deleted(sent[1]).await;
    assert!(on.view().await.taints.is_empty(), "EC2 says that this one runs");

    fleet.aws.set_state(&off.instance, "running");
    fleet.aws.send(state_change(&off.instance, "running"));
    returns_to(&off, &before).await;
}

#[tokio::test]
async fn a_taint_that_admission_refuses_is_reported_and_does_not_stop_the_drain() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    let taint = json!({"spec": {"taints": [{"key": "any", "effect": "NoSchedule"}]}});
    admit_only(&fleet.lab, &node, "!has(object.spec.taints)", taint).await;
    let lifeboat = fleet.lifeboat().enable(&["TAINT_NODE"]).start().await;

    fleet.aws.send(spot(&node.instance));
    assert!(fleet.drained(&node).await.taints.is_empty());
    lifeboat.printed("against the house rules").await;
}

#[tokio::test]
async fn a_dry_run_changes_nothing_in_the_cluster_or_in_aws() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(60));
    let launcher = fleet.lifeboat().enable(&["DRY_RUN"]).env(VISIBILITY, "1");
    let lifeboat = launcher.env("POD_NAME", "one").env("NAMESPACE", &fleet.lab.name).start().await;

    let (hook, _) = fleet.scale_in(&node.instance);
    fleet.aws.send(test_notification());
    lifeboat.printed("would have been cordoned and drained").await;
    fleet.keep_waiting(&[&hook]).await;
    assert_eq!(fleet.aws.backlog(), 2);
    assert_eq!(fleet.aws.hook(&hook).completions, 0);
    assert!(fleet.account.writes().is_empty(), "{:?}", fleet.account.writes());
}
