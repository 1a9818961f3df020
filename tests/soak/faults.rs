//! What goes wrong, one thing at a time.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use lab::{ALL_WRITES, Aws, FailurePolicy, StuckWebhook, Wire, secs};
use tokio::time::{sleep, sleep_until};

use crate::cluster::Cluster;
use crate::queue_mode::Replicas;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillReplica(usize),
    KillBothReplicas,
    RestartQueueModeApiServer,
    RestartNodeModeApiServer,
    RestartAws,
    DelayWires,
    ThrottleWires,
    SilenceWires,
    ResetWires,
    DeadWebhooks,
}

pub struct Faults<'a> {
    /// Queue mode's, then node mode's.
    clusters: [&'a Cluster; 2],
    aws: &'a Aws,
    replicas: &'a Replicas,
    start: Instant,
    begun: Cell<usize>,
    ended: Cell<usize>,
}

impl<'a> Faults<'a> {
    pub fn new(clusters: [&'a Cluster; 2], aws: &'a Aws, replicas: &'a Replicas) -> Self {
        Self { clusters, aws, replicas, start: Instant::now(), begun: 0.into(), ended: 0.into() }
    }

    pub fn begun(&self) -> usize {
        self.begun.get()
    }

    pub fn ended(&self) -> usize {
        self.ended.get()
    }

    /// From `last_stretch` on there is one replica, and it is never killed. Outages go on.
    pub async fn inflict(&self, mut rng: Rng, last_stretch: Instant, end: Instant) {
        use Fault::*;
        let outages = [
            RestartQueueModeApiServer,
            RestartNodeModeApiServer,
            RestartAws,
            DelayWires,
            ThrottleWires,
            SilenceWires,
            ResetWires,
            DeadWebhooks,
        ];
        let kills = [KillReplica(0), KillReplica(1), KillBothReplicas];
        self.deal(&mut rng.fork(), &[&outages[..], &kills].concat(), 4, last_stretch).await;
        self.counted("one replica is left", self.replicas.leave_one(self.aws)).await;
        self.deal(&mut rng, &outages, 15, end).await;
    }

    /// Goes through the faults in shuffled rounds, with one to three times `calm` seconds between.
    async fn deal(&self, rng: &mut Rng, faults: &[Fault], calm: u64, end: Instant) {
        let mut round = faults.to_vec();
        loop {
            rng.shuffle(&mut round);
            for &fault in &round {
                let due = Instant::now() + secs(rng.u64(calm..=3 * calm));
                sleep_until(due.min(end).into()).await;
                if due >= end {
                    return;
                }
                self.counted(&format!("{fault:?}"), self.strike(fault, rng)).await;
            }
        }
    }

    async fn counted(&self, what: &str, fault: impl Future<Output = ()>) {
        println!("{:>5} s  {what}", self.start.elapsed().as_secs());
        self.begun.update(|count| count + 1);
        fault.await;
        self.ended.update(|count| count + 1);
    }

    async fn strike(&self, fault: Fault, rng: &mut Rng) {
        let outage = secs(rng.u64(..8));
        match fault {
            Fault::KillReplica(index) => self.replicas.kill(index, rng.bool()),
            Fault::KillBothReplicas => (0..2).for_each(|it| self.replicas.kill(it, rng.bool())),
            Fault::RestartQueueModeApiServer => self.clusters[0].crash(outage).await,
            Fault::RestartNodeModeApiServer => self.clusters[1].crash(outage).await,
            Fault::RestartAws => {
                self.aws.stop();
                sleep(outage).await;
                self.aws.resume();
            }
            Fault::DelayWires => {
                let round_trip = Duration::from_millis(rng.u64(100..1000));
                self.on_wires(|wire| wire.delay(round_trip), outage).await;
            }
            Fault::ThrottleWires => self.on_wires(|wire| wire.throttle(32 << 10), outage).await,
            Fault::SilenceWires => self.on_wires(Wire::silence, Duration::ZERO).await,
            Fault::ResetWires => self.on_wires(Wire::reset, Duration::ZERO).await,
            Fault::DeadWebhooks => {
                let policy = if rng.bool() { FailurePolicy::Ignore } else { FailurePolicy::Fail };
                let timeout = rng.u32(1..=10);
                join_all(self.clusters.map(|Cluster { lab, .. }| async move {
                    let webhook = StuckWebhook::dead(lab, ALL_WRITES, timeout, policy).await;
                    sleep(outage).await;
                    webhook.remove(lab).await;
                }))
                .await;
            }
        }
    }

    async fn on_wires(&self, fault: impl Fn(&Wire), outage: Duration) {
        let wires = self.clusters.map(|cluster| &cluster.wire);
        wires.into_iter().for_each(fault);
        sleep(outage).await;
        wires.into_iter().for_each(Wire::mend);
    }
}
