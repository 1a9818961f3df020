//! Lets pods through each budget as fast as it allows, and no faster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::core::Expression;

use super::DrainId;
use super::reply::Reply;
use crate::k8s::{Scope, WatchEvent};
use crate::model::{Budget, Hold, Pod, Version};
use crate::util::clock::Saturating;
use crate::util::timers::Timers;

/// How often a closed budget is tried anyway, in case its watch has fallen behind.
const BACKSTOP: Duration = Duration::from_secs(10);
/// Between such tries, however many budgets there are.
const BACKSTOP_GAP: Duration = Duration::from_millis(50);
/// Between evictions under one budget, unless the first is answered sooner. The API server updates
/// the budget for each, and makes the loser of a conflict wait half a second.
const SPACING: Duration = Duration::from_millis(50);

/// A budget's `namespace/name`.
pub type PdbKey = Arc<str>;

#[derive(Debug)]
pub struct TrackedPdb {
    budget: Budget,
    /// The budget's allowance, less what was evicted since it was seen.
    credit: i32,
    in_flight: i32,
    spaced_until: Timestamp,
    /// The last refusal, until the budget opens.
    refusal: Option<Hold>,
    probe_at: Timestamp,
    waiting: BTreeSet<DrainId>,
    /// Where [`PdbTracker::by_label`] has it.
    labels: Vec<String>,
}

impl TrackedPdb {
    pub fn version(&self) -> Version {
        self.budget.version
    }

    pub fn refusal(&self) -> Option<&Hold> {
        self.refusal.as_ref()
    }

    pub fn is_open(&self) -> bool {
        self.credit > self.in_flight
    }

    /// When it will take an eviction, if time alone will bring that. A pod that `insists` is asked
    /// for whatever the budget allows.
    fn admits_at(&self, insists: bool) -> Option<Timestamp> {
        match self.in_flight {
            0 if self.is_open() || insists => Some(Timestamp::MIN),
            0 => Some(self.probe_at),
            // A refusal updates nothing, so it conflicts with nothing.
            _ if insists && self.refusal.is_some() => Some(Timestamp::MIN),
            _ => (self.is_open() || insists).then_some(self.spaced_until),
        }
    }

    /// As the Eviction API would decide now.
    pub fn would_refuse(&self, pod: &Pod) -> bool {
        let Budget { allowed, healthy, desired, frees_unready, .. } = self.budget;
        allowed <= 0 && (pod.ready || !(frees_unready || (desired > 0 && healthy >= desired)))
    }
}

#[derive(Debug, Default)]
pub struct PdbTracker {
    pdbs: BTreeMap<PdbKey, TrackedPdb>,
    /// By a label that their pods must have, so that a pod is not tried against every budget of its namespace.
    by_label: BTreeMap<String, BTreeSet<PdbKey>>,
    /// Those that a list in progress has not brought yet.
    unlisted: BTreeSet<PdbKey>,
    /// For those with a drain waiting.
    timers: Timers<PdbKey>,
    last_probe: Option<Timestamp>,
    woken: BTreeSet<DrainId>,
}

impl PdbTracker {
    pub fn get(&self, key: &PdbKey) -> Option<&TrackedPdb> {
        self.pdbs.get(key)
    }

    /// The budgets that the Eviction API will consult for this pod.
    pub fn covering(&self, pod: &Pod) -> Vec<PdbKey> {
        if self.pdbs.is_empty() || !pod.is_subject_to_budgets() {
            return Vec::new();
        }
        let labels = pod.labels.iter().chain([("", "")]);
        let likely = labels.filter_map(|it| self.by_label.get(&label(&pod.name.namespace, it)));
        let covers = |key: &&PdbKey| self.pdbs.get(*key).is_some_and(|pdb| pdb.budget.covers(pod));
        likely.flatten().filter(covers).cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Returns whether the pods that budgets cover may have changed.
    pub fn see(&mut self, scope: &Scope, seen: WatchEvent<Budget>) -> bool {
        match seen {
            WatchEvent::Rewound | WatchEvent::CaughtUp(_) => false,
            WatchEvent::Listing => {
                self.unlisted.extend(self.keys_in(scope));
                false
            }
            WatchEvent::Put(budget) => self.put(budget),
            WatchEvent::Removed(budget) => self.remove(&key(&budget)).is_some(),
            WatchEvent::Listed => {
                let mut gone = self.keys_in(scope);
                gone.retain(|key| self.unlisted.contains(key));
                gone.iter().for_each(|key| _ = self.remove(key));
                true
            }
        }
    }

    /// Drops the budgets that nothing watches any more.
    pub fn forget(&mut self, scope: &Scope) {
        self.keys_in(scope).iter().for_each(|key| _ = self.remove(key));
    }

    fn keys_in(&self, scope: &Scope) -> Vec<PdbKey> {
        let prefix =
            if let Scope::Namespace(it) = scope { format!("{it}/") } else { String::new() };
        let keys = self.pdbs.range(PdbKey::from(&*prefix)..).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(&prefix)).cloned().collect()
    }

    fn put(&mut self, budget: Budget) -> bool {
        let key = key(&budget);
        self.unlisted.remove(&key);
        let credit = if budget.stale { 0 } else { budget.allowed };
        let same_selector = |pdb: &&mut TrackedPdb| pdb.budget.selector == budget.selector;
        if let Some(pdb) = self.pdbs.get_mut(&key).filter(same_selector) {
            (pdb.budget, pdb.credit) = (budget, credit);
            pdb.refusal.take_if(|_| credit > 0);
            self.woken.append(&mut pdb.waiting);
            return false;
        }
        let in_flight = self.remove(&key).map_or(0, |earlier| earlier.in_flight);
        let labels = self.rarest_labels(&budget);
        for label in &labels {
            self.by_label.entry(label.clone()).or_default().insert(key.clone());
        }
        let pdb = TrackedPdb {
            budget,
            credit,
            in_flight,
            spaced_until: Timestamp::MIN,
            refusal: None,
            probe_at: Timestamp::MIN,
            waiting: BTreeSet::new(),
            labels,
        };
        self.pdbs.insert(key, pdb);
        true
    }

    /// A pod that it covers has one of these. The empty label stands for any pod.
    fn rarest_labels(&self, Budget { namespace, selector, .. }: &Budget) -> Vec<String> {
        let of = |requirement: &Expression| match requirement {
            Expression::Equal(key, value) => Some(vec![label(namespace, (key, value))]),
            Expression::In(key, all) => {
                Some(all.iter().map(|it| label(namespace, (key, it))).collect())
            }
            _ => None,
        };
        let users = |labels: &Vec<_>| {
            labels.iter().flat_map(|it| self.by_label.get(it)).map(BTreeSet::len).sum::<usize>()
        };
        let rarest = selector.iter().flatten().filter_map(of).min_by_key(users);
        rarest.unwrap_or_else(|| vec![label(namespace, ("", ""))])
    }

    fn remove(&mut self, key: &PdbKey) -> Option<TrackedPdb> {
        let mut pdb = self.pdbs.remove(key)?;
        self.unlisted.remove(key);
        self.timers.set(key.clone(), None);
        self.woken.append(&mut pdb.waiting);
        for label in &pdb.labels {
            if self.by_label.get_mut(label).is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                self.by_label.remove(label);
            }
        }
        Some(pdb)
    }

    /// Whether the pdb will take an eviction now. If not, the drain is woken when it may.
    pub fn admits(&mut self, key: &PdbKey, insists: bool, drain: DrainId, now: Timestamp) -> bool {
        let Some(pdb) = self.pdbs.get_mut(key) else { return true };
        let time = pdb.admits_at(insists);
        if time.is_some_and(|time| now >= time) {
            return true;
        }
        pdb.waiting.insert(drain);
        if time.is_some_and(|time| self.timers.get(key).is_none_or(|set| time < set)) {
            self.timers.set(key.clone(), time);
        }
        false
    }

    /// Counts an eviction against the pdb, and returns the version that it is judged by.
    pub fn enter(&mut self, key: &PdbKey, now: Timestamp) -> Option<Version> {
        let pdb = self.pdbs.get_mut(key)?;
        (pdb.in_flight, pdb.spaced_until) = (pdb.in_flight + 1, now.plus(SPACING));
        Some(pdb.version())
    }

    pub fn leave(&mut self, key: &PdbKey, entered_at: Version, reply: &Reply, now: Timestamp) {
        let Some(pdb) = self.pdbs.get_mut(key) else { return };
        pdb.in_flight = (pdb.in_flight - 1).max(0);
        // A newer version may have opened the budget after this reply was decided.
        let current = pdb.version() == entered_at;
        match reply {
            Reply::Held { hold: hold @ Hold::Budget(_), .. } => {
                if pdb.probe_at <= now {
                    let free = self.last_probe.map(|time| time.plus(BACKSTOP_GAP));
                    self.last_probe = free.max(Some(now.plus(BACKSTOP)));
                    pdb.probe_at = self.last_probe.unwrap_or(now);
                }
                pdb.probe_at = pdb.probe_at.max(now.plus(BACKSTOP));
                if current || pdb.credit <= 0 {
                    (pdb.credit, pdb.refusal) = (0, Some(hold.clone()));
                }
            }
            Reply::Accepted if current => pdb.credit = pdb.credit.saturating_sub(1),
            _ => {}
        }
        self.woken.append(&mut pdb.waiting);
    }

    /// The drains that have a pdb to try again.
    pub fn take_woken(&mut self, now: Timestamp) -> BTreeSet<DrainId> {
        for key in self.timers.take_due(now) {
            self.pdbs.get_mut(&key).into_iter().for_each(|pdb| self.woken.append(&mut pdb.waiting));
        }
        std::mem::take(&mut self.woken)
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.next()
    }
}

fn key(budget: &Budget) -> PdbKey {
    format!("{}/{}", budget.namespace, budget.name).into()
}

fn label(namespace: &str, (key, value): (&str, &str)) -> String {
    format!("{namespace}/{key}={value}")
}
