//! A rate limit that is handed the time.

use std::time::Duration;

use jiff::Timestamp;

use crate::util::clock::Saturating;

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub per_second: u32,
    pub burst: u32,
}

#[derive(Debug)]
pub struct RateLimiter {
    interval: Duration,
    /// How far ahead of the steady rate a burst may run.
    lead: Duration,
    /// When the requests so far would all have been sent at the steady rate.
    paid_until: Timestamp,
}

impl RateLimiter {
    pub fn new(rate: Option<Rate>) -> Self {
        let interval =
            rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.per_second.max(1));
        Self::every(interval, rate.map_or(0, |rate| rate.burst))
    }

    pub fn every(interval: Duration, burst: u32) -> Self {
        let lead = interval.saturating_mul(burst.saturating_sub(1));
        Self { interval, lead, paid_until: Timestamp::MIN }
    }

    /// When the next request may go, if not at once.
    pub fn blocked_until(&self, now: Timestamp) -> Option<Timestamp> {
        Some(self.paid_until.minus(self.lead))
            .filter(|free_at| !self.interval.is_zero() && *free_at > now)
    }

    pub fn spend(&mut self, now: Timestamp) {
        self.paid_until = self.paid_until.max(now).plus(self.interval);
    }
}
