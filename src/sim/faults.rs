//! What goes wrong between Lifeboat and the API server.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use super::scenario::{one_in, pick};
use super::world::refusal;
use crate::k8s::ApiError;
use crate::util::clock::at;

#[derive(Clone, Debug)]
pub enum Fault {
    Fails(ApiError),
    Hangs,
    /// The call takes effect, and its reply is lost.
    Unacknowledged,
}

/// Times are in seconds from the start of the run.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// The share of calls that go wrong.
    pub rate: f64,
    pub outages: Vec<Range<i64>>,
    /// From then on nothing goes wrong.
    pub calm_at: i64,
    /// Every patch of a Node waits this long for a webhook that is down, and is then refused.
    pub node_webhook_timeout: Option<Duration>,
    pub lasting: Trouble,
}

/// What never ends, and yet leaves time to meet a deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trouble {
    /// Added to every call.
    pub latency: Duration,
    /// Webhooks that are slow to agree. The server gives up after a minute.
    pub eviction_delay: Duration,
    pub node_patch_delay: Duration,
    /// Calls beyond this many at once are refused for overload.
    pub seats: Option<usize>,
    /// Every so many calls, one fails.
    pub failing_every: Option<usize>,
    /// Seconds by which the machine's clock is ahead of AWS's.
    pub skew: i64,
}

impl Trouble {
    pub fn random() -> Self {
        let latency = Duration::from_millis(pick(&[0, 300, 300, 3000]));
        let is_quick = latency < Duration::from_secs(1);
        Self {
            latency,
            eviction_delay: Duration::from_secs(pick(&[0, 0, 15, 60])),
            node_patch_delay: Duration::from_secs(pick(&[0, 0, 0, 30, 59])),
            seats: (is_quick && one_in(3)).then_some(3),
            failing_every: (is_quick && one_in(3)).then_some(7),
            skew: pick(&[0, 0, -300, 300]),
        }
    }
}

/// Kills a process at a chosen step. Each call has two: before it takes effect, and after.
#[derive(Debug, Default)]
pub struct Fuse {
    steps_left: AtomicU32,
    blown: Notify,
}

impl Fuse {
    /// Lengths for a few processes in a row, often short enough to end one as it recovers.
    pub fn random_lengths(longest: u32) -> Vec<u32> {
        let length = |_| fastrand::u32(1..=pick(&[longest / 10, longest]));
        (0..fastrand::u8(..4)).map(length).collect()
    }

    pub fn light(&self, steps: Option<u32>) {
        self.steps_left.store(steps.unwrap_or(0), Ordering::Relaxed);
    }

    /// The time that a request or a reply is under way, which is when the process can be killed.
    pub async fn step(&self) {
        let burn = |left: u32| left.checked_sub(1);
        if self.steps_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, burn) == Ok(1) {
            self.blown.notify_waiters();
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(1..30))).await;
    }

    pub async fn blown(&self) {
        self.blown.notified().await;
    }
}

pub fn unreachable() -> ApiError {
    ApiError::Unreachable("connection lost".into())
}

impl Faults {
    pub fn random(calm_at: i64) -> Self {
        let outage = |_| {
            let start = fastrand::i64(0..calm_at);
            start..calm_at.min(start + fastrand::i64(1..60))
        };
        Self {
            rate: [0.0, 0.05, 0.2, 0.5][fastrand::usize(..4)],
            outages: (0..fastrand::u8(..3)).map(outage).collect(),
            calm_at,
            ..Self::default()
        }
    }

    pub fn are_none(&self) -> bool {
        self.calm_from() == 0 && self.lasting == Trouble::default()
    }

    /// A clock that has been set right is good to a second.
    pub fn clock_error(&self) -> Duration {
        Duration::from_secs((self.lasting.skew != 0).into())
    }

    /// When all but the lasting ones are over.
    pub fn calm_from(&self) -> i64 {
        if self.rate == 0.0 && self.outages.is_empty() { 0 } else { self.calm_at.max(1) }
    }

    pub fn is_out(&self, now: Timestamp) -> bool {
        self.outages.iter().any(|outage| (at(outage.start)..at(outage.end)).contains(&now))
    }

    pub fn strikes(&self, now: Timestamp) -> bool {
        now < at(self.calm_at) && fastrand::f64() < self.rate
    }

    /// The fate of one call.
    pub fn draw(&self, now: Timestamp) -> Option<Fault> {
        if self.is_out(now) {
            return Some(Fault::Fails(unreachable()));
        }
        self.strikes(now).then(|| match fastrand::u8(..7) {
            0 => Fault::Hangs,
            1 | 2 => Fault::Unacknowledged,
            3 => Fault::Fails(refusal(429, "Too many requests")),
            4 => Fault::Fails(refusal(500, "etcd has no leader")),
            5 => Fault::Fails(refusal(403, "User cannot patch resource, for RBAC is not ready")),
            _ => Fault::Fails(unreachable()),
        })
    }
}
