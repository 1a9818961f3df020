//! The last calls that lie ahead on every node, and when to begin so that none is late.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::drain::DrainId;
use crate::drain::timing::LAST_CALL_MARGIN;
use crate::util::clock::Saturating;
use crate::util::timers::Timers;

/// A last call that is this late still gives its pod the whole grace period.
const SPARE: Duration = Duration::from_secs(1);
/// How long after this process's own machine has gone another may need, to start and take the Lease.
const SUCCESSION: Duration = Duration::from_secs(30);

const FAR_AHEAD: Duration = Duration::from_secs(20);
/// Enough to fill the usual slots twice over.
const TRIAL: u32 = 40;

#[derive(Debug, Default)]
pub struct LastCalls {
    by_drain: BTreeMap<DrainId, Vec<Timestamp>>,
    firsts: Timers<DrainId>,
    /// How many pods have each time.
    counts: BTreeMap<Timestamp, u32>,
    total: u32,
    /// How many are still to be made at full speed, to learn their pace, and the latest time among them.
    trial: Option<(u32, Timestamp)>,
}

impl LastCalls {
    pub fn set(&mut self, id: DrainId, times: Vec<Timestamp>) {
        if self.by_drain.get(&id).map_or(times.is_empty(), |earlier| *earlier == times) {
            return;
        }
        for time in self.by_drain.remove(&id).into_iter().flatten() {
            self.total -= 1;
            if let Some(count) = self.counts.remove(&time).filter(|count| *count > 1) {
                self.counts.insert(time, count - 1);
            }
        }
        self.firsts.set(id, times.iter().min().copied());
        for time in &times {
            self.total += 1;
            *self.counts.entry(*time).or_default() += 1;
        }
        self.by_drain.extend((!times.is_empty()).then_some((id, times)));
    }

    pub fn first(&self) -> Option<(Timestamp, DrainId)> {
        self.firsts.first().copied()
    }

    /// Notes that the first is being made. If only a guess has brought it far forward, a few more
    /// follow at once, which shows whether the rest can wait.
    pub fn made(&mut self, is_guess: bool, now: Timestamp) {
        let Some((time, _)) = self.first() else { return };
        self.trial = match self.trial {
            Some((left, last)) if time <= last => Some((left.saturating_sub(1), last)),
            _ => (is_guess && now.left_until(time) > FAR_AHEAD).then(|| (TRIAL, time.plus(SPARE))),
        };
    }

    /// When the first must be made, if each takes `latency` and they follow at `pace`. It moves back
    /// with each one made, so that the others' budgets keep all the time that can be spared.
    pub fn begin_at(
        &self,
        (latency, pace): (Duration, Duration),
        own_deadline: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let first = self.firsts.next()?;
        if self.trial.is_some_and(|(left, last)| left > 0 && first <= last) {
            return Some(Timestamp::MIN);
        }
        let lead = |pods: u32| (latency + pace.saturating_mul(pods)).saturating_sub(SPARE);
        let (mut earliest, mut pods) = (None, 0);
        for (&time, count) in &self.counts {
            let own_last = own_deadline.filter(|end| time < end.plus(SUCCESSION));
            let time = own_last.map_or(time, |end| time.min(end.minus(LAST_CALL_MARGIN)));
            if earliest.is_some_and(|earliest| time.minus(lead(self.total)) >= earliest) {
                break;
            }
            pods += count;
            earliest = earliest.into_iter().chain([time.minus(lead(pods))]).min();
        }
        earliest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    #[test]
    fn they_begin_early_enough_for_all_and_no_earlier() {
        let speed = (Duration::from_secs(1), Duration::from_millis(100));
        for (groups, own_deadline, expected) in [
            (&[(85, 10)][..], None, 84),
            (&[(85, 600)], None, 25),
            (&[(55, 10), (85, 590)], None, 25),
            (&[(85, 10), (3600, 5000)], None, 84),
            (&[(140, 10)], Some(120), 114),
            (&[(160, 10)], Some(120), 159),
        ] {
            let mut calls = LastCalls::default();
            calls.set(DrainId(9), vec![at(1); 3]);
            for (id, &(second, pods)) in (0..).zip(groups) {
                calls.set(DrainId(id), vec![at(second); pods]);
            }
            calls.set(DrainId(9), Vec::new());
            assert_eq!(
                calls.begin_at(speed, own_deadline.map(at)),
                Some(at(expected)),
                "{groups:?}"
            );
        }
    }

    #[test]
    fn a_guess_that_brings_them_far_forward_is_tried_once() {
        let (mut calls, quick) = (LastCalls::default(), (Duration::ZERO, Duration::ZERO));
        let mut left = 1000;
        while left == 1000 || calls.begin_at(quick, None) < Some(at(30)) {
            calls.set(DrainId(0), vec![at(100); left]);
            calls.made(true, at(30));
            left -= 1;
        }
        assert_eq!(1000 - left, TRIAL as usize + 1);
    }
}
