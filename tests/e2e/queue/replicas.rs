//! The Lease, restarts and handovers.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use lab::{ApiProxy, Daemon, LEASE_RIGHTS};

use super::*;

const LEADING: &str = "watching for interruptions";

impl Fleet {
    pub async fn with_leases() -> Self {
        let fleet = Self::new().await;
        fleet.lab.grant_here(&fleet.account, LEASE_RIGHTS).await;
        fleet
    }

    /// Its messages stay hidden for longer than a test waits, so none is redelivered.
    pub fn replica(&self, name: &str) -> Launcher {
        let launcher = self.lifeboat().env(VISIBILITY, "119").env("LEASE_NAME", "leader");
        launcher.env("POD_NAME", name).env("NAMESPACE", &self.lab.name)
    }

    pub async fn standby(&self, name: &str) -> Daemon {
        let standby = self.replica(name).spawn();
        standby.printed("standing by").await;
        standby
    }

    pub async fn lease(&self) -> LeaseSpec {
        let leases = Api::<Lease>::namespaced(self.lab.client.clone(), &self.lab.name);
        leases.get("leader").await.unwrap().spec.unwrap()
    }
}

#[tokio::test]
async fn after_a_kill_the_standby_finishes_the_open_case_from_the_record() {
    let fleet = Fleet::with_leases().await;
    let node = fleet.busy("web").await;
    let budget = fleet.hold("web").await;
    let leader = fleet.replica("one").start().await;
    let standby = fleet.standby("two").await;
    let (hook, message) = fleet.scale_in(&node.instance);
    fleet.held("web").await;
    assert!(standby.lines(LEADING).is_empty());
    assert!(fleet.lease().await.lease_duration_seconds.unwrap() < 15);

    leader.kill();
    fleet.lab.delete(&budget).await;
    fleet.aws.continued(&hook).await;
    fleet.drained(&node).await;
    standby.logged("completed the lifecycle hook").await;
    assert_eq!(fleet.aws.message(message).receives, 1);

    // The message comes back in the end.
    fleet.aws.deleted(fleet.aws.send(messages::hook(&hook))).await;
    assert_eq!(fleet.aws.hook(&hook).completions, 1);
}

#[tokio::test]
async fn a_restart_under_the_same_name_resumes_without_standing_by() {
    let fleet = Fleet::with_leases().await;
    let node = fleet.slow("web").await;
    let crashed = fleet.replica("one").start().await;
    let (hook, _) = fleet.scale_in(&node.instance);
    fleet.kubelet().told_to_stop("web").await;

    crashed.kill();
    let restarted = fleet.replica("one").start().await;
    assert!(!restarted.output().contains("standing by"));
    assert!(fleet.aws.is_waiting(&hook));
    fleet.kubelet().finish("web").await;
    fleet.aws.continued(&hook).await;
    assert_eq!(fleet.account.evictions_of("web"), [201]);
}

#[tokio::test]
async fn on_sigterm_the_leader_gives_up_the_lease_and_its_messages_although_a_drain_is_open() {
    let fleet = Fleet::with_leases().await;
    let node = fleet.slow("web").await;
    let leader = fleet.replica("one").env("SHUTDOWN_GRACE_PERIOD", "10m").start().await;
    let standby = fleet.standby("two").await;
    let (hook, message) = fleet.scale_in(&node.instance);
    fleet.kubelet().told_to_stop("web").await;

    leader.signal("TERM");
    assert!(leader.exited().await.success());
    assert_ne!(fleet.lease().await.holder_identity.as_deref(), Some("one"));
    standby.logged(LEADING).await;
    fleet.kubelet().finish("web").await;
    tokio::join!(fleet.aws.continued(&hook), fleet.aws.deleted(message));
    assert_eq!(fleet.aws.hook(&hook).completions, 1);
}

#[tokio::test]
async fn a_leader_that_cannot_renew_its_lease_stops_acting() {
    let fleet = Fleet::with_leases().await;
    let (node, later) = tokio::join!(fleet.slow("web"), fleet.busy("later"));
    let proxy = ApiProxy::start(&fleet.account);
    let deposed = fleet.replica("one").env("KUBECONFIG", proxy.kubeconfig()).start().await;
    let standby = fleet.standby("two").await;
    let (hook, _) = fleet.scale_in(&node.instance);
    fleet.kubelet().told_to_stop("web").await;

    proxy.delay("/leases");
    standby.logged(LEADING).await;
    let writes = || proxy.count("/nodes/") + proxy.count("/eviction");
    let before = writes();
    let (next, _) = fleet.scale_in(&later.instance);
    fleet.kubelet().finish("web").await;
    for hook in [&hook, &next] {
        fleet.aws.continued(hook).await;
        assert_eq!(fleet.aws.hook(hook).completions, 1);
    }
    assert_eq!(writes(), before);
    assert!(deposed.lines("completed the lifecycle hook").is_empty());

    proxy.mend();
    standby.signal("TERM");
    eventually("it leads again", async || deposed.lines(LEADING).len() == 2).await;
}

#[tokio::test]
async fn a_leader_whose_own_node_is_doomed_leaves_last_and_its_hook_is_completed_once() {
    let fleet = Fleet::with_leases().await;
    let node = fleet.slow("web").await;
    fleet.lab.pod("one").on(&node).grace(600).lingers().create().await;
    let leader = fleet.replica("one").env("NODE_NAME", &node.name).start().await;
    let (hook, _) = fleet.scale_in(&node.instance);

    fleet.kubelet().told_to_stop("web").await;
    holds_for(secs(2), "its own pod serves", async || fleet.kubelet().is_serving("one")).await;
    fleet.kubelet().finish("web").await;
    fleet.kubelet().told_to_stop("one").await;
    leader.signal("TERM");
    leader.exited().await;
    fleet.kubelet().finish("one").await;

    let _successor = fleet.replica("two").start().await;
    tokio::join!(fleet.aws.continued(&hook), fleet.aws.emptied());
    assert_eq!(fleet.aws.hook(&hook).completions, 1);
}
