//! Each event has its own end, in node mode.

use std::time::Duration;

use lab::{Maintenance, TestNode, from_now, holds_for, paths, secs};

use crate::scene::{ALL_MARKS, MAINTENANCE_TAINT, REBALANCE_TAINT, Scene};
use crate::webhooks::with_settings;

/// Runs these futures side by side, each to its end, and names those that failed. With `join!` the
/// first failure would hide the others.
macro_rules! claims {
    ($($claim:expr),+ $(,)?) => {{
        use futures::FutureExt;
        let outcomes = futures::future::join_all([$(
            std::panic::AssertUnwindSafe($claim)
                .catch_unwind()
                .map(|outcome| outcome.err().map(|_| stringify!($claim)))
                .boxed_local()
        ),+]);
        let failed: Vec<_> = outcomes.await.into_iter().flatten().collect();
        assert!(failed.is_empty(), "these claims failed: {failed:#?}");
    }};
}
pub(crate) use claims;

/// Seconds in which a test can set its scene on a busy machine, before a time that it has chosen.
pub const HEAD_START: i64 = 30;

pub const PLANNED: &str = r#"policy = [
    { kinds = ["maintenance"], codes = ["*reboot*"], action = "drain", lead_time = "1h" },
    { kinds = ["rebalance"], action = "cordon" },
]"#;
pub const LEAD_TIME: Duration = Duration::from_hours(1);

/// The codes that only a move to another host deals with.
const OF_THE_HOST: [&str; 3] = ["instance-retirement", "instance-stop", "system-maintenance"];

/// Checks that a Node keeps its cordon and this taint for a while.
pub async fn keeps_marks(node: &TestNode, taint: &str) {
    holds_for(secs(3), &format!("{} is cordoned and tainted", node.name), async || {
        let node = node.view().await;
        node.cordoned && node.taints.contains_key(taint)
    })
    .await;
}

async fn stays_drained(node: &TestNode, code: &str) {
    holds_for(secs(3), &format!("{} keeps the marks for {code}", node.name), async || {
        let node = node.view().await;
        // As in NTH, only a reboot, a stop or a retirement is tainted.
        node.cordoned
            && node.taints.contains_key(MAINTENANCE_TAINT) == (code != "system-maintenance")
    })
    .await;
}

#[tokio::test]
async fn maintenance_of_the_host_outlasts_a_reboot_and_ends_with_a_stop_and_start() {
    let outlasts = async |code| {
        let scene = Scene::new().await;
        let before = scene.node.view().await;
        scene.imds.schedule(&[&Maintenance::new(code)]);
        let launcher = scene.lifeboat().enable(ALL_MARKS);
        let lifeboat = launcher.start().await;
        scene.phase("drained").await;
        lifeboat.kill();

        scene.node.reboot().await;
        for _ in ["after the reboot", "after one more restart"] {
            let _lifeboat = launcher.start().await;
            scene.imds.polled(paths::SCHEDULED, 1).await;
            stays_drained(&scene.node, code).await;
        }

        scene.imds.stop_and_start();
        scene.node.reboot().await;
        let _lifeboat = launcher.start().await;
        scene.returns_to(&before).await;
        scene.stays(&before, paths::SCHEDULED).await;
    };
    let [retirement, stop, system_maintenance] = OF_THE_HOST.map(outlasts);
    claims!(retirement, stop, system_maintenance);
}

#[tokio::test]
async fn maintenance_of_the_host_outlasts_a_reboot_seen_while_running_and_ends_when_withdrawn() {
    let outlasts = async |code| {
        let scene = Scene::new().await;
        let before = scene.node.view().await;
        let event = Maintenance::new(code);
        scene.imds.schedule(&[&event]);
        let _lifeboat = scene.lifeboat().enable(ALL_MARKS).start().await;
        scene.phase("drained").await;

        scene.node.reboot().await;
        scene.imds.polled(paths::SCHEDULED, 1).await;
        stays_drained(&scene.node, code).await;
        scene.imds.cancel(&event);
        scene.returns_to(&before).await;
    };
    let [retirement, stop, system_maintenance] = OF_THE_HOST.map(outlasts);
    claims!(retirement, stop, system_maintenance);
}

#[tokio::test]
async fn a_system_reboot_that_is_still_listed_after_an_early_reboot_drains_again_near_its_window() {
    let drains_again = async |restarts: usize| {
        let scene = Scene::new().await;
        let before = scene.node.view().await;
        let launcher = scene.lifeboat().enable(ALL_MARKS);
        let mut lifeboat = launcher.start().await;
        let due = from_now(HEAD_START);
        let not_before = due + Duration::from_mins(15);
        scene.imds.schedule(&[&Maintenance { not_before, ..Maintenance::new("system-reboot") }]);
        scene.phase("drained").await;

        if restarts > 0 {
            lifeboat.kill();
        }
        scene.node.reboot().await;
        for _ in 0..restarts {
            lifeboat.kill();
            lifeboat = launcher.start().await;
            scene.returns_to(&before).await;
        }
        scene.returns_to(&before).await;
        scene.pod("web").create().await;

        let stop = scene.kubelet().told_to_stop("web").await;
        assert!(stop.at >= due, "{stop:?} for {due}");
        assert!(scene.phase("drained").await.cordoned);
    };
    let [while_running, after_a_restart, after_two_restarts] = [0, 1, 2].map(drains_again);
    claims!(while_running, after_a_restart, after_two_restarts);
}

#[tokio::test]
async fn an_uncordon_overrules_the_rebalance_that_cordoned_and_not_planned_maintenance() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let before = scene.node.view().await;
    let _lifeboat = with_settings(scene.lifeboat(), PLANNED).enable(ALL_MARKS).start().await;
    let due = from_now(HEAD_START);
    let reboot = Maintenance { not_before: due + LEAD_TIME, ..Maintenance::new("system-reboot") };
    scene.imds.schedule(&[&reboot]);
    scene.phase("noted").await;
    scene.imds.rebalance();
    assert!(scene.node.cordoned().await.taints.contains_key(REBALANCE_TAINT));

    scene.node.set_cordoned(false).await;
    scene.returns_to(&before).await;
    let stop = scene.kubelet().told_to_stop("web").await;
    assert!(stop.at >= due, "{stop:?} for {due}");
    let node = scene.phase("drained").await;
    assert!(node.cordoned && !node.taints.contains_key(REBALANCE_TAINT), "{node:?}");
}
