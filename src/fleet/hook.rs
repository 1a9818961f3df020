//! One lifecycle hook, from its receipt to its outcome.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::sleep;
use tracing::{debug, warn};

use super::expiry::{Expiry, Heartbeats};
use super::group_hooks::Description;
use super::hook_owner::HookOwner;
use crate::aws::{AwsError, Compute, LifecycleAction};
use crate::handler::Volumes;
use crate::model::{Claim, HookOutcome};
use crate::util::clock::{Clock, Saturating};
use crate::util::outage::Outage;
use crate::util::retry::Backoff;

/// Of each sort of call. Heartbeats have their own, so that completions cannot starve them.
const MAX_CALLS: usize = 8;
/// The waits before completion are cut short to leave this much of the deadline.
const COMPLETION_MARGIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Options {
    pub owner: HookOwner,
    pub heartbeats: Option<Heartbeats>,
    pub volume_wait: Option<Duration>,
    pub completion_delay: Option<Duration>,
}

/// Lets a hook be completed.
#[derive(Default)]
pub struct Release {
    /// The drained node whose volumes to wait for, and the claims that stay on it.
    pub volumes: Option<(Arc<Volumes>, String, Vec<Claim>)>,
}

/// What all hooks share.
pub struct Lifecycle {
    compute: Arc<dyn Compute>,
    pub clock: Clock,
    pub options: Options,
    describing: Calls,
    beating: Calls,
    completing: Calls,
}

/// One sort of call, made by many hooks and logged once for them all.
struct Calls {
    action: &'static str,
    slots: Semaphore,
    outage: Mutex<Outage>,
    denial_logged: AtomicBool,
}

impl Calls {
    fn new(action: &'static str) -> Self {
        Self {
            action,
            slots: Semaphore::new(MAX_CALLS),
            outage: Mutex::new(Outage::new(action)),
            denial_logged: AtomicBool::new(false),
        }
    }

    /// Retries until AWS gives a final answer. A denial is final if the call is optional, which
    /// `without` then says the cost of.
    async fn make<T, F>(
        &self,
        without: Option<&str>,
        clock: Clock,
        call: impl Fn() -> F,
    ) -> Result<T, AwsError>
    where
        F: Future<Output = Result<T, AwsError>>,
    {
        let mut backoff = Backoff::default();
        loop {
            let slot = self.slots.acquire().await;
            let result = call().await;
            drop(slot);
            match (&result, without) {
                (Ok(_) | Err(AwsError::Over(_)), _) => {
                    self.outage.lock().unwrap_or_else(PoisonError::into_inner).recovered();
                    return result;
                }
                (Err(error @ AwsError::Denied(_)), Some(without)) => {
                    if !self.denial_logged.swap(true, Ordering::Relaxed) {
                        warn!(%error, "{} is not allowed, so {without}", self.action);
                    }
                    return result;
                }
                (Err(error), _) => self
                    .outage
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .failed(error, clock.now()),
            }
            sleep(backoff.fail()).await;
        }
    }
}

impl Lifecycle {
    pub fn new(compute: Arc<dyn Compute>, options: Options, clock: Clock) -> Self {
        Self {
            compute,
            clock,
            options,
            describing: Calls::new("autoscaling:DescribeLifecycleHooks"),
            beating: Calls::new("autoscaling:RecordLifecycleActionHeartbeat"),
            completing: Calls::new("autoscaling:CompleteLifecycleAction"),
        }
    }

    /// Keeps the hook alive until it is released, then completes it.
    pub async fn carry(
        &self,
        action: &LifecycleAction,
        expiry: &watch::Sender<Expiry>,
        release: oneshot::Receiver<Release>,
    ) -> HookOutcome {
        let released = async {
            let Ok(release) = release.await else { return std::future::pending().await };
            let latest = |expiry: &Expiry| Some(expiry.deadline()?.minus(COMPLETION_MARGIN));
            tokio::select! {
                biased;
                () = self.linger(release) => {}
                () = self.reach(expiry, latest) => {}
            }
        };
        let mut alive = std::pin::pin!(self.keep_alive(action, expiry));
        tokio::select! {
            biased;
            () = released => {}
            outcome = &mut alive => return outcome,
        }
        // Heartbeats go on while completion is retried, but only its answer is the outcome.
        let mut complete = std::pin::pin!(
            self.completing.make(None, self.clock, || self.compute.complete(action))
        );
        let result = tokio::select! {
            biased;
            result = &mut complete => result,
            outcome = alive => match outcome {
                HookOutcome::Expired => return outcome,
                _ => complete.await,
            },
        };
        if result.is_ok() { HookOutcome::Completed } else { HookOutcome::Gone }
    }

    async fn linger(&self, release: Release) {
        if let (Some((volumes, node, staying)), Some(limit)) =
            (release.volumes, self.options.volume_wait)
            && tokio::time::timeout(limit, volumes.detached(&node, &staying)).await.is_err()
        {
            warn!(
                node,
                seconds = limit.as_secs(),
                "volumes are still attached; not waiting any longer"
            );
        }
        if let Some(delay) = self.options.completion_delay {
            sleep(delay).await;
        }
    }

    /// Sends the heartbeats, and returns when the hook is over.
    pub async fn keep_alive(
        &self,
        action: &LifecycleAction,
        expiry: &watch::Sender<Expiry>,
    ) -> HookOutcome {
        tokio::select! {
            biased;
            () = self.beat(action, expiry) => HookOutcome::Gone,
            () = self.reach(expiry, |expiry| Some(expiry.surely_over())) => HookOutcome::Expired,
        }
    }

    /// Returns when AWS says that the hook is over.
    async fn beat(&self, action: &LifecycleAction, expiry: &watch::Sender<Expiry>) {
        loop {
            self.reach(expiry, Expiry::next_heartbeat).await;
            let without = Some("hooks expire at their own timeout");
            let overdue = async {
                self.reach(expiry, Expiry::overdue_at).await;
                expiry.send_modify(|expiry| expiry.overdue = true);
                std::future::pending().await
            };
            let result = tokio::select! {
                biased;
                result = self.beating.make(without, self.clock, || self.compute.heartbeat(action)) => result,
                never = overdue => never,
            };
            match result {
                Ok(()) => {
                    debug!(instance = action.instance, hook = action.hook, "sent a heartbeat");
                    expiry.send_modify(|expiry| expiry.renew(self.clock.now()));
                }
                Err(AwsError::Over(_)) => return,
                Err(_) => expiry.send_modify(|expiry| expiry.heartbeats = None),
            }
        }
    }

    /// Sleeps until a time that moves as more is learnt.
    async fn reach(
        &self,
        expiry: &watch::Sender<Expiry>,
        time: impl Fn(&Expiry) -> Option<Timestamp>,
    ) {
        let mut changes = expiry.subscribe();
        loop {
            let time = time(&changes.borrow_and_update());
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.clock.sleep_until(time) => return,
            }
        }
    }

    pub async fn describe(&self, group: &str) -> Description {
        let without = Some("a hook's deadline is unknown, and whose it is may be guessed");
        match self.describing.make(without, self.clock, || self.compute.hooks_of(group)).await {
            Err(AwsError::Denied(_)) => None,
            answer => Some(answer.unwrap_or_default().into()),
        }
    }
}
