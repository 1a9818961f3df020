//! Retry delays, shared by every remote call.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

/// Under five seconds, so that a recovery is noticed while a spot notice still has time left.
pub const LONGEST: Duration = Duration::from_secs(4);

/// Doubles from 100 ms to a ceiling, with jitter so that a fleet does not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    failures: u32,
    ceiling: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(LONGEST)
    }
}

impl Backoff {
    pub fn up_to(ceiling: Duration) -> Self {
        Self { failures: 0, ceiling }
    }

    /// Counts a failure and says how long to wait before the next try.
    pub fn fail(&mut self) -> Duration {
        let full = FIRST.saturating_mul(1 << self.failures.min(16)).min(self.ceiling);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Failures since the last success.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_and_stay_under_five_seconds() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.fail()).collect();
        assert!(delays[0] <= FIRST);
        assert!(delays[99] >= LONGEST / 2);
        assert!(delays.iter().all(|delay| *delay < Duration::from_secs(5)));
        backoff.reset();
        assert!(backoff.fail() <= FIRST);
    }
}
