//! Lifeboat's connection to the cloud, with latency, faults and an IAM policy.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::checks;
use super::cloud::Cloud;
use super::plan::{BACKUP_HOOK, LAUNCH_HOOK, Plan, TERMINATE_HOOK};
use crate::aws::{
    AwsError, Compute, HookTimeouts, Instance, LifecycleAction, LifecycleHook, Message, Queue,
    Rejection, Transition, Visit,
};
use crate::sim::api::Api;
use crate::sim::faults::Fault;
use crate::util::clock::{Clock, Saturating};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Aws {
    pub api: Api,
    pub clock: Clock,
    pub plan: Arc<Plan>,
    /// A message may be visible sooner than a long poll expects.
    pub stirred: Arc<Notify>,
    cloud: Arc<Mutex<Cloud>>,
}

fn lost() -> AwsError {
    AwsError::Failed("connection lost".into())
}

impl Aws {
    pub fn new(api: Api, clock: Clock, plan: Plan) -> Self {
        Self { api, clock, plan: Arc::new(plan), stirred: Arc::default(), cloud: Arc::default() }
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap()
    }

    async fn call<T>(
        &self,
        effect: impl Future<Output = Result<T, AwsError>>,
    ) -> Result<T, AwsError> {
        self.api.fuse.step().await;
        let result = match self.plan.aws_faults.draw(self.clock.now()) {
            None => effect.await,
            Some(Fault::Fails(_)) => Err(lost()),
            Some(Fault::Unacknowledged) => effect.await.and(Err(lost())),
            Some(Fault::Hangs) => {
                sleep(CALL_TIMEOUT).await;
                Err(lost())
            }
        };
        self.api.fuse.step().await;
        result
    }

    fn optional(&self) -> Result<(), AwsError> {
        if self.plan.least_policy { Err(AwsError::Denied("not authorized".into())) } else { Ok(()) }
    }

    /// Like SQS, it says nothing of a receipt that is out of date.
    fn each(&self, receipts: &[String], effect: impl Fn(&mut Cloud, usize)) -> Vec<Rejection> {
        let (mut cloud, mut rejections) = (self.cloud(), Vec::new());
        for (index, receipt) in receipts.iter().enumerate() {
            if self.plan.aws_faults.strikes(self.clock.now()) {
                rejections.push(Rejection { index, error: lost(), is_final: false });
            } else if let Some(id) = cloud.holder_of(receipt) {
                effect(&mut cloud, id);
            }
        }
        rejections
    }

    fn waiting(&self, named: &LifecycleAction) -> Result<(String, String), AwsError> {
        let cloud = self.cloud();
        let found = cloud.actions_of(&named.instance).find(|((_, token), action)| {
            action.hook == named.hook
                && action.is_waiting(self.clock.now())
                && named.token.as_ref().is_none_or(|named| named == token)
        });
        found.map(|(key, _)| key.clone()).ok_or(AwsError::Over("no active lifecycle action".into()))
    }
}

#[async_trait]
impl Compute for Aws {
    async fn describe(&self, instances: &[String]) -> Result<Vec<Instance>, AwsError> {
        if self.cloud().ec2_throttles {
            return self.call(async { Err(AwsError::Failed("RequestLimitExceeded".into())) }).await;
        }
        let find = |id| self.cloud().machines.get(id)?.instance.clone();
        self.call(async { Ok(instances.iter().filter_map(find).collect()) }).await
    }

    async fn each_with_tag_keys(&self, keys: &[String], visit: Visit<'_>) -> Result<(), AwsError> {
        self.call(async {
            let cloud = self.cloud();
            let all = cloud.machines.values().filter_map(|machine| machine.instance.as_ref());
            all.filter(|it| keys.iter().any(|key| it.tags.contains_key(key)))
                .cloned()
                .for_each(visit);
            Ok(())
        })
        .await
    }

    async fn hooks_of(&self, _: &str) -> Result<Vec<LifecycleHook>, AwsError> {
        let heartbeat = self.plan.hook_timeout();
        let timeouts = Some(HookTimeouts { heartbeat, global: heartbeat * 100 });
        let hooks = [
            (TERMINATE_HOOK, Transition::Terminating),
            (BACKUP_HOOK, Transition::Terminating),
            (LAUNCH_HOOK, Transition::Launching),
        ];
        let hook = |(name, transition): (&str, _)| LifecycleHook {
            name: name.into(),
            transition,
            target: None,
            timeouts,
        };
        self.call(async { self.optional().and(Ok(hooks.map(hook).into())) }).await
    }

    async fn heartbeat(&self, action: &LifecycleAction) -> Result<(), AwsError> {
        self.call(async {
            self.optional()?;
            let key = self.waiting(action)?;
            let expires = self.clock.now().plus(self.plan.hook_timeout());
            self.cloud().actions.entry(key).and_modify(|action| action.expires = expires);
            Ok(())
        })
        .await
    }

    async fn complete(&self, action: &LifecycleAction) -> Result<(), AwsError> {
        self.call(async {
            let key = self.waiting(action)?;
            let mut cloud = self.cloud();
            let breach =
                checks::completion(&self.plan, &self.api.world(), &cloud, &cloud.actions[&key]);
            cloud.breaches.extend(breach);
            cloud.actions.entry(key).and_modify(|action| action.completed = Some(self.clock.now()));
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Queue for Aws {
    fn is_fifo(&self) -> bool {
        false
    }

    async fn receive(&self, wait: Duration, hide: Duration) -> Result<Vec<Message>, AwsError> {
        self.call(async {
            let end = self.clock.now().plus(wait);
            loop {
                let now = self.clock.now();
                let process = self.api.world().trail.starts.len();
                let messages = self.cloud().receive(process, hide, now);
                if !messages.is_empty() || now >= end {
                    return Ok(messages);
                }
                let next = self.cloud().queue.values().fold(end, |next, it| next.min(it.visible));
                let _ = tokio::time::timeout(now.left_until(next), self.stirred.notified()).await;
            }
        })
        .await
    }

    async fn delete(&self, receipts: &[String]) -> Result<Vec<Rejection>, AwsError> {
        let delete = |cloud: &mut Cloud, id| {
            let letter = cloud.queue.remove(&id).unwrap();
            let breach = checks::deletion(&self.plan, &self.api.world(), cloud, &letter);
            cloud.breaches.extend(breach);
        };
        self.call(async { Ok(self.each(receipts, delete)) }).await
    }

    async fn hide(&self, receipts: &[String], span: Duration) -> Result<Vec<Rejection>, AwsError> {
        let hide = |cloud: &mut Cloud, id| {
            cloud.queue.entry(id).and_modify(|letter| letter.visible = self.clock.now().plus(span));
            if span.is_zero() {
                self.stirred.notify_one();
            }
        };
        self.call(async { self.optional().map(|()| self.each(receipts, hide)) }).await
    }
}
