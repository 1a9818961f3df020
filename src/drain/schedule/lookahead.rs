//! Which drains have their pods listed yet. In a storm that stays only some way ahead of the
//! evictions, so that memory follows the work in hand.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::Rank;
use crate::drain::DrainId;
use crate::util::clock::Saturating;

/// Seconds of work, for an API server that is as fast as any.
const MOST_AHEAD: usize = 128;
/// With this much time left, a pod that declares no stop time may need its turn.
const LATEST: Duration = Duration::from_secs(80);

#[derive(Debug, Default)]
pub struct Lookahead {
    waiting: BTreeSet<Rank>,
    /// Those whose pods have yet to be asked for the first time.
    ahead: BTreeSet<Rank>,
    ranks: BTreeMap<DrainId, Rank>,
}

impl Lookahead {
    pub fn add(&mut self, rank @ (.., id): Rank) {
        self.waiting.insert(rank);
        self.ranks.insert(id, rank);
    }

    pub fn rerank(&mut self, rank @ (.., id): Rank) {
        let Some(earlier) = self.ranks.get_mut(&id).map(|it| std::mem::replace(it, rank)) else {
            return;
        };
        for line in [&mut self.waiting, &mut self.ahead] {
            if line.remove(&earlier) {
                line.insert(rank);
            }
        }
    }

    pub fn remove(&mut self, id: DrainId) {
        if let Some(rank) = self.ranks.remove(&id) {
            self.waiting.remove(&rank);
            self.ahead.remove(&rank);
        }
    }

    /// The next to be listed. While some evictions are stalled, none may wait behind them.
    pub fn take(&mut self, is_stalled: bool, now: Timestamp) -> Option<DrainId> {
        let first @ (.., id) = *self.waiting.first()?;
        let is_due = self.ahead.len() < MOST_AHEAD
            || self.ahead.last().is_some_and(|last| first < *last)
            || is_stalled
            || self.next_wake().is_some_and(|time| now >= time);
        is_due.then(|| {
            self.ahead.extend(self.waiting.pop_first());
            id
        })
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.waiting.first().map(|(_, deadline, _)| deadline.minus(LATEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    #[test]
    fn a_drain_waits_only_behind_more_pressing_ones_and_while_it_has_time() {
        let mut lookahead = Lookahead::default();
        let mut taken = |change: &dyn Fn(&mut Lookahead), is_stalled, second| {
            change(&mut lookahead);
            std::iter::from_fn(|| lookahead.take(is_stalled, at(second))).count()
        };
        let add = |it: &mut Lookahead, ids: std::ops::Range<u64>, deadline| {
            ids.for_each(|id| it.add((false, at(deadline), DrainId(id))))
        };
        assert_eq!(taken(&|it| add(it, 0..200, 120), false, 0), MOST_AHEAD);
        assert_eq!(taken(&|it| it.remove(DrainId(0)), false, 0), 1);
        assert_eq!(taken(&|it| it.rerank((false, at(110), DrainId(199))), false, 0), 1);
        assert_eq!(taken(&|it| add(it, 200..210, 150), false, 40), 70);
        assert_eq!(taken(&|_| (), true, 40), 10);
    }
}
