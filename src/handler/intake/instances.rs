//! What EC2 says about instances, asked in batches and remembered for a while.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::ownership::{Facts, ManagedTag};
use crate::aws::{AwsError, Compute, Instance, MAX_DESCRIBED};
use crate::model::Process;
use crate::util::clock::{Clock, Saturating};
use crate::util::outage::Dependency;
use crate::util::retry::Retry;
use crate::util::task::Tasks;

/// EC2 allows an account 20 of these calls a second, so this takes a small share.
const CALL_GAP: Duration = Duration::from_millis(100);
const MAX_CALLS: usize = 2;
const KEPT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Entry {
    /// When the call began.
    pub asked: Timestamp,
    /// Nothing if EC2 does not know the instance.
    pub facts: Option<Facts>,
}

type Answer = (Vec<String>, Timestamp, Result<Vec<Instance>, AwsError>);

pub struct InstanceCache {
    compute: Arc<dyn Compute>,
    clock: Clock,
    tag: ManagedTag,
    entries: HashMap<String, Entry>,
    /// A message waits for these.
    wanted: BTreeSet<String>,
    /// New Nodes, described to learn their groups when a batch has room.
    background: BTreeSet<String>,
    in_flight: BTreeSet<String>,
    /// A zone that is down can fail any batch, so one that fails is followed by a single instance.
    batch_failed: bool,
    /// When each last failed by itself, so that the others get their turn.
    failed_alone: HashMap<String, Timestamp>,
    calls: Tasks<Answer>,
    next_call: Timestamp,
    retry: Retry,
}

impl InstanceCache {
    pub fn new(compute: Arc<dyn Compute>, tag: ManagedTag, process: &Process) -> Self {
        Self {
            compute,
            clock: process.clock,
            tag,
            entries: HashMap::new(),
            wanted: BTreeSet::new(),
            background: BTreeSet::new(),
            in_flight: BTreeSet::new(),
            batch_failed: false,
            failed_alone: HashMap::new(),
            calls: Tasks::default(),
            next_call: Timestamp::MIN,
            retry: Retry::new(&process.outages, "describing instances").of(Dependency::AWS),
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.entries.len()
            + self.failed_alone.len()
            + self.wanted.len()
            + self.background.len()
            + self.in_flight.len()
    }

    pub fn get(&self, instance: &str) -> Option<&Entry> {
        self.entries.get(instance)
    }

    pub fn facts(&self, instance: &str) -> Option<&Facts> {
        self.get(instance)?.facts.as_ref()
    }

    /// If a call for it is in flight, the caller hears of that one and can ask again.
    pub fn ask(&mut self, instance: &str) {
        if !self.in_flight.contains(instance) {
            self.wanted.insert(instance.into());
        }
    }

    pub fn ask_when_free(&mut self, instance: &str) {
        self.background.insert(instance.into());
    }

    pub fn forget(&mut self, instance: &str) {
        self.entries.remove(instance);
    }

    /// Whether answers are on their way that may show a group to be ours.
    pub fn is_learning(&self) -> bool {
        !(self.background.is_empty() && self.in_flight.is_empty())
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.entries.retain(|_, entry| now < entry.asked.plus(KEPT));
        self.failed_alone.retain(|_, time| now < time.plus(KEPT));
    }

    /// Returns the instances of the next call that ends. Safe to cancel.
    pub async fn answered(&mut self) -> Vec<String> {
        loop {
            let can_call = self.calls.len() < MAX_CALLS
                && !(self.wanted.is_empty() && self.background.is_empty());
            tokio::select! {
                biased;
                answer = self.calls.next() => return self.note(answer),
                () = self.clock.sleep_until(can_call.then_some(self.next_call)) => self.call(),
            }
        }
    }

    fn take_batch(&mut self) -> BTreeSet<String> {
        let batch: BTreeSet<_> = if std::mem::take(&mut self.batch_failed) {
            let first_line = if self.wanted.is_empty() { &self.background } else { &self.wanted };
            first_line
                .iter()
                .min_by_key(|id| self.failed_alone.get(*id))
                .into_iter()
                .cloned()
                .collect()
        } else {
            let others = self.background.difference(&self.wanted);
            self.wanted.iter().chain(others).take(MAX_DESCRIBED).cloned().collect()
        };
        for instance in &batch {
            self.wanted.remove(instance);
            self.background.remove(instance);
        }
        batch
    }

    fn call(&mut self) {
        let batch = self.take_batch();
        self.in_flight.extend(batch.iter().cloned());
        let (compute, now, batch) = (self.compute.clone(), self.clock.now(), Vec::from_iter(batch));
        self.next_call = now.plus(CALL_GAP);
        self.calls.spawn("describing instances", async move {
            let result = compute.describe(&batch).await;
            (batch, now, result)
        });
    }

    fn note(&mut self, (batch, asked, result): Answer) -> Vec<String> {
        self.in_flight.retain(|instance| batch.binary_search(instance).is_err());
        match result {
            Ok(instances) => {
                self.retry.succeeded();
                let mut found: HashMap<_, _> =
                    instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
                for id in &batch {
                    let facts = found.remove(id).map(|instance| Facts::of(instance, &self.tag));
                    self.entries.insert(id.clone(), Entry { asked, facts });
                }
            }
            Err(error) => {
                let now = self.clock.now();
                match &batch[..] {
                    [alone] => _ = self.failed_alone.insert(alone.clone(), now),
                    _ => self.batch_failed = true,
                }
                self.next_call = now.plus(self.retry.failed(&error));
                self.background.extend(batch.iter().cloned());
            }
        }
        batch
    }
}
