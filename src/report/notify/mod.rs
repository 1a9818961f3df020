//! Posts notifications to NTH's webhook and to each `[[notify]]` target.
//!
//! Each target has a bounded queue and a task of its own, so none can hold up another, or a drain.

mod chat;
mod cloud_event;
mod note;
mod redact;
mod target;
#[cfg(test)]
mod tests;
mod webhook_sender;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

pub use note::{LONGEST_TEXT, fate, list};
use parking_lot::Mutex;
pub use target::{SetupError, Target};
use tokio::sync::{mpsc, watch};
use tracing::warn;
use webhook_sender::WebhookSender;
pub use wire::Failure as PostFailure;

use super::notification::Notification;
use crate::util::clock::Clock;
use crate::util::task::Tasks;

/// Every phase of a thousand nodes. An empty slot costs nothing.
const QUEUE_LENGTH: usize = 4096;

/// With the default grace for a drain, this still fits in the 30 s that the kubelet allows.
const FLUSH_LIMIT: Duration = Duration::from_secs(4);

/// What became of one post.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Delivery {
    Sent,
    /// The receiver gave an answer that another try would not change.
    Refused,
    /// The retries ran out, or the template failed.
    Failed,
    /// It was given up unsent: the queue was full, it grew stale, or the process stopped.
    Dropped,
}

/// Hears each result of one target. It must not block.
pub type Observer = Box<dyn Fn(Delivery) + Send + Sync>;

pub struct Notifier {
    queues: Vec<(Arc<Destination>, mpsc::Sender<Arc<Notification>>)>,
    senders: Mutex<Tasks>,
    closing: watch::Sender<bool>,
}

/// What both ends of a target's queue share.
struct Destination {
    target: Target,
    observer: Observer,
    /// Notifications that are queued or being posted.
    pending: AtomicUsize,
    overflowing: AtomicBool,
}

impl Destination {
    fn record(&self, delivery: Delivery) {
        tracing::debug!(receiver = self.target.name, result = delivery.into_str(), "notification");
        (self.observer)(delivery);
    }
}

impl Notifier {
    /// Spawns a task for each target, and asks `observe` for an observer by its name.
    pub fn start(targets: Vec<Target>, clock: Clock, observe: impl Fn(&str) -> Observer) -> Self {
        let closing = watch::Sender::new(false);
        let mut senders = Tasks::default();
        let start = |target: Target| {
            let observer = observe(&target.name);
            let (pending, overflowing) = Default::default();
            let destination = Arc::new(Destination { target, observer, pending, overflowing });
            let (sender, queue) = mpsc::channel(QUEUE_LENGTH);
            let posting = WebhookSender::new(destination.clone(), closing.subscribe(), clock);
            senders.spawn("posting notifications", posting.run(queue));
            (destination, sender)
        };
        let queues = targets.into_iter().map(start).collect();
        Self { queues, senders: Mutex::new(senders), closing }
    }

    /// Never waits.
    pub fn tell(&self, notification: Notification) {
        let notification = Arc::new(notification);
        let wanting = self.queues.iter().filter(|(to, _)| to.target.wants(&notification));
        for (destination, queue) in wanting {
            destination.pending.fetch_add(1, Ordering::Relaxed);
            if queue.try_send(notification.clone()).is_err() {
                destination.pending.fetch_sub(1, Ordering::Relaxed);
                destination.record(Delivery::Dropped);
                if !destination.overflowing.swap(true, Ordering::Relaxed) {
                    let receiver = &destination.target.name;
                    warn!(receiver, "too many notifications wait; dropping new ones");
                }
            }
        }
    }

    /// Posts what still waits, within a limit. Nothing is posted afterwards.
    pub async fn flush(&self) {
        self.closing.send_replace(true);
        let mut senders = std::mem::take(&mut *self.senders.lock());
        let _ = tokio::time::timeout(FLUSH_LIMIT, senders.finish()).await;
        drop(senders);
        for (destination, _) in &self.queues {
            let count = destination.pending.swap(0, Ordering::Relaxed);
            if count > 0 {
                let receiver = &destination.target.name;
                warn!(receiver, count, "stopping with notifications unsent");
                (0..count).for_each(|_| destination.record(Delivery::Dropped));
            }
        }
    }
}
