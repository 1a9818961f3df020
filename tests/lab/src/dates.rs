//! The clock of a stand-in, which a test shifts in place of the machine's.

use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};

#[derive(Default)]
pub(crate) struct Dates {
    /// In seconds ahead of the machine.
    pub shift: i64,
    /// The same, for the next reply only.
    pub stray: Option<i64>,
}

impl Dates {
    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::now() + SignedDuration::from_secs(self.shift)
    }

    /// A reply's `Date`.
    pub(crate) fn header(&mut self) -> HeaderValue {
        let shift = SignedDuration::from_secs(self.stray.take().unwrap_or(self.shift));
        let date = (Timestamp::now() + shift).strftime("%a, %d %b %Y %T GMT");
        date.to_string().try_into().expect("a header")
    }
}
