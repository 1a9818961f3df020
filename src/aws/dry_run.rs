//! The one place where a dry run differs for AWS: it receives and describes, and changes nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, info};

use super::{
    AwsError, Compute, Instance, LifecycleAction, LifecycleHook, Message, Queue, Rejection, Visit,
};

/// A message that has stayed away this long has left the queue.
const MEMORY: Duration = Duration::from_secs(3600);

pub struct DryQueue {
    real: Arc<dyn Queue>,
    /// The messages that would have been deleted, and when each was last seen.
    deleted: Mutex<HashMap<String, Instant>>,
}

impl DryQueue {
    pub fn new(real: Arc<dyn Queue>) -> Self {
        Self { real, deleted: Mutex::default() }
    }
}

#[async_trait]
impl Queue for DryQueue {
    fn is_fifo(&self) -> bool {
        self.real.is_fifo()
    }

    /// A message's id stands in for its receipt, so that `delete` knows which one is meant.
    async fn receive(&self, wait: Duration, hide: Duration) -> Result<Vec<Message>, AwsError> {
        let mut messages = self.real.receive(wait, hide).await?;
        let mut deleted = self.deleted.lock();
        messages.retain_mut(|message| {
            message.receipt.clone_from(&message.id);
            deleted.get_mut(&message.id).map(|seen| *seen = Instant::now()).is_none()
        });
        Ok(messages)
    }

    fn reconnect(&self) {
        self.real.reconnect();
    }

    async fn delete(&self, ids: &[String]) -> Result<Vec<Rejection>, AwsError> {
        let now = Instant::now();
        let mut deleted = self.deleted.lock();
        deleted.retain(|_, seen| now - *seen < MEMORY);
        for id in ids {
            debug!(message_id = id, "dry run: the message would have been deleted");
            deleted.insert(id.clone(), now);
        }
        Ok(Vec::new())
    }

    async fn hide(&self, _: &[String], _: Duration) -> Result<Vec<Rejection>, AwsError> {
        Ok(Vec::new())
    }
}

pub struct DryCompute(pub Arc<dyn Compute>);

#[async_trait]
impl Compute for DryCompute {
    async fn describe(&self, instances: &[String]) -> Result<Vec<Instance>, AwsError> {
        self.0.describe(instances).await
    }

    async fn each_with_tag_keys(&self, keys: &[String], visit: Visit<'_>) -> Result<(), AwsError> {
        self.0.each_with_tag_keys(keys, visit).await
    }

    async fn hooks_of(&self, group: &str) -> Result<Vec<LifecycleHook>, AwsError> {
        self.0.hooks_of(group).await
    }

    async fn heartbeat(&self, _: &LifecycleAction) -> Result<(), AwsError> {
        Ok(())
    }

    async fn complete(&self, action: &LifecycleAction) -> Result<(), AwsError> {
        let LifecycleAction { instance, group, hook, .. } = action;
        info!(instance, group, hook, "dry run: the lifecycle hook would have been completed");
        Ok(())
    }
}
