//! What is read follows the work, not the cluster's size.

use lab::messages::{health, spot};
use lab::{Instance, eventually};

use crate::ends::claims;
use crate::faulty::reads::{assert_scoped, assert_waiting_holds_no_pod_watch, reads_everything};
use crate::queue::Fleet;

#[tokio::test]
async fn one_drain_and_one_hook_with_no_node_read_little_of_a_large_cluster() {
    let fleet = Fleet::new().await;
    fleet.nodes("bystander", 210).await;
    let (node, _) = tokio::join!(fleet.busy("held"), fleet.hold("held"));
    let _lifeboat = fleet.lifeboat().env("NODE_REGISTRATION_WAIT", "1s").start().await;
    let is_watching = async || !fleet.account.open_watches("nodes").is_empty();
    eventually("the Nodes have been listed", is_watching).await;

    let drain_is_scoped = async || {
        fleet.aws.send(spot(&node.instance));
        fleet.held("held").await;
        assert_scoped(&fleet.account).await;
    };
    let absence_needs_no_list = async || {
        let (hook, message) = fleet.scale_in(&fleet.aws.add(Instance::default()));
        tokio::join!(fleet.aws.continued(&hook), fleet.aws.deleted(message));
        let mut lists = fleet.account.requests_to("list", "nodes");
        lists.retain(|list| list.at >= hook.began && reads_everything(list));
        assert!(lists.is_empty(), "{} pages of Nodes were read again", lists.len());
    };
    claims!(drain_is_scoped(), absence_needs_no_list());
}

#[tokio::test]
async fn maintenance_that_is_weeks_off_holds_no_pod_watch() {
    let fleet = Fleet::new().await;
    let node = fleet.node("a").await;
    let _lifeboat = fleet.lifeboat().env("NODE_TERMINATION_GRACE_PERIOD", "2").start().await;
    let announce =
        || _ = fleet.aws.send(health("AWS_EC2_INSTANCE_STOP_SCHEDULED", &[&node.instance]));
    assert_waiting_holds_no_pod_watch(&fleet.lab, &fleet.account, &node, announce).await;

    fleet.aws.send(spot(&node.instance));
    fleet.drained(&node).await;
}
