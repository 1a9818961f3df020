//! The one retry policy: how long to wait, and who hears of it.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::sleep;

use super::outage::{Dependency, Outages};

const FIRST: Duration = Duration::from_millis(100);
/// Under five seconds, so that a recovery is noticed while a spot notice still has time left.
const LONGEST: Duration = Duration::from_secs(4);

/// An error that is worth another try.
pub trait Failure: Display {
    /// The pause that the server asked for.
    fn retry_after(&self) -> Option<Duration> {
        None
    }
}

impl Failure for String {}

/// Doubles from 100 ms to a ceiling, with jitter so that a fleet does not retry in step. Code that
/// does no I/O uses it by itself.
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

    /// Counts a failure and says how long to wait: at least as long as `asked`, up to the ceiling.
    pub fn fail(&mut self, asked: Option<Duration>) -> Duration {
        let full = FIRST.saturating_mul(1 << self.failures.min(16)).min(self.ceiling);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked.unwrap_or_default().min(self.ceiling))
    }

    /// Failures since the last success.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// One activity that is repeated until it works.
#[derive(Debug)]
pub struct Retry {
    outages: Outages,
    what: &'static str,
    dependency: Option<Dependency>,
    trouble: Option<u64>,
    backoff: Backoff,
}

impl Retry {
    /// `what` names the activity, as in "reading spot notices".
    pub fn new(outages: &Outages, what: &'static str) -> Self {
        let (outages, backoff) = (outages.clone(), Backoff::default());
        Self { outages, what, dependency: None, trouble: None, backoff }
    }

    /// Makes a lasting failure fail the readiness probe.
    pub fn of(mut self, dependency: Dependency) -> Self {
        self.dependency = Some(dependency);
        self
    }

    pub fn up_to(mut self, ceiling: Duration) -> Self {
        self.backoff = Backoff::up_to(ceiling);
        self
    }

    /// Reports a failure, and says how long to wait before the next try.
    pub fn failed(&mut self, error: &impl Failure) -> Duration {
        let pause = self.backoff.fail(error.retry_after());
        self.outages.warn(self.what, error, self.backoff.failures());
        if let Some(dependency) = self.dependency {
            let cause = format!("{} is failing: {error}", self.what);
            self.trouble = Some(self.outages.post(self.trouble, dependency, cause));
        }
        pause
    }

    pub fn succeeded(&mut self) {
        if self.is_failing() {
            self.outages.recovered(self.what, self.backoff.failures());
            self.trouble.take().inspect(|id| self.outages.clear(*id));
            self.backoff.reset();
        }
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.failures() > 0
    }

    /// Makes the call until it succeeds. One whose failure can be final returns that inside `Ok`.
    pub async fn until_ok<T, E: Failure, F>(&mut self, mut call: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        loop {
            let pause = match call().await {
                Ok(value) => {
                    self.succeeded();
                    return value;
                }
                Err(error) => self.failed(&error),
            };
            sleep(pause).await;
        }
    }
}

/// Its trouble goes with it, since nothing would clear it later.
impl Drop for Retry {
    fn drop(&mut self) {
        self.trouble.inspect(|id| self.outages.clear(*id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::captured_log::CapturedLog;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_grow_follow_the_server_and_stay_under_five_seconds() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.fail(None)).collect();
        assert!(delays[0] <= FIRST);
        assert!(delays[99] >= LONGEST / 2);
        assert!(delays.iter().all(|delay| *delay < 5 * SECOND));
        backoff.reset();
        assert!(backoff.fail(None) <= FIRST);
        assert_eq!([1, 32].map(|asked| backoff.fail(Some(asked * SECOND))), [SECOND, LONGEST]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_logged_once_then_each_minute_then_on_recovery_however_many_fail() {
        let (log, outages) = (CapturedLog::start(), Outages::default());
        let mut retries = [(); 3].map(|()| Retry::new(&outages, "polling"));
        retries[0].succeeded();
        for _ in 0..150 {
            retries.iter_mut().for_each(|retry| _ = retry.failed(&"refused".to_owned()));
            sleep(SECOND).await;
        }
        retries.iter_mut().for_each(Retry::succeeded);
        assert_eq!(log.count("polling is failing"), 3);
        assert_eq!(log.count("polling works again"), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_posted_once_it_lasts_and_until_its_activity_recovers_or_ends() {
        let outages = Outages::default();
        let is_posted = || outages.report().lasting.contains_key("rowing is failing: no oars");
        let mut retry = Retry::new(&outages, "rowing").of(Dependency::API);
        for _ in 0..2 {
            retry.succeeded();
            retry.failed(&"no oars".to_owned());
            assert!(!is_posted());
            sleep(3 * SECOND).await;
            retry.failed(&"no oars".to_owned());
            assert!(is_posted());
        }
        drop(retry);
        assert!(!is_posted());
    }

    #[tokio::test(start_paused = true)]
    async fn flapping_does_not_flood_the_log() {
        let log = CapturedLog::start();
        let mut retry = Retry::new(&Outages::default(), "polling");
        for _ in 0..30 {
            retry.failed(&"refused".to_owned());
            retry.succeeded();
            sleep(SECOND).await;
        }
        assert_eq!((log.count("is failing"), log.count("works again")), (3, 3));
    }
}
