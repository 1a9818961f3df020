//! Each group's lifecycle hooks, and whose they are.

use super::finding::{Check, Finding};
use crate::aws::{LifecycleHook, Transition};
use crate::handler::hooks::owner::{Arrival, Group, HookOwner, Whose, is_of_eks};

pub fn judge(owner: &HookOwner, group: &str, hooks: &[LifecycleHook]) -> Finding {
    let check = Check::new("AWS", format!("hooks of {group}"));
    let whose = |hook: &LifecycleHook| {
        let arrival = Arrival { transition: hook.transition, into_warm_pool: false, direct: false };
        owner.judge(&hook.name, arrival, Group::Described(hooks))
    };
    // A message that comes through the topic shows what its description cannot.
    let may_be_ours = |hook: &LifecycleHook| {
        let arrival = Arrival { transition: hook.transition, into_warm_pool: false, direct: true };
        hook.target.as_ref().is_some_and(|arn| arn.contains(":sns:"))
            && owner.judge(&hook.name, arrival, Group::Unknown) == Whose::Ours
    };
    let describe = |hook: &LifecycleHook| {
        let when = if hook.transition == Transition::Launching { "launch" } else { "terminate" };
        let owner = match whose(hook) {
            Whose::Foreign(_) if may_be_ours(hook) => "ours if its topic feeds our queue".into(),
            Whose::Foreign(why) => format!("not ours, as {why}"),
            Whose::Ours | Whose::Undecided => "ours".into(),
        };
        format!("{} ({when}) is {owner}", hook.name)
    };
    if hooks.is_empty() {
        return check.ok("it has none");
    }
    let detail = hooks.iter().map(describe).collect::<Vec<_>>().join("; ");
    let terminating: Vec<_> = (hooks.iter())
        .filter(|hook| hook.transition == Transition::Terminating && !is_of_eks(&hook.name))
        .collect();
    if terminating.is_empty()
        || terminating.iter().any(|hook| whose(hook) == Whose::Ours || may_be_ours(hook))
    {
        return check.ok(detail);
    }
    check
        .warning(detail, "If Lifeboat is to complete one of them, name it in LIFECYCLE_HOOK_NAMES.")
}
