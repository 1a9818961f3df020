//! What a drain would do to some nodes, and what would go wrong. Nothing here does I/O.

mod budgets;
mod ranking;
mod risks;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use budgets::Budgets;
pub use budgets::{Ruling, Unchecked};
pub use ranking::WorkloadAtRisk;
pub use risks::{Risk, RiskKind};
pub use workload::{Workload, is_replica};

use crate::drain::{self, Rules};
use crate::model::{Budget, Pod, Reason, Treatment, Verdict};
use crate::util::clock::Saturating;

/// The cluster as it was read.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub nodes: Vec<String>,
    /// Those on the nodes, and at least every replica of theirs elsewhere.
    pub pods: Vec<Pod>,
    pub budgets: Vec<Budget>,
    pub unchecked: Unchecked,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub rules: Rules,
    /// Seconds that replace each pod's own grace period.
    pub grace: Option<u32>,
    /// The time from the notice to the machine's end.
    pub deadline: Duration,
    /// Held pods are deleted, and grace periods shortened, to meet the deadline.
    pub last_call: bool,
    pub ignored: Vec<RiskKind>,
}

#[derive(Debug)]
pub struct Plan<'a> {
    pub made_at: Timestamp,
    /// By name.
    pub nodes: Vec<NodePlan<'a>>,
}

#[derive(Debug)]
pub struct NodePlan<'a> {
    pub name: &'a str,
    /// By namespace and name.
    pub pods: Vec<PodPlan<'a>>,
    /// The gravest first.
    pub risks: Vec<Risk<'a>>,
    pub has_ignored_risks: bool,
}

#[derive(Debug)]
pub struct PodPlan<'a> {
    pub pod: &'a Pod,
    pub verdict: Verdict,
    /// Nothing for a pod that stays.
    pub ruling: Option<Ruling>,
    pub budgets: Vec<&'a Budget>,
    /// Whether the budgets of its namespace could be listed.
    pub checked: bool,
    /// The seconds that it would ask for, or has left if it is terminating.
    pub grace: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Evict,
    Skip,
    MayBlock,
}

impl Outcome {
    pub fn code(self) -> &'static str {
        match self {
            Self::Evict => "evict",
            Self::Skip => "skip",
            Self::MayBlock => "may-block",
        }
    }
}

pub fn plan<'a>(snapshot: &'a Snapshot, options: &Options, now: Timestamp) -> Plan<'a> {
    let budgets = Budgets::new(&snapshot.budgets, &snapshot.unchecked);
    let census = workload::census(&snapshot.pods);
    let mut nodes: BTreeMap<&str, Vec<PodPlan>> =
        snapshot.nodes.iter().map(|name| (name.as_str(), Vec::new())).collect();
    for pod in &snapshot.pods {
        if let Some(pods) = nodes.get_mut(pod.node.as_str()) {
            pods.push(PodPlan::new(pod, &budgets, options, now));
        }
    }
    let nodes = nodes.into_iter().map(|(name, mut pods)| {
        pods.sort_by_key(|it| &it.pod.name);
        let found = risks::find(&pods, &census, options).into_iter();
        let (ignored, risks) =
            found.partition::<Vec<_>, _>(|it| options.ignored.contains(&it.kind));
        NodePlan { name, pods, risks, has_ignored_risks: !ignored.is_empty() }
    });
    Plan { made_at: now, nodes: nodes.collect() }
}

impl<'a> PodPlan<'a> {
    fn new(pod: &'a Pod, budgets: &Budgets<'a>, options: &Options, now: Timestamp) -> Self {
        let verdict = drain::classify(pod, &options.rules);
        let checked = budgets.are_known_for(pod);
        let (ruling, budgets) = budgets.judge(pod);
        let leaves = matches!(verdict.treatment, Treatment::Evict | Treatment::Await);
        let grace = match pod.gone_by {
            Some(end) => now.left_until(end).as_secs(),
            None if pod.is_finished() => 0,
            None => options.grace.unwrap_or(pod.grace).into(),
        };
        Self { pod, verdict, ruling: leaves.then_some(ruling), budgets, checked, grace }
    }

    pub fn outcome(&self) -> Outcome {
        match self.ruling {
            None => Outcome::Skip,
            Some(ruling) if ruling.blocks() => Outcome::MayBlock,
            Some(_) => Outcome::Evict,
        }
    }

    /// The stable code of what decides its outcome, and the same in words.
    pub fn reason(&self) -> (&'static str, String) {
        match self.ruling.filter(|ruling| ruling.blocks()) {
            Some(ruling) => (ruling.code(), ruling.to_string()),
            None => (reason_code(self.verdict.reason), self.verdict.reason.to_string()),
        }
    }

    /// It should leave, and is skipped only to keep it from harm.
    pub fn is_protected(&self) -> bool {
        self.verdict.treatment == Treatment::Protect
    }

    /// The pod rules that shape its leaving.
    pub fn rules(&self) -> Vec<&'static str> {
        let handling = self.verdict.handling;
        let rules =
            [(handling.wait, "wait"), (handling.last, "last"), (handling.evict_only, "evict-only")];
        let apply = |(set, name): (bool, _)| (set && self.ruling.is_some()).then_some(name);
        rules.into_iter().filter_map(apply).collect()
    }

    pub fn loses_empty_dir(&self) -> bool {
        self.pod.has_empty_dir && self.outcome() != Outcome::Skip
    }
}

impl NodePlan<'_> {
    pub fn count(&self, outcome: Outcome) -> usize {
        self.pods.iter().filter(|pod| pod.outcome() == outcome).count()
    }
}

/// These are released API.
fn reason_code(reason: Reason) -> &'static str {
    match reason {
        Reason::OwnPod => "own-pod",
        Reason::Mirror => "mirror",
        Reason::DaemonSet => "daemon-set",
        Reason::Rule => "skip-rule",
        Reason::ToleratesTaint => "tolerates-taint",
        Reason::Terminating => "terminating",
        Reason::Finished => "finished",
        Reason::EmptyDir => "empty-dir",
        Reason::Unmanaged => "unmanaged",
        Reason::Managed => "managed",
        Reason::RunningJob => "running-job",
        Reason::DoNotDisrupt => "do-not-disrupt",
        Reason::UnknownRule => "unknown-rule",
        Reason::ToleratesCordon => "tolerates-cordon",
    }
}
