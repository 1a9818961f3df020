//! Orders the requests of all drains, earliest deadline first. It is handed the time and does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::feed::PodChange;
use super::node_drain::{Method, NodeDrain, Request};
use super::pdbs::PdbTracker;
use super::reply::Reply;
use super::{DrainId, Options};
use crate::k8s::WatchEvent;
use crate::model::{Budget, DrainTerms, Hold, Report, Update};
use crate::util::clock::Saturating;
use crate::util::rate::RateLimiter;
use crate::util::timers::Timers;

/// Knowing the budgets saves refusals, but is not worth more of the deadline than this.
const BUDGET_WAIT: Duration = Duration::from_millis(250);

/// A dry run has nothing else to go by.
const DRY_BUDGET_WAIT: Duration = Duration::from_secs(15);
/// Notices have slots of their own, so that they never keep an eviction waiting.
const MAX_NOTICES: usize = 4;

/// Urgent work first, then by deadline, then by age.
type Rank = (bool, Timestamp, DrainId);

fn rank(drain: &NodeDrain) -> Rank {
    (!drain.terms.urgent, drain.terms.deadline.unwrap_or(Timestamp::MAX), drain.id)
}

/// What the schedule asks for or announces, besides requests.
#[derive(Debug, PartialEq)]
pub enum Output {
    Update(DrainId, String, Update),
    FreshView(String),
}

#[derive(Debug)]
pub struct Schedule {
    options: Arc<Options>,
    drains: BTreeMap<DrainId, NodeDrain>,
    by_node: HashMap<String, DrainId>,
    pdbs: PdbTracker,
    /// Until when requests wait for the first list of budgets.
    budgets_due: Option<Timestamp>,
    rematch: bool,
    pace: RateLimiter,
    in_flight: BTreeMap<DrainId, usize>,
    /// Drains that may have a request to make.
    ready: BTreeSet<Rank>,
    /// Drains that the rate limit held back.
    paced: BTreeSet<Rank>,
    /// Drains that may have a pod to tell.
    telling: BTreeSet<Rank>,
    notices_in_flight: usize,
    /// Drains that changed since their last review.
    changed: BTreeSet<DrainId>,
    timers: Timers<DrainId>,
}

impl Schedule {
    pub fn new(options: Options) -> Self {
        Self {
            pace: RateLimiter::new(options.rate),
            options: Arc::new(options),
            drains: BTreeMap::new(),
            by_node: HashMap::new(),
            pdbs: PdbTracker::default(),
            budgets_due: None,
            rematch: false,
            in_flight: BTreeMap::new(),
            ready: BTreeSet::new(),
            paced: BTreeSet::new(),
            telling: BTreeSet::new(),
            notices_in_flight: 0,
            changed: BTreeSet::new(),
            timers: Timers::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.drains.is_empty()
    }

    pub fn start(&mut self, id: DrainId, node: String, terms: DrainTerms, now: Timestamp) {
        if self.is_idle() {
            let wait = if self.options.dry_run { DRY_BUDGET_WAIT } else { BUDGET_WAIT };
            (self.pdbs, self.budgets_due) = (PdbTracker::default(), Some(now.plus(wait)));
        }
        if let Some(earlier) = self.by_node.get(&node) {
            self.stop(*earlier);
        }
        self.by_node.insert(node.clone(), id);
        self.drains.insert(id, NodeDrain::new(id, node, terms, self.options.clone(), now));
        self.touch(id);
    }

    pub fn amend(&mut self, id: DrainId, terms: DrainTerms) {
        if let Some(drain) = self.drains.get_mut(&id) {
            self.ready.remove(&rank(drain));
            self.paced.remove(&rank(drain));
            drain.amend(terms);
            self.touch(id);
        }
    }

    /// Returns the node that was being drained.
    pub fn stop(&mut self, id: DrainId) -> Option<String> {
        let drain = self.drains.remove(&id)?;
        self.by_node.remove(&drain.node);
        self.timers.set(id, None);
        Some(drain.node)
    }

    /// Stops a drain, and says how far it had come.
    pub fn give_up(&mut self, id: DrainId, now: Timestamp) -> Option<(String, Update)> {
        let report = self.drains.get(&id)?.report(&self.pdbs, true, now);
        Some((self.stop(id)?, Update::GivenUp(report)))
    }

    pub fn reports(&self, now: Timestamp) -> BTreeMap<String, Report> {
        let report = |drain: &NodeDrain| (drain.node.clone(), drain.report(&self.pdbs, true, now));
        self.drains.values().map(report).collect()
    }

    pub fn see_pods(&mut self, pod_change: PodChange) {
        let Some(drain) =
            self.by_node.get(pod_change.node()).and_then(|id| self.drains.get_mut(id))
        else {
            return;
        };
        match pod_change {
            PodChange::List { page, fresh, .. } => {
                drain.list(page.items, page.version, &self.pdbs);
                if fresh {
                    drain.confirm();
                }
            }
            PodChange::Put(pod) => drain.put(pod, &self.pdbs),
            PodChange::Removed(pod) => drain.remove(&pod.uid),
            PodChange::Current(_) => drain.confirm(),
        }
        let id = drain.id;
        self.touch(id);
    }

    pub fn see_budgets(&mut self, seen: WatchEvent<Budget>) {
        if matches!(seen, WatchEvent::Listed) {
            self.budgets_due = None;
        }
        self.rematch |= self.pdbs.see(seen);
    }

    pub fn answered(&mut self, request: &Request, reply: Reply, now: Timestamp) {
        if let Method::Tell(_) = request.method {
            self.notices_in_flight -= 1;
        } else if let Some(count) = self.in_flight.remove(&request.drain).filter(|count| *count > 1)
        {
            self.in_flight.insert(request.drain, count - 1);
        }
        if let Some((key, version)) = &request.pdb {
            self.pdbs.leave(key, *version, &reply, now);
        }
        if let Some(drain) = self.drains.get_mut(&request.drain) {
            drain.answered(request, reply, now);
            self.touch(request.drain);
        }
    }

    /// Acts on all that was seen and on the time that has passed.
    pub fn advance(&mut self, now: Timestamp) -> (Vec<Request>, Vec<Output>) {
        self.budgets_due = self.budgets_due.filter(|due| now < *due);
        let mut due = self.timers.take_due(now);
        if self.budgets_due.is_none() && std::mem::take(&mut self.rematch) {
            self.drains.values_mut().for_each(|drain| drain.rematch(&self.pdbs));
            due = self.drains.keys().copied().collect();
        }
        due.into_iter().for_each(|id| self.touch(id));
        let woken = self.pdbs.take_woken(now);
        self.ready.extend(woken.iter().filter_map(|id| self.drains.get(id)).map(rank));
        if self.pace.blocked_until(now).is_none() {
            self.ready.append(&mut self.paced);
        }

        let room = self.options.max_in_flight.saturating_sub(self.in_flight.values().sum());
        let room = if self.budgets_due.is_some() { 0 } else { room };
        let mut requests: Vec<_> =
            std::iter::from_fn(|| self.next_request(now)).take(room).collect();
        requests.extend(std::iter::from_fn(|| self.next_notice(now)));
        (requests, self.review(now))
    }

    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let unpaced = (!self.paced.is_empty()).then(|| self.pace.blocked_until(now).unwrap_or(now));
        let wakes = [self.timers.next(), self.pdbs.next_probe(), self.budgets_due, unpaced];
        wakes.into_iter().flatten().min()
    }

    fn touch(&mut self, id: DrainId) {
        if let Some(drain) = self.drains.get(&id) {
            self.ready.insert(rank(drain));
            self.telling.insert(rank(drain));
            self.changed.insert(id);
        }
    }

    fn next_notice(&mut self, now: Timestamp) -> Option<Request> {
        while self.notices_in_flight < MAX_NOTICES
            && let Some(&first @ (.., id)) = self.telling.first()
        {
            if let Some(request) = self.drains.get_mut(&id).and_then(|it| it.pick_notice(now)) {
                self.notices_in_flight += 1;
                self.changed.insert(id);
                return Some(request);
            }
            self.telling.remove(&first);
        }
        None
    }

    fn next_request(&mut self, now: Timestamp) -> Option<Request> {
        while let Some(&first @ (.., id)) = self.ready.first() {
            if let Some(drain) = self.drains.get_mut(&id) {
                let paced = !drain.terms.urgent && self.pace.blocked_until(now).is_some();
                if let Some(request) = drain.pick(&mut self.pdbs, paced, now) {
                    if !drain.terms.urgent {
                        self.pace.spend(now);
                    }
                    *self.in_flight.entry(id).or_default() += 1;
                    return Some(request);
                }
                if paced {
                    self.paced.insert(first);
                }
            }
            self.ready.remove(&first);
        }
        None
    }

    fn review(&mut self, now: Timestamp) -> Vec<Output> {
        let mut outputs = Vec::new();
        for id in std::mem::take(&mut self.changed) {
            let Some(drain) = self.drains.get_mut(&id) else { continue };
            let review = drain.review(&self.pdbs, self.in_flight.contains_key(&id), now);
            let is_held =
                review.updates.iter().any(|it| matches!(it, Update::Held(_, Hold::Ignored)));
            outputs.extend(
                review
                    .updates
                    .into_iter()
                    .map(|update| Output::Update(id, drain.node.clone(), update)),
            );
            if review.wants_fresh_view {
                outputs.push(Output::FreshView(drain.node.clone()));
            }
            // A pod that was found to be held can be asked again at once.
            let wake = if is_held { Some(now) } else { drain.next_wake(now) };
            self.timers.set(id, wake);
        }
        outputs
    }
}

#[cfg(test)]
mod tests;
