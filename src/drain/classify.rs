//! What a drain does with each pod, and why.

use std::fmt;

use super::pod_rule::{self, Handling, PodRule};
use crate::cluster::{Pod, PodName, Selector};

/// The priority of `system-cluster-critical`; `system-node-critical` is above it.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub own_pod: Option<OwnPod>,
    /// Leave pods whose emptyDir data an eviction would destroy.
    pub protect_empty_dir: bool,
    /// Even an advisory evicts them.
    pub delete_local_data: bool,
    /// Leave pods that no controller would replace.
    pub protect_unmanaged: bool,
    /// Other pods are no concern of the drain's.
    pub only: Selector,
    pub pod_rules: Vec<PodRule>,
    /// Leave pods that tolerate the taint with this key.
    pub skip_tolerating: Option<String>,
    /// The key of the taint that stands in for the cordon.
    pub cordon_taint: Option<String>,
}

#[derive(Clone, Debug)]
pub struct OwnPod {
    /// Without one, the name matches in any namespace.
    pub namespace: Option<String>,
    pub name: String,
    /// Evict it after all the others, since its replacement can carry on from another node.
    pub leaves_last: bool,
}

impl OwnPod {
    fn is(&self, pod: &PodName) -> bool {
        self.name == pod.name
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub treatment: Treatment,
    pub reason: Reason,
    pub handling: Handling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Evict,
    /// It is leaving already.
    Await,
    /// It belongs on the node to the end.
    Skip,
    /// It should leave, but the settings forbid evicting it.
    Protect,
    /// It stays for as long as the machine may.
    Spare,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    OwnPod,
    Mirror,
    DaemonSet,
    /// Its annotation, or a pod rule, says to skip it.
    Rule,
    ToleratesTaint,
    Terminating,
    Finished,
    EmptyDir,
    Unmanaged,
    Managed,
    RunningJob,
    /// An annotation asks Karpenter or the cluster autoscaler to leave it alone.
    DoNotDisrupt,
    UnknownRule,
    /// It replaced an evicted pod in spite of the cordon, as its own replacement would.
    ToleratesCordon,
}

/// Pods leave in this order, so that storage and network agents outlast the pods that use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    Ordinary,
    Last,
    Critical,
    OwnPod,
}

pub fn classify(pod: &Pod, rules: &Rules) -> Verdict {
    let of_daemon_set =
        pod.controller.as_ref().is_some_and(|controller| controller.kind == "DaemonSet");
    let own = rules.own_pod.as_ref().filter(|own| own.is(&pod.name));
    let (handling, understood) = pod_rule::handling(pod, &rules.pod_rules)
        .map_or((Handling::default(), false), |handling| (handling, true));
    let (treatment, reason) = if own.is_some_and(|own| !own.leaves_last) {
        (Treatment::Skip, Reason::OwnPod)
    } else if pod.mirror {
        (Treatment::Skip, Reason::Mirror)
    } else if of_daemon_set {
        (Treatment::Skip, Reason::DaemonSet)
    } else if handling.skip {
        (Treatment::Skip, Reason::Rule)
    } else if rules.skip_tolerating.as_ref().is_some_and(|key| pod.tolerates(key)) {
        (Treatment::Skip, Reason::ToleratesTaint)
    } else if pod.gone_by.is_some() {
        (Treatment::Await, Reason::Terminating)
    } else if own.is_some() {
        (Treatment::Evict, Reason::OwnPod)
    } else if pod.is_finished() {
        (Treatment::Evict, Reason::Finished)
    } else if pod.controller.is_none() && rules.protect_unmanaged {
        (Treatment::Protect, Reason::Unmanaged)
    } else if pod.has_empty_dir {
        (
            if rules.protect_empty_dir { Treatment::Protect } else { Treatment::Evict },
            Reason::EmptyDir,
        )
    } else if !understood {
        (Treatment::Evict, Reason::UnknownRule)
    } else if pod.controller.is_none() {
        (Treatment::Evict, Reason::Unmanaged)
    } else {
        (Treatment::Evict, Reason::Managed)
    };
    Verdict { treatment, reason, handling }
}

/// The verdict when the machine may never go, so that nothing may be lost for its sake.
pub fn spare(pod: &Pod, verdict: Verdict, rules: &Rules) -> Verdict {
    // A pod that is waited for is not stopped until it has finished or its time is up.
    let is_at_risk = verdict.treatment == Treatment::Evict
        && !matches!(verdict.reason, Reason::OwnPod | Reason::Finished)
        && !verdict.handling.wait;
    let reason = match (pod.safe_to_evict, &pod.controller) {
        _ if !is_at_risk => return verdict,
        (Some(true), _) => return verdict,
        (Some(false), _) => Reason::DoNotDisrupt,
        (None, None) => Reason::Unmanaged,
        (None, Some(controller)) if controller.kind == "Job" => Reason::RunningJob,
        _ if pod.has_local_data && !rules.delete_local_data => Reason::EmptyDir,
        _ => return verdict,
    };
    Verdict { treatment: Treatment::Spare, reason, ..verdict }
}

pub fn wave(pod: &Pod, verdict: Verdict) -> Wave {
    if verdict.reason == Reason::OwnPod {
        Wave::OwnPod
    } else if pod.priority >= SYSTEM_CRITICAL {
        Wave::Critical
    } else if verdict.handling.last {
        Wave::Last
    } else {
        Wave::Ordinary
    }
}

impl fmt::Display for Treatment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Evict => "evict",
            Self::Await => "wait",
            Self::Skip => "skip",
            Self::Protect => "protect",
            Self::Spare => "spare",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OwnPod => "Lifeboat's own pod",
            Self::Mirror => "mirror pod",
            Self::DaemonSet => "DaemonSet pod",
            Self::Rule => "a rule says to skip it",
            Self::ToleratesTaint => "tolerates the taint that marks pods to leave alone",
            Self::UnknownRule => "its lifeboat/drain annotation is not understood",
            Self::Terminating => "already terminating",
            Self::Finished => "finished",
            Self::EmptyDir => "has emptyDir data",
            Self::Unmanaged => "unmanaged, so nothing will replace it",
            Self::Managed => "its controller will replace it",
            Self::RunningJob => "its Job has not finished",
            Self::DoNotDisrupt => "annotated as not safe to evict",
            Self::ToleratesCordon => "tolerates the cordon, and came back",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;
    use crate::cluster::{Owner, PodPhase};

    #[test]
    fn each_kind_of_pod_has_its_verdict() {
        use {Reason::*, Treatment::*};
        let pod = || Pod::example("web");
        let daemon = || Pod {
            controller: Some(Owner { kind: "DaemonSet".into(), name: "d".into() }),
            ..pod()
        };
        let scratch = || Pod { has_empty_dir: true, ..pod() };
        let own_pod =
            Some(super::OwnPod { namespace: None, name: "lifeboat".into(), leaves_last: false });
        for (pod, protect_empty_dir, treatment, reason) in [
            (pod(), true, Evict, Managed),
            (Pod::example("lifeboat"), false, Skip, OwnPod),
            (Pod { mirror: true, controller: None, ..pod() }, false, Skip, Mirror),
            (daemon(), false, Skip, DaemonSet),
            (Pod { has_empty_dir: true, gone_by: Some(at(0)), ..daemon() }, true, Skip, DaemonSet),
            (Pod { gone_by: Some(at(0)), ..scratch() }, true, Await, Terminating),
            (Pod { phase: PodPhase::Succeeded, ..scratch() }, true, Evict, Finished),
            (Pod { phase: PodPhase::Failed, controller: None, ..pod() }, false, Evict, Finished),
            (scratch(), false, Evict, EmptyDir),
            (scratch(), true, Protect, EmptyDir),
            (Pod { controller: None, ..pod() }, true, Evict, Unmanaged),
        ] {
            let rules = Rules { own_pod: own_pod.clone(), protect_empty_dir, ..Rules::default() };
            assert_eq!(
                classify(&pod, &rules),
                Verdict { treatment, reason, handling: Handling::default() },
                "{pod:?}"
            );
        }
    }

    #[test]
    fn an_annotation_beats_the_rules_and_the_first_rule_wins() {
        let rule = |namespace: Option<&str>, selector: &str, words: &str| PodRule {
            namespace: namespace.map(Into::into),
            selector: selector.parse().unwrap(),
            handling: words.parse().unwrap(),
        };
        let pod_rules = vec![
            rule(Some("other"), "", "skip"),
            rule(None, "app=db", "last, evict-only"),
            rule(None, "app in (db,agent)", "skip"),
        ];
        let rules = Rules { pod_rules, skip_tolerating: Some("stay".into()), ..Rules::default() };
        let annotated =
            |text: &str| Pod { drain_annotation: Some(text.into()), ..Pod::example("agent") };
        for (pod, reason, words) in [
            (Pod::example("db"), Reason::Managed, "last,evict-only"),
            (Pod::example("agent"), Reason::Rule, "skip"),
            (annotated("Wait"), Reason::Managed, "wait"),
            (annotated("never"), Reason::UnknownRule, ""),
            (
                Pod { tolerated: vec!["stay".into()], ..Pod::example("web") },
                Reason::ToleratesTaint,
                "",
            ),
        ] {
            let verdict = classify(&pod, &rules);
            assert_eq!((verdict.reason, &*verdict.handling.to_string()), (reason, words));
        }
    }

    #[test]
    fn a_namesake_in_another_namespace_is_not_our_own_pod() {
        let own_pod = Some(OwnPod {
            namespace: Some("kube-system".into()),
            name: "lifeboat".into(),
            leaves_last: false,
        });
        let verdict = classify(&Pod::example("lifeboat"), &Rules { own_pod, ..Rules::default() });
        assert_eq!(verdict.treatment, Treatment::Evict);
    }
}
