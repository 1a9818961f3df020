//! The plan for scripts. These names are released API: add to them, and change none.

use serde::{Serialize, Serializer};

use super::Estimate;
use crate::drain::plan::{NodePlan, Outcome, PodPlan, Risk, Workload, WorkloadAtRisk};

pub fn render(estimate: &Estimate) -> serde_json::Result<String> {
    let Estimate { plan, options, config, warnings } = estimate;
    let document = Document {
        estimate: true,
        made_at: format!("{:.0}", plan.made_at),
        options: Options {
            deadline_seconds: options.deadline.as_secs(),
            config: config.as_deref(),
            last_call: options.last_call,
            delete_local_data: !options.rules.protect_empty_dir,
            grace_period_seconds: options.grace,
            pod_rules: options.rules.pod_rules.len(),
            skip_tolerating: options.rules.skip_tolerating.as_deref(),
            ignored_risks: options.ignored.iter().map(|kind| kind.code()).collect(),
        },
        warnings,
        at_risk: plan.is_at_risk(),
        ranking: Ranking {
            nodes: plan.nodes_at_risk().iter().map(|(node, _)| node.name).collect(),
            workloads: plan.workloads_at_risk().iter().map(RankedWorkload::new).collect(),
        },
        nodes: &plan.nodes,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    estimate: bool,
    made_at: String,
    options: Options<'a>,
    warnings: &'a [String],
    at_risk: bool,
    ranking: Ranking<'a>,
    #[serde(serialize_with = "one_by_one")]
    nodes: &'a [NodePlan<'a>],
}

/// Spares a large cluster a second copy of its plan.
fn one_by_one<S: Serializer>(nodes: &[NodePlan], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(nodes.iter().map(Node::new))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Options<'a> {
    deadline_seconds: u64,
    config: Option<&'a str>,
    last_call: bool,
    delete_local_data: bool,
    grace_period_seconds: Option<u32>,
    pod_rules: usize,
    skip_tolerating: Option<&'a str>,
    ignored_risks: Vec<&'static str>,
}

#[derive(Serialize)]
struct Ranking<'a> {
    nodes: Vec<&'a str>,
    workloads: Vec<RankedWorkload<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RankedWorkload<'a> {
    namespace: &'a str,
    kind: &'a str,
    name: &'a str,
    risks: Vec<&'static str>,
    pods_at_risk: usize,
    nodes: Vec<&'a str>,
}

impl<'a> RankedWorkload<'a> {
    fn new(ranked: &WorkloadAtRisk<'a>) -> Self {
        let Workload { namespace, kind, name } = ranked.workload;
        Self {
            namespace,
            kind,
            name,
            risks: ranked.exposure.codes(),
            pods_at_risk: ranked.exposure.pods.len(),
            nodes: ranked.nodes.iter().copied().collect(),
        }
    }
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    summary: Summary,
    risks: Vec<NodeRisk<'a>>,
    pods: Vec<Pod<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    at_risk: bool,
    pods: usize,
    evict: usize,
    skip: usize,
    may_block: usize,
    pods_at_risk: usize,
}

impl<'a> Node<'a> {
    fn new(node: &'a NodePlan) -> Self {
        Self {
            name: node.name,
            summary: Summary {
                at_risk: !node.risks.is_empty(),
                pods: node.pods.len(),
                evict: node.count(Outcome::Evict),
                skip: node.count(Outcome::Skip),
                may_block: node.count(Outcome::MayBlock),
                pods_at_risk: node.exposure().pods.len(),
            },
            risks: node.risks.iter().map(NodeRisk::new).collect(),
            pods: node.pods.iter().map(Pod::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct NodeRisk<'a> {
    code: &'static str,
    message: &'a str,
    pods: Vec<String>,
    budgets: Vec<String>,
}

impl<'a> NodeRisk<'a> {
    fn new(risk: &'a Risk) -> Self {
        Self {
            code: risk.kind.code(),
            message: &risk.message,
            pods: risk.pods.iter().map(|pod| pod.name.to_string()).collect(),
            budgets: risk
                .budgets
                .iter()
                .map(|it| format!("{}/{}", it.namespace, it.name))
                .collect(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pod<'a> {
    namespace: &'a str,
    name: &'a str,
    outcome: &'static str,
    reason: &'static str,
    message: String,
    skip: Option<&'static str>,
    budgets: Option<Vec<&'a str>>,
    budget_ruling: Option<&'static str>,
    loses_empty_dir: bool,
    grace_period_seconds: u64,
    rules: Vec<&'static str>,
    workload: Owner<'a>,
}

#[derive(Serialize)]
struct Owner<'a> {
    kind: &'a str,
    name: &'a str,
}

impl<'a> Pod<'a> {
    fn new(planned: &'a PodPlan) -> Self {
        let (reason, message) = planned.reason();
        let Workload { kind, name, .. } = Workload::of(planned.pod);
        let skip = if planned.is_protected() { "protective" } else { "normal" };
        let budgets = planned.budgets.iter().map(|budget| budget.name.as_str());
        Self {
            namespace: &planned.pod.name.namespace,
            name: &planned.pod.name.name,
            outcome: planned.outcome().code(),
            reason,
            message,
            skip: (planned.outcome() == Outcome::Skip).then_some(skip),
            budgets: planned.checked.then(|| budgets.collect()),
            budget_ruling: planned.ruling.map(|ruling| ruling.code()),
            loses_empty_dir: planned.loses_empty_dir(),
            grace_period_seconds: planned.grace,
            rules: planned.rules(),
            workload: Owner { kind, name },
        }
    }
}
