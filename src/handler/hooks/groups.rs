//! Which hooks each Auto Scaling group has: as described, or failing that as their messages show.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::calls::HookCalls;
use super::owner::{Group, is_of_eks};
use crate::aws::{LifecycleAction, LifecycleHook, Transition};
use crate::util::clock::Saturating;
use crate::util::task::Tasks;

/// One call serves all the instances of a scale-in.
const FRESH: Duration = Duration::from_secs(60);
/// After that a hook that was renamed stops counting as two.
const KEPT: Duration = Duration::from_hours(3);
/// How long a hook waits for a new description, or for the message of its group's second hook.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// Nothing if IAM forbids it.
pub type Description = Option<Arc<[LifecycleHook]>>;

#[derive(Default)]
struct Described {
    /// With its time.
    answer: Option<(Description, Timestamp)>,
    /// While a call is under way.
    asked: Option<Timestamp>,
}

struct Names {
    since: Timestamp,
    /// The latest two, with when each last came.
    last_seen: BTreeMap<String, Timestamp>,
}

#[derive(Default)]
pub struct GroupHooks {
    described: HashMap<String, Described>,
    calls: Tasks<(String, Description, Timestamp)>,
    names: HashMap<(String, Transition), Names>,
}

impl GroupHooks {
    /// The description by which to judge a hook that was `opened` then. An old one serves if a new
    /// one is slow to come.
    pub fn describe(
        &mut self,
        calls: &Arc<HookCalls>,
        LifecycleAction { group, hook, .. }: &LifecycleAction,
        opened: Timestamp,
        now: Timestamp,
    ) -> Option<Description> {
        let known = self.described.entry(group.clone()).or_default();
        let has_it = |hooks: &Description| {
            hooks.as_ref().is_none_or(|all| all.iter().any(|it| it.name == *hook))
        };
        let answer = known.answer.clone().filter(|(hooks, time)| *time >= opened || has_it(hooks));
        if known.asked.is_none()
            && answer.as_ref().is_none_or(|(_, time)| time.plus(FRESH) < opened)
        {
            known.asked = Some(now);
            let (calls, group) = (calls.clone(), group.clone());
            self.calls.spawn("describing lifecycle hooks", async move {
                let hooks = calls.describe(&group).await;
                (group, hooks, calls.process.clock.now())
            });
        }
        let serves =
            |(_, time): &(_, Timestamp)| time.plus(FRESH) >= opened || now >= opened.plus(PATIENCE);
        answer.filter(serves).map(|(hooks, _)| hooks)
    }

    /// Returns the next group that is described. Safe to cancel.
    pub async fn next(&mut self) -> String {
        let (group, hooks, time) = self.calls.next().await;
        self.described
            .insert(group.clone(), Described { answer: Some((hooks, time)), asked: None });
        group
    }

    /// Returns whether the name is new.
    pub fn see(&mut self, group: &str, transition: Transition, name: &str, now: Timestamp) -> bool {
        if is_of_eks(name) {
            return false;
        }
        let fresh = || Names { since: now, last_seen: BTreeMap::new() };
        let names =
            &mut self.names.entry((group.into(), transition)).or_insert_with(fresh).last_seen;
        let is_new = names.insert(name.into(), now).is_none();
        let oldest = names.iter().min_by_key(|(_, time)| **time).map(|(name, _)| name.clone());
        oldest.filter(|_| names.len() > 2).map(|name| names.remove(&name));
        is_new
    }

    /// What the messages so far show.
    pub fn seen(&self, group: &str, transition: Transition, now: Timestamp) -> Group<'static> {
        match self.names.get(&(group.into(), transition)) {
            Some(names) if names.last_seen.len() > 1 => Group::SeveralNamesSeen,
            Some(names) if now < names.since.plus(PATIENCE) => Group::Unknown,
            _ => Group::OneNameSeen,
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.described.len() + self.names.len()
    }

    pub fn sweep(&mut self, now: Timestamp) {
        let is_kept = |(_, time): &(_, Timestamp)| now < time.plus(KEPT);
        self.described
            .retain(|_, it| it.asked.is_some() || it.answer.as_ref().is_some_and(is_kept));
        self.names.retain(|_, names| {
            names.last_seen.retain(|_, time| now < time.plus(KEPT));
            !names.last_seen.is_empty()
        });
    }
}
