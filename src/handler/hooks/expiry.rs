//! When a lifecycle hook needs its next heartbeat, and how far heartbeats can carry it.

use std::time::Duration;

use jiff::Timestamp;

use crate::aws::HookTimeouts;
use crate::model::LONGEST_HOOK;
use crate::util::clock::Saturating;

/// For the difference between AWS's clock and ours.
const SKEW: Duration = Duration::from_secs(2);
/// How long heartbeats make a hook last, unless the settings say.
const USUAL_LIFE: Duration = Duration::from_hours(1);
/// The least that Auto Scaling allows, which is assumed of a hook that cannot be described.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Heartbeats {
    /// Without one, half of the hook's timeout.
    pub interval: Option<Duration>,
    /// Counted from receipt.
    pub until: Option<Duration>,
}

impl Heartbeats {
    /// How long they make a hook with this timeout last.
    pub fn life(self, timeout: Duration) -> Duration {
        self.until.map_or(USUAL_LIFE.max(timeout), |until| until.saturating_add(timeout))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    began: Timestamp,
    received: Timestamp,
    /// The start, or the last heartbeat that AWS accepted.
    renewed: Timestamp,
    pub heartbeats: Option<Heartbeats>,
    pub timeouts: Option<HookTimeouts>,
    /// A heartbeat has been failing for so long that the hook may well expire first.
    pub overdue: bool,
    /// The instance's last start, after which the hook may be over without our knowing.
    pub started: Timestamp,
    /// The start that was known at the last heartbeat.
    has_outlived: Timestamp,
}

impl Expiry {
    pub fn new(began: Timestamp, heartbeats: Option<Heartbeats>, now: Timestamp) -> Self {
        let began = began.min(now);
        Self {
            began,
            received: now,
            renewed: began,
            heartbeats,
            timeouts: None,
            overdue: false,
            started: Timestamp::MIN,
            has_outlived: Timestamp::MIN,
        }
    }

    pub fn renew(&mut self, now: Timestamp) {
        (self.renewed, self.overdue) = (now, false);
        self.has_outlived = self.started;
    }

    /// Whether AWS has yet to show that the hook outlived the instance's last start.
    pub fn is_in_doubt(&self) -> bool {
        self.began.max(self.has_outlived) < self.started
    }

    fn timeout(&self) -> Duration {
        self.timeouts.map_or(SHORTEST_TIMEOUT, |timeouts| timeouts.heartbeat)
    }

    fn last_heartbeat(&self) -> Option<Timestamp> {
        let usual = || self.began.plus(USUAL_LIFE).minus(self.timeout());
        Some(self.heartbeats?.until.map_or_else(usual, |until| self.received.plus(until)))
    }

    /// The last one falls at the very end of the time allowed for them.
    pub fn next_heartbeat(&self) -> Option<Timestamp> {
        if self.is_in_doubt() {
            return Some(Timestamp::MIN);
        }
        let (half, last) = (self.timeout() / 2, self.last_heartbeat()?);
        let interval = match self.heartbeats?.interval {
            Some(interval) if self.timeouts.is_none() => interval,
            // An interval that the hook's own timeout would outrun is shortened.
            interval => interval.map_or(half, |interval| interval.min(half)),
        };
        (self.renewed < last)
            .then(|| self.renewed.plus(interval.max(Duration::from_secs(1))).min(last))
    }

    /// A heartbeat waits for other calls no longer than this, which is well before it is overdue.
    pub fn pressing_at(&self) -> Timestamp {
        self.renewed.plus(self.timeout() * 5 / 8)
    }

    pub fn overdue_at(&self) -> Option<Timestamp> {
        let timeout = self.timeouts?.heartbeat;
        // If a heartbeat was due before receipt, an earlier leader may have sent it.
        let is_exact = self.received < self.renewed.plus(timeout / 2);
        Some(if is_exact { self.renewed } else { self.received }.plus(timeout * 3 / 4))
    }

    /// The latest expiry within reach.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.after_renewal_at(self.last_heartbeat().filter(|_| !self.overdue))
    }

    /// A heartbeat whose reply was lost may have counted.
    pub fn surely_over(&self) -> Timestamp {
        let latest = self.after_renewal_at(self.last_heartbeat());
        latest.unwrap_or(self.received.plus(LONGEST_HOOK)).plus(SKEW)
    }

    /// An expiry that was past on receipt cannot be right if the hook is still waiting, and does
    /// not matter if it is not.
    fn after_renewal_at(&self, last: Option<Timestamp>) -> Option<Timestamp> {
        let timeouts = self.timeouts?;
        let renewed = last.map_or(self.renewed, |last| last.max(self.renewed));
        let expiry = renewed.plus(timeouts.heartbeat).min(self.began.plus(timeouts.global));
        (expiry > self.received).then_some(expiry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    fn expiry(heartbeats: Option<(u64, u64)>, timeout: Option<u64>, received: i64) -> Expiry {
        let seconds = Duration::from_secs;
        let heartbeats = heartbeats.map(|(interval, until)| Heartbeats {
            interval: Some(seconds(interval)),
            until: Some(seconds(until)),
        });
        let timeouts = timeout.map(|timeout| HookTimeouts {
            heartbeat: seconds(timeout),
            global: seconds(100 * timeout),
        });
        Expiry { timeouts, ..Expiry::new(at(0), heartbeats, at(received)) }
    }

    #[test]
    fn the_deadline_is_the_latest_expiry_that_heartbeats_can_reach() {
        for (heartbeats, timeout, received, deadline) in [
            (None, Some(300), 10, Some(300)),
            (Some((30, 600)), Some(300), 10, Some(910)),
            (Some((30, 172_800)), Some(60), 10, Some(6000)),
            (Some((30, 600)), None, 10, None),
            (None, Some(300), 400, None),
        ] {
            assert_eq!(
                expiry(heartbeats, timeout, received).deadline(),
                deadline.map(at),
                "{heartbeats:?} {timeout:?}"
            );
        }
    }

    #[test]
    fn by_default_heartbeats_make_a_hook_last_an_hour_and_no_longer() {
        for (timeout, beats, deadline) in [(300, 22, 3600), (3600, 0, 3600), (7200, 0, 7200)] {
            let heartbeats = Some(Heartbeats::default());
            let mut expiry = Expiry { heartbeats, ..expiry(None, Some(timeout), 0) };
            assert_eq!(expiry.deadline(), Some(at(deadline)));
            let sent =
                std::iter::from_fn(|| expiry.next_heartbeat().inspect(|time| expiry.renew(*time)));
            assert_eq!((sent.count(), expiry.deadline()), (beats, Some(at(deadline))));
        }
    }

    #[test]
    fn heartbeats_keep_ahead_of_the_timeout_and_stop_when_their_time_is_up() {
        for (timeout, expected) in [(None, vec![30, 60, 70]), (Some(50), vec![25, 50, 70])] {
            let mut expiry = expiry(Some((30, 70)), timeout, 0);
            let beats =
                std::iter::from_fn(|| expiry.next_heartbeat().inspect(|time| expiry.renew(*time)));
            assert_eq!(beats.collect::<Vec<_>>(), expected.into_iter().map(at).collect::<Vec<_>>());
        }
    }
}
