//! Lets pods through each budget as fast as it allows, and no faster.
//!
//! Evictions under one budget go one at a time: the API server updates the budget for each, and
//! makes the loser of a conflict wait half a second.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::DrainId;
use super::reply::Reply;
use crate::k8s::WatchEvent;
use crate::model::{Budget, Hold, Pod, Version};
use crate::util::clock::Saturating;

/// How often a closed budget is tried anyway, in case its watch has fallen behind.
const BACKSTOP: Duration = Duration::from_secs(10);

/// A budget's `namespace/name`.
pub type PdbKey = Arc<str>;

#[derive(Debug)]
pub struct TrackedPdb {
    budget: Budget,
    /// The budget's allowance, less what was evicted since it was seen.
    credit: i32,
    busy: bool,
    /// The last refusal, until the budget opens.
    refusal: Option<Hold>,
    probe_at: Timestamp,
    waiting: BTreeSet<DrainId>,
}

impl TrackedPdb {
    pub fn version(&self) -> Version {
        self.budget.version
    }

    pub fn refusal(&self) -> Option<&Hold> {
        self.refusal.as_ref()
    }

    /// A pod that `insists` is asked for whatever the budget allows.
    pub fn admits(&self, insists: bool, now: Timestamp) -> bool {
        !self.busy && (self.credit > 0 || now >= self.probe_at || insists)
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
    /// Those that a list in progress has not brought yet.
    unlisted: BTreeSet<PdbKey>,
    /// Those with a drain waiting.
    awaited: BTreeSet<PdbKey>,
    woken: BTreeSet<DrainId>,
}

impl PdbTracker {
    pub fn get(&self, key: &PdbKey) -> Option<&TrackedPdb> {
        self.pdbs.get(key)
    }

    /// The budgets that the Eviction API will consult for this pod.
    pub fn covering(&self, pod: &Pod) -> Vec<PdbKey> {
        let prefix = PdbKey::from(format!("{}/", pod.name.namespace));
        let in_namespace =
            self.pdbs.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&*prefix));
        let covering =
            in_namespace.filter(|(_, pdb)| pod.is_subject_to_budgets() && pdb.budget.covers(pod));
        covering.map(|(key, _)| key.clone()).collect()
    }

    /// Returns whether the pods that budgets cover may have changed.
    pub fn see(&mut self, seen: WatchEvent<Budget>) -> bool {
        match seen {
            WatchEvent::Rewound => false,
            WatchEvent::Listing => {
                self.unlisted = self.pdbs.keys().cloned().collect();
                false
            }
            WatchEvent::Put(budget) => self.put(budget),
            WatchEvent::Removed(budget) => self.pdbs.remove(&key(&budget)).is_some(),
            WatchEvent::Listed => {
                let gone = std::mem::take(&mut self.unlisted);
                self.pdbs.retain(|key, _| !gone.contains(key));
                true
            }
        }
    }

    fn put(&mut self, budget: Budget) -> bool {
        let key = key(&budget);
        self.unlisted.remove(&key);
        let credit = if budget.stale { 0 } else { budget.allowed };
        let Some(pdb) = self.pdbs.get_mut(&key) else {
            let pdb = TrackedPdb {
                budget,
                credit,
                busy: false,
                refusal: None,
                probe_at: Timestamp::MIN,
                waiting: BTreeSet::new(),
            };
            self.pdbs.insert(key, pdb);
            return true;
        };
        let reselected = pdb.budget.selector != budget.selector;
        (pdb.budget, pdb.credit) = (budget, credit);
        if credit > 0 {
            pdb.refusal = None;
        }
        self.woken.append(&mut pdb.waiting);
        reselected
    }

    pub fn wait(&mut self, key: &PdbKey, drain: DrainId) {
        if let Some(pdb) = self.pdbs.get_mut(key) {
            pdb.waiting.insert(drain);
            self.awaited.insert(key.clone());
        }
    }

    /// Takes the pdb for one eviction, and returns the version that it is judged by.
    pub fn enter(&mut self, key: &PdbKey) -> Option<Version> {
        let pdb = self.pdbs.get_mut(key)?;
        pdb.busy = true;
        Some(pdb.version())
    }

    pub fn leave(&mut self, key: &PdbKey, entered_at: Version, reply: &Reply, now: Timestamp) {
        let Some(pdb) = self.pdbs.get_mut(key) else { return };
        pdb.busy = false;
        // A newer version may have opened the budget after this reply was decided.
        let current = pdb.version() == entered_at;
        match reply {
            Reply::Held { hold: hold @ Hold::Budget(_), .. } => {
                pdb.probe_at = now.plus(BACKSTOP);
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
        self.awaited.retain(|key| {
            let Some(pdb) = self.pdbs.get_mut(key) else { return false };
            if !pdb.busy && now >= pdb.probe_at {
                self.woken.append(&mut pdb.waiting);
            }
            !pdb.waiting.is_empty()
        });
        std::mem::take(&mut self.woken)
    }

    pub fn next_probe(&self) -> Option<Timestamp> {
        let awaited = self.awaited.iter().filter_map(|key| self.pdbs.get(key));
        awaited.filter(|pdb| !pdb.busy && !pdb.waiting.is_empty()).map(|pdb| pdb.probe_at).min()
    }
}

fn key(budget: &Budget) -> PdbKey {
    format!("{}/{}", budget.namespace, budget.name).into()
}
