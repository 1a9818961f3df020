//! The inbox's one task, which makes all its calls to the queue.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::debug;

use super::burst::Burst;
use super::messages::{BatchAction, HeldMessages};
use super::polls::{LONG_POLL, Polls};
use super::{HIDE, MessageId, Sqs, WITHOUT_HIDING};
use crate::aws::{AwsError, LATE, MAX_BATCH, Message, Queue, Rejection};
use crate::model::{Process, Progress, Subject};
use crate::monitor::{Delivery, Disposal, Receipt};
use crate::util::clock::Saturating;
use crate::util::hedge::unanswered;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;

const QUEUE: Dependency = Dependency { name: "queue", monitor: Some("SQS_MONITOR") };

/// How long messages wait for a second reply to say what time it is.
const CLOCK_PATIENCE: Duration = Duration::from_secs(1);

/// With no answer for this long, the next poll that is overdue counts as a failure.
const SILENCE: Duration = Duration::from_secs(15);

/// Between empty long polls, in case the server does not wait.
const LEAST_POLL_GAP: Duration = Duration::from_millis(50);

/// Between tries at a call that the IAM policy need not allow.
const DENIED_GAP: Duration = Duration::from_secs(300);

const CLOSING_CALLS: usize = 32;

struct Poll {
    number: u64,
    sent: Instant,
    wait: Duration,
    hiding: Duration,
    reply: Result<Vec<Message>, AwsError>,
}

struct Batch {
    action: BatchAction,
    ids: Vec<MessageId>,
    receipts: Vec<String>,
    sent: Instant,
    reply: Result<Vec<Rejection>, AwsError>,
}

pub struct QueueWorker<'a> {
    queue: Arc<dyn Queue>,
    process: &'a Process,
    deliveries: &'a mpsc::UnboundedSender<Delivery>,
    settlements: mpsc::UnboundedSender<(MessageId, Disposal)>,
    settled: mpsc::UnboundedReceiver<(MessageId, Disposal)>,
    messages: HeldMessages,
    burst: Burst,
    schedule: Polls,
    /// When a poll last succeeded.
    heard: Instant,
    polls: FuturesUnordered<BoxFuture<'static, Poll>>,
    batches: FuturesUnordered<BoxFuture<'static, Batch>>,
    receiving: Retry,
    deleting: Retry,
    extending: Retry,
}

impl<'a> QueueWorker<'a> {
    pub fn new(
        Sqs { queue, options }: &Sqs,
        process: &'a Process,
        deliveries: &'a mpsc::UnboundedSender<Delivery>,
    ) -> Self {
        let (settlements, settled) = mpsc::unbounded_channel();
        Self {
            messages: HeldMessages::new(options.clone(), queue.is_fifo(), Instant::now()),
            burst: Burst::default(),
            schedule: Polls::default(),
            heard: Instant::now(),
            polls: FuturesUnordered::new(),
            batches: FuturesUnordered::new(),
            receiving: Retry::new(&process.outages, "receiving messages").of(QUEUE),
            deleting: Retry::new(&process.outages, "deleting messages"),
            extending: Retry::new(&process.outages, "keeping messages hidden"),
            queue: queue.clone(),
            process,
            deliveries,
            settlements,
            settled,
        }
    }

    /// Works until nobody takes its deliveries, and then tidies up.
    pub async fn run(mut self) {
        self.poll(Instant::now(), LONG_POLL);
        loop {
            let times = [self.messages.next_due(), self.burst.ends(), self.schedule.next_overdue()];
            let wake = times.into_iter().flatten().min();
            tokio::select! {
                biased;
                Some((id, disposal)) = self.settled.recv() => {
                    self.messages.settle(&id, disposal, Instant::now());
                }
                () = self.deliveries.closed() => return self.close().await,
                Some(batch) = self.batches.next() => self.answered(batch),
                Some(poll) = self.polls.next() => self.polled(poll),
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            }
            let now = Instant::now();
            if self.schedule.pass_over(now) {
                self.replace_overdue(now);
            }
            if self
                .burst
                .has_ended(self.schedule.awaits_short() && !self.receiving.is_failing(), now)
            {
                self.deliver(Delivery::Busy(false));
            }
            self.send_due(BatchAction::Delete, now);
            self.send_due(BatchAction::Extend, now);
            self.messages.sweep(now);
        }
    }

    fn poll(&mut self, sent: Instant, wait: Duration) {
        let (queue, clock) = (self.queue.clone(), self.process.clock);
        let (number, hiding) =
            (self.schedule.begin(sent, wait), self.messages.first_hiding(wait, sent));
        self.polls.push(Box::pin(async move {
            if sent > Instant::now() {
                sleep_until(sent).await;
            }
            let mut reply = queue.receive(wait, hiding).await;
            if let Ok(messages) = &mut reply
                && clock.is_in_doubt()
                && let Ok(Ok(more)) =
                    timeout(CLOCK_PATIENCE, queue.receive(Duration::ZERO, hiding)).await
            {
                messages.extend(more);
            }
            Poll { number, sent, wait, hiding, reply }
        }));
    }

    fn polled(&mut self, Poll { number, sent, wait, hiding, reply }: Poll) {
        let now = Instant::now();
        self.schedule.end(number);
        let (next, wait) = match reply {
            Ok(messages) => {
                self.heard = now;
                self.receiving.succeeded();
                let is_prompt = wait.is_zero() || !messages.is_empty();
                if !messages.is_empty() {
                    messages.into_iter().for_each(|message| self.receive(message, hiding, now));
                    (0..self.schedule.room()).for_each(|_| self.poll(now, Duration::ZERO));
                }
                (if is_prompt { now } else { now.max(sent + LEAST_POLL_GAP) }, LONG_POLL)
            }
            // It was replaced long ago, and says nothing of the queue as it is now.
            Err(_) if sent + LATE < self.heard => (now, LONG_POLL),
            // A poll that does not wait shows at once whether the queue is back.
            Err(error) => (now + self.receiving.failed(&error), Duration::ZERO),
        };
        if !self.schedule.awaits_any() {
            self.poll(next, wait);
        }
    }

    fn replace_overdue(&mut self, now: Instant) {
        self.queue.reconnect();
        if now - self.heard >= SILENCE {
            self.receiving.failed(&unanswered("SQS", SILENCE));
        }
        if !self.schedule.awaits_any() {
            self.poll(now, LONG_POLL);
        }
    }

    fn receive(&mut self, message: Message, hidden: Duration, now: Instant) {
        let id = MessageId::from(message.id.as_str());
        let age = message.sent.map(|sent| sent.left_until(self.process.clock.now()));
        let Some((reading, notices)) = self.messages.receive(&id, message, hidden, now) else {
            return;
        };
        let progress = Progress::Message { id: id.to_string(), age, reading };
        self.process.listener.hear(Subject::default(), &progress);
        if !notices.is_empty() {
            if self.burst.begin() {
                self.deliver(Delivery::Busy(true));
            }
            let receipt = Receipt { id, settlements: self.settlements.clone() };
            self.deliver(Delivery::Instances(receipt, notices));
        }
    }

    fn deliver(&self, delivery: Delivery) {
        // This fails only as the receiver is closed, which ends this task too.
        let _ = self.deliveries.send(delivery);
    }

    fn send_due(&mut self, action: BatchAction, sent: Instant) {
        while let Some((ids, receipts)) = self.messages.take_batch(action, sent) {
            let (queue, hiding) = (self.queue.clone(), self.messages.hiding());
            self.batches.push(Box::pin(async move {
                let reply = match action {
                    BatchAction::Delete => queue.delete(&receipts).await,
                    BatchAction::Extend => queue.hide(&receipts, hiding).await,
                };
                Batch { action, ids, receipts, sent, reply }
            }));
        }
    }

    fn answered(&mut self, Batch { action, ids, receipts, sent, reply }: Batch) {
        self.messages.batches_of(action).call_ended();
        let rejections = match reply {
            Ok(rejections) => rejections,
            Err(error) => {
                let again = self.failed(action, &error);
                self.messages.batches_of(action).pause_until(again);
                return ids.iter().for_each(|id| self.messages.retry(action, id, again));
            }
        };
        let passing = rejections.iter().find(|rejection| !rejection.is_final);
        let again = passing.map(|rejection| self.failed(action, &rejection.error));
        if again.is_none() {
            self.retry(action).succeeded();
        }
        for (index, (id, receipt)) in ids.iter().zip(&receipts).enumerate() {
            match (rejections.iter().find(|rejection| rejection.index == index), again) {
                (None, _) => self.messages.done(action, id, receipt, sent),
                (Some(Rejection { is_final: false, .. }), Some(again)) => {
                    self.messages.retry(action, id, again);
                }
                // The receipt is stale, and the message will return with a good one.
                (Some(Rejection { error, .. }), _) => {
                    debug!(message_id = &**id, %error, "SQS refused a receipt");
                    if action == BatchAction::Delete {
                        self.messages.done(action, id, receipt, sent);
                    }
                }
            }
        }
    }

    /// Reports a failure and says when to try again.
    fn failed(&mut self, action: BatchAction, error: &AwsError) -> Instant {
        if action == BatchAction::Extend && matches!(error, AwsError::Denied(_)) {
            self.process.outages.denied(HIDE, WITHOUT_HIDING, error);
            return Instant::now() + DENIED_GAP;
        }
        Instant::now() + self.retry(action).failed(error)
    }

    fn retry(&mut self, action: BatchAction) -> &mut Retry {
        match action {
            BatchAction::Delete => &mut self.deleting,
            BatchAction::Extend => &mut self.extending,
        }
    }

    /// What fails here is put right by the visibility timeout.
    async fn close(self) {
        let Self { queue, messages, polls, batches, .. } = self;
        // First, or our own polls would take back the messages that are released.
        drop((polls, batches));
        let [finished, held] =
            [BatchAction::Delete, BatchAction::Extend].map(|action| messages.receipts(action));
        let deletes = finished.chunks(MAX_BATCH).map(|batch| queue.delete(batch));
        let releases = held.chunks(MAX_BATCH).map(|batch| queue.hide(batch, Duration::ZERO));
        let calls: Vec<_> = deletes.chain(releases).collect();
        stream::iter(calls).for_each_concurrent(CLOSING_CALLS, |call| call.map(drop)).boxed().await;
    }
}
