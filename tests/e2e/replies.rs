//! The replies to an eviction that need a proxy to bring about.

use lab::{ApiProxy, Canned, Daemon, eventually};

use crate::scene::*;

pub async fn start_behind_a_proxy(scene: &Scene) -> (ApiProxy, Daemon) {
    let proxy = ApiProxy::start(&scene.account);
    let lifeboat = scene.lifeboat().env("KUBECONFIG", proxy.kubeconfig()).start().await;
    (proxy, lifeboat)
}

#[tokio::test]
async fn an_eviction_that_is_refused_times_out_conflicts_or_is_shed_is_tried_again() {
    let scene = Scene::new().await;
    let (proxy, lifeboat) = start_behind_a_proxy(&scene).await;
    let replies = [
        ("refused", Canned::Status(400, "BadRequest")),
        ("timeout", Canned::Status(504, "Timeout")),
        ("conflict", Canned::Status(409, "Conflict")),
        ("shed", Canned::Overloaded),
    ];
    for (pod, reply) in replies {
        scene.pod(pod).create().await;
        proxy.answer(&format!("/{pod}/eviction"), reply, 2);
    }
    scene.distant_spot_notice();

    assert_eq!(lifeboat.logged("drained").await.field("evicted"), "4");
    scene.left_with(&[]).await;
    for (pod, _) in replies {
        assert_eq!(proxy.count(&format!("/{pod}/eviction")), 3, "{pod}");
    }
    let holds = lifeboat.lines("pod is held");
    let refusals = holds.iter().filter(|line| line.field("reason").starts_with("eviction refused"));
    let refusals = Vec::from_iter(refusals.map(|line| (line.field("pod"), line.field("reason"))));
    assert_eq!(
        refusals,
        [(scene.logged_name("refused"), "eviction refused: 400 BadRequest".into())]
    );
    assert!(!lifeboat.output().contains("held by a budget"));
}

#[tokio::test]
async fn an_eviction_that_finds_its_pod_gone_or_its_name_reused_harms_nobody() {
    let scene = Scene::new().await;
    let elsewhere = scene.lab.node("b").await;
    for pod in ["vanished", "reused"] {
        scene.pod(pod).create().await;
    }
    scene.pod("slow").grace(300).lingers().create().await;
    let (proxy, lifeboat) = start_behind_a_proxy(&scene).await;
    proxy.delay("/eviction");
    scene.distant_spot_notice();

    eventually("the evictions are on their way", async || proxy.count("/eviction") >= 3).await;
    scene.kubelet().finish("vanished").await;
    scene.kubelet().finish("reused").await;
    scene.lab.pod("reused").on(&elsewhere).create().await;
    proxy.mend();
    scene.eviction_answered("vanished", 404).await;
    scene.eviction_answered("reused", 409).await;

    scene.kubelet().finish("slow").await;
    assert_eq!(lifeboat.logged("drained").await.field("left"), "0");
    assert!(scene.kubelet().is_serving("reused"));
    assert_eq!(scene.account.evictions_of("vanished"), [404]);
    assert_eq!(scene.account.evictions_of("reused"), [409]);
}
