//! Which hooks each Auto Scaling group has: as described, or failing that as their messages show.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;

use super::hook::Lifecycle;
use super::hook_owner::{Group, is_of_eks};
use crate::aws::{LifecycleHook, Transition};
use crate::util::clock::Saturating;

/// One call serves all the instances of a scale-in.
const DESCRIPTION_KEPT: Duration = Duration::from_secs(60);
/// A hook that was renamed stops counting as two.
const NAME_KEPT: Duration = Duration::from_hours(3);
/// The messages of one instance's hooks are sent together, and arrive in any order.
pub const SECOND_NAME_WAIT: Duration = Duration::from_secs(3);

/// Nothing if IAM forbids it.
pub type Description = Option<Arc<[LifecycleHook]>>;

struct Names {
    since: Timestamp,
    /// The latest two, with when each last came.
    last_seen: BTreeMap<String, Timestamp>,
}

#[derive(Default)]
pub struct GroupHooks {
    /// With the time of the answer. Nothing while the call is under way.
    described: HashMap<String, Option<(Description, Timestamp)>>,
    calls: JoinSet<(String, Description)>,
    names: HashMap<(String, Transition), Names>,
}

impl GroupHooks {
    /// A recent description that has this hook. Without one, a call is made.
    pub fn describe(
        &mut self,
        lifecycle: &Arc<Lifecycle>,
        group: &str,
        hook: &str,
        now: Timestamp,
    ) -> Option<Description> {
        match self.described.get(group) {
            Some(None) => return None,
            Some(Some((hooks, time)))
                if now < time.plus(DESCRIPTION_KEPT)
                    && hooks.as_ref().is_none_or(|all| all.iter().any(|it| it.name == hook)) =>
            {
                return Some(hooks.clone());
            }
            _ => {}
        }
        let (lifecycle, group) = (lifecycle.clone(), group.to_owned());
        self.described.insert(group.clone(), None);
        self.calls.spawn(async move {
            let hooks = lifecycle.describe(&group).await;
            (group, hooks)
        });
        None
    }

    /// Safe to cancel.
    pub async fn next(&mut self, now: impl Fn() -> Timestamp) -> (String, Description) {
        let Some(Ok((group, hooks))) = self.calls.join_next().await else {
            return std::future::pending().await;
        };
        self.described.insert(group.clone(), Some((hooks.clone(), now())));
        (group, hooks)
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
            Some(names) if now < names.since.plus(SECOND_NAME_WAIT) => Group::Unknown,
            _ => Group::OneNameSeen,
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.described.len() + self.names.len()
    }

    pub fn sweep(&mut self, now: Timestamp) {
        let is_recent = |(_, time): &(_, Timestamp)| now < time.plus(DESCRIPTION_KEPT);
        self.described.retain(|_, answer| answer.as_ref().is_none_or(is_recent));
        self.names.retain(|_, names| {
            names.last_seen.retain(|_, time| now < time.plus(NAME_KEPT));
            !names.last_seen.is_empty()
        });
    }
}
