//! The hooks in progress and those lately ended, so that each of ours is carried once.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::expiry::Expiry;
use super::group_hooks::{Description, GroupHooks, SECOND_NAME_WAIT};
use super::hook::{Lifecycle, Release};
use super::hook_owner::{Arrival, Group, Whose};
use crate::aws::LifecycleAction;
use crate::model::{Hook, HookOutcome};
use crate::util::clock::Saturating;
use crate::util::timers::Timers;

/// A duplicate that comes later than this costs one call, which AWS answers with "over".
const REMEMBERED: Duration = Duration::from_secs(3600);

/// The instance and the token. A forged record can thus say nothing about another instance's hook.
type Key = (String, String);

fn key(instance: &str, hook: &Hook) -> Key {
    (instance.into(), hook.token.clone())
}

struct Open {
    action: LifecycleAction,
    arrival: Arrival,
    description: Option<Description>,
    expiry: watch::Sender<Expiry>,
    release: Option<oneshot::Sender<Release>>,
    /// The task takes it, once the hook is known to be ours.
    released: Option<oneshot::Receiver<Release>>,
    task: Option<AbortHandle>,
}

pub enum HookNews {
    /// The deadline of one of this instance's hooks has moved.
    Deadline(String),
    Ended(LifecycleAction, HookOutcome),
    /// It is another program's, for this reason.
    Left(LifecycleAction, &'static str),
}

pub struct Hooks {
    lifecycle: Arc<Lifecycle>,
    groups: GroupHooks,
    open: BTreeMap<Key, Open>,
    /// For those that wait to see whether their group has a second hook.
    timers: Timers<Key>,
    ended: HashMap<Key, (HookOutcome, Timestamp)>,
    left: VecDeque<HookNews>,
    tasks: JoinSet<(Key, HookOutcome)>,
    moved: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
}

impl Hooks {
    pub fn new(lifecycle: Lifecycle) -> Self {
        Self {
            lifecycle: Arc::new(lifecycle),
            groups: GroupHooks::default(),
            open: BTreeMap::new(),
            timers: Timers::default(),
            ended: HashMap::new(),
            left: VecDeque::new(),
            tasks: JoinSet::new(),
            moved: mpsc::unbounded_channel(),
        }
    }

    /// `trust_token` is false for a hook from a Node's record, whose token could name another
    /// instance's action.
    pub fn open(
        &mut self,
        instance: &str,
        hook: &Hook,
        arrival: Arrival,
        expiry: Expiry,
        trust_token: bool,
    ) {
        let (key, now) = (key(instance, hook), self.lifecycle.clock.now());
        if self.ended.contains_key(&key) {
            return;
        }
        let open = self.open.entry(key.clone()).or_insert_with(|| {
            let (release, released) = oneshot::channel();
            let action = LifecycleAction {
                group: hook.group.clone(),
                hook: hook.name.clone(),
                instance: instance.into(),
                token: Some(hook.token.clone()).filter(|token| trust_token && !token.is_empty()),
            };
            Open {
                action,
                arrival,
                description: self.groups.describe(&self.lifecycle, &hook.group, &hook.name, now),
                expiry: watch::Sender::new(expiry),
                release: Some(release),
                released: Some(released),
                task: None,
            }
        });
        open.arrival.direct |= arrival.direct;
        if self.groups.see(&hook.group, arrival.transition, &hook.name, now) {
            self.keys_in(&hook.group).iter().for_each(|key| self.judge(key));
        }
        self.judge(&key);
    }

    fn keys_in(&self, group: &str) -> Vec<Key> {
        let in_group = self.open.iter().filter(|(_, open)| open.action.group == group);
        in_group.map(|(key, _)| key.clone()).collect()
    }

    /// Takes the hook up if it is ours, and lets go of it if it is not.
    fn judge(&mut self, key: &Key) {
        let (Some(open), now) = (self.open.get_mut(key), self.lifecycle.clock.now()) else {
            return;
        };
        let LifecycleAction { group, hook: name, .. } = &open.action;
        let group = match &open.description {
            None => Group::Unknown,
            Some(None) => self.groups.seen(group, open.arrival.transition, now),
            Some(Some(hooks)) => {
                let timeouts = hooks.iter().find(|it| it.name == *name).and_then(|it| it.timeouts);
                open.expiry.send_modify(|expiry| expiry.timeouts = timeouts);
                Group::Described(hooks)
            }
        };
        match self.lifecycle.options.owner.judge(name, open.arrival, group) {
            Whose::Undecided if open.description.is_none() => {}
            Whose::Undecided => self.timers.set(key.clone(), Some(now.plus(SECOND_NAME_WAIT))),
            Whose::Foreign(why) => {
                self.left.push_back(HookNews::Left(open.action.clone(), why));
                self.close(key);
            }
            Whose::Ours => {
                let Some(released) = open.released.take() else { return };
                let (lifecycle, action, expiry) =
                    (self.lifecycle.clone(), open.action.clone(), open.expiry.clone());
                let (key, moved) = (key.clone(), self.moved.0.clone());
                open.task = Some(self.tasks.spawn(async move {
                    tokio::select! {
                        biased;
                        outcome = lifecycle.carry(&action, &expiry, released) => (key, outcome),
                        never = announce_deadline(expiry.subscribe(), &action.instance, moved) => never,
                    }
                }));
            }
        }
    }

    fn close(&mut self, key: &Key) {
        self.open.remove(key).and_then(|open| open.task).inspect(AbortHandle::abort);
    }

    /// Of a hook that has been opened: whether it was found to be another program's.
    pub fn is_foreign(&self, instance: &str, hook: &Hook) -> bool {
        let key = key(instance, hook);
        !self.open.contains_key(&key) && !self.ended.contains_key(&key)
    }

    pub fn deadline(&self, instance: &str, hook: &Hook) -> Option<Timestamp> {
        self.open
            .get(&key(instance, hook))
            .filter(|it| it.task.is_some())?
            .expiry
            .borrow()
            .deadline()
    }

    pub fn outcome(&self, instance: &str, hook: &Hook) -> Option<HookOutcome> {
        self.ended.get(&key(instance, hook)).map(|(outcome, _)| *outcome)
    }

    pub fn release(&mut self, instance: &str, hook: &Hook, release: impl FnOnce() -> Release) {
        if let Some(sender) =
            self.open.get_mut(&key(instance, hook)).and_then(|open| open.release.take())
        {
            let _ = sender.send(release());
        }
    }

    /// Leaves the hook to whoever it belongs to.
    pub fn abandon(&mut self, instance: &str, hook: &Hook) {
        self.close(&key(instance, hook));
    }

    pub fn remember(&mut self, instance: &str, hook: &Hook, outcome: HookOutcome, now: Timestamp) {
        self.ended.insert(key(instance, hook), (outcome, now));
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.open.len() + self.ended.len() + self.tasks.len() + self.groups.size()
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.groups.sweep(now);
        self.ended.retain(|_, (_, time)| now < time.plus(REMEMBERED));
    }

    /// Safe to cancel.
    pub async fn next(&mut self, now: impl Fn() -> Timestamp) -> HookNews {
        loop {
            if let Some(news) = self.left.pop_front() {
                return news;
            }
            tokio::select! {
                biased;
                (group, hooks) = self.groups.next(&now) => for key in self.keys_in(&group) {
                    let open = self.open.get_mut(&key);
                    open.map(|open| open.description.get_or_insert_with(|| hooks.clone()));
                    self.judge(&key);
                },
                () = self.lifecycle.clock.sleep_until(self.timers.next()) => {
                    self.timers.take_due(now()).iter().for_each(|key| self.judge(key));
                }
                Some(ended) = self.tasks.join_next() => {
                    if let Ok((key, outcome)) = ended
                        && let Some(open) = self.open.remove(&key)
                    {
                        self.ended.insert(key, (outcome, now()));
                        return HookNews::Ended(open.action, outcome);
                    }
                }
                Some(instance) = self.moved.1.recv() => return HookNews::Deadline(instance),
            }
        }
    }

    /// Stops everything but the heartbeats, which last as long as the returned tasks.
    pub fn into_heartbeats(self) -> JoinSet<HookOutcome> {
        let keep_alive = |open: Open| {
            let lifecycle = self.lifecycle.clone();
            async move { lifecycle.keep_alive(&open.action, &open.expiry).await }
        };
        self.open.into_values().filter(|open| open.task.is_some()).map(keep_alive).collect()
    }
}

async fn announce_deadline<T>(
    mut expiry: watch::Receiver<Expiry>,
    instance: &str,
    moved: mpsc::UnboundedSender<String>,
) -> T {
    let mut known = None;
    while let Ok(deadline) =
        expiry.wait_for(|expiry| expiry.deadline() != known).await.map(|expiry| expiry.deadline())
    {
        known = deadline;
        let _ = moved.send(instance.into());
    }
    std::future::pending().await
}
