//! Every last call is made, whatever becomes of a Node or of the leader's own machine.

use jiff::Timestamp;
use lab::messages::{aged, spot};
use lab::{TestNode, from_now};

use crate::faulty::{RECOVERY, given_grace, within};
use crate::queue::Fleet;

const GRACE: u64 = 20;

impl Fleet {
    /// A Node whose one pod is held, and has its last call in some 13 s. Returns its deadline too.
    async fn doomed_and_held(&self) -> (TestNode, Timestamp) {
        let node = self.node("held").await;
        self.lab.pod("held").on(&node).grace(GRACE).create().await;
        self.hold("held").await;
        self.aws.send(aged(spot(&node.instance), 120 - 38));
        let deadline = from_now(38);
        self.held("held").await;
        (node, deadline)
    }
}

#[tokio::test]
async fn a_leader_on_a_doomed_node_stays_for_the_other_nodes_last_calls() {
    let fleet = Fleet::with_leases().await;
    let own = fleet.busy("web").await;
    fleet.lab.pod("one").on(&own).grace(5).lingers().create().await;
    let _leader = fleet.replica("one").env("NODE_NAME", &own.name).start().await;
    let (_, deadline) = fleet.doomed_and_held().await;

    fleet.aws.send(spot(&own.instance));
    given_grace(&fleet.lab, "held", GRACE, deadline).await;
    let [web, held, one] = ["web", "held", "one"].map(|pod| fleet.kubelet().told_to_stop(pod));
    let (web, held, one) = tokio::join!(web, held, within(RECOVERY, "its own pod leaves", one));
    assert!(web.at < held.at, "its own node was to be empty first");
    assert!(one.at >= held.at, "it left {:#} too soon", held.at.duration_since(one.at));
}

#[tokio::test]
async fn a_doomed_machine_stays_doomed_when_its_node_is_deleted_and_registers_again() {
    let fleet = Fleet::new().await;
    let _lifeboat = fleet.lifeboat().start().await;
    let (node, deadline) = fleet.doomed_and_held().await;

    node.delete().await;
    given_grace(&fleet.lab, "held", GRACE, deadline).await;
    let again = fleet.lab.node_of(&node.instance, "held", |_| {}).await;
    within(RECOVERY, "it is cordoned again", again.cordoned()).await;
}
