//! The wall clock, and arithmetic on times that cannot overflow.

use std::time::Duration;

use jiff::Timestamp;

/// Timers do not count a hibernation or follow a clock step, so long sleeps are taken in pieces.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Where the time comes from. Decisions never read it; they are handed the time.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows tokio's clock, which a test can pause.
    #[cfg(test)]
    Anchored(Timestamp, tokio::time::Instant),
}

impl Clock {
    #[cfg(test)]
    pub fn starting_at(start: Timestamp) -> Self {
        Self::Anchored(start, tokio::time::Instant::now())
    }

    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            #[cfg(test)]
            Self::Anchored(start, anchor) => start.plus(anchor.elapsed()),
        }
    }

    /// Sleeps until `time`, or for ever if there is none.
    pub async fn sleep_until(self, time: Option<Timestamp>) {
        let Some(time) = time else {
            return std::future::pending().await;
        };
        while self.now() < time {
            tokio::time::sleep(self.now().left_until(time).min(LONGEST_SLEEP)).await;
        }
    }
}

/// Times come from outside, so these saturate where the operators would panic.
pub trait Saturating {
    fn plus(self, span: Duration) -> Timestamp;
    fn minus(self, span: Duration) -> Timestamp;
    /// Zero once `later` has passed.
    fn left_until(self, later: Timestamp) -> Duration;
}

impl Saturating for Timestamp {
    fn plus(self, span: Duration) -> Timestamp {
        self.checked_add(span).unwrap_or(Timestamp::MAX)
    }

    fn minus(self, span: Duration) -> Timestamp {
        self.checked_sub(span).unwrap_or(Timestamp::MIN)
    }

    fn left_until(self, later: Timestamp) -> Duration {
        self.duration_until(later).try_into().unwrap_or_default()
    }
}

/// The moment at which the example messages were sent, plus `seconds`.
#[cfg(test)]
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_772_445_600 + seconds).unwrap()
}
