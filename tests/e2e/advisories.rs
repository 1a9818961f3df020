//! What an advisory may do with nothing set, in node mode: few nodes, and no lost work.

use futures::future::join_all;
use lab::{
    Daemon, Imds, Lab, Launcher, Maintenance, NODE_MODE_RIGHTS, TestNode, eventually, from_now,
    holds_for, paths, secs,
};
use serde_json::json;

use crate::policy::{capped_at, cordoned_among};
use crate::scene::{Scene, stragglers};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The pods of [`populate`] that an advisory leaves, in order.
pub const AT_RISK: &[&str] = &["bare", "cache", "job", "karpenter", "unsafe"];

/// Puts on a Node a pod of each sort that an advisory spares, and the like that it does not.
pub async fn populate(lab: &Lab, node: &TestNode) {
    let pod = |name| lab.pod(name).on(node);
    let in_memory = json!([{"name": "scratch", "emptyDir": {"medium": "Memory"}}]);
    let pods = [
        pod("bare").unmanaged(),
        pod("cache").empty_dir(),
        pod("job").owned_by("Job"),
        pod("karpenter").annotation("karpenter.sh/do-not-disrupt", "true"),
        pod("unsafe").annotation(SAFE_TO_EVICT, "false"),
        pod("web"),
        pod("done").owned_by("Job").phase("Succeeded"),
        pod("tmpfs").spec("volumes", in_memory),
        pod("safe").unmanaged().empty_dir().annotation(SAFE_TO_EVICT, "true"),
        pod("scratch")
            .empty_dir()
            .annotation(&format!("{SAFE_TO_EVICT}-local-volumes"), "a, scratch"),
    ];
    join_all(pods.map(lab::PodBuilder::create)).await;
}

pub async fn assert_each_is_named_with_its_reason(lifeboat: &Daemon) {
    let reasons = ["unmanaged", "emptyDir", "Job", "not safe to evict", "not safe to evict"];
    let named = stragglers(lifeboat, AT_RISK.len()).await;
    for ((pod, reason), (name, why)) in named.iter().zip(AT_RISK.iter().zip(reasons)) {
        assert!(pod.ends_with(name) && reason.contains(why), "{pod}: {reason}");
    }
}

#[tokio::test]
async fn a_rebalance_spares_work_and_data_until_the_machine_is_really_going() {
    let scene = Scene::new().await;
    populate(&scene.lab, &scene.node).await;
    let lifeboat = scene.lifeboat().enable(&["ENABLE_REBALANCE_DRAINING"]).start().await;

    scene.imds.rebalance();
    assert_each_is_named_with_its_reason(&lifeboat).await;
    scene.left_with(AT_RISK).await;
    assert!(AT_RISK.iter().all(|pod| scene.kubelet().is_serving(pod)));

    scene.distant_spot_notice();
    scene.left_with(&[]).await;
}

#[tokio::test]
async fn spared_pods_leave_when_the_window_is_near_even_after_a_restart() {
    let scene = Scene::new().await;
    scene.pod("job").owned_by("Job").create().await;
    scene.pod("cache").empty_dir().create().await;
    let launcher = scene.lifeboat().env("DELETE_LOCAL_DATA", "true");
    let lifeboat = launcher.start().await;
    let distant = Maintenance::new("instance-stop");
    scene.imds.schedule(&[&distant]);
    scene.phase("drained").await;
    scene.left_with(&["job"]).await;

    lifeboat.kill();
    let near_from = from_now(8);
    scene.imds.schedule(&[&Maintenance { not_before: near_from + secs(15 * 60), ..distant }]);
    let _lifeboat = launcher.start().await;
    assert!(scene.kubelet().told_to_stop("job").await.at >= near_from);
}

#[tokio::test]
async fn a_rebalance_expires_after_an_hour() {
    let scene = Scene::new().await;
    let before = scene.node.view().await;
    let _lifeboat = scene.lifeboat().enable(&["ENABLE_REBALANCE_MONITORING"]).start().await;

    scene.imds.set(paths::REBALANCE, json!({"noticeTime": from_now(15 - 3600)}).to_string());
    scene.node.cordoned().await;
    scene.returns_to(&before).await;
}

#[tokio::test]
async fn advisories_hold_a_tenth_of_the_nodes_and_those_that_wait_ask_nothing_until_their_window() {
    let lab = Lab::exclusive().await;
    let account = lab.account(NODE_MODE_RIGHTS).await;
    let nodes = join_all(["a", "b", "c", "d"].map(|name| lab.node(name))).await;
    let services = join_all(nodes.iter().map(|node| Imds::start(&node.instance))).await;
    let start = async |(node, imds)| {
        let launcher = Launcher::default().on_node(node, imds).account(&account);
        launcher.enable(&["ENABLE_REBALANCE_DRAINING"]).start().await
    };
    let daemons = join_all(nodes.iter().zip(&services).map(start)).await;

    services.iter().for_each(Imds::rebalance);
    let first = capped_at(1, &nodes, 6).await[0];
    daemons[first].logged("drained").await;
    // The last pause of a pod that lost a race is over by now. An ordinary watch lasts 20 s.
    capped_at(1, &nodes, 5).await;
    let asked = account.requests().len();
    holds_for(secs(25), "no request is made", async || account.requests().len() == asked).await;

    let waiting = (first + 1) % nodes.len();
    let near = Maintenance { not_before: from_now(14 * 60), ..Maintenance::new("system-reboot") };
    services[waiting].schedule(&[&near]);
    nodes[waiting].cordoned().await;

    // Of 39 Nodes three may be held, which a restart shows at once and a recount in time.
    join_all((0..35).map(async |index| lab.node(&format!("other-{index}")).await)).await;
    drop(daemons);
    let _daemons = join_all(nodes.iter().zip(&services).map(start)).await;
    eventually("a third is cordoned", async || cordoned_among(&nodes).await.len() >= 3).await;
    capped_at(3, &nodes, 3).await;
}
