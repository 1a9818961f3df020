//! Each event has its own end: maintenance, and warnings that the machine has outlived.

use jiff::Timestamp;
use lab::from_now;
use lab::messages::*;

use super::policy::moved;
use super::*;
use crate::ends::{HEAD_START, LEAD_TIME, PLANNED, claims, keeps_marks};
use crate::scene::{ALL_MARKS, MAINTENANCE_TAINT, REBALANCE_TAINT};
use crate::webhooks::with_settings;

const REBOOT: &str = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED";
const RETIREMENT: &str = "AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED";
const STOP: &str = "AWS_EC2_INSTANCE_STOP_SCHEDULED";

impl Fleet {
    /// Announces maintenance, dated so that a start is newer, and waits until it is dealt with.
    async fn drain_for(&self, announcement: &Value, node: &TestNode) {
        let message = self.aws.send(aged(announcement.clone(), 60));
        tokio::join!(self.drained(node), self.aws.deleted(message));
    }

    /// Starts an instance, and waits until Lifeboat has dealt with the news.
    pub(super) async fn start_instance(&self, node: &TestNode) {
        self.aws.set_state(&node.instance, "running");
        self.aws.deleted(self.aws.send(state_change(&node.instance, "running"))).await;
    }

    /// Announces a reboot whose lead time begins soon, and says when.
    async fn plan_reboot(&self, node: &TestNode) -> Timestamp {
        let due = from_now(HEAD_START);
        let reboot = moved(&health(REBOOT, &[&node.instance]), due + LEAD_TIME);
        self.aws.deleted(self.aws.send(reboot)).await;
        assert_eq!(node.view().await.record()["phase"], "noted");
        due
    }

    /// Waits until a pod is told to stop, which must not be before `due`.
    pub(super) async fn stopped_from(&self, due: Timestamp, pod: &str) {
        let stop = self.kubelet().told_to_stop(pod).await;
        assert!(stop.at >= due, "{stop:?} for {due}");
    }
}

/// Checks that a Node stays cordoned until a little after this time.
async fn stays_cordoned_past(time: Timestamp, node: &TestNode) {
    let left = Timestamp::now().duration_until(time).try_into().unwrap_or(secs(0));
    let what = format!("{} is cordoned", node.name);
    holds_for(left + secs(3), &what, async || node.view().await.cordoned).await;
}

/// Waits until a Node has lost its marks, which must not be before `due`.
pub(super) async fn given_back_from(due: Timestamp, node: &TestNode, before: &NodeView) {
    returns_to(node, before).await;
    assert!(Timestamp::now() >= due, "{} was given back before {due}", node.name);
}

#[tokio::test]
async fn a_retirement_or_stop_ends_only_with_a_start_or_a_closure_and_a_reboot_event_lapses() {
    let fleet = Fleet::new().await;
    let _lifeboat = fleet.uncapped().enable(ALL_MARKS).start().await;
    let busy = async |name| {
        let node = fleet.busy(name).await;
        (node.view().await, node)
    };
    // Its window closed an hour before `lapse`.
    let overrun = |code, node: &TestNode, lapse: Timestamp| {
        let mut announcement = moved(&health(code, &[&node.instance]), lapse - secs(3 * 3600));
        let end = (lapse - secs(3600)).strftime("%a, %-d %b %Y %T GMT");
        announcement["detail"]["endTime"] = json!(end.to_string());
        announcement
    };

    let outlasts_a_reboot = async |name, code| {
        let (before, node) = busy(name).await;
        fleet.drain_for(&health(code, &[&node.instance]), &node).await;
        node.reboot().await;
        keeps_marks(&node, MAINTENANCE_TAINT).await;
        fleet.start_instance(&node).await;
        returns_to(&node, &before).await;
    };
    let outlasts_its_window = async |name, code| {
        let ((before, node), lapse) = (busy(name).await, from_now(HEAD_START));
        let announcement = overrun(code, &node, lapse);
        fleet.drain_for(&announcement, &node).await;
        stays_cordoned_past(lapse, &node).await;
        fleet.aws.send(health_closed(&announcement));
        returns_to(&node, &before).await;
    };
    let a_reboot_event_lapses = async {
        let ((before, node), lapse) = (busy("lapsing").await, from_now(HEAD_START));
        fleet.drain_for(&overrun(REBOOT, &node, lapse), &node).await;
        given_back_from(lapse, &node, &before).await;
    };
    claims!(
        outlasts_a_reboot("rebooted-retirement", RETIREMENT),
        outlasts_a_reboot("rebooted-stop", STOP),
        outlasts_its_window("late-retirement", RETIREMENT),
        outlasts_its_window("late-stop", STOP),
        a_reboot_event_lapses,
    );
}

#[tokio::test]
async fn planned_maintenance_and_a_retirement_outlast_a_reboot_that_no_lifeboat_saw() {
    let fleet = Fleet::new().await;
    let (planned, retiring) = tokio::join!(fleet.busy("planned"), fleet.busy("retiring"));
    let before = retiring.view().await;
    let launcher = with_settings(fleet.uncapped(), PLANNED).enable(ALL_MARKS);
    let lifeboat = launcher.start().await;
    let retirement = health(RETIREMENT, &[&retiring.instance]);
    fleet.drain_for(&retirement, &retiring).await;
    let due = fleet.plan_reboot(&planned).await;

    lifeboat.kill();
    tokio::join!(planned.reboot(), retiring.reboot());
    let _lifeboat = launcher.start().await;

    let the_planned_drain_comes = fleet.stopped_from(due, "planned");
    let the_retirement_stands = async {
        keeps_marks(&retiring, MAINTENANCE_TAINT).await;
        fleet.aws.send(health_closed(&retirement));
        returns_to(&retiring, &before).await;
    };
    claims!(the_planned_drain_comes, the_retirement_stands);
}

#[tokio::test]
async fn an_uncordon_overrules_the_rebalance_that_cordoned_and_not_planned_maintenance() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    let before = node.view().await;
    let _lifeboat = with_settings(fleet.lifeboat(), PLANNED).enable(ALL_MARKS).start().await;
    let due = fleet.plan_reboot(&node).await;
    fleet.aws.deleted(fleet.aws.send(rebalance(&node.instance))).await;
    assert!(node.cordoned().await.taints.contains_key(REBALANCE_TAINT));

    node.set_cordoned(false).await;
    returns_to(&node, &before).await;
    fleet.stopped_from(due, "web").await;
    let taints = fleet.drained(&node).await.taints;
    assert!(!taints.contains_key(REBALANCE_TAINT), "{taints:?}");
}

#[tokio::test]
async fn an_urgent_event_lapses_a_quarter_of_an_hour_after_its_deadline_once_its_node_is_ready() {
    let fleet = Fleet::new().await;
    let _lifeboat = fleet.lifeboat().enable(ALL_MARKS).start().await;
    /// From an instance, and how many seconds ago the deadline was.
    type Message = fn(&str, i64) -> Value;
    let spot: Message = |id, ago| aged(spot(id), ago + 120);
    let reservation: Message = |id, ago| aged(capacity_reservation(id, -ago), ago + 120);
    let stopping: Message = |id, ago| aged(state_change(id, "stopping"), ago);
    let cordon = async |node: &TestNode, message: Message| {
        let (before, lapse) = (node.view().await, from_now(HEAD_START));
        fleet.aws.send(message(&node.instance, 15 * 60 - HEAD_START));
        node.cordoned().await;
        (before, lapse)
    };

    let lapses = async |name, message| {
        let node = fleet.busy(name).await;
        let (before, lapse) = cordon(&node, message).await;
        given_back_from(lapse, &node, &before).await;
    };
    let waits_for_the_node = async |name, message| {
        let node = fleet.node(name).await;
        node.set_ready("Unknown").await;
        let (before, lapse) = cordon(&node, message).await;
        stays_cordoned_past(lapse, &node).await;
        node.set_ready("True").await;
        returns_to(&node, &before).await;
    };
    claims!(
        lapses("spot", spot),
        lapses("reservation", reservation),
        lapses("stopping", stopping),
        waits_for_the_node("silent-spot", spot),
        waits_for_the_node("silent-stopping", stopping),
    );
}
