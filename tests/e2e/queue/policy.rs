//! `[[policy]]`, the limits on drains and the pod rules, in queue mode.

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use lab::messages::*;
use lab::{Dialect, Receiver, eventually_some, from_now};

use super::*;
use crate::pod_rules::{RULE, succeed};
use crate::policy::*;
use crate::scene::{ALL_MARKS, REBALANCE_TAINT};
use crate::webhooks::{target, with_settings};

const REBOOT: &str = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED";

/// The message that moves a Health event's window.
pub fn moved(opening: &Value, start: Timestamp) -> Value {
    let mut detail = opening["detail"].clone();
    detail["startTime"] = json!(start.strftime("%a, %-d %b %Y %T GMT").to_string());
    detail["communicationId"] = json!(format!("{}-1", start.as_second()));
    event("aws.health", "AWS Health Event", detail)
}

impl Fleet {
    /// Those of these pods that have been told to stop.
    fn stopping<'a>(&self, pods: &[&'a str]) -> Vec<&'a str> {
        pods.iter().copied().filter(|pod| !self.kubelet().is_serving(pod)).collect()
    }

    async fn keep_serving(&self, pods: &[&str]) {
        let serve = async || self.stopping(pods).is_empty();
        holds_for(secs(2), &format!("{pods:?} serve"), serve).await;
    }
}

#[tokio::test]
async fn each_pool_gets_its_own_action_and_a_hook_that_needs_no_drain_is_completed_at_once() {
    let (fleet, receiver) = (Fleet::new().await, Receiver::start(Dialect::CloudEvents));
    let pool = async |name| {
        let node = fleet.busy(name).await;
        join_pool(&node, name).await;
        (node.view().await, node)
    };
    let ((_, ignored), (as_it_was, told), (untainted, soft), (_, closed), (_, other)) =
        tokio::join!(pool("ignored"), pool("told"), pool("soft"), pool("closed"), pool("other"));
    let (reserved, stopping) = tokio::join!(pool("reserved"), pool("stopping"));
    let rules = r#"policy = [
        { kinds = ["capacity-reservation", "state-change"], action = "taint" },
        { node_selector = "pool=ignored", action = "ignore" },
        { node_selector = "pool=told", codes = ["*_reboot_*"], action = "notify" },
        { node_selector = "pool=told", kinds = ["scale-in"], action = "notify" },
        { node_selector = "pool=soft", kinds = ["rebalance"], action = "taint" },
        { node_selector = "pool in (ignored, told, soft, closed)", action = "cordon" },
    ]"#;
    let settings = format!("{rules}\n{}", target("cloudevents", &receiver, ""));
    let _lifeboat = with_settings(fleet.uncapped(), &settings).start().await;

    fleet.aws.send_all([&ignored, &soft, &closed].map(|node| rebalance(&node.instance)));
    fleet.aws.send(health(REBOOT, &[&told.instance, &other.instance]));
    fleet.aws.set_state(&stopping.1.instance, "stopping");
    fleet.aws.send(state_change(&stopping.1.instance, "stopping"));
    fleet.aws.send(capacity_reservation(&reserved.1.instance, 600));
    only_softly_tainted(&reserved.1, &reserved.0, "lifeboat/capacity-reservation").await;
    only_softly_tainted(&stopping.1, &stopping.0, "lifeboat/state-change").await;
    only_softly_tainted(&soft, &untainted, REBALANCE_TAINT).await;
    tokio::join!(closed.cordoned(), fleet.drained(&other), fleet.aws.emptied());
    let about = |node: &TestNode| {
        let posts = receiver.posts().into_iter().map(|post| post.json());
        posts.filter(|post| post["subject"] == node.name).collect::<Vec<_>>()
    };
    eventually("the reboot is posted", async || !about(&told).is_empty()).await;
    assert_eq!(about(&told)[0]["data"]["action"], "notify");

    for node in [&ignored, &told] {
        fleet.aws.continued(&fleet.scale_in(&node.instance).0).await;
    }
    fleet.aws.emptied().await;
    fleet.keep_serving(&["ignored", "told", "soft", "closed", "reserved", "stopping"]).await;
    fleet.assert_untouched(&ignored).await;
    assert_eq!((told.view().await.without_record(), about(&ignored)), (as_it_was, vec![]));
}

#[tokio::test]
async fn lead_times_and_expiries_outlive_their_messages_and_a_restart() {
    let fleet = Fleet::new().await;
    let (distant, due, degraded, expiring) = tokio::join!(
        fleet.busy("distant"),
        fleet.busy("due"),
        fleet.busy("degraded"),
        fleet.busy("expiring")
    );
    let before = tokio::join!(distant.view(), expiring.view());
    let rules = r#"policy = [
        { kinds = ["maintenance"], codes = ["*REBOOT*"], action = "drain", lead_time = "1h" },
        { kinds = ["rebalance"], action = "cordon", expire_after = "1h" },
    ]"#;
    let launcher = with_settings(fleet.uncapped(), rules).enable(ALL_MARKS);
    let lifeboat = launcher.start().await;

    let (reboot, soon) = (health(REBOOT, &[&distant.instance]), from_now(15));
    let hour = SignedDuration::from_hours(1);
    fleet.aws.send_all([
        reboot.clone(),
        moved(&health(REBOOT, &[&due.instance]), soon + hour),
        health("AWS_EC2_INSTANCE_STOP_SCHEDULED", &[&degraded.instance]),
        aged(rebalance(&expiring.instance), 3600 - 15),
    ]);
    tokio::join!(expiring.cordoned(), fleet.drained(&degraded), fleet.aws.emptied());
    assert_eq!(distant.view().await.record()["phase"], "noted");
    lifeboat.kill();
    let _lifeboat = launcher.start().await;

    let expiry = async {
        returns_to(&expiring, &before.1).await;
        Timestamp::now()
    };
    let (stop, expired) = tokio::join!(fleet.kubelet().told_to_stop("due"), expiry);
    assert!(stop.at >= soon && expired >= soon, "{stop:?} and {expired} for {soon}");
    assert_eq!(distant.view().await.without_record(), before.0);
    assert!(fleet.stopping(&["distant", "expiring"]).is_empty());

    fleet.aws.send(moved(&reboot, from_now(1800)));
    fleet.drained(&distant).await;
}

#[tokio::test]
async fn twenty_rebalances_cordon_two_nodes_and_an_opt_out_mid_drain_passes_a_place_on() {
    let fleet = Fleet::new().await;
    let nodes = fleet.nodes("spot", 20).await;
    let pod = |node: &TestNode| fleet.lab.pod(&node.name).label("app", "web").on(node).create();
    join_all(nodes.iter().map(pod)).await;
    let budget = fleet.hold("web").await;
    let before = join_all(nodes.iter().map(TestNode::view)).await;
    let launcher = fleet.lifeboat().enable(ALL_MARKS).env("MAX_ADVISORY_NODES", "2");
    let lifeboat = launcher.start().await;

    fleet.aws.send_all(nodes.iter().map(|node| rebalance(&node.instance)));
    let mut first = capped_at(2, &nodes, 2).await;
    // A closed budget is tried with one of its pods, which may be on either node.
    let is_held = |index: &usize| fleet.account.evictions_of(&nodes[*index].name).contains(&429);
    let held = eventually_some("an eviction is refused", async || first.iter().position(is_held));
    let held = held.await;
    first.swap(0, held);
    let leaver = &nodes[first[0]];
    opt_out(leaver).await;
    returns_to(leaver, &opted_out(before[first[0]].clone())).await;
    let second = capped_at(2, &nodes, 1).await;
    assert!(second.contains(&first[1]), "{first:?}, {second:?}");

    fleet.lab.delete(&budget).await;
    join_all(second.iter().map(|&index| fleet.drained(&nodes[index]))).await;
    lifeboat.kill();
    let _lifeboat = launcher.start().await;
    assert_eq!(capped_at(2, &nodes, 3).await, second);
    assert_eq!(fleet.kubelet().pods().iter().filter(|pod| pod.stop.is_some()).count(), 2);

    // Neither the cap nor the opt-out holds a machine that is going, or a window that is near.
    let mut waiting = (0..).filter(|index| !first.contains(index) && !second.contains(index));
    let [ending, imminent] = [(); 2].map(|()| &nodes[waiting.next().unwrap()]);
    fleet.aws.send(spot(&leaver.instance));
    fleet.aws.send(moved(&health(REBOOT, &[&imminent.instance]), from_now(100)));
    fleet.scale_in(&ending.instance);
    join_all([leaver, ending, imminent].map(|node| fleet.drained(node))).await;
}

/// Six hooks, three in each of two places, under a limit of one drain for a place.
async fn one_drain_at_a_time(limit: &str, place: impl Fn(&str) -> (Instance, String)) {
    let fleet = Fleet::new().await;
    let node = async |name: &str| {
        let (instance, zone) = place(&name[..1]);
        let in_zone = |node: &mut Value| {
            node["metadata"]["labels"]["topology.kubernetes.io/zone"] = json!(zone);
        };
        let node = fleet.lab.node_of(&fleet.aws.add(instance), name, in_zone).await;
        fleet.lab.pod(name).on(&node).grace(600).lingers().create().await;
        node
    };
    let places = [["a0", "a1", "a2"], ["b0", "b1", "b2"]];
    let nodes = join_all(places.as_flattened().iter().map(|name| node(name))).await;
    let urgent = node("a-urgent").await;
    for group in ["a", "b", Instance::GROUP] {
        fleet.aws.set_hook_timeout(group, secs(8));
    }
    let _lifeboat = fleet.lifeboat().env(limit, "1").env("HEARTBEAT_INTERVAL", "30").start().await;

    let hooks: Vec<_> = nodes.iter().map(|node| fleet.scale_in(&node.instance).0).collect();
    join_all(nodes.iter().map(TestNode::cordoned)).await;
    let mut finished = Vec::new();
    for round in 1..=3 {
        let begun = || places.map(|pods| fleet.stopping(&pods).len());
        let have_begun = async || begun().iter().all(|&count| count >= round);
        eventually("each place's next drain begins", have_begun).await;
        if round == 1 {
            fleet.aws.send(spot(&urgent.instance));
            fleet.kubelet().told_to_stop("a-urgent").await;
            fleet.kubelet().finish("a-urgent").await;
            join_all(hooks.iter().map(|hook| fleet.heartbeats(hook, 1))).await;
        }
        holds_for(secs(1), "each place has one drain", async || begun() == [round; 2]).await;
        for pod in fleet.stopping(places.as_flattened()) {
            if !finished.contains(&pod) {
                fleet.kubelet().finish(pod).await;
                finished.push(pod);
            }
        }
    }
    join_all(hooks.iter().map(|hook| fleet.aws.continued(hook))).await;
}

#[tokio::test]
async fn groups_drain_one_node_at_a_time_while_every_hook_is_kept_alive_and_spot_passes() {
    let place = |group: &str| (Instance::default().in_group(group), "us-east-1a".into());
    one_drain_at_a_time("MAX_DRAINS_PER_GROUP", place).await;
}

#[tokio::test]
async fn zones_drain_one_node_at_a_time_while_every_hook_is_kept_alive_and_spot_passes() {
    let place = |zone: &str| (Instance::default(), format!("us-east-1{zone}"));
    one_drain_at_a_time("MAX_DRAINS_PER_ZONE", place).await;
}

#[tokio::test]
async fn a_hook_waits_for_a_job_and_not_for_skipped_pods_and_a_spot_warning_cuts_the_wait_short() {
    let fleet = Fleet::new().await;
    let (ending, urgent) = tokio::join!(fleet.busy("web"), fleet.node("urgent"));
    let pod = |name, node| fleet.lab.pod(name).on(node);
    let toleration = json!([{"key": "example.com/stay", "operator": "Exists"}]);
    let pods = [
        pod("job", &ending).label("tier", "batch"),
        pod("proxy", &ending).annotation(RULE, "last"),
        pod("skipped", &ending).annotation(RULE, "skip"),
        pod("tolerating", &ending).spec("tolerations", toleration),
        pod("doomed-job", &urgent).label("tier", "batch"),
        pod("member", &urgent).annotation(RULE, "evict-only").grace(3600),
    ];
    join_all(pods.map(lab::PodBuilder::create)).await;
    let settings = r#"
        drain.skip_tolerating = "example.com/stay"
        marks.cordon_taint = "example.com/leaving"
        pod_rule = [{ selector = "tier=batch", rule = "wait" }]
    "#;
    let _lifeboat = with_settings(fleet.lifeboat(), settings).start().await;

    let (hook, _) = fleet.scale_in(&ending.instance);
    let due = from_now(5);
    fleet.aws.send(aged(spot(&urgent.instance), 120 - 45 - 5));
    assert_eq!(fleet.kubelet().told_to_stop("member").await.grace, 3600);
    assert!(fleet.kubelet().told_to_stop("doomed-job").await.at >= due);
    fleet.kubelet().gone("web").await;
    fleet.keep_serving(&["job", "proxy"]).await;
    assert!(fleet.aws.is_waiting(&hook));

    succeed(&fleet.lab, "job").await;
    fleet.aws.continued(&hook).await;
    assert_eq!(fleet.stopping(&["proxy", "skipped", "tolerating"]), ["proxy"]);
    let node = ending.view().await;
    assert_eq!((node.cordoned, &*node.taints["example.com/leaving"]), (false, ":NoSchedule"));
}
