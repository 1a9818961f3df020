//! An AWS that is slow, whose connections die, whose keys run out, or whose clock is not ours.

use std::time::Instant;

use futures::future::join_all;
use jiff::Timestamp;
use lab::messages::*;
use lab::{AwsFault, Identity};

use super::*;

#[tokio::test]
async fn a_hook_is_seen_through_when_the_credentials_and_every_call_take_six_seconds() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    for action in [
        "AssumeRoleForPodIdentity",
        "ReceiveMessage",
        "ChangeMessageVisibilityBatch",
        "DescribeInstances",
        "DescribeLifecycleHooks",
        "CompleteLifecycleAction",
    ] {
        fleet.aws.fail(action, AwsFault::Slow(secs(6)));
    }
    let (hook, message) = fleet.scale_in(&node.instance);
    let _lifeboat = fleet.lifeboat().identity(Identity::PodIdentity, &fleet.aws).start().await;

    fleet.aws.continued(&hook).await;
    fleet.drained(&node).await;
    assert_eq!(fleet.aws.calls_to("AssumeRoleForPodIdentity").len(), 1);
    assert!(fleet.aws.message(message).receives <= 5, "a dead-letter queue would take it");
}

#[tokio::test]
async fn calls_that_are_slow_are_waited_for_and_hold_up_no_others() {
    let fleet = Fleet::new().await;
    let names: Vec<_> = (0..20).map(|index| format!("empty{index}")).collect();
    let empty = join_all(names.iter().map(|name| fleet.node(name))).await;
    let _lifeboat = fleet.lifeboat().start().await;
    let join = async |name| {
        let node = fleet.node(name).await;
        let is_asked =
            || fleet.aws.calls().iter().any(|it| it.params.to_string().contains(&node.instance));
        eventually("EC2 is asked", async || is_asked()).await;
        node
    };
    join("known").await;
    fleet.aws.fail("DescribeInstances", AwsFault::Slow(secs(20)));
    let slow = [join("first").await, join("second").await];
    let slow = slow.map(|node| fleet.scale_in(&node.instance).0);

    fleet.aws.fail_next(16, "CompleteLifecycleAction", AwsFault::Hang);
    let hooks: Vec<_> = empty.iter().map(|node| fleet.scale_in(&node.instance).0).collect();
    fleet.called("CompleteLifecycleAction", 20).await;
    let calls = fleet.aws.calls_to("CompleteLifecycleAction");
    assert!(calls[19].at < calls[0].at + secs(5), "{calls:?}");
    // Nor does an instance wait for a free call to EC2.
    let late = fleet.aws.add(Instance::default().unmanaged());
    fleet.aws.send(spot(&late));
    let is_asked = || fleet.aws.calls().iter().any(|it| it.params.to_string().contains(&late));
    eventually("EC2 is asked", async || is_asked()).await;
    assert!(fleet.aws.is_waiting(&slow[0]));
    join_all(hooks.iter().chain(&slow).map(|hook| fleet.aws.continued(hook))).await;
}

#[tokio::test]
async fn work_goes_on_within_fifteen_seconds_of_the_connections_going_silent() {
    let fleet = Fleet::new().await;
    let (ending, warned) = tokio::join!(fleet.slow("ending"), fleet.busy("warned"));
    let _lifeboat = fleet.lifeboat().start().await;
    let (hook, _) = fleet.scale_in(&ending.instance);
    fleet.kubelet().told_to_stop("ending").await;

    fleet.aws.silence_connections();
    let silenced = Timestamp::now();
    fleet.aws.send(spot(&warned.instance));
    fleet.kubelet().finish("ending").await;
    assert!(fleet.aws.continued(&hook).await < silenced + secs(15));
    assert!(fleet.kubelet().told_to_stop("warned").await.at < silenced + secs(15));
}

#[tokio::test]
async fn a_poll_that_a_stopped_process_left_open_hides_a_warning_only_briefly() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    let launcher = fleet.lifeboat().env(VISIBILITY, "60");
    let first = launcher.start().await;
    fleet.called("ReceiveMessage", fleet.aws.calls_to("ReceiveMessage").len() + 1).await;
    first.kill();

    let (message, sent) = (fleet.aws.send(spot(&node.instance)), Instant::now());
    let _second = launcher.start().await;
    node.cordoned().await;
    assert!(sent.elapsed() < secs(15), "{:?}", sent.elapsed());
    assert_eq!(fleet.aws.deleted(message).await, 2);
}

#[tokio::test]
async fn keys_that_expire_while_their_source_is_down_are_replaced_once_it_is_back() {
    let fleet = Fleet::new().await;
    for (identity, source, name) in [
        (Identity::Irsa, "AssumeRoleWithWebIdentity", "irsa"),
        (Identity::PodIdentity, "AssumeRoleForPodIdentity", "agent"),
    ] {
        let aws = Aws::start();
        let node = fleet.lab.node_of(&aws.add(Instance::default()), name, |_| {}).await;
        aws.set_key_life(3);
        let launcher = fleet.lifeboat().on_queue(&aws.url(), &aws.queue_url());
        let lifeboat = launcher.identity(identity, &aws).start().await;
        eventually("it polls", async || !aws.calls_to("ReceiveMessage").is_empty()).await;
        aws.fail(source, AwsFault::Deny);
        lifeboat.printed("receiving messages is failing").await;
        let cause = lifeboat.logged("getting AWS credentials is failing; retrying").await;
        assert!(cause.mentions("AccessDenied") || cause.mentions("403"), "{cause:?}");

        let hook = aws.terminating(&node.instance);
        aws.send(messages::hook(&hook));
        aws.mend(source);
        assert!(aws.continued(&hook).await < hook.began + secs(15));
        node.delete().await;
    }
}

#[tokio::test]
async fn deadlines_and_signatures_go_by_the_clock_of_aws() {
    let fleet = Fleet::new().await;
    for (shift, name, side) in [(1200, "slow", "behind"), (-1200, "fast", "ahead of")] {
        let aws = Aws::start();
        aws.shift_clock(shift);
        let node = fleet.lab.node_of(&aws.add(Instance::default()), name, |_| {}).await;
        tokio::join!(fleet.lab.pod(name).on(&node).grace(30).create(), fleet.hold(name));
        // Last call is 35 s before the deadline, and so 5 s from now.
        let sent = Timestamp::now();
        aws.send(aged(spot(&node.instance), 80 - shift));
        let launcher = fleet.lifeboat().on_queue(&aws.url(), &aws.queue_url());
        let lifeboat = launcher.identity(Identity::PodIdentity, &aws).start().await;

        let stop = fleet.kubelet().told_to_stop(name).await;
        assert!((sent + secs(2)..sent + secs(30)).contains(&stop.at), "{sent} {stop:?}");
        let warnings = lifeboat.complaints().into_iter().filter(|line| line.mentions("clock"));
        assert_eq!(warnings.map(|line| line.mentions(side)).collect::<Vec<_>>(), [true]);
        node.delete().await;
    }
}

#[tokio::test]
async fn a_warning_that_is_the_first_sign_of_a_wrong_clock_has_its_last_call() {
    let fleet = Fleet::new().await;
    let (node, _) = tokio::join!(fleet.busy("web"), fleet.hold("web"));
    let _lifeboat = fleet.lifeboat().start().await;
    fleet.called("DescribeInstances", 2).await;

    // By the machine's clock its deadline has passed.
    fleet.aws.shift_clock(-240);
    fleet.aws.send(aged(spot(&node.instance), 240 + 90));
    fleet.kubelet().told_to_stop("web").await;
}
