//! The main paths against an SQS, EventBridge and EC2 that are not ours.

use lab::Moto;
use lab::messages::*;

use super::*;

#[tokio::test]
async fn events_reach_their_nodes_through_eventbridge_and_a_standard_or_fifo_queue() {
    let moto = Moto::start().await;
    let fleet = Fleet::new().await;
    for (kind, queue) in [("standard", "interruptions"), ("fifo", "interruptions.fifo")] {
        let queue = moto.subscribed_queue(queue).await;
        let node = async |name: &str, tag| {
            let name = format!("{kind}-{name}");
            let node = fleet.lab.node_of(&moto.run_instance(tag).await, &name, |_| {}).await;
            fleet.lab.pod(&name).on(&node).create().await;
            node
        };
        let warned = node("spot", Instance::MANAGED_TAG).await;
        let advised = node("rebalance", Instance::MANAGED_TAG).await;
        let retired = node("health", Instance::MANAGED_TAG).await;
        let untagged = node("untagged", "other").await;
        let lifeboat = fleet.uncapped().on_queue(moto.url(), &queue).start().await;

        for event in [
            rebalance(&untagged.instance),
            spot(&warned.instance),
            rebalance(&advised.instance),
            health("AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", &[&retired.instance]),
            state_change("i-0123456789abcdef0", "terminated"),
        ] {
            moto.emit(&event).await;
        }
        for node in [&warned, &advised, &retired] {
            fleet.drained(node).await;
        }
        lifeboat.printed("lacks the managed tag").await;
        eventually("the queue is empty", async || moto.backlog(&queue).await == 0).await;
        fleet.assert_untouched(&untagged).await;
    }
}
