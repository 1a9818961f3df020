//! Cases with one course each, whose claims are about times that a real clock cannot show.

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::aws::Aws;
use super::cloud::{Duty, Letter};
use super::messages;
use super::plan::{Plan, Story};
use super::run;
use super::story::Life;
use crate::model::{Action, Kind, Node, NodePatch};
use crate::sim::run::{paused, start_world};
use crate::sim::scenario::Scenario;
use crate::util::clock::{Saturating, at};

const NODE: &str = "node-0";
const INSTANCE: &str = "i-00000000000000000";

/// Runs one process beside `script`, which begins at second 5 with one unmarked Node.
fn play(plan: Plan, other_nodes: usize, script: impl AsyncFnOnce(&Aws)) {
    fastrand::seed(0);
    paused(async {
        let (api, clock) =
            start_world(&Scenario { faults: plan.api_faults.clone(), ..Scenario::quiet(0) });
        for name in (0..other_nodes).map(|index| format!("other-{index}")) {
            api.world().put_node(Node { provider_id: name.clone(), name, ..Node::default() });
        }
        let aws = Aws::new(api, clock, plan);
        let script = async {
            Life::new(aws.clone(), 0, Story::Bystander).live(5).await;
            aws.api
                .world()
                .edit_node(NODE, |node| (node.unschedulable, node.taints) = (false, vec![]));
            script(&aws).await;
        };
        let limited = async { timeout(Duration::from_secs(3600), script).await.unwrap() };
        run::lead(&aws, limited).await;
    });
}

impl Aws {
    fn send(&self, body: &Value) {
        let (instance, body, now) = (INSTANCE.into(), body.to_string(), self.clock.now());
        let duty = Duty::Nothing;
        self.cloud().send(Letter { instance, duty, body, sent: now, visible: now, receives: 0 });
        self.stirred.notify_one();
    }

    async fn node_at(&self, second: i64) -> Node {
        self.clock.sleep_until(Some(at(second))).await;
        self.api.world().nodes.items[NODE].clone()
    }
}

#[test]
fn messages_about_strangers_never_list_a_thousand_nodes_again_and_are_all_deleted() {
    play(Plan::quiet(), 1000, async |aws| {
        for second in 5..300 {
            aws.node_at(second).await;
            aws.send(&messages::health("i-0eeeeeee", "closed", at(second)));
        }
        aws.node_at(365).await;
        assert_eq!(aws.cloud().queue.len(), 0);
        assert_eq!(aws.api.world().nodes.lists.get(), 1);
    });
}

#[test]
fn while_ec2_throttles_every_call_a_spot_warning_cordons_within_two_seconds() {
    play(Plan::quiet(), 0, async |aws| {
        // By then what EC2 said of the Node is forgotten.
        aws.node_at(600).await;
        aws.cloud().ec2_throttles = true;
        aws.send(&messages::ec2(Kind::Spot, INSTANCE, "terminate", at(600)));
        assert!(aws.node_at(602).await.unschedulable);
    });
}

#[test]
fn marks_that_a_deposed_leader_puts_back_are_taken_off_again() {
    play(Plan::quiet(), 0, async |aws| {
        aws.send(&messages::health(INSTANCE, "upcoming", at(5)));
        let marked = aws.node_at(20).await;
        aws.send(&messages::health(INSTANCE, "closed", at(20)));
        assert!(marked.unschedulable && !aws.node_at(30).await.unschedulable);
        let patch = NodePatch {
            unschedulable: Some(true),
            record: Some(marked.record),
            ..NodePatch::default()
        };
        aws.api.world().patch_node(NODE, &patch).unwrap();
        assert!(!aws.node_at(40).await.unschedulable);
    });
}

#[test]
fn a_refused_taint_is_tried_again_until_admission_allows_it() {
    let mut plan = Plan::quiet();
    plan.options.handler.marks.taint_effect = Some("NoSchedule");
    play(plan, 0, async |aws| {
        aws.api.world().admission.refuses_taints = true;
        aws.send(&messages::ec2(Kind::Rebalance, INSTANCE, "", at(5)));
        let node = aws.node_at(400).await;
        assert_eq!((node.unschedulable, node.taints.len()), (true, 0));
        aws.api.world().admission.refuses_taints = false;
        assert_eq!(aws.node_at(800).await.taints.len(), 1);
    });
}

#[test]
fn a_warning_for_a_node_that_is_cordoned_already_is_kept_until_it_is_on_record() {
    let mut plan = Plan::quiet();
    plan.options.handler.policy.actions.insert(Kind::Spot, Action::Cordon);
    plan.api_faults.outages.push(10..60);
    play(plan, 0, async |aws| {
        aws.api.world().edit_node(NODE, |node| node.unschedulable = true);
        aws.node_at(12).await;
        aws.send(&messages::ec2(Kind::Spot, INSTANCE, "terminate", at(12)));
        assert_eq!((aws.node_at(59).await.record, aws.cloud().queue.len()), (None, 1));
        assert!(aws.node_at(70).await.record.is_some());
        assert_eq!(aws.cloud().queue.len(), 0);
    });
}

#[test]
fn when_the_time_for_heartbeats_runs_out_a_held_hook_lasts_one_timeout_more() {
    fastrand::seed(0);
    let mut plan = Plan::quiet();
    plan.stories.push((5, Story::Stuck));
    let lasts = plan.options.hooks.heartbeats.unwrap().until.unwrap() + plan.hook_timeout();
    let outcome = run::fleet(&plan);
    let cloud = outcome.aws.cloud();
    let action = cloud.actions.values().next().unwrap();
    // Heartbeats count from receipt, and a message can be five seconds late.
    let earliest = action.began.plus(lasts);
    assert!(
        (earliest..earliest.plus(Duration::from_secs(6))).contains(&action.expires),
        "{action:?}"
    );
    assert_eq!((action.completed, cloud.queue.len(), outcome.is_working), (None, 0, false));
}
