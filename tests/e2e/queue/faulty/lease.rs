//! The Lease does not share the drain's fate.

use std::time::Duration;

use lab::messages::spot;
use lab::{ALL_WRITES, Daemon, EVICTIONS, LimitResponse, StuckWebhook, Wire, holds_for, secs};

use crate::faulty::{RECOVERY, told_within};
use crate::queue::Fleet;

/// Longer than a Lease lasts.
const TERM: Duration = secs(15);

impl Fleet {
    /// Checks that `leader` leads without a break while it stops every pod, and for a whole term.
    async fn leads_throughout(&self, leader: &Daemon, limit: Duration) {
        let before = self.lease().await;
        let leads = async || leader.lines("no longer leading").is_empty();
        tokio::join!(holds_for(TERM, "it leads", leads), told_within(&self.lab, "web", limit));
        let after = self.lease().await;
        assert!(leads().await && after.renew_time > before.renew_time);
        assert_eq!(after.lease_transitions, before.lease_transitions);
    }
}

async fn the_lease_is_kept_when_every_write_takes(delay: Duration) {
    let fleet = Fleet::with_leases().await;
    let node = fleet.busy("web").await;
    let leader = fleet.replica("one").start().await;
    let _standby = fleet.standby("two").await;

    let _webhook = StuckWebhook::slow(&fleet.lab, ALL_WRITES, delay).await;
    fleet.aws.send(spot(&node.instance));
    fleet.leads_throughout(&leader, secs(45)).await;
}

#[tokio::test]
async fn the_lease_is_kept_when_the_queue_is_full_of_1_mib_messages() {
    let fleet = Fleet::with_leases().await;
    let node = fleet.busy("web").await;
    let leader = fleet.replica("one").start().await;
    let junk = "\"".repeat(1 << 20);
    (0..60).for_each(|_| _ = fleet.aws.send(&junk));
    fleet.aws.send(spot(&node.instance));
    fleet.leads_throughout(&leader, secs(75)).await;
}

#[tokio::test]
async fn the_lease_is_kept_when_every_write_takes_3_s() {
    the_lease_is_kept_when_every_write_takes(secs(3)).await;
}

#[tokio::test]
async fn the_lease_is_kept_when_every_write_takes_6_s() {
    the_lease_is_kept_when_every_write_takes(secs(6)).await;
}

/// All at once, these evictions would keep a renewal waiting for longer than the Lease lasts.
#[tokio::test]
async fn the_lease_is_kept_when_evictions_queue_for_three_seats() {
    let fleet = Fleet::with_leases().await;
    let node = fleet.node("a").await;
    fleet.lab.pod("web").on(&node).create_many(300).await;
    let webhook = StuckWebhook::slow(&fleet.lab, &[EVICTIONS], Duration::from_millis(100)).await;
    let leader = fleet.replica("one").start().await;
    fleet.lab.three_seats(&fleet.account, LimitResponse::Queue).await;

    fleet.aws.send(spot(&node.instance));
    fleet.leads_throughout(&leader, secs(75)).await;
    assert!(webhook.most_held() <= 3, "{} seats", webhook.most_held());
}

/// The second Node joins in the silence, so only a new watch shows it.
#[tokio::test]
async fn the_lease_is_kept_and_new_nodes_are_seen_when_connections_go_silent() {
    let fleet = Fleet::with_leases().await;
    let (first, wire) = (fleet.node("first").await, Wire::start(&fleet.account));
    fleet.lab.pod("early").on(&first).create_many(16).await;
    wire.delay(Duration::from_millis(100));
    let leader = fleet.replica("one").over(&wire).start().await;
    let _standby = fleet.standby("two").await;
    fleet.aws.send(spot(&first.instance));
    fleet.drained(&first).await;

    wire.silence();
    fleet.aws.send(spot(&fleet.busy("web").await.instance));
    fleet.leads_throughout(&leader, RECOVERY).await;
}
