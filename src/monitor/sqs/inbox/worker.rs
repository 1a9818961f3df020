//! The inbox's one task, which makes all its calls to the queue.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::burst::Burst;
use super::messages::{BatchAction, HeldMessages};
use super::{HIDE, MessageId, Sqs, WITHOUT_HIDING};
use crate::aws::{AwsError, MAX_BATCH, Message, Queue, Rejection};
use crate::model::{Process, Progress, Subject};
use crate::monitor::{Delivery, Disposal, Receipt};
use crate::util::clock::Saturating;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;

const QUEUE: Dependency = Dependency { name: "queue", monitor: Some("SQS_MONITOR") };
const POLLS: usize = 4;
const LONG_POLL: Duration = Duration::from_secs(20);

/// Between empty long polls, in case the server does not wait.
const LEAST_POLL_GAP: Duration = Duration::from_millis(50);

/// Between tries at a call that the IAM policy need not allow.
const DENIED_GAP: Duration = Duration::from_secs(300);

const CLOSING_CALLS: usize = 32;

struct Poll {
    sent: Instant,
    was_short: bool,
    retry: Retry,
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
    polls: FuturesUnordered<BoxFuture<'static, Poll>>,
    batches: FuturesUnordered<BoxFuture<'static, Batch>>,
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
            polls: FuturesUnordered::new(),
            batches: FuturesUnordered::new(),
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
        for _ in 0..POLLS {
            let retry = Retry::new(&self.process.outages, "receiving messages").of(QUEUE);
            self.poll(Instant::now(), false, retry);
        }
        loop {
            let wake = self.messages.next_due().into_iter().chain(self.burst.ends()).min();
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
            if self.burst.has_ended(now) {
                self.deliver(Delivery::Busy(false));
            }
            self.send_due(BatchAction::Delete, now);
            self.send_due(BatchAction::Extend, now);
            self.messages.sweep(now);
        }
    }

    fn poll(&mut self, sent: Instant, is_short: bool, retry: Retry) {
        let (queue, hiding) = (self.queue.clone(), self.messages.hiding());
        // After a failure, a poll that does not wait shows at once whether the queue is back.
        let wait = if is_short || retry.is_failing() { Duration::ZERO } else { LONG_POLL };
        self.polls.push(Box::pin(async move {
            if sent > Instant::now() {
                sleep_until(sent).await;
            }
            Poll { sent, was_short: is_short, retry, reply: queue.receive(wait, hiding).await }
        }));
    }

    fn polled(&mut self, Poll { sent, was_short, mut retry, reply }: Poll) {
        let now = Instant::now();
        let brought_any = reply.as_ref().is_ok_and(|messages| !messages.is_empty());
        let next = match reply {
            Ok(messages) => {
                retry.succeeded();
                messages.into_iter().for_each(|message| self.receive(message, now));
                if brought_any || was_short { now } else { now.max(sent + LEAST_POLL_GAP) }
            }
            Err(error) => now + retry.failed(&error),
        };
        let is_short = self.burst.polled(was_short, brought_any, now);
        self.poll(next, is_short, retry);
    }

    fn receive(&mut self, message: Message, now: Instant) {
        let id = MessageId::from(message.id.as_str());
        let age = message.sent.map(|sent| sent.left_until(self.process.clock.now()));
        let Some((reading, notices)) = self.messages.receive(&id, message, now) else { return };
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
