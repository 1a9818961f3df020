//! One pending wake-up for each of many keys.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

#[derive(Debug)]
pub struct Timers<K> {
    by_key: BTreeMap<K, Timestamp>,
    by_time: BTreeSet<(Timestamp, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    /// Replaces the key's timer, or clears it.
    pub fn set(&mut self, key: K, time: Option<Timestamp>) {
        if let Some((key, earlier)) = self.by_key.remove_entry(&key) {
            self.by_time.remove(&(earlier, key));
        }
        if let Some(time) = time {
            self.by_key.insert(key.clone(), time);
            self.by_time.insert((time, key));
        }
    }

    pub fn get(&self, key: &K) -> Option<Timestamp> {
        self.by_key.get(key).copied()
    }

    pub fn first(&self) -> Option<&(Timestamp, K)> {
        self.by_time.first()
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub fn take_due(&mut self, now: Timestamp) -> Vec<K> {
        let due = self.by_time.iter().take_while(|(time, _)| *time <= now);
        let due: Vec<K> = due.map(|(_, key)| key.clone()).collect();
        due.iter().for_each(|key| self.set(key.clone(), None));
        due
    }
}
