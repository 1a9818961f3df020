//! An IMDS that is slow, whose connections die, or whose clock is not ours; and a slow receiver.

use std::time::Instant;

use jiff::Timestamp;
use lab::{Dialect, Fault, Mishap, Receiver, eventually, paths, secs};

use crate::monitoring::Watched;
use crate::scene::Scene;

#[tokio::test]
async fn a_notice_is_read_from_an_imds_that_takes_three_seconds_over_each_answer() {
    let scene = Scene::new().await;
    scene.imds.fail(Fault::Slow(secs(3)));
    scene.distant_spot_notice();
    let _lifeboat = scene.lifeboat().spawn();
    scene.node.cordoned().await;
}

#[tokio::test]
async fn a_poll_on_a_silent_connection_holds_up_no_notice() {
    let scene = Scene::new().await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.polled(paths::SPOT, 2).await;

    scene.imds.silence_connections();
    scene.imds.expire_tokens();
    let silenced = Instant::now();
    scene.distant_spot_notice();
    scene.node.cordoned().await;
    assert!(silenced.elapsed() < secs(15), "{:?}", silenced.elapsed());
}

#[tokio::test]
async fn last_call_goes_by_the_clock_of_imds_even_after_a_restart() {
    let keeps_time = async |shift: i64| {
        let scene = Scene::new().await;
        scene.pod("web").grace(30).create().await;
        scene.lab.hold("web").await;
        scene.imds.shift_clock(shift);
        // Last call is 35 s before the deadline.
        let sent = Timestamp::now();
        scene.imds.spot("terminate", 35 + 12);
        let first = scene.lifeboat().start().await;
        scene.phase("draining").await;
        first.kill();
        let lifeboat = Watched::spawn(scene.lifeboat()).await;

        let stop = scene.kubelet().told_to_stop("web").await;
        assert!((sent + secs(9)..sent + secs(40)).contains(&stop.at), "{sent} {stop:?}");
        let skew = lifeboat.metric("lifeboat_clock_skew_seconds").await.unwrap();
        assert!((skew + shift as f64).abs() < 3.0, "{skew}");
        let complaints = lifeboat.daemon.complaints();
        assert_eq!(complaints.iter().filter(|line| line.mentions("clock")).count(), 1);
    };
    tokio::join!(keeps_time(300), keeps_time(-300));
}

#[tokio::test]
async fn one_absurd_date_moves_no_deadline() {
    let scene = Scene::new().await;
    scene.held_pod("web").await;
    let lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();
    scene.eviction_answered("web", 429).await;

    scene.imds.misdate_next(590);
    scene.imds.polled(paths::SPOT, 3).await;
    assert!(scene.kubelet().is_serving("web") && !lifeboat.output().contains("clock"));
}

#[tokio::test]
async fn a_receiver_that_takes_twelve_seconds_gets_its_post_once() {
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
    receiver.fail_next(1, Mishap::Slow(secs(12)));
    scene.distant_spot_notice();
    let lifeboat = Watched::spawn(scene.lifeboat().env("WEBHOOK_URL", receiver.url())).await;

    let sent = async || lifeboat.metric(r#"webhooks_total{result="sent""#).await == Some(1.0);
    eventually("the post is sent", sent).await;
    assert_eq!(receiver.requests().len(), 1);
}
