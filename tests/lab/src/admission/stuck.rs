//! A webhook that answers late, or never.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::{FailurePolicy, Operation, register};
use crate::served::Served;
use crate::{Lab, eventually};

/// The most that the API server allows.
const LONGEST_TIMEOUT: u32 = 30;

/// Holds up some operations of every client but the lab's own.
pub struct StuckWebhook {
    state: Arc<State>,
    _served: Served,
}

struct State {
    /// Each request that is held has a receiver.
    delay: watch::Sender<Duration>,
    most_held: AtomicUsize,
}

impl StuckWebhook {
    /// One that never answers, so that the API server waits for its `timeoutSeconds`.
    pub async fn dead(
        lab: &Lab,
        operations: &[Operation],
        timeout_seconds: u32,
        policy: FailurePolicy,
    ) -> Self {
        let delay = watch::Sender::new(Duration::MAX);
        let state = Arc::new(State { delay, most_held: AtomicUsize::new(0) });
        let shared = state.clone();
        let review = move |_| {
            let state = shared.clone();
            async move {
                state.hold().await;
                None
            }
        };
        Self { state, _served: register(lab, operations, timeout_seconds, policy, review).await }
    }

    /// One that lets nothing through: each request hangs as long as it can, and then fails.
    pub async fn blocking(lab: &Lab, operations: &[Operation]) -> Self {
        Self::dead(lab, operations, LONGEST_TIMEOUT, FailurePolicy::Fail).await
    }

    /// One that allows each request after this long.
    pub async fn slow(lab: &Lab, operations: &[Operation], delay: Duration) -> Self {
        let webhook = Self::blocking(lab, operations).await;
        webhook.delay(delay);
        webhook
    }

    /// Allows the requests that it holds, and takes this long over each from now on.
    pub fn delay(&self, delay: Duration) {
        self.state.delay.send_replace(delay);
    }

    /// The most requests that it has held at once.
    pub fn most_held(&self) -> usize {
        self.state.most_held.load(Ordering::Relaxed)
    }

    /// Waits until it has held this many at once.
    pub async fn has_held(&self, count: usize) {
        let what = format!("the webhook holds {count} requests");
        eventually(&what, async || self.most_held() >= count).await;
    }
}

impl State {
    async fn hold(&self) {
        let mut changes = self.delay.subscribe();
        self.most_held.fetch_max(self.delay.receiver_count(), Ordering::Relaxed);
        let delay = *changes.borrow_and_update();
        let _ = timeout(delay, changes.changed()).await;
    }
}
