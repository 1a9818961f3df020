//! How long each pod would have to stop, were all that it waits for to take as long as it may.

use std::time::Duration;

use jiff::Timestamp;

use super::{PodPlan, Ruling};
use crate::drain::classify::Wave;
use crate::drain::timing;
use crate::model::{DrainTerms, Treatment};
use crate::util::clock::Saturating;

/// Why a pod is not told to stop at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delay {
    EarlierWave,
    Finishing,
    Held,
}

/// Sets `delay` and `gets` on the pods of one node.
pub fn allot(pods: &mut [PodPlan], terms: &DrainTerms, now: Timestamp) {
    let Some(deadline) = terms.deadline else { return };
    let queued = queued(pods);
    let leaving = pods.iter_mut().zip(queued).filter(|(it, _)| it.ruling.is_some());
    let mut leaving: Vec<_> = leaving.collect();
    leaving.sort_by_key(|(it, _)| it.wave());
    // When the waves so far have left, and when they have left or given way.
    let (mut all_gone, mut unheld_gone) = (now, now);
    for wave in leaving.chunk_by_mut(|(a, _), (b, _)| a.wave() == b.wave()) {
        let turn = if wave[0].0.wave() < Wave::DaemonSet { unheld_gone } else { all_gone };
        for (it, is_queued) in wave {
            let forced = terms.last_call.filter(|_| !it.verdict.handling.evict_only);
            let last_call = |end| timing::last_call(end, terms.halfway, it.grace, it.stop_time);
            let lead = if it.wave() == Wave::DaemonSet { Duration::ZERO } else { timing::OVERLAP };
            let overlap = last_call(deadline).minus(lead).max(now);
            let (delay, asked) = match it.verdict.treatment {
                Treatment::Await => (Delay::EarlierWave, now),
                _ if it.verdict.handling.wait && !it.pod.is_finished() => {
                    (Delay::Finishing, overlap)
                }
                _ => (Delay::EarlierWave, turn.min(overlap)),
            };
            let (delay, told) = match *is_queued || it.is_held() {
                true => (Delay::Held, forced.map(|end| last_call(end).max(now))),
                false => (delay, Some(asked)),
            };
            let gets = told.map_or(0, |told| match forced {
                Some(end) => timing::shortened(it.grace, end, told).unwrap_or(it.grace),
                None => it.grace.min(seconds(told.left_until(deadline))),
            });
            (it.delay, it.gets) = ((told != Some(now)).then_some(delay), Some(gets));

            let gone = told.map_or(deadline, |told| told.plus(span(gets)));
            // A hold may lift just before the pod would have given way.
            let may_lift = !matches!(it.ruling, Some(Ruling::Never | Ruling::Several));
            let stopping = span(if may_lift { it.grace } else { 0 });
            all_gone = all_gone.max(gone);
            unheld_gone = unheld_gone.max(match delay {
                Delay::Held => gone.min(asked.plus(timing::WAVE_PATIENCE + stopping)),
                _ => gone,
            });
        }
    }
}

fn span(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

/// For each pod, whether its budget lets fewer go at once than the node has.
fn queued(pods: &[PodPlan]) -> Vec<bool> {
    let spends = |it: &PodPlan| it.ruling == Some(Ruling::Allowed);
    let is_queued = |it: &PodPlan| {
        let Some([budget]) = it.budgets.as_deref().filter(|_| spends(it)) else { return false };
        let rivals = pods.iter().filter(|other| spends(other) && budget.covers(other.pod));
        usize::try_from(budget.allowed).is_ok_and(|allowed| rivals.count() > allowed)
    };
    pods.iter().map(is_queued).collect()
}

pub fn seconds(span: Duration) -> u32 {
    span.as_secs().try_into().unwrap_or(u32::MAX)
}
