//! A webhook that answers late, or never.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::sleep;

use super::{FailurePolicy, Operation, Registration, register};
use crate::{Lab, eventually};

/// The most that the API server allows.
const LONGEST_TIMEOUT: u32 = 30;

/// Holds up some operations of every client but the lab's own.
pub struct StuckWebhook {
    state: Arc<State>,
    registration: Registration,
}

#[derive(Default)]
struct State {
    held: AtomicUsize,
    most_held: AtomicUsize,
}

/// Counts a request for as long as it is held. The API server may hang up on it.
struct Held(Arc<State>);

impl StuckWebhook {
    /// One that never answers, so that the API server waits for its `timeoutSeconds`.
    pub async fn dead(
        lab: &Lab,
        operations: &[Operation],
        timeout_seconds: u32,
        policy: FailurePolicy,
    ) -> Self {
        Self::start(lab, operations, timeout_seconds, policy, Duration::MAX).await
    }

    /// One that lets nothing through: each request hangs as long as it can, and then fails.
    pub async fn blocking(lab: &Lab, operations: &[Operation]) -> Self {
        Self::dead(lab, operations, LONGEST_TIMEOUT, FailurePolicy::Fail).await
    }

    /// One that allows each request after this long.
    pub async fn slow(lab: &Lab, operations: &[Operation], delay: Duration) -> Self {
        Self::start(lab, operations, LONGEST_TIMEOUT, FailurePolicy::Fail, delay).await
    }

    async fn start(
        lab: &Lab,
        operations: &[Operation],
        timeout_seconds: u32,
        policy: FailurePolicy,
        delay: Duration,
    ) -> Self {
        let state = Arc::<State>::default();
        let shared = state.clone();
        let review = move |_| {
            let held = Held::new(shared.clone());
            async move {
                sleep(delay).await;
                drop(held);
                None
            }
        };
        Self {
            state,
            registration: register(lab, operations, timeout_seconds, policy, review).await,
        }
    }

    /// Deletes its configuration. The requests that it holds get their `failurePolicy`.
    pub async fn remove(self, lab: &Lab) {
        lab.delete(&self.registration.configuration).await;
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

impl Held {
    fn new(state: Arc<State>) -> Self {
        let others = state.held.fetch_add(1, Ordering::Relaxed);
        state.most_held.fetch_max(others + 1, Ordering::Relaxed);
        Self(state)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, Ordering::Relaxed);
    }
}
