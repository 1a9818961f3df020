//! Whose lifecycle hook it is. Another program's drains the node, and is never touched.

use lab::HookSpec;
use lab::messages::*;

use super::*;
use crate::webhooks::with_settings;

const EKS: &str = "Terminate-LC-Hook";
const LEFT: &str = "name it in LIFECYCLE_HOOK_NAMES";

impl Fleet {
    /// A busy Node in a group of its own, which has these hooks.
    async fn with_hooks(&self, name: &str, hooks: &[HookSpec]) -> TestNode {
        self.aws.set_hooks(name, hooks);
        self.busy_of(Instance::default().in_group(name), name).await
    }

    fn terminate(&self, node: &TestNode, hook: &'static str) -> Hook {
        self.announce(self.aws.terminating_under(hook, &node.instance)).0
    }

    async fn assert_left_alone(&self, hooks: &[&Hook]) {
        self.aws.emptied().await;
        for hook in hooks {
            let state = self.aws.hook(hook);
            assert_eq!((state.completions, state.heartbeats), (0, 0), "{hook:?}");
        }
    }
}

#[tokio::test]
async fn with_no_names_set_a_hook_is_ours_by_its_name_its_route_or_being_the_only_one() {
    let fleet = Fleet::new().await;
    let (terminate, backup) = (HookSpec::terminate, HookSpec::terminate("backup"));
    let topic = "arn:aws:sns:us-east-1:123456789012:topic";
    let named = fleet.with_hooks("named", &[terminate("lifeboat-terminate"), backup.clone()]).await;
    let routed =
        fleet.with_hooks("routed", &[terminate("drain").notifying(topic), backup.clone()]).await;
    let beside_eks = fleet.with_hooks("beside", &[terminate("drain"), terminate(EKS)]).await;
    let eks = fleet.with_hooks("eks", &[terminate(EKS)]).await;
    let unclear = fleet.with_hooks("unclear", &[terminate("drain"), backup.clone()]).await;
    let elsewhere = fleet.with_hooks("elsewhere", &[backup.notifying(topic)]).await;
    let lifeboat = fleet.lifeboat().start().await;

    let theirs = [
        fleet.terminate(&named, "backup"),
        fleet.terminate(&routed, "backup"),
        fleet.terminate(&beside_eks, EKS),
        fleet.terminate(&eks, EKS),
        fleet.terminate(&unclear, "backup"),
        fleet.terminate(&unclear, "drain"),
        fleet.terminate(&elsewhere, "backup"),
    ];
    let by_topic = fleet.terminate(&routed, "drain");
    fleet.assert_left_alone(&[&by_topic]).await;
    for node in [&named, &routed, &beside_eks, &eks, &unclear, &elsewhere] {
        fleet.drained(node).await;
    }

    fleet.aws.send(through_sns(&direct_hook(&by_topic)));
    let ours =
        [fleet.terminate(&named, "lifeboat-terminate"), fleet.terminate(&beside_eks, "drain")];
    for hook in ours.iter().chain([&by_topic]) {
        fleet.aws.continued(hook).await;
    }
    fleet.assert_left_alone(&theirs.each_ref()).await;
    assert!(lifeboat.log().iter().any(|line| line.mentions(LEFT) && line.field("hook") == EKS));
}

#[tokio::test]
async fn a_launch_into_a_warm_pool_needs_the_name() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hooks(Instance::GROUP, &[HookSpec::launch("bootstrap")]);
    fleet.node("sibling").await;
    let _lifeboat = fleet.lifeboat().start().await;

    let warm =
        |name| fleet.aws.moving_under(name, &fleet.aws.add(Instance::default()), "EC2", "WarmPool");
    let (bootstrap, _) = fleet.announce(warm("bootstrap"));
    fleet.aws.send(direct_hook(&bootstrap));
    fleet.aws.continued(&fleet.announce(warm("lifeboat-launch")).0).await;
    fleet.assert_left_alone(&[&bootstrap]).await;
}

#[tokio::test]
async fn names_that_are_set_alone_decide_and_an_ignore_policy_releases_only_ours() {
    let fleet = Fleet::new().await;
    let hooks = ["drain", "lifeboat-terminate"].map(HookSpec::terminate);
    let node = fleet.with_hooks("web", &hooks).await;
    let launcher = with_settings(fleet.lifeboat(), r#"policy = [{ action = "ignore" }]"#);
    let _lifeboat = launcher.env("LIFECYCLE_HOOK_NAMES", "join, drain").start().await;

    let unnamed = fleet.terminate(&node, "lifeboat-terminate");
    fleet.aws.send(direct_hook(&unnamed));
    fleet.aws.continued(&fleet.terminate(&node, "drain")).await;
    fleet.assert_left_alone(&[&unnamed]).await;
    fleet.assert_untouched(&node).await;
}

#[tokio::test]
async fn under_nths_iam_policy_a_hook_is_ours_until_its_group_shows_a_second_name() {
    let fleet = Fleet::new().await;
    fleet.aws.allow_only_nth_policy();
    let alone = fleet.with_hooks("alone", &[]).await;
    let shared = fleet.node_of(Instance::default().in_group("shared"), "shared").await;
    let _lifeboat = fleet.lifeboat().start().await;

    let eks = fleet.terminate(&alone, EKS);
    let both = ["backup", "drain"].map(|name| fleet.terminate(&shared, name));
    fleet.aws.continued(&fleet.terminate(&alone, "drain")).await;
    shared.cordoned().await;
    fleet.assert_left_alone(&[&eks, &both[0], &both[1]]).await;
}

#[tokio::test]
async fn another_programs_hook_gives_no_deadline_and_stays_theirs_after_a_restart() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout("web", secs(8));
    let node = fleet.with_hooks("web", &[HookSpec::terminate(EKS)]).await;
    let budget = fleet.hold("web").await;
    let launcher = fleet.lifeboat().env(VISIBILITY, "2");
    let lifeboat = launcher.start().await;

    let hook = fleet.terminate(&node, EKS);
    fleet.held("web").await;
    eventually("the hook expires", async || !fleet.aws.is_waiting(&hook)).await;
    assert!(fleet.kubelet().is_serving("web"));

    lifeboat.kill();
    let _lifeboat = launcher.start().await;
    fleet.lab.delete(&budget).await;
    fleet.drained(&node).await;
    fleet.assert_left_alone(&[&hook]).await;
}

#[tokio::test]
async fn a_hook_that_is_ours_only_by_coming_directly_stays_ours_after_a_restart() {
    let fleet = Fleet::new().await;
    let node = fleet.with_hooks("web", &["drain", "backup"].map(HookSpec::terminate)).await;
    let budget = fleet.hold("web").await;
    // No redelivery can remind it how the hook came.
    let launcher = fleet.lifeboat().env(VISIBILITY, "119");
    let lifeboat = launcher.start().await;

    let ours = fleet.aws.terminating_under("drain", &node.instance);
    let theirs = fleet.aws.terminating_under("backup", &node.instance);
    let message = fleet.aws.send(direct_hook(&ours));
    fleet.held("web").await;
    node.until("the hook is recorded", |node| node.record().to_string().contains(&ours.token))
        .await;

    lifeboat.kill();
    let _lifeboat = launcher.start().await;
    fleet.keep_waiting(&[&ours]).await;
    fleet.lab.delete(&budget).await;
    fleet.aws.continued(&ours).await;
    assert_eq!(fleet.aws.message(message).receives, 1);
    assert_eq!([&ours, &theirs].map(|hook| fleet.aws.hook(hook).completions), [1, 0]);
}
