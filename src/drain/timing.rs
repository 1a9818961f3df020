//! When each pod must be told to stop, counted back from the deadline.

use std::time::Duration;

use jiff::Timestamp;

use crate::util::clock::Saturating;

/// A longer grace period would take the budget's time away, so a pod that needs more must say so.
const LONGEST_UNDECLARED: u32 = 60;
/// For the request to arrive and the kubelet to act.
pub const LAST_CALL_MARGIN: Duration = Duration::from_secs(5);
/// A shortened grace period ends this long before the deadline. It is less than the margin above,
/// so that a pod deleted a little after last call still gets its whole period.
const GRACE_MARGIN: u64 = 2;
/// The least that a request is given to be answered, before something else goes out beside it.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// How long a later wave can deal with its budgets before last call.
pub const OVERLAP: Duration = Duration::from_secs(10);
/// A wave that is held may be waiting for the next one, as storage waits for its last user.
pub const WAVE_PATIENCE: Duration = Duration::from_secs(15);

/// A lifecycle hook has a `halfway`. Its budgets get the first half, and a pod may have the second.
pub fn last_call(
    deadline: Timestamp,
    halfway: Option<Timestamp>,
    grace: u32,
    stop_time: Option<u32>,
) -> Timestamp {
    let before = |span: u32| deadline.minus(Duration::from_secs(span.into()) + LAST_CALL_MARGIN);
    match (stop_time, halfway) {
        (Some(declared), _) => before(declared),
        (None, Some(halfway)) => halfway.max(before(grace)),
        (None, None) => before(grace.min(LONGEST_UNDECLARED)),
    }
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
    fn last_call_reserves_the_grace_period_up_to_a_minute_unless_the_pod_declares_its_time() {
        for (grace, expected) in [(0, 115), (10, 105), (60, 55), (90, 55), (u32::MAX, 55)] {
            assert_eq!(last_call(at(120), None, grace, None), at(expected), "{grace}");
        }
        for (declared, halfway) in [(100, None), (10, None), (100, Some(at(60)))] {
            let expected = at(115 - i64::from(declared));
            assert_eq!(last_call(at(120), halfway, 90, Some(declared)), expected);
        }
    }

    #[test]
    fn under_a_hook_last_call_reserves_the_whole_grace_period_up_to_half_of_its_time() {
        for (grace, expected) in [(0, 295), (90, 205), (145, 150), (u32::MAX, 150)] {
            assert_eq!(last_call(at(300), Some(at(150)), grace, None), at(expected), "{grace}");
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
