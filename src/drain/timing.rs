//! When each pod must be told to stop, counted back from the deadline.

use std::time::Duration;

use jiff::Timestamp;

use crate::util::clock::Saturating;

/// A longer grace period would take the budget's time away, so last call reserves no more.
const LONGEST_RESERVED_GRACE: u32 = 30;
/// For the request to arrive and the kubelet to act.
const LAST_CALL_MARGIN: Duration = Duration::from_secs(5);
/// A shortened grace period ends this long before the deadline. It is less than the margin above,
/// so that a pod deleted a little after last call still gets its whole period.
const GRACE_MARGIN: u64 = 2;
/// How long a later wave can deal with its budgets before last call.
const OVERLAP: Duration = Duration::from_secs(10);

/// A lifecycle hook has a `halfway`. Its budgets get the first half, and a pod may have the second.
pub fn last_call(deadline: Timestamp, halfway: Option<Timestamp>, grace: u32) -> Timestamp {
    let before = |grace: u32| deadline.minus(Duration::from_secs(grace.into()) + LAST_CALL_MARGIN);
    halfway.map_or(before(grace.min(LONGEST_RESERVED_GRACE)), |time| time.max(before(grace)))
}

/// When a pod stops waiting for the waves before it.
pub fn overlap(deadline: Timestamp, halfway: Option<Timestamp>, grace: u32) -> Timestamp {
    last_call(deadline, halfway, grace).minus(OVERLAP)
}

/// The shorter grace period that ends in time, if `grace` does not. Never 0, which would drop the
/// pod's object without stopping it.
pub fn shortened(grace: u32, deadline: Timestamp, now: Timestamp) -> Option<u32> {
    let room = now.left_until(deadline).as_secs().saturating_sub(GRACE_MARGIN).max(1);
    u32::try_from(room).ok().filter(|room| *room < grace)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    #[test]
    fn last_call_reserves_the_grace_period_up_to_thirty_seconds() {
        for (grace, expected) in [(0, 115), (10, 105), (30, 85), (3600, 85), (u32::MAX, 85)] {
            assert_eq!(last_call(at(120), None, grace), at(expected), "{grace}");
        }
    }

    #[test]
    fn under_a_hook_last_call_reserves_the_whole_grace_period_up_to_half_of_its_time() {
        for (grace, expected) in [(0, 295), (90, 205), (145, 150), (u32::MAX, 150)] {
            assert_eq!(last_call(at(300), Some(at(150)), grace), at(expected), "{grace}");
        }
    }

    #[test]
    fn a_grace_period_is_cut_only_to_fit_and_never_to_zero() {
        for (grace, now, expected) in [
            (30, 0, None),
            (30, 87, None),
            (300, 0, Some(118)),
            (30, 110, Some(8)),
            (30, 119, Some(1)),
            (0, 119, None),
        ] {
            assert_eq!(shortened(grace, at(120), at(now)), expected, "{grace} at {now}");
        }
    }
}
