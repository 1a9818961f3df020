//! Tells whether the queue is still delivering.

use std::time::Duration;

use tokio::time::Instant;

/// A short poll can miss messages; this gives the long poll after it time to bring them.
const QUIET: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Burst {
    is_on: bool,
    ends: Option<Instant>,
}

impl Burst {
    /// Notes a new message, and says whether it is the first of a burst.
    pub fn begin(&mut self) -> bool {
        !std::mem::replace(&mut self.is_on, true)
    }

    pub fn ends(&self) -> Option<Instant> {
        self.ends
    }

    /// True once for each burst. It goes on while short polls do.
    pub fn has_ended(&mut self, has_short_polls: bool, now: Instant) -> bool {
        self.ends = (self.is_on && !has_short_polls).then(|| self.ends.unwrap_or(now + QUIET));
        let has_ended = self.ends.take_if(|ends| *ends <= now).is_some();
        self.is_on &= !has_ended;
        has_ended
    }
}
