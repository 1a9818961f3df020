//! What EC2 says about instances, asked in batches and remembered for a while.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::ownership::{Facts, ManagedTag};
use crate::aws::{AwsError, Compute, Instance, LATE, MAX_DESCRIBED};
use crate::model::Process;
use crate::util::clock::{Clock, Saturating};
use crate::util::hedge::unanswered;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;
use crate::util::task::{Tasks, if_present};

/// EC2 allows an account 20 of these calls a second, so this takes a small share.
const CALL_GAP: Duration = Duration::from_millis(100);
const MAX_CALLS: usize = 2;
/// While those are unanswered, an instance that a message waits for gets a further call.
const FURTHER_CALL_GAP: Duration = Duration::from_millis(500);
const MAX_FURTHER_CALLS: usize = 64;
/// After this, one instance of a batch may be what holds it up, so each may be asked again.
const BATCH_PATIENCE: Duration = Duration::from_secs(7);
const KEPT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Entry {
    /// When the call began.
    pub asked: Timestamp,
    sent: Instant,
    /// Nothing if EC2 does not know the instance.
    pub facts: Option<Facts>,
}

type Answer = (Instant, Result<Vec<Instance>, AwsError>);

struct Call {
    /// Sorted.
    batch: Vec<String>,
    asked: Timestamp,
    /// The last of [`BATCH_PATIENCE`] and [`LATE`] that it has outlasted.
    outlasted: Duration,
}

impl Call {
    fn covers(&self, instance: &str) -> bool {
        (self.outlasted.is_zero() || self.batch.len() == 1)
            && self.batch.binary_search_by(|id| id.as_str().cmp(instance)).is_ok()
    }

    fn next_limit(&self) -> Option<Duration> {
        [BATCH_PATIENCE, LATE].into_iter().find(|limit| *limit > self.outlasted)
    }
}

pub struct InstanceCache {
    compute: Arc<dyn Compute>,
    clock: Clock,
    tag: ManagedTag,
    entries: HashMap<String, Entry>,
    /// A message waits for these.
    wanted: BTreeSet<String>,
    /// New Nodes, described to learn their groups when a batch has room.
    background: BTreeSet<String>,
    /// By when each was sent.
    in_flight: BTreeMap<Instant, Call>,
    /// A zone that is down can fail any batch, so one that fails is followed by a single instance.
    batch_failed: bool,
    /// When each last failed by itself, so that the others get their turn.
    failed_alone: HashMap<String, Timestamp>,
    calls: Tasks<Answer>,
    next_call: Instant,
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
            in_flight: BTreeMap::new(),
            batch_failed: false,
            failed_alone: HashMap::new(),
            calls: Tasks::default(),
            next_call: Instant::now(),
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
        if !self.in_flight.values().any(|call| call.covers(instance)) {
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
            let limits = self.in_flight.iter();
            let limit = limits.filter_map(|(sent, call)| Some(*sent + call.next_limit()?)).min();
            let next_call = self.next_call();
            tokio::select! {
                biased;
                answer = self.calls.next() => return self.note(answer),
                () = if_present(limit.map(sleep_until)) => self.note_delays(),
                () = if_present(next_call.map(reach)) => self.call(),
            }
        }
    }

    fn next_call(&self) -> Option<Instant> {
        if self.in_flight.len() < MAX_CALLS {
            return (!self.wanted.is_empty() || !self.background.is_empty())
                .then_some(self.next_call);
        }
        let (latest, _) = self.in_flight.last_key_value()?;
        (!self.wanted.is_empty() && self.in_flight.len() < MAX_CALLS + MAX_FURTHER_CALLS)
            .then(|| self.next_call.max(*latest + FURTHER_CALL_GAP))
    }

    fn note_delays(&mut self) {
        for (sent, call) in &mut self.in_flight {
            let Some(limit) = call.next_limit().filter(|it| sent.elapsed() >= *it) else {
                continue;
            };
            call.outlasted = limit;
            if limit == LATE {
                self.retry.failed(&unanswered("EC2", LATE));
            } else {
                self.batch_failed |= call.batch.len() > 1;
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
        let (batch, asked) = (Vec::from_iter(self.take_batch()), self.clock.now());
        let (compute, sent) = (self.compute.clone(), Instant::now());
        self.in_flight
            .insert(sent, Call { batch: batch.clone(), asked, outlasted: Duration::ZERO });
        self.next_call = sent + CALL_GAP;
        self.calls
            .spawn("describing instances", async move { (sent, compute.describe(&batch).await) });
    }

    fn note(&mut self, (sent, result): Answer) -> Vec<String> {
        let Some(Call { batch, asked, .. }) = self.in_flight.remove(&sent) else {
            return Vec::new();
        };
        match result {
            Ok(instances) => {
                self.retry.succeeded();
                let mut found: HashMap<_, _> =
                    instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
                for id in &batch {
                    let facts = found.remove(id).map(|instance| Facts::of(instance, &self.tag));
                    // A later call may have overtaken this one.
                    if self.entries.get(id).is_none_or(|known| known.sent <= sent) {
                        self.entries.insert(id.clone(), Entry { asked, sent, facts });
                    }
                }
            }
            Err(error) => {
                let now = self.clock.now();
                match &batch[..] {
                    [alone] => _ = self.failed_alone.insert(alone.clone(), now),
                    _ => self.batch_failed = true,
                }
                self.next_call = Instant::now() + self.retry.failed(&error);
                self.background.extend(batch.iter().cloned());
            }
        }
        batch
    }
}

/// A timer that is already due still waits for the next millisecond.
async fn reach(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
