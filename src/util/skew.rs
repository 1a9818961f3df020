//! How far AWS's clock is from this machine's, as the `Date` headers of its replies show.

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tracing::{debug, info, warn};

/// A `Date` is cut to a whole second.
const RESOLUTION: SignedDuration = SignedDuration::from_secs(1);
/// Last call's margin covers this much.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);
/// A clock that is set to the wrong time zone is still within this.
const LARGEST: SignedDuration = SignedDuration::from_hours(24);

/// The offsets that one reply allows. It was dated at some time between the request and its
/// arrival, so a slow reply or a long poll says less, and never anything false.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    least: SignedDuration,
    most: SignedDuration,
}

impl Bounds {
    /// `sent` and `received` are by the machine's clock.
    pub fn of(date: Timestamp, sent: Timestamp, received: Timestamp) -> Self {
        Self { least: date.duration_since(received), most: date.duration_since(sent) + RESOLUTION }
    }

    fn allows(self, offset: SignedDuration) -> bool {
        (self.least - TOLERANCE..=self.most + TOLERANCE).contains(&offset)
    }

    /// Nothing if the two disagree.
    fn and(self, other: Self) -> Option<Self> {
        let (least, most) = (self.least.max(other.least), self.most.min(other.most));
        (least <= most + RESOLUTION).then_some(Self { least, most })
    }

    /// Servers date a reply as they send it, so the truth lies near the lower end.
    fn likeliest(self) -> SignedDuration {
        match self.allows(SignedDuration::ZERO) {
            true => SignedDuration::ZERO,
            false => self.least + (self.most - self.least).min(RESOLUTION) / 2,
        }
    }
}

#[derive(Debug, Default)]
struct Estimate {
    offset: SignedDuration,
    /// A reply that contradicts the offset. It takes a second one to move it.
    dissent: Option<Bounds>,
}

impl Estimate {
    fn take(&mut self, reply: Bounds) {
        if reply.least.abs() > LARGEST {
            return;
        }
        match (reply.allows(self.offset), self.dissent.and_then(|earlier| earlier.and(reply))) {
            (true, None) => self.dissent = None,
            // It is too vague to decide between them.
            (true, Some(_)) => {}
            (false, None) => self.dissent = Some(reply),
            (false, Some(both)) => *self = Self { offset: both.likeliest(), dissent: None },
        }
    }
}

#[derive(Debug, Default)]
pub struct Skew {
    estimate: Mutex<Estimate>,
    moved: Notify,
}

impl Skew {
    /// What to add to the machine's time.
    pub fn offset(&self) -> SignedDuration {
        self.estimate.lock().offset
    }

    pub fn is_in_doubt(&self) -> bool {
        self.estimate.lock().dissent.is_some()
    }

    pub fn moved(&self) -> Notified<'_> {
        self.moved.notified()
    }

    pub fn take(&self, reply: Bounds) {
        let before = self.offset();
        self.estimate.lock().take(reply);
        let offset = self.offset();
        if offset == before {
            return;
        }
        self.moved.notify_waiters();
        let seconds = offset.abs().as_secs_f64().round() as u64;
        let side = if offset.is_positive() { "behind" } else { "ahead of" };
        if offset.is_zero() {
            info!("this machine's clock agrees with AWS's again");
        } else if before.is_zero() {
            warn!(seconds, "this machine's clock is {side} AWS's, so deadlines go by AWS's");
        } else {
            debug!(seconds, "this machine's clock is now {side} AWS's");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    #[test]
    fn the_offset_moves_when_two_replies_agree_that_it_is_wrong() {
        const YEAR: i64 = 365 * 86_400;
        // Each reply arrives at second 0, with its date and the seconds that it took.
        for (replies, expected) in [
            (&[(300, 0)][..], 0),
            (&[(300, 0), (300, 0)], 300),
            (&[(-300, 20), (-300, 6)], -299),
            (&[(2, 0), (2, 0), (-3, 0), (-3, 0)], 0),
            // Dated on arrival and answered 20 s later.
            (&[(-20, 20), (-20, 20)], 0),
            (&[(900, 0), (0, 0), (900, 0), (-900, 0)], 0),
            (&[(YEAR, 0), (YEAR, 0)], 0),
            (&[(-15, 0), (-15, 20), (-15, 0)], -14),
            (&[(300, 0), (300, 0), (0, 0), (301, 0)], 300),
            (&[(300, 0), (300, 0), (1, 0), (1, 0)], 0),
        ] {
            let mut estimate = Estimate::default();
            for &(date, took) in replies {
                estimate.take(Bounds::of(at(date), at(-took), at(0)));
            }
            assert_eq!(estimate.offset.as_secs(), expected, "{replies:?}");
        }
    }
}
