//! Many nodes at once.

use futures::StreamExt;
use lab::messages::*;

use super::*;

impl Fleet {
    pub async fn nodes(&self, name: &str, count: usize) -> Vec<TestNode> {
        let node = async |index| self.node(&format!("{name}{index}")).await;
        futures::stream::iter(0..count).map(node).buffered(16).collect().await
    }

    /// Puts pods with the label `app=web` on each Node.
    async fn fill(&self, nodes: &[TestNode], pods: usize) {
        let fill = async |node: &TestNode| {
            self.lab.pod(&node.name).label("app", "web").on(node).create_many(pods).await;
        };
        futures::stream::iter(nodes).for_each_concurrent(8, fill).await;
    }
}

#[tokio::test]
async fn a_hundred_spot_warnings_cordon_every_node_and_stop_every_pod_with_few_calls() {
    let fleet = Fleet::new().await;
    let nodes = fleet.nodes("spot", 100).await;
    fleet.fill(&nodes, 3).await;
    let _lifeboat = fleet.lifeboat().start().await;

    fleet.aws.send_all(nodes.iter().map(|node| spot(&node.instance)));
    for node in &nodes {
        fleet.drained(node).await;
    }
    fleet.aws.emptied().await;
    let pods = fleet.kubelet().pods();
    assert_eq!(pods.iter().filter(|pod| pod.stop.is_some()).count(), 300);
    assert_eq!(fleet.account.requests_to("create", "pods/eviction").len(), 300);
    let (api, ec2) =
        (fleet.account.requests().len(), fleet.aws.calls_to("DescribeInstances").len());
    assert!(api <= 300 + 100 * 7, "{api} API requests");
    assert!(ec2 <= 20, "{ec2} calls to EC2");
}

#[tokio::test]
async fn no_replacement_lands_on_a_node_whose_warning_was_already_in_the_queue() {
    let fleet = Fleet::new().await;
    fleet.lab.plane.start_controllers();
    let doomed = fleet.nodes("doomed", 30).await;
    fleet.lab.pod("web").deploy(60).await;
    let spare = fleet.node("spare").await;
    let _lifeboat = fleet.lifeboat().start().await;

    fleet.aws.send_all(doomed.iter().map(|node| spot(&node.instance)));
    eventually("every pod has moved", async || fleet.kubelet().remaining_on(&spare).len() == 60)
        .await;
    let on_doomed = fleet.kubelet().pods().iter().filter(|pod| pod.node != spare.name).count();
    assert_eq!(on_doomed, 60, "only the first 60 pods were ever on a doomed node");
}

#[tokio::test]
async fn hooks_that_wait_their_turn_are_cordoned_and_kept_alive_and_a_spot_warning_passes_them() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(16));
    let (nodes, urgent) = tokio::join!(fleet.nodes("ending", 30), fleet.busy("urgent"));
    fleet.fill(&nodes, 1).await;
    let budget = fleet.hold("web").await;
    let lifeboat =
        fleet.lifeboat().env("WORKERS", "2").env("HEARTBEAT_INTERVAL", "30").start().await;

    let hooks: Vec<_> = nodes.iter().map(|node| fleet.aws.terminating(&node.instance)).collect();
    fleet.aws.send_all(hooks.iter().map(hook));
    for node in &nodes {
        node.cordoned().await;
    }
    eventually("two drains have begun", async || lifeboat.lines("draining").len() >= 2).await;
    fleet.aws.send(spot(&urgent.instance));
    fleet.drained(&urgent).await;
    fleet.heartbeats(&hooks[29], 2).await;
    assert_eq!(lifeboat.lines("draining").len(), 3);

    fleet.lab.delete(&budget).await;
    for hook in &hooks {
        fleet.aws.continued(hook).await;
    }
    assert!(fleet.kubelet().pods().iter().all(|pod| pod.stop.is_some()));
    assert_eq!(fleet.aws.calls_to("DescribeLifecycleHooks").len(), 1);
}
