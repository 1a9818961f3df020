//! Hooks that could stay open for ever, and pods that land on a node that has been drained.

use lab::LEASE_RIGHTS;
use lab::messages::*;

use super::*;
use crate::ends::claims;
use crate::pod_terms::{nth_pod_of, pods_of};
use crate::stuck::{first_asked, lands_and_leaves, reported_as_left};

#[tokio::test]
async fn a_hook_is_completed_whatever_its_pods_do_and_those_that_stay_are_reported() {
    let fleet = Fleet::new().await;
    fleet.lab.plane.start_controllers();
    let lifeboat = fleet.lifeboat().start().await;
    let terminating = async |name, grace, ready| {
        let node = fleet.node(name).await;
        fleet.lab.pod(name).on(&node).grace(grace).create().await;
        fleet.kubelet().pause(&node);
        node.set_ready(ready).await;
        let (hook, _) = fleet.scale_in(&node.instance);
        (hook, first_asked(&fleet.account, name).await)
    };
    let waits_for = async |hook: &Hook, seconds| {
        holds_for(secs(seconds), "the hook waits", async || fleet.aws.is_waiting(hook)).await;
    };

    let a_pod_that_keeps_landing_is_evicted_twice = async {
        let node = fleet.node("pinned").await;
        // The drain must still be open when each replacement lands.
        fleet.lab.pod("pinned").on(&node).grace(600).lingers().deploy(1).await;
        let (hook, _) = fleet.scale_in(&node.instance);
        let third = nth_pod_of(&fleet.lab, "pinned", 3).await;
        for pod in &pods_of(&fleet.lab, "pinned")[..2] {
            fleet.kubelet().finish(&pod.name).await;
        }
        fleet.aws.continued(&hook).await;
        reported_as_left(&lifeboat, &fleet.lab, &third).await;
        holds_for(secs(3), "the third serves", async || fleet.kubelet().is_serving(&third)).await;
    };
    let so_is_one_that_stops_at_once = async {
        let node = fleet.node("quick").await;
        fleet.lab.pod("quick").on(&node).deploy(1).await;
        let (hook, _) = fleet.scale_in(&node.instance);
        fleet.aws.continued(&hook).await;
        let third = nth_pod_of(&fleet.lab, "quick", 3).await;
        reported_as_left(&lifeboat, &fleet.lab, &third).await;
        holds_for(secs(3), "the third serves", async || fleet.kubelet().is_serving(&third)).await;
    };
    let a_pod_is_waited_for_until_thirty_seconds_past_its_grace_period = async {
        let (hook, asked) = terminating("stuck", 10, "True").await;
        let completed = fleet.aws.continued(&hook).await;
        // A `deletionTimestamp` is cut to the second.
        assert!(completed >= asked + secs(10 + 30 - 1), "{asked}, then {completed}");
        reported_as_left(&lifeboat, &fleet.lab, "stuck").await;
    };
    let a_dead_kubelet_is_waited_for_a_minute = async {
        let (hook, asked) = terminating("dead", 7 * 86_400, "Unknown").await;
        waits_for(&hook, 30).await;
        let completed = fleet.aws.continued(&hook).await;
        assert!(completed >= asked + secs(60 - 1), "{asked}, then {completed}");
        reported_as_left(&lifeboat, &fleet.lab, "dead").await;
    };
    let a_kubelet_that_dies_during_the_drain_is_given_up_too = async {
        let node = fleet.slow("dying").await;
        let (hook, _) = fleet.scale_in(&node.instance);
        fleet.kubelet().told_to_stop("dying").await;
        node.set_ready("Unknown").await;
        waits_for(&hook, 30).await;
        fleet.aws.continued(&hook).await;
        reported_as_left(&lifeboat, &fleet.lab, "dying").await;
    };
    let a_live_kubelet_is_waited_for_longer = async {
        let (hook, _) = terminating("alive", 7 * 86_400, "True").await;
        waits_for(&hook, 65).await;
        fleet.kubelet().finish("alive").await;
        fleet.aws.continued(&hook).await;
    };
    claims!(
        a_pod_that_keeps_landing_is_evicted_twice,
        so_is_one_that_stops_at_once,
        a_pod_is_waited_for_until_thirty_seconds_past_its_grace_period,
        a_dead_kubelet_is_waited_for_a_minute,
        a_kubelet_that_dies_during_the_drain_is_given_up_too,
        a_live_kubelet_is_waited_for_longer,
    );
}

#[tokio::test]
async fn the_only_replica_completes_its_own_nodes_hook_and_then_evicts_itself() {
    let fleet = Fleet::new().await;
    fleet.lab.grant_here(&fleet.account, LEASE_RIGHTS).await;
    let node = fleet.slow("web").await;
    fleet.lab.pod("lifeboat").on(&node).create().await;
    let launcher = fleet.lifeboat().env("NODE_NAME", &node.name).env("POD_NAME", "lifeboat");
    // The delay opens a gap between the drain and the completion, in which it must stay too.
    let launcher = launcher.env("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "3");
    let _lifeboat = launcher.env("NAMESPACE", &fleet.lab.name).start().await;
    let (hook, _) = fleet.scale_in(&node.instance);

    fleet.kubelet().told_to_stop("web").await;
    fleet.kubelet().finish("web").await;
    let completed = fleet.aws.continued(&hook).await;
    let asked = first_asked(&fleet.account, "lifeboat").await;
    assert!(asked >= completed, "evicted at {asked}, and completed at {completed}");
    fleet.drained(&node).await;
}

#[tokio::test]
async fn a_pod_that_lands_on_a_drained_node_leaves_too_even_across_a_restart() {
    let fleet = Fleet::new().await;
    let (reclaimed, scaled_in) = tokio::join!(fleet.busy("reclaimed"), fleet.busy("scaled-in"));
    let lifeboat = fleet.lifeboat().start().await;
    let lands = async |node, pod| lands_and_leaves(&fleet.lab, &fleet.account, node, pod).await;
    let at_rest = async || {
        for node in [&reclaimed, &scaled_in] {
            fleet.drained(node).await;
            node.until("its drain is over", |node| node.record()["phase"] == "drained").await;
        }
    };

    fleet.aws.send(capacity_reservation(&reclaimed.instance, 600));
    let (hook, _) = fleet.scale_in(&scaled_in.instance);
    tokio::join!(fleet.aws.continued(&hook), fleet.aws.emptied(), at_rest());
    claims!(lands(&reclaimed, "late-a"), lands(&scaled_in, "late-b"));
    at_rest().await;

    lifeboat.kill();
    fleet.lab.pod("unseen-a").on(&reclaimed).create().await;
    fleet.lab.pod("unseen-b").on(&scaled_in).create().await;
    let _lifeboat = fleet.lifeboat().start().await;
    at_rest().await;
    claims!(lands(&reclaimed, "last-a"), lands(&scaled_in, "last-b"));
    assert_eq!(fleet.aws.hook(&hook).completions, 1);
}
