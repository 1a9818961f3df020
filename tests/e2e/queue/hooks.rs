//! Terminate hooks: heartbeats, the waits before completion, and every way to end.

use jiff::Timestamp;
use lab::messages::*;
use lab::{ApiProxy, AwsFault, Outcome};

use super::*;

const COMPLETE: &str = "CompleteLifecycleAction";

#[tokio::test]
async fn a_hook_in_any_envelope_is_completed_once_with_its_own_group_name_and_token() {
    let fleet = Fleet::new().await;
    let lifeboat = fleet.lifeboat().start().await;
    type Envelope = fn(&Hook) -> Value;
    let envelopes: [(&str, Envelope); 4] = [
        ("eventbridge", hook),
        ("direct", direct_hook),
        ("sns", |it| through_sns(&direct_hook(it))),
        ("both", |it| through_sns(&hook(it))),
    ];
    for (index, (name, envelope)) in envelopes.into_iter().enumerate() {
        let node = fleet.node_of(Instance::default().in_group(name), name).await;
        let hook = fleet.aws.terminating(&node.instance);
        assert_eq!(fleet.aws.deleted(fleet.aws.send(envelope(&hook))).await, 1);
        assert!(node.view().await.cordoned);
        fleet.aws.continued(&hook).await;
        let calls = fleet.aws.calls_to(COMPLETE);
        assert_eq!(calls.len(), index + 1);
        assert_eq!(calls[index].params["LifecycleActionToken"], hook.token);
    }
    assert!(lifeboat.complaints().is_empty(), "{:?}", lifeboat.complaints());
}

/// Makes a claim of the same name, bound to a volume that is attached to this Node.
pub async fn attach(lab: &Lab, node: &TestNode, name: &str) -> Value {
    lab.create(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": lab.name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
            "volumeName": name,
        },
    }))
    .await;
    lab.create(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": name},
        "spec": {"attacher": "ebs.csi.aws.com", "nodeName": node.name, "source": {"persistentVolumeName": name}},
    })).await
}

pub fn volumes(claim: &str) -> Value {
    json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])
}

#[tokio::test]
async fn completion_follows_the_pods_then_their_volumes_then_the_delay() {
    let fleet = Fleet::new().await;
    let node = fleet.node("a").await;
    let pod = |name| fleet.lab.pod(name).on(&node).spec("volumes", volumes(name));
    pod("database").grace(600).lingers().create().await;
    pod("agent").owned_by("DaemonSet").create().await;
    let (attachment, _) =
        tokio::join!(attach(&fleet.lab, &node, "database"), attach(&fleet.lab, &node, "agent"));
    let launcher = fleet.lifeboat().env("VOLUME_DETACH_WAIT", "10m");
    let _lifeboat = launcher.env("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "1").start().await;

    let (hook, message) = fleet.scale_in(&node.instance);
    fleet.kubelet().told_to_stop("database").await;
    fleet.keep_waiting(&[&hook]).await;
    fleet.kubelet().finish("database").await;
    fleet.keep_waiting(&[&hook]).await;
    assert_eq!(fleet.aws.backlog(), 1);
    let detached = Timestamp::now();
    fleet.lab.delete(&attachment).await;
    assert!(fleet.aws.continued(&hook).await >= detached + secs(1));
    fleet.aws.deleted(message).await;
}

#[tokio::test]
async fn a_volume_that_never_detaches_holds_a_hook_only_for_the_wait() {
    let fleet = Fleet::new().await;
    let node = fleet.node("a").await;
    fleet.lab.pod("database").on(&node).spec("volumes", volumes("stuck")).create().await;
    attach(&fleet.lab, &node, "stuck").await;
    let lifeboat = fleet.lifeboat().env("VOLUME_DETACH_WAIT", "2s").start().await;

    let (hook, _) = fleet.scale_in(&node.instance);
    assert!(fleet.aws.continued(&hook).await >= hook.began + secs(2));
    lifeboat.printed("volumes are still attached").await;
}

#[tokio::test]
async fn with_cordon_only_a_hook_is_completed_once_the_node_is_cordoned() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    let _lifeboat = fleet.lifeboat().enable(&["CORDON_ONLY"]).start().await;

    fleet.aws.continued(&fleet.scale_in(&node.instance).0).await;
    assert!(node.view().await.cordoned && fleet.kubelet().is_serving("web"));
}

#[tokio::test]
async fn completion_is_retried_until_aws_accepts_it_or_says_that_the_hook_is_gone() {
    let fleet = Fleet::new().await;
    let (node, orphan) = tokio::join!(fleet.node("a"), fleet.node("orphan"));
    let lifeboat = fleet.lifeboat().start().await;

    fleet.aws.fail(COMPLETE, AwsFault::Throttle);
    let (accepted, message) = fleet.scale_in(&node.instance);
    for (calls, next) in [(1, AwsFault::Error), (2, AwsFault::Deny)] {
        fleet.called(COMPLETE, calls).await;
        fleet.aws.fail(COMPLETE, next);
    }
    fleet.called(COMPLETE, fleet.aws.calls_to(COMPLETE).len() + 1).await;
    assert_eq!(fleet.aws.backlog(), 1);
    fleet.aws.mend(COMPLETE);
    tokio::join!(fleet.aws.continued(&accepted), fleet.aws.deleted(message));

    let gone = fleet.aws.terminating(&orphan.instance);
    fleet.aws.cancel(&gone);
    assert_eq!(fleet.aws.deleted(fleet.aws.send(hook(&gone))).await, 1);
    lifeboat.logged("the lifecycle hook no longer exists").await;
    assert_eq!(lifeboat.lines("the lifecycle hook no longer exists").len(), 1);
    assert_eq!(fleet.aws.hook(&gone).completions, 1);
}

#[tokio::test]
async fn with_no_heartbeats_or_last_call_a_drain_that_stays_held_ends_in_a_reported_expiry() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(6));
    let node = fleet.busy("web").await;
    fleet.hold("web").await;
    let launcher = fleet.lifeboat().env("HEARTBEAT_INTERVAL", "-1");
    let lifeboat = launcher.env("LAST_CALL", "urgent").start().await;

    let (hook, message) = fleet.scale_in(&node.instance);
    assert!(lifeboat.logged("the lifecycle hook expired").await.is_complaint());
    fleet.aws.deleted(message).await;
    let state = fleet.aws.hook(&hook);
    assert_eq!((state.outcome, state.completions, state.heartbeats), (Outcome::Expired, 0, 0));
    assert!(fleet.kubelet().is_serving("web"));
}

#[tokio::test]
async fn at_a_hooks_last_call_a_held_pod_gets_its_grace_and_the_hook_is_completed_in_time() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(39));
    let node = fleet.node("web").await;
    fleet.lab.pod("web").on(&node).grace(8).create().await;
    fleet.hold("web").await;
    let _lifeboat = fleet.lifeboat().env("HEARTBEAT_INTERVAL", "-1").start().await;

    let (hook, _) = fleet.scale_in(&node.instance);
    let stop = fleet.kubelet().told_to_stop("web").await;
    assert!(stop.at >= hook.began + secs(25), "the budget has its chance first");
    assert!(stop.grace >= 6, "{stop:?}");
    fleet.aws.continued(&hook).await;
}

#[tokio::test]
async fn heartbeats_carry_a_hook_through_an_api_outage_at_a_flat_rate_and_end_with_it() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(6));
    let (draining, later) = tokio::join!(fleet.slow("draining"), fleet.busy("later"));
    let proxy = ApiProxy::start(&fleet.account);
    let launcher = fleet.lifeboat().env("KUBECONFIG", proxy.kubeconfig());
    let launcher = launcher.env("HEARTBEAT_INTERVAL", "30").env("NODE_REGISTRATION_WAIT", "1s");
    let _lifeboat = launcher.start().await;
    let (first, _) = fleet.scale_in(&draining.instance);
    fleet.kubelet().told_to_stop("draining").await;

    proxy.break_down();
    let (second, _) = fleet.scale_in(&later.instance);
    let unseen = fleet.slow("unseen").await;
    let (third, _) = fleet.scale_in(&unseen.instance);
    fleet.kubelet().finish("draining").await;
    fleet.heartbeats(&third, 3).await;
    assert!(fleet.aws.is_waiting(&first) && fleet.aws.is_waiting(&second));

    proxy.mend();
    fleet.kubelet().told_to_stop("unseen").await;
    let lasted = fleet.aws.continued(&first).await.duration_since(first.began).as_secs();
    fleet.aws.continued(&second).await;
    fleet.drained(&later).await;
    fleet.heartbeats(&third, 1).await;
    let beats = fleet.aws.hook(&first).heartbeats;
    assert!(beats as i64 <= lasted / 3 + 2, "{beats} heartbeats in {lasted} s");
    fleet.heartbeats(&third, 1).await;
    assert_eq!(fleet.aws.hook(&first).heartbeats, beats);
}
