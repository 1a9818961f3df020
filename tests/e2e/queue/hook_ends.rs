//! What ends a terminate hook's event, and what does not.

use jiff::Timestamp;
use lab::messages::*;

use super::*;
use crate::ends::{claims, keeps_marks};
use crate::scene::{ALL_MARKS, SCALE_IN_TAINT};

#[tokio::test]
async fn a_waiting_hook_outlasts_a_start_and_a_completed_one_yields_to_an_uncordon() {
    let fleet = Fleet::new().await;
    let lifeboat = fleet.lifeboat().enable(ALL_MARKS).start().await;
    // The hook is dated so that a start is newer.
    let held_up = async |name| {
        let (node, budget) = tokio::join!(fleet.busy(name), fleet.hold(name));
        let (before, waiting) = (node.view().await, fleet.aws.terminating(&node.instance));
        let message = fleet.aws.send(aged(hook(&waiting), 60));
        fleet.held(name).await;
        (node, before, budget, waiting, message)
    };

    let an_uncordon_stands_after_a_move_to_a_warm_pool = async {
        let node = fleet.busy("warm").await;
        let before = node.view().await;
        let (hook, message) =
            fleet.announce(fleet.aws.moving(&node.instance, "AutoScalingGroup", "WarmPool"));
        tokio::join!(fleet.aws.continued(&hook), fleet.aws.deleted(message));
        keeps_marks(&node, SCALE_IN_TAINT).await;

        node.set_cordoned(false).await;
        returns_to(&node, &before).await;
        fleet.lab.pod("newcomer").on(&node).create().await;
        holds_for(secs(3), "the node is in service", async || {
            node.view().await.without_record() == before && fleet.kubelet().is_serving("newcomer")
        })
        .await;
    };
    let a_start_leaves_a_waiting_hook_to_its_drain = async {
        let (node, _, budget, hook, message) = held_up("waiting").await;
        fleet.start_instance(&node).await;
        keeps_marks(&node, SCALE_IN_TAINT).await;
        assert!(fleet.aws.is_waiting(&hook));

        fleet.lab.delete(&budget).await;
        fleet.kubelet().gone("waiting").await;
        tokio::join!(fleet.aws.continued(&hook), fleet.aws.deleted(message));
    };
    let a_start_ends_a_hook_that_auto_scaling_no_longer_has = async {
        let (node, before, _, hook, message) = held_up("cancelled").await;
        fleet.aws.cancel(&hook);
        fleet.start_instance(&node).await;
        lifeboat.logged("the lifecycle hook no longer exists").await;
        tokio::join!(returns_to(&node, &before), fleet.aws.deleted(message));
        assert!(fleet.kubelet().is_serving("cancelled"));
    };
    claims!(
        an_uncordon_stands_after_a_move_to_a_warm_pool,
        a_start_leaves_a_waiting_hook_to_its_drain,
        a_start_ends_a_hook_that_auto_scaling_no_longer_has,
    );
}

#[tokio::test]
async fn a_pod_that_lands_during_the_waits_before_completion_holds_the_hook_until_it_has_gone() {
    const DELAY: u64 = 15;
    let fleet = Fleet::new().await;
    let launcher = fleet.lifeboat();
    let launcher = launcher.env("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", DELAY.to_string());
    let _lifeboat = launcher.start().await;

    let holds = async |name: &str, uncordon: bool| {
        let (node, latecomer) = (fleet.busy(name).await, format!("{name}-latecomer"));
        let (hook, _) = fleet.scale_in(&node.instance);
        fleet.drained(&node).await;
        fleet.keep_waiting(&[&hook]).await;

        if uncordon {
            node.set_cordoned(false).await;
        }
        fleet.lab.pod(&latecomer).on(&node).grace(600).lingers().create().await;
        let what = format!("the hook waits for {latecomer}");
        holds_for(secs(DELAY + 2), &what, async || fleet.aws.is_waiting(&hook)).await;
        fleet.kubelet().told_to_stop(&latecomer).await;
        assert!(node.view().await.cordoned);

        let finished = Timestamp::now();
        fleet.kubelet().finish(&latecomer).await;
        assert!(fleet.aws.continued(&hook).await >= finished);
    };
    claims!(holds("cordoned", false), holds("uncordoned", true));
}
