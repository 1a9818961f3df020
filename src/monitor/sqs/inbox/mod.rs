//! Receives messages, and keeps each one from other readers until it is settled.
//!
//! A FIFO queue delivers nothing from a group while one of its messages is hidden, so a held hook
//! would keep a spot warning waiting for as long as its drain. There, a held message is hidden only
//! briefly and never extended: it keeps coming back, and brings up to nine behind it.

mod batches;
mod burst;
mod messages;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::worker::QueueWorker;
use crate::aws::Queue;
use crate::model::{Listener, Notice};
use crate::util::clock::Clock;

/// A handover waits for this.
const CLOSING_LIMIT: Duration = Duration::from_millis(800);

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a message stays hidden once nobody holds it.
    pub visibility_timeout: Duration,
    pub region: String,
}

/// The id that SQS gave a message, which is the same on each delivery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(Arc<str>);

#[derive(Clone, Debug, PartialEq)]
pub enum Arrival {
    /// It is held until it is settled. There is at least one notice.
    Message { id: MessageId, notices: Vec<Notice> },
    /// True before the first message of a burst, and false once the queue looks empty.
    Delivering(bool),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposal {
    Delete,
    /// It arrives again, unless another reader takes it.
    Leave,
}

/// Dropping it stops all its work at once.
pub struct Inbox {
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    settlements: mpsc::UnboundedSender<(MessageId, Disposal)>,
    worker: JoinSet<()>,
}

impl Inbox {
    pub fn open(
        queue: Arc<dyn Queue>,
        listener: Arc<dyn Listener>,
        clock: Clock,
        options: Options,
    ) -> Self {
        let (deliver, arrivals) = mpsc::unbounded_channel();
        let (settlements, settled) = mpsc::unbounded_channel();
        let mut worker = JoinSet::new();
        worker.spawn(QueueWorker::new(queue, listener, clock, options, deliver).run(settled));
        Self { arrivals, settlements, worker }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Arrival {
        match self.arrivals.recv().await {
            Some(arrival) => arrival,
            None => std::future::pending().await,
        }
    }

    pub fn settle(&self, id: MessageId, disposal: Disposal) {
        // The worker listens for as long as this sender lives.
        let _ = self.settlements.send((id, disposal));
    }

    /// Sends the deletes that wait and makes the held messages visible again, as far as time allows.
    pub async fn close(mut self) {
        drop(self.settlements);
        let _ = tokio::time::timeout(CLOSING_LIMIT, self.worker.join_next()).await;
    }
}
