//! Receives messages, and keeps each one from other readers until it is settled.
//!
//! A FIFO queue delivers nothing from a group while one of its messages is hidden, so a held hook
//! would keep a spot warning waiting for as long as its drain. There, a held message is hidden only
//! briefly and never extended: it keeps coming back, and brings up to nine behind it.

mod batches;
mod burst;
mod messages;
mod polls;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc::UnboundedSender;

use self::worker::QueueWorker;
use crate::aws::Queue;
use crate::model::{Needs, Process};
use crate::monitor::{Delivery, Monitor};

const HIDE: &str = "sqs:ChangeMessageVisibility";
const WITHOUT_HIDING: &str = "a held message keeps returning, and a dead-letter queue needs a \
    maxReceiveCount that allows for this";

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a message stays hidden once nobody holds it.
    pub visibility_timeout: Duration,
    pub region: String,
}

/// The id that SQS gave a message, which is the same on each delivery.
type MessageId = Arc<str>;

pub struct Sqs {
    pub queue: Arc<dyn Queue>,
    pub options: Options,
}

#[async_trait]
impl Monitor for Sqs {
    fn activity(&self) -> &'static str {
        "reading the queue"
    }

    fn needs(&self) -> Needs {
        let hiding = Needs::iam(&[HIDE]).optional(WITHOUT_HIDING);
        Needs::iam(&["sqs:ReceiveMessage", "sqs:DeleteMessage"]).and(hiding)
    }

    async fn run(&self, process: &Process, deliveries: &UnboundedSender<Delivery>) {
        QueueWorker::new(self, process, deliveries).run().await;
    }
}
