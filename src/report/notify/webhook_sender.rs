//! Empties one target's queue, in order: paces, folds a storm into digests, and retries.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::wire::Failure;
use super::{Delivery, Destination};
use crate::report::notification::Notification;
use crate::util::clock::{Clock, Saturating};
use crate::util::retry::Backoff;

/// Slack, the strictest, takes one post a second.
const CHAT_GAP: Duration = Duration::from_millis(1100);

/// A chat gets this many posts in quick succession, enough for a cordon and then a drain, and
/// earns one more for each [`CHAT_REFILL`].
const CHAT_BURST: u32 = 4;
const CHAT_REFILL: Duration = Duration::from_secs(10);

/// How long one post is retried. Those behind it wait meanwhile.
const RETRY_LIMIT: Duration = Duration::from_secs(60);

/// The same, while the receiver says when to come back.
const THROTTLED_LIMIT: Duration = Duration::from_secs(600);

/// Older news would only mislead.
const STALE: Duration = Duration::from_secs(3600);

pub struct WebhookSender {
    destination: Arc<Destination>,
    closing: watch::Receiver<bool>,
    clock: Clock,
    /// No request goes sooner.
    next_request: Instant,
    /// When a chat's burst is whole again.
    rested: Instant,
    /// The refusal that was last logged, unless a post has arrived since.
    refusal: Option<u16>,
}

impl WebhookSender {
    pub fn new(
        destination: Arc<Destination>,
        closing: watch::Receiver<bool>,
        clock: Clock,
    ) -> Self {
        let now = Instant::now();
        Self { destination, closing, clock, next_request: now, rested: now, refusal: None }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Arc<Notification>>) {
        loop {
            let first = tokio::select! {
                biased;
                Some(notification) = queue.recv() => notification,
                _ = self.closing.wait_for(|closing| *closing) => return,
            };
            let mut batch = vec![first];
            if self.destination.target.is_chat() && self.wait_for_turn().await <= queue.len() {
                batch.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            }
            if let Some(delivery) = self.deliver(&batch).await {
                self.destination.record(delivery);
            }
            self.destination.pending.fetch_sub(batch.len(), Ordering::Relaxed);
            if queue.is_empty() {
                self.destination.overflowing.store(false, Ordering::Relaxed);
            }
        }
    }

    /// Waits until a chat may be posted to, and says how many posts it would take, this one included.
    async fn wait_for_turn(&mut self) -> usize {
        let owed = |rested: Instant| rested.saturating_duration_since(Instant::now());
        tokio::select! {
            () = sleep(owed(self.rested).saturating_sub(CHAT_REFILL * (CHAT_BURST - 1))) => {}
            _ = self.closing.wait_for(|closing| *closing) => {}
        }
        sleep_until(self.next_request).await;
        let spare = (CHAT_REFILL * CHAT_BURST).saturating_sub(owed(self.rested));
        self.rested = self.rested.max(Instant::now()) + CHAT_REFILL;
        if *self.closing.borrow() { 1 } else { spare.div_duration_f32(CHAT_REFILL) as usize }
    }

    /// `None` if the template has nothing to say.
    async fn deliver(&mut self, batch: &[Arc<Notification>]) -> Option<Delivery> {
        let (destination, now) = (self.destination.clone(), self.clock.now());
        let (target, receiver) = (&destination.target, destination.target.name.as_str());
        let is_stale = batch.iter().all(|notification| notification.time.left_until(now) > STALE);
        if is_stale || self.refusal.is_some_and(|status| target.is_gone_after(status)) {
            return Some(Delivery::Dropped);
        }
        let result = match target.body(batch, now) {
            Ok(body) if body.trim().is_empty() => return None,
            Ok(body) => self.post(&body).await,
            Err(failure) => Err(failure),
        };
        Some(match result {
            Ok(()) => {
                self.refusal = None;
                Delivery::Sent
            }
            Err(Failure::Refused { status, reason }) => {
                if self.refusal.replace(status) != Some(status) {
                    let sequel =
                        if target.is_gone_after(status) { "; no more are sent to it" } else { "" };
                    warn!(receiver, status, reason, "a notification was refused{sequel}");
                }
                Delivery::Refused
            }
            Err(failure) => {
                warn!(receiver, cause = %failure, "gave up on a notification");
                Delivery::Failed
            }
        })
    }

    async fn post(&mut self, body: &str) -> Result<(), Failure> {
        let target = &self.destination.target;
        let gap = if target.is_chat() { CHAT_GAP } else { Duration::ZERO };
        let (mut backoff, began) = (Backoff::default(), self.next_request.max(Instant::now()));
        loop {
            if self.next_request > Instant::now() {
                sleep_until(self.next_request).await;
            }
            let result = target.wire.post(body).await;
            self.next_request = Instant::now() + gap;
            let Err(Failure::Passing { cause, retry_after }) = &result else { return result };
            let asked = retry_after.unwrap_or_default().min(STALE);
            self.next_request = Instant::now() + backoff.fail(None).max(gap).max(asked);
            let limit = if asked.is_zero() { RETRY_LIMIT } else { THROTTLED_LIMIT };
            if self.next_request > began + limit {
                return result;
            }
            match backoff.failures() {
                1 if asked.is_zero() => {
                    warn!(receiver = target.name, cause, "cannot notify; retrying")
                }
                tries => debug!(receiver = target.name, cause, tries, "cannot notify; retrying"),
            }
        }
    }
}
