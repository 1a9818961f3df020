//! Which pod is asked to leave next, in what way, and what its answer changes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::NodeDrain;
use super::times::Front;
use super::tracked::{Attempt, Stage, Tracked};
use crate::drain::pdbs::{PdbKey, PdbTracker};
use crate::drain::{DrainId, Reply, timing};
use crate::model::{Hold, Pod, PodNotice, Update, Version};
use crate::util::clock::Saturating;

/// A call that hangs is given up in time for the next, but is never given less than this.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// One call for the evictor to make.
#[derive(Clone, Debug)]
pub struct Request {
    pub drain: DrainId,
    pub pod: Arc<Pod>,
    pub method: Method,
    pub grace: Option<u32>,
    /// How long to wait for the answer, if less than usual.
    pub patience: Option<Duration>,
    pub(in crate::drain) pdb: Option<(PdbKey, Version)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Evict,
    Delete,
    /// Deletes a pod that is already stopping, with a shorter grace period.
    Shorten,
    Tell(PodNotice),
}

impl NodeDrain {
    /// The next request that is due. `paced` holds back all but last call.
    pub fn pick(&mut self, pdbs: &mut PdbTracker, paced: bool, now: Timestamp) -> Option<Request> {
        self.listed?;
        if self.options.dry_run {
            self.imagine_holds(pdbs, now);
        }
        let front = self.front(now);
        let is_candidate = |it: &&Tracked| it.needs_request() && self.is_awaited(it, now);
        let mut candidates: Vec<_> = self.tracked().filter(is_candidate).collect();
        // A budget's operator may act on each attempt, so its pods take turns.
        candidates.sort_by_key(|tracked| tracked.asked_at);
        let due =
            |it: &&Tracked| Some((it.pod.uid.clone(), self.method(it, front, pdbs, paced, now)?));
        let Some((uid, method)) = candidates.iter().find_map(due) else {
            return self.pick_cut(now);
        };

        let tracked = self.pods.get(&uid)?;
        let (last_call, deadline) =
            (self.last_call(tracked, now), self.hard_deadline(tracked, now));
        let shortened = deadline.and_then(|end| timing::shortened(self.grace(tracked), end, now));
        let pdb = tracked.pdb().filter(|_| last_call.is_none_or(|time| now < time));
        let request = Request {
            drain: self.id,
            pod: tracked.pod.clone(),
            method,
            grace: shortened.or(self.given_grace(tracked)),
            patience: match method {
                Method::Evict => last_call.map(|time| now.left_until(time)),
                // Leaves time for another try.
                _ => deadline.map(|time| now.left_until(time) / 3),
            }
            .map(|patience| patience.max(LEAST_PATIENCE)),
            pdb: pdb.and_then(|key| Some((key.clone(), pdbs.enter(key)?))),
        };
        let tracked = self.pods.get_mut(&uid)?;
        (tracked.stage, tracked.asked_at, tracked.is_uncounted) = (Stage::Asked, Some(now), false);
        tracked.attempt = Some(Attempt { time: now, method });
        tracked.cut_at = shortened.map(|grace| now.plus(Duration::from_secs(grace.into())));
        Some(request)
    }

    fn pick_cut(&mut self, now: Timestamp) -> Option<Request> {
        let due = |it: &Tracked| {
            let (_, grace) = self.cut(it, now).filter(|(time, _)| now >= *time)?;
            Some((it.pod.clone(), Some(grace)))
        };
        let (pod, grace) = self.tracked().find_map(due)?;
        self.pods.get_mut(&pod.uid)?.is_being_cut = true;
        let (method, patience) = (Method::Shorten, Some(LEAST_PATIENCE));
        Some(Request { drain: self.id, pod, method, grace, patience, pdb: None })
    }

    /// A dry run asks nothing, so it goes by what the budgets say.
    fn imagine_holds(&mut self, pdbs: &PdbTracker, now: Timestamp) {
        for tracked in self.pods.values_mut().filter(|it| it.needs_request() && it.hold.is_none()) {
            let hold = match &tracked.budgets[..] {
                [_, _, ..] => Some(Hold::SeveralBudgets),
                [key] if pdbs.get(key).is_some_and(|pdb| pdb.would_refuse(&tracked.pod)) => {
                    Some(Hold::Budget(format!("{key} allows no disruption")))
                }
                _ => None,
            };
            self.news.extend(hold.and_then(|hold| tracked.hold_back(hold, now)));
        }
    }

    fn method(
        &self,
        tracked: &Tracked,
        front: Front,
        pdbs: &mut PdbTracker,
        paced: bool,
        now: Timestamp,
    ) -> Option<Method> {
        if self.last_call(tracked, now).is_some_and(|time| now >= time) {
            return match tracked.hold(pdbs) {
                None => Some(Method::Evict),
                Some(_) if !tracked.delete_failed => Some(Method::Delete),
                // If deletes are refused, the budget may still open.
                Some(_) if now < tracked.retry_at => None,
                Some(_) if tracked.backoff.failures().is_multiple_of(2) => Some(Method::Evict),
                Some(_) => Some(Method::Delete),
            };
        }
        if paced || !self.has_turn(tracked, front, now) || now < tracked.retry_at {
            return None;
        }
        // Every pod is asked once. An unready one may pass a budget that has no allowance, so it is
        // asked at each version.
        let insists = |version| {
            tracked.asked_at.is_none()
                || (!tracked.pod.ready && tracked.refused_at != Some(version))
        };
        if let Some(key) = tracked.pdb()
            && pdbs.get(key).is_some_and(|pdb| !pdb.admits(insists(pdb.version()), now))
        {
            pdbs.wait(key, self.id);
            return None;
        }
        Some(Method::Evict)
    }

    pub fn answered(&mut self, request: &Request, reply: Reply, now: Timestamp) {
        let Request { pod, method, grace, .. } = request;
        if let Method::Tell(_) = method {
            return self.told(request, &reply, now);
        }
        if reply == Reply::Gone {
            self.remove(&pod.uid);
        }
        let Some(tracked) = self.pods.get_mut(&pod.uid).or(self.departed.get_mut(&pod.uid)) else {
            return;
        };
        if *method == Method::Shorten {
            tracked.is_being_cut = false;
            let cut = Duration::from_secs((pod.deletion_grace - grace.unwrap_or(0)).into());
            match reply {
                Reply::Held { retry_after, .. } => tracked.retry_later(retry_after, now),
                _ => tracked.cut_at = pod.gone_by.map(|end| end.minus(cut)),
            }
            return;
        }
        tracked.stage = Stage::Staying;
        match (reply, method) {
            (Reply::Gone, _) => _ = tracked.attempt.take_if(|it| it.method == Method::Delete),
            (Reply::Accepted, Method::Delete) => {
                (tracked.stage, self.deleted) = (Stage::Leaving, self.deleted + 1);
                self.news.push(Update::Deleted(pod.clone(), grace.unwrap_or(pod.grace)));
            }
            // That has meant nothing before, so it must not keep the pod from its last call.
            (Reply::Accepted, _) if tracked.hold == Some(Hold::Ignored) => {
                tracked.is_uncounted = true;
                tracked.retry_later(None, now);
            }
            (Reply::Accepted, _) => {
                (tracked.stage, tracked.is_uncounted) = (Stage::Accepted(now), true)
            }
            (Reply::Held { hold, retry_after }, _) => {
                if !matches!(hold, Hold::Unavailable(_)) {
                    (tracked.attempt, tracked.cut_at) = (None, None);
                }
                tracked.delete_failed |= *method == Method::Delete;
                match (&hold, &request.pdb) {
                    (Hold::Budget(_), Some((_, version))) => tracked.refused_at = Some(*version),
                    _ => tracked.retry_later(retry_after, now),
                }
                self.news.extend(tracked.hold_back(hold, now));
            }
        }
    }
}
