//! Tells whether the queue is still delivering.

use std::time::Duration;

use tokio::time::Instant;

/// A short poll can miss messages; this gives the long polls after it time to bring them.
const QUIET: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Burst {
    is_on: bool,
    short_polls: usize,
    ends: Option<Instant>,
}

impl Burst {
    /// Notes a new message, and says whether it is the first of a burst.
    pub fn begin(&mut self) -> bool {
        !std::mem::replace(&mut self.is_on, true)
    }

    /// Notes the end of a poll, and says whether the one that follows it should be short.
    pub fn polled(&mut self, was_short: bool, brought_any: bool, now: Instant) -> bool {
        let is_short = self.is_on && brought_any;
        if was_short || is_short {
            self.short_polls = self.short_polls + usize::from(is_short) - usize::from(was_short);
            self.ends = (self.short_polls == 0).then(|| now + QUIET);
        }
        is_short
    }

    pub fn ends(&self) -> Option<Instant> {
        self.ends
    }

    /// True once for each burst.
    pub fn has_ended(&mut self, now: Instant) -> bool {
        let has_ended = self.ends.take_if(|ends| *ends <= now).is_some();
        self.is_on &= !has_ended;
        has_ended
    }
}
