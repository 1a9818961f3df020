//! When each message is due for one kind of batch call.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::MessageId;
use crate::aws::MAX_BATCH;

const MOST_CALLS: usize = 8;

pub struct BatchSchedule {
    /// How early a message may go, to share a batch with one that is due.
    slack: Duration,
    order: BTreeSet<(Instant, MessageId)>,
    times: HashMap<MessageId, Instant>,
    calls: usize,
    paused_until: Option<Instant>,
}

impl BatchSchedule {
    pub fn new(slack: Duration) -> Self {
        Self { slack, order: BTreeSet::new(), times: HashMap::new(), calls: 0, paused_until: None }
    }

    pub fn set(&mut self, id: &MessageId, time: Instant) {
        self.remove(id);
        self.times.insert(id.clone(), time);
        self.order.insert((time, id.clone()));
    }

    pub fn remove(&mut self, id: &MessageId) {
        if let Some(time) = self.times.remove(id) {
            self.order.remove(&(time, id.clone()));
        }
    }

    pub fn pause_until(&mut self, time: Instant) {
        self.paused_until = self.paused_until.max(Some(time));
    }

    pub fn is_paused(&self, now: Instant) -> bool {
        self.paused_until > Some(now)
    }

    pub fn next(&self) -> Option<Instant> {
        let (first, _) = self.order.first().filter(|_| self.calls < MOST_CALLS)?;
        self.paused_until.max(Some(*first))
    }

    /// Each batch counts as a call in flight until [`Self::call_ended`].
    pub fn take_batch(&mut self, now: Instant) -> Option<Vec<MessageId>> {
        self.next().filter(|&next| next <= now)?;
        let due = self.order.iter().take_while(|(time, _)| *time <= now + self.slack);
        let batch: Vec<_> = due.take(MAX_BATCH).map(|(_, id)| id.clone()).collect();
        batch.iter().for_each(|id| self.remove(id));
        self.calls += 1;
        Some(batch)
    }

    pub fn call_ended(&mut self) {
        self.calls = self.calls.saturating_sub(1);
    }
}
