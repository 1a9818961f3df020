//! Credentials, IAM and RBAC.

use lab::{Https, Identity, LEASE_RIGHTS};

use super::*;

#[tokio::test]
async fn irsa_and_pod_identity_each_sign_every_call_for_the_region_that_is_set_or_in_the_queues_url()
 {
    let fleet = Fleet::new().await;
    for (identity, name) in [(Identity::Irsa, "irsa"), (Identity::PodIdentity, "agent")] {
        let aws = Aws::start();
        let node = fleet.lab.node_of(&aws.add(Instance::default()), name, |_| {}).await;
        // The host must be loopback, so the region goes in the path.
        let naming =
            |region| aws.queue_url().replace(&aws.url(), &format!("{}/{region}", aws.url()));
        let on_queue = |region| fleet.lifeboat().on_queue(&aws.url(), &naming(region));
        let launcher = match identity {
            Identity::Irsa => on_queue("eu-west-3").without("AWS_REGION"),
            Identity::PodIdentity => on_queue("ap-south-1").env("AWS_REGION", "eu-west-3"),
        };
        let _lifeboat = launcher.identity(identity, &aws).start().await;
        let hook = aws.terminating(&node.instance);
        aws.deleted(aws.send(messages::hook(&hook))).await;
        aws.continued(&hook).await;

        let (fetches, calls): (Vec<_>, Vec<_>) =
            aws.calls().into_iter().partition(|call| call.action.starts_with("AssumeRole"));
        assert!(fetches.len() <= 3, "each client keeps its credentials: {fetches:?}");
        for call in calls {
            assert_eq!((&*call.access_key, &*call.region), (identity.access_key(), "eu-west-3"));
        }
        node.delete().await;
    }
}

#[tokio::test]
async fn every_service_is_reached_over_tls_with_the_systems_roots_or_a_bundle() {
    let fleet = Fleet::new().await;
    let https = Https::before_aws(&fleet.aws, &fleet.lab);
    for (roots, name) in [("SSL_CERT_FILE", "system"), ("AWS_CA_BUNDLE", "bundle")] {
        let node = fleet.node(name).await;
        let _lifeboat = fleet.lifeboat().aws(&https.url).env(roots, &https.roots).start().await;
        let (hook, message) = fleet.scale_in(&node.instance);
        tokio::join!(fleet.aws.continued(&hook), fleet.aws.deleted(message));
    }
}

#[tokio::test]
async fn everything_works_under_the_iam_policy_of_nth_with_one_warning_for_each_refusal() {
    let fleet = Fleet::new().await;
    fleet.aws.allow_only_nth_policy();
    let (slow, starting) = tokio::join!(fleet.slow("slow"), fleet.node("starting"));
    starting.set_ready("False").await;
    let launcher = fleet.lifeboat().env(VISIBILITY, "1").env("HEARTBEAT_INTERVAL", "30");
    let lifeboat = launcher.start().await;
    // Old enough for a heartbeat to be due.
    let ending = fleet.aws.terminating(&slow.instance);
    let message = fleet.aws.send(messages::aged(messages::hook(&ending), 40));
    let (launch, _) = fleet.announce(fleet.aws.launching(&starting.instance));

    fleet.aws.received(message, 7).await;
    assert!(fleet.aws.is_waiting(&ending) && fleet.aws.is_waiting(&launch));
    tokio::join!(fleet.kubelet().finish("slow"), starting.set_ready("True"));
    fleet.aws.emptied().await;
    for hook in [&ending, &launch] {
        fleet.aws.continued(hook).await;
        assert_eq!(fleet.aws.hook(hook).completions, 1);
    }
    assert_eq!(fleet.account.evictions_of("slow"), [201]);
    let complaints = lifeboat.complaints();
    for action in
        ["ChangeMessageVisibility", "DescribeLifecycleHooks", "RecordLifecycleActionHeartbeat"]
    {
        let count = complaints.iter().filter(|line| line.mentions(action)).count();
        assert_eq!(count, 1, "{action}: {complaints:?}");
    }
}

#[tokio::test]
async fn a_missing_right_stops_it_at_start_up_and_is_named() {
    let fleet = Fleet::new().await;
    let without_volumes = fleet.lab.account(NODE_MODE_RIGHTS).await;
    fleet.lab.grant_here(&fleet.account, &LEASE_RIGHTS[..2]).await;
    let replica = fleet.lifeboat().env("POD_NAME", "one").env("NAMESPACE", &fleet.lab.name);
    for (lifeboat, verb, resource) in [
        (fleet.lifeboat().account(&without_volumes).spawn(), "watch", "volumeattachments"),
        (replica.spawn(), "update", "leases"),
    ] {
        assert_eq!(lifeboat.exited().await.code(), Some(1));
        let last = lifeboat.complaints().pop().unwrap();
        assert!(last.mentions(verb) && last.mentions(resource), "{last:?}");
    }
    assert!(fleet.aws.calls_to("ReceiveMessage").is_empty());
}
