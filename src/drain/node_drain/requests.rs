//! Which pod is asked to leave next, in what way, and what its answer changes.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{NodeDrain, Stage, Tracked, workload};
use crate::drain::classify::Wave;
use crate::drain::pdbs::{PdbKey, PdbTracker};
use crate::drain::{DrainId, Reply, timing};
use crate::model::{Hold, Pod, Update, Version};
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
}

impl NodeDrain {
    /// The next request that is due. `paced` holds back all but last call.
    pub fn pick(&mut self, pdbs: &mut PdbTracker, paced: bool, now: Timestamp) -> Option<Request> {
        self.listed?;
        let awaited = self.pods.values().filter(|tracked| self.is_awaited(tracked, now));
        let front = awaited.map(|tracked| tracked.wave()).min()?;
        let mut candidates = self.pods.values().filter(|tracked| tracked.needs_request());
        let (tracked, method) = candidates
            .find_map(|tracked| Some((tracked, self.method(tracked, front, pdbs, paced, now)?)))?;

        let pod = tracked.pod.clone();
        let last_call = self.last_call(tracked, now);
        let shortened = self
            .hard_deadline(tracked, now)
            .and_then(|deadline| timing::shortened(self.grace(&pod), deadline, now));
        let pdb = tracked.pdb().filter(|_| last_call.is_none_or(|time| now < time));
        let request = Request {
            drain: self.id,
            method,
            grace: shortened.or(self.options.grace),
            patience: match method {
                Method::Evict => last_call.map(|time| now.left_until(time)),
                // Leaves time for another try.
                Method::Delete => {
                    self.hard_deadline(tracked, now).map(|time| now.left_until(time) / 3)
                }
            }
            .map(|patience| patience.max(LEAST_PATIENCE)),
            pdb: pdb.and_then(|key| Some((key.clone(), pdbs.enter(key)?))),
            pod,
        };
        self.pods.get_mut(&request.pod.uid)?.stage = Stage::Asked;
        self.displaced.extend(workload(&request.pod));
        Some(request)
    }

    fn method(
        &self,
        tracked: &Tracked,
        front: Wave,
        pdbs: &mut PdbTracker,
        paced: bool,
        now: Timestamp,
    ) -> Option<Method> {
        let pod = &tracked.pod;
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
        let has_turn = (tracked.wave() <= front && !tracked.is_finishing())
            || self.overlap(tracked).is_some_and(|time| now >= time);
        if paced || !has_turn || now < tracked.retry_at {
            return None;
        }
        if let Some(key) = tracked.pdb()
            && pdbs.get(key).is_some_and(|pdb| !pdb.admits(pod, tracked.refused_at, now))
        {
            pdbs.wait(key, self.id);
            return None;
        }
        Some(Method::Evict)
    }

    pub fn answered(&mut self, request: &Request, reply: Reply, now: Timestamp) {
        let name = || request.pod.name.clone();
        match (reply, request.method) {
            (Reply::Gone, _) => self.remove(&request.pod.uid),
            (Reply::Accepted, method) => {
                if let Some(tracked) = self.pods.get_mut(&request.pod.uid) {
                    tracked.stage = Stage::Leaving;
                }
                if method == Method::Evict {
                    self.evicted += 1;
                    self.news.push(Update::Evicted(name()));
                } else {
                    self.deleted += 1;
                    self.news.push(Update::Deleted(
                        request.pod.clone(),
                        request.grace.unwrap_or(request.pod.grace),
                    ));
                }
            }
            (Reply::Held { hold, retry_after }, method) => {
                let Some(tracked) = self.pods.get_mut(&request.pod.uid) else { return };
                if tracked.hold.as_ref().map(discriminant) != Some(discriminant(&hold)) {
                    self.news.push(Update::Held(name(), hold.clone()));
                }
                tracked.stage = Stage::Staying;
                tracked.delete_failed |= method == Method::Delete;
                match (&hold, &request.pdb) {
                    (Hold::Budget(_), Some((_, version))) => tracked.refused_at = Some(*version),
                    _ => tracked.retry_at = now.plus(tracked.backoff.fail(retry_after)),
                }
                tracked.hold = Some(hold);
            }
        }
    }
}
