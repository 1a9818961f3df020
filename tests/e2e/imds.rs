//! Talking to IMDS, and outliving its faults.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use lab::{Fault, Imds, Tokens, eventually, paths};

use crate::scene::Scene;

#[tokio::test]
async fn spot_is_polled_with_one_token_on_one_connection() {
    let scene = Scene::new().await;
    let lifeboat = scene.lifeboat().env("LOG_LEVEL", "debug").start().await;
    scene.imds.polled(paths::SPOT, 12).await;

    let polls = scene.imds.requests_for(paths::SPOT);
    assert!(polls.iter().all(|poll| poll.had_token));
    assert_eq!(polls.iter().map(|poll| poll.peer).collect::<HashSet<_>>().len(), 1);
    assert_eq!(scene.imds.requests_for(paths::TOKEN).len(), 1);
    assert!(!lifeboat.output().contains("imds-token-"));
}

#[tokio::test]
async fn an_expired_token_is_renewed() {
    let scene = Scene::new().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.polled(paths::SPOT, 1).await;

    scene.imds.expire_tokens();
    scene.distant_spot_notice();
    scene.node.cordoned().await;
    assert!(scene.imds.requests_for(paths::TOKEN).len() > 1);
}

#[tokio::test]
async fn version_one_is_used_where_tokens_are_refused() {
    for status in [403, 404, 405] {
        let scene = Scene::new().await;
        scene.imds.tokens(Tokens::Refused(status));
        scene.distant_spot_notice();
        let _lifeboat = scene.lifeboat().start().await;
        scene.node.cordoned().await;
    }
}

#[tokio::test]
async fn version_one_serves_when_the_hop_limit_loses_the_token() {
    let scene = Scene::new().await;
    scene.imds.tokens(Tokens::Lost { v1_allowed: true });
    scene.distant_spot_notice();
    let _lifeboat = scene.lifeboat().start().await;
    scene.node.cordoned().await;
}

#[tokio::test]
async fn a_lost_token_is_blamed_on_the_hop_limit_and_mending_it_needs_no_restart() {
    let scene = Scene::new().await;
    scene.imds.tokens(Tokens::Lost { v1_allowed: false });
    let lifeboat = scene.lifeboat().start().await;
    lifeboat.printed("hop limit").await;
    lifeboat.printed("host networking").await;

    scene.imds.tokens(Tokens::Required);
    scene.distant_spot_notice();
    scene.node.cordoned().await;
}

#[tokio::test]
async fn imds_is_reached_over_ipv6() {
    let mut scene = Scene::new().await;
    scene.imds = Imds::start_on(Ipv6Addr::LOCALHOST.into(), &scene.node.instance).await;
    scene.distant_spot_notice();
    let _lifeboat = scene.lifeboat().start().await;
    scene.node.cordoned().await;
}

#[tokio::test]
async fn imds_is_never_reached_through_a_proxy() {
    let scene = Scene::new().await;
    // Any server that notes its requests will do as the proxy.
    let proxy = Imds::start("i-0").await;
    let launcher = scene.lifeboat().env("HTTP_PROXY", proxy.url()).env("http_proxy", proxy.url());
    let _lifeboat = launcher.start().await;

    scene.imds.polled(paths::SPOT, 2).await;
    assert!(proxy.requests().is_empty());
}

#[tokio::test]
async fn scattered_errors_do_not_add_up_to_a_crash() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let lifeboat = scene.lifeboat().start().await;
    for _ in 0..5 {
        scene.imds.fail(Fault::Status(503));
        scene.imds.polled(paths::SPOT, 1).await;
        scene.imds.recover();
        scene.imds.polled(paths::SPOT, 2).await;
    }

    scene.distant_spot_notice();
    lifeboat.logged("drained").await;
    scene.left_with(&[]).await;
}

#[tokio::test]
async fn a_lasting_fault_is_logged_without_flooding_and_outlived() {
    let outlives = async |fault| {
        let scene = Scene::new().await;
        scene.pod("web").create().await;
        let lifeboat = scene.lifeboat().start().await;
        scene.imds.polled(paths::SPOT, 1).await;
        let spot_complaints =
            || lifeboat.complaints().iter().filter(|line| line.mentions("spot")).count();

        scene.imds.fail(fault);
        eventually("the fault is logged", async || spot_complaints() > 0).await;
        scene.imds.polled(paths::SPOT, 4).await;
        assert_eq!(spot_complaints(), 1, "{fault:?}");
        assert!(scene.account.writes().iter().all(|it| it.resource == "events"), "{fault:?}");

        scene.distant_spot_notice();
        scene.imds.recover();
        lifeboat.logged("drained").await;
        scene.left_with(&[]).await;
    };
    futures::future::join_all([Fault::Status(503), Fault::Garbage, Fault::Silence].map(outlives))
        .await;
}

#[tokio::test]
async fn an_imds_that_is_down_at_start_up_is_waited_for() {
    let scene = Scene::new().await;
    scene.imds.go_down().await;
    let lifeboat = scene.lifeboat().spawn();
    eventually("the outage is logged", async || !lifeboat.complaints().is_empty()).await;

    scene.distant_spot_notice();
    scene.imds.come_up().await;
    lifeboat.logged("drained").await;
}

#[tokio::test]
async fn a_drain_finishes_while_imds_is_down() {
    let scene = Scene::new().await;
    let budget = scene.held_pod("web").await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();
    scene.eviction_answered("web", 429).await;

    scene.imds.go_down().await;
    eventually("the outage is logged", async || {
        lifeboat.complaints().iter().any(|line| line.mentions("IMDS"))
    })
    .await;
    scene.lab.delete(&budget).await;
    assert!(scene.phase("drained").await.cordoned);
    scene.left_with(&[]).await;
}
