//! Whether a drain is over or late, what it reports, and when to look again.

use std::time::Duration;

use jiff::Timestamp;

use super::{Ending, NodeDrain, Stage, Tracked};
use crate::drain::NEARING;
use crate::drain::classify::Wave;
use crate::drain::pdbs::PdbTracker;
use crate::model::{PendingReason, Report, Treatment, Update};
use crate::util::clock::Saturating;

/// The scheduler may bind a pod that it placed just before it saw the cordon.
const SETTLE: Duration = Duration::from_millis(500);
/// The last report must be written while the machine is still there.
const FINAL_REPORT_LEAD: Duration = Duration::from_secs(1);

/// What a look at the whole drain found.
#[derive(Debug, Default)]
pub struct Review {
    pub updates: Vec<Update>,
    pub wants_fresh_view: bool,
}

impl NodeDrain {
    /// `in_flight` says that a reply is outstanding, which the final counts must include.
    pub fn review(&mut self, pdbs: &PdbTracker, in_flight: bool, now: Timestamp) -> Review {
        let mut review = Review { updates: std::mem::take(&mut self.news), ..Review::default() };
        let settled = self.listed.is_some()
            && !in_flight
            && !self.pods.values().any(|tracked| self.is_awaited(tracked, now));
        let protected =
            self.pods.values().any(|tracked| tracked.verdict.treatment == Treatment::Protect);
        if settled && protected && !std::mem::replace(&mut self.reported_stalled, true) {
            review.updates.push(Update::Stalled(self.report(pdbs, now)));
        }
        match self.ending {
            Ending::Finished => return review,
            Ending::Confirming => {}
            _ if !settled || protected || now < self.started.plus(SETTLE) => {
                self.ending = Ending::NotEmpty
            }
            Ending::NotEmpty => (self.ending, review.wants_fresh_view) = (Ending::Confirming, true),
            Ending::Confirmed => {
                review.updates.push(Update::Finished(self.report(pdbs, now)));
                self.ending = Ending::Finished;
                return review;
            }
        }
        if self.nearing_at().is_some_and(|time| now >= time) {
            self.reported_nearing = self.terms.deadline;
            review.updates.push(Update::Nearing(self.report(pdbs, now)));
        }
        let at_deadline = self.final_report_at().is_some_and(|time| now >= time);
        if at_deadline || (!self.reported_late && self.late_at().is_some_and(|time| now >= time)) {
            self.reported_late = true;
            if at_deadline {
                self.reported_deadline = self.terms.deadline;
            }
            review.updates.push(Update::Late(self.report(pdbs, now)));
        }
        review
    }

    /// On a short notice, the first evictions are given a moment to be answered.
    fn nearing_at(&self) -> Option<Timestamp> {
        let deadline =
            self.terms.deadline.filter(|_| self.reported_nearing != self.terms.deadline)?;
        Some(deadline.minus(NEARING).max(self.started.plus(2 * SETTLE)))
            .filter(|time| *time < deadline)
    }

    fn final_report_at(&self) -> Option<Timestamp> {
        let time = self
            .terms
            .deadline
            .filter(|_| self.reported_deadline != self.terms.deadline)?
            .minus(FINAL_REPORT_LEAD);
        (time > self.started).then_some(time)
    }

    /// The next moment at which time alone changes something.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let of_pods = self.pods.values().flat_map(|tracked| {
            let pod = &tracked.pod;
            if tracked.needs_request() {
                [
                    Some(tracked.retry_at),
                    self.last_call(tracked, now),
                    self.overlap(tracked)
                        .filter(|_| tracked.wave() > Wave::Ordinary || tracked.is_finishing()),
                ]
            } else {
                [self.abandoned_at(pod), None, None]
            }
        });
        let own = [
            Some(self.started.plus(SETTLE)),
            self.late_at(),
            self.nearing_at(),
            self.final_report_at(),
            self.terms.last_call,
        ];
        of_pods.chain(own).flatten().filter(|time| *time > now).min()
    }

    pub fn report(&self, pdbs: &PdbTracker, now: Timestamp) -> Report {
        let stay = |tracked: &Tracked| match tracked.verdict.treatment {
            Treatment::Skip if tracked.returning => {
                Some(PendingReason::Protected(tracked.verdict.reason))
            }
            Treatment::Skip => None,
            Treatment::Protect => Some(PendingReason::Protected(tracked.verdict.reason)),
            Treatment::Spare => Some(PendingReason::Spared(tracked.verdict.reason)),
            Treatment::Await if !self.is_awaited(tracked, now) => Some(PendingReason::Abandoned),
            Treatment::Await => Some(PendingReason::Terminating),
            Treatment::Evict if tracked.stage == Stage::Leaving => Some(PendingReason::Terminating),
            Treatment::Evict => Some(tracked.hold(pdbs).cloned().map_or(
                if tracked.is_finishing() {
                    PendingReason::Finishing
                } else {
                    PendingReason::Queued
                },
                PendingReason::Held,
            )),
        };
        let mut left: Vec<_> = self
            .pods
            .values()
            .filter_map(|tracked| Some((tracked.pod.name.clone(), stay(tracked)?)))
            .collect();
        left.sort_by(|a, b| a.0.cmp(&b.0));
        Report {
            elapsed: self.started.left_until(now),
            evicted: self.evicted,
            deleted: self.deleted,
            left,
            pods: Vec::new(),
            listed: self.listed.is_some(),
            volumes_in_use: self.pods.values().any(|tracked| tracked.pod.has_persistent_volume),
            claims: self
                .pods
                .values()
                .flat_map(|tracked| tracked.pod.claims.iter().cloned())
                .collect(),
        }
    }
}
