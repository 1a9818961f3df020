//! What an advisory may do with nothing set, in queue mode: few nodes, and no lost work.

use lab::from_now;
use lab::messages::*;

use super::policy::moved;
use super::*;
use crate::advisories::{AT_RISK, assert_each_is_named_with_its_reason, populate};
use crate::policy::capped_at;

const STOP: &str = "AWS_EC2_INSTANCE_STOP_SCHEDULED";

#[tokio::test]
async fn advisories_hold_a_tenth_of_the_nodes_until_they_expire_or_a_window_is_near() {
    let fleet = Fleet::new().await;
    let nodes = fleet.nodes("spot", 4).await;
    let _lifeboat = fleet.lifeboat().start().await;

    fleet.aws.send(aged(rebalance(&nodes[0].instance), 3600 - 15));
    nodes[0].cordoned().await;
    fleet.aws.send_all(nodes[1..].iter().map(|node| rebalance(&node.instance)));
    assert_eq!(capped_at(1, &nodes, 2).await, [0]);
    nodes[0].uncordoned().await;
    capped_at(1, &nodes, 2).await;

    fleet.nodes("other", 25).await;
    capped_at(2, &nodes, 2).await;
    fleet.aws.send(moved(&health(STOP, &[&nodes[0].instance]), from_now(14 * 60)));
    nodes[0].cordoned().await;
}

#[tokio::test]
async fn maintenance_spares_work_and_data_until_its_window_is_within_the_time_for_a_drain() {
    let fleet = Fleet::new().await;
    let node = fleet.node("a").await;
    populate(&fleet.lab, &node).await;
    let lifeboat = fleet.lifeboat().env("NODE_TERMINATION_GRACE_PERIOD", "1h").start().await;

    let announcement = health(STOP, &[&node.instance]);
    fleet.aws.send(announcement.clone());
    assert_each_is_named_with_its_reason(&lifeboat).await;
    assert_eq!(fleet.kubelet().remaining_on(&node), AT_RISK);

    let near_from = from_now(5);
    fleet.aws.send(moved(&announcement, near_from + secs(3600)));
    fleet.drained(&node).await;
    assert!(fleet.kubelet().told_to_stop("job").await.at >= near_from);
}

#[tokio::test]
async fn a_repeat_of_closed_maintenance_changes_nothing_even_after_a_restart() {
    let fleet = Fleet::new().await;
    let node = fleet.node("a").await;
    let lifeboat = fleet.lifeboat().start().await;
    let announcement = health(STOP, &[&node.instance]);
    fleet.aws.send(announcement.clone());
    node.cordoned().await;
    fleet.aws.send(health_closed(&announcement));
    tokio::join!(node.uncordoned(), fleet.aws.emptied());

    lifeboat.kill();
    let _lifeboat = fleet.lifeboat().start().await;
    fleet.aws.deleted(fleet.aws.send(announcement)).await;
    assert!(!node.view().await.cordoned);
}
