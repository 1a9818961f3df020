//! The wall clock, and arithmetic on times that cannot overflow.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout};

use super::skew::{Bounds, Skew};
use super::task::if_present;

/// Timers do not count a hibernation or follow a clock step, so long sleeps are taken in pieces.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Where the time comes from. Decisions never read it; they are handed the time.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// The system's, set right by AWS's replies.
    Corrected(&'static Skew),
    /// Follows tokio's clock, which a test can pause.
    #[cfg(test)]
    Anchored(Timestamp, Instant, Option<&'static Skew>),
}

impl Clock {
    #[cfg(test)]
    pub fn starting_at(start: Timestamp) -> Self {
        Self::Anchored(start, Instant::now(), None)
    }

    /// This clock, but moved by [`Self::compare`]. Each call leaks a few bytes.
    pub fn corrected(self) -> Self {
        let skew = Box::leak(Box::default());
        match self {
            Self::System | Self::Corrected(_) => Self::Corrected(skew),
            #[cfg(test)]
            Self::Anchored(start, anchor, _) => Self::Anchored(start, anchor, Some(skew)),
        }
    }

    fn skew(self) -> Option<&'static Skew> {
        match self {
            Self::System => None,
            Self::Corrected(skew) => Some(skew),
            #[cfg(test)]
            Self::Anchored(.., skew) => skew,
        }
    }

    fn uncorrected(self) -> Timestamp {
        match self {
            Self::System | Self::Corrected(_) => Timestamp::now(),
            #[cfg(test)]
            Self::Anchored(start, anchor, _) => start.plus(anchor.elapsed()),
        }
    }

    /// How far AWS's clock is ahead of the machine's.
    pub fn offset(self) -> SignedDuration {
        self.skew().map(Skew::offset).unwrap_or_default()
    }

    pub fn now(self) -> Timestamp {
        let now = self.uncorrected();
        now.checked_add(self.offset()).unwrap_or(now)
    }

    pub fn system_time(self) -> SystemTime {
        UNIX_EPOCH + Timestamp::UNIX_EPOCH.left_until(self.now())
    }

    /// Learns from the `Date` header of a reply that has just come, to a request `sent` then.
    pub fn compare(self, date: Option<&str>, sent: Instant) {
        let date = date.and_then(|text| DateTimeParser::new().parse_timestamp(text).ok());
        if let Some((skew, date)) = self.skew().zip(date) {
            let now = self.uncorrected();
            skew.take(Bounds::of(date, now.minus(sent.elapsed()), now));
        }
    }

    /// Whether the next reply may move it. A notice is best dated after that.
    pub fn is_in_doubt(self) -> bool {
        self.skew().is_some_and(Skew::is_in_doubt)
    }

    /// Sleeps until `time`, or for ever if there is none.
    pub async fn sleep_until(self, time: Option<Timestamp>) {
        let Some(time) = time else {
            return std::future::pending().await;
        };
        while self.now() < time {
            let moved = if_present(self.skew().map(Skew::moved));
            let _ = timeout(self.now().left_until(time).min(LONGEST_SLEEP), moved).await;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_sleeper_follows_a_correction_either_way() {
        for (date, slept) in [("10:05:00", 0), ("09:59:00", 65)] {
            let (clock, start) = (Clock::starting_at(at(0)).corrected(), Instant::now());
            let date = format!("Mon, 02 Mar 2026 {date} GMT");
            let replies = [&*date, "not a date", &date];
            let correct = async { replies.map(|date| clock.compare(Some(date), start)) };
            futures::future::join(clock.sleep_until(Some(at(6))), correct).await;
            assert_eq!(start.elapsed().as_secs(), slept);
        }
    }
}
