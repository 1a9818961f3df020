//! Decides whether a lifecycle hook is Lifeboat's to keep alive and complete.

use crate::aws::{LifecycleHook, Transition};

/// What the CloudFormation and Terraform templates call their hooks.
const TEMPLATE_NAMES: [&str; 2] = ["lifeboat-terminate", "lifeboat-launch"];
/// EKS drains a managed node group by these, and completes them itself.
const EKS_NAMES: [&str; 2] = ["Terminate-LC-Hook", "Launch-LC-Hook"];

pub fn is_of_eks(name: &str) -> bool {
    EKS_NAMES.contains(&name)
}

#[derive(Clone, Debug, Default)]
pub struct HookOwner {
    /// If there are any, nothing else counts.
    names: Vec<String>,
    /// `:ACCOUNT:NAME`, as our queue's ARN ends.
    queue_arn_end: String,
}

/// What a message says of its hook.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub transition: Transition,
    pub into_warm_pool: bool,
    /// It came straight from Auto Scaling, or through SNS.
    pub direct: bool,
}

/// What is known of the other hooks of its group.
#[derive(Clone, Copy, Debug)]
pub enum Group<'a> {
    Unknown,
    Described(&'a [LifecycleHook]),
    /// IAM forbids describing them, and only this name has come for this transition.
    OneNameSeen,
    SeveralNamesSeen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whose {
    Undecided,
    Ours,
    /// With the reason.
    Foreign(&'static str),
}

impl HookOwner {
    pub fn new(names: Vec<String>, queue_url: &str) -> Self {
        let mut path = queue_url.trim_end_matches('/').rsplit('/');
        let (name, account) = (path.next().unwrap_or_default(), path.next().unwrap_or_default());
        Self { names, queue_arn_end: format!(":{account}:{name}") }
    }

    pub fn judge(&self, name: &str, arrival: Arrival, group: Group) -> Whose {
        match group {
            _ if self.names.iter().any(|ours| ours == name) => Whose::Ours,
            _ if !self.names.is_empty() => Whose::Foreign("LIFECYCLE_HOOK_NAMES does not name it"),
            _ if is_of_eks(name) => Whose::Foreign("it is EKS's own"),
            _ if TEMPLATE_NAMES.contains(&name) => Whose::Ours,
            // No Node will show that the instance is ready, so another program must be preparing it.
            _ if arrival.into_warm_pool => Whose::Foreign("it is a launch into a warm pool"),
            _ if arrival.direct => Whose::Ours,
            Group::Unknown => Whose::Undecided,
            Group::Described(hooks) => self.judge_among(name, arrival.transition, hooks),
            Group::OneNameSeen => Whose::Ours,
            Group::SeveralNamesSeen => Whose::Foreign("its group has several such hooks"),
        }
    }

    fn judge_among(&self, name: &str, transition: Transition, hooks: &[LifecycleHook]) -> Whose {
        let alike =
            || hooks.iter().filter(|it| it.transition == transition && !is_of_eks(&it.name));
        let Some(hook) = alike().find(|hook| hook.name == name) else {
            return Whose::Foreign("its group has no such hook");
        };
        match &hook.target {
            Some(arn) if arn.contains(":sqs:") && arn.ends_with(&self.queue_arn_end) => Whose::Ours,
            Some(_) => Whose::Foreign("it notifies another target"),
            None if alike().count() > 1 => Whose::Foreign("its group has several such hooks"),
            None => Whose::Ours,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: &str = "https://sqs.us-east-1.amazonaws.com/123456789012/lifeboat";
    const BY_RULE: Arrival =
        Arrival { transition: Transition::Terminating, into_warm_pool: false, direct: false };

    fn hook(name: &str, target: Option<&str>) -> LifecycleHook {
        let target = target.map(|end| format!("arn:aws:{end}"));
        LifecycleHook { name: name.into(), transition: BY_RULE.transition, target, timeouts: None }
    }

    #[test]
    fn a_described_hook_is_ours_if_it_is_alone_or_notifies_our_queue() {
        let launch = LifecycleHook { transition: Transition::Launching, ..hook("join", None) };
        let to = |end| hook("drain", Some(end));
        for (hooks, is_ours) in [
            (vec![hook("drain", None), launch, hook("Terminate-LC-Hook", None)], true),
            (vec![hook("drain", None), hook("backup", None)], false),
            (vec![to("sqs:us-east-1:123456789012:lifeboat"), hook("backup", None)], true),
            (vec![to("sqs:us-east-1:123456789012:not-lifeboat")], false),
            (vec![to("sns:us-east-1:123456789012:lifeboat")], false),
            (vec![hook("backup", None)], false),
        ] {
            let whose =
                HookOwner::new(vec![], QUEUE).judge("drain", BY_RULE, Group::Described(&hooks));
            assert_eq!(whose == Whose::Ours, is_ours, "{hooks:?}");
        }
    }

    #[test]
    fn a_name_or_the_way_that_it_came_decides_without_asking() {
        let direct = Arrival { direct: true, ..BY_RULE };
        let warming = Arrival { into_warm_pool: true, ..direct };
        for (names, name, arrival, is_ours) in [
            ("", "lifeboat-terminate", BY_RULE, true),
            ("", "drain", direct, true),
            ("", "Terminate-LC-Hook", direct, false),
            ("", "bootstrap", warming, false),
            ("", "lifeboat-launch", warming, true),
            ("a b", "b", warming, true),
            ("a b", "lifeboat-terminate", direct, false),
        ] {
            let owner = HookOwner::new(names.split_whitespace().map(Into::into).collect(), QUEUE);
            let whose = owner.judge(name, arrival, Group::Unknown);
            assert_ne!(whose, Whose::Undecided, "{name}");
            assert_eq!(whose == Whose::Ours, is_ours, "{names:?} {name}");
        }
    }
}
