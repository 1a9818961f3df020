//! Which polls to make: one while the queue is quiet, several while it delivers, and another when
//! those are overdue.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// Only its end shows that a poll's connection is alive. One poll of 5 s costs as many requests as
/// four of the 20 s that SQS allows, and fewer are left open at SQS when a leader goes.
pub const LONG_POLL: Duration = Duration::from_secs(5);
/// After its wait. A poll that is overdue stays open, since it may yet bring messages.
const OVERDUE: Duration = Duration::from_secs(3);

const MOST_AWAITED: usize = 4;
/// Overdue ones included. One more may always replace them.
const MOST_OPEN: usize = 8;

#[derive(Default)]
pub struct Polls {
    made: u64,
    /// With when each is overdue, and whether it is short.
    awaited: BTreeMap<u64, (Instant, bool)>,
    overdue: usize,
}

impl Polls {
    /// Returns the poll's number.
    pub fn begin(&mut self, sent: Instant, wait: Duration) -> u64 {
        self.made += 1;
        self.awaited.insert(self.made, (sent + wait + OVERDUE, wait.is_zero()));
        self.made
    }

    pub fn end(&mut self, number: u64) {
        if self.awaited.remove(&number).is_none() {
            self.overdue -= 1;
        }
    }

    pub fn awaits_any(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn awaits_short(&self) -> bool {
        self.awaited.values().any(|(_, is_short)| *is_short)
    }

    /// How many to begin when one has brought messages.
    pub fn room(&self) -> usize {
        MOST_AWAITED.min(MOST_OPEN.saturating_sub(self.overdue)).saturating_sub(self.awaited.len())
    }

    pub fn next_overdue(&self) -> Option<Instant> {
        self.awaited.values().map(|(time, _)| *time).min()
    }

    /// Stops counting on those that are overdue, and says whether there were any.
    pub fn pass_over(&mut self, now: Instant) -> bool {
        let count = self.awaited.extract_if(.., |_, (time, _)| *time <= now).count();
        self.overdue += count;
        count > 0
    }
}
