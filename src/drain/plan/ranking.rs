//! Orders the nodes and workloads at risk: by their gravest risk, then by pods at risk, then by name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::risks::RiskKind;
use super::workload::Workload;
use super::{NodePlan, Plan};
use crate::model::{Pod, PodName};

/// The risks to one node or workload, taken together.
#[derive(Debug, Default)]
pub struct Exposure<'a> {
    pub kinds: BTreeSet<RiskKind>,
    pub pods: BTreeSet<&'a PodName>,
}

#[derive(Debug)]
pub struct WorkloadAtRisk<'a> {
    pub workload: Workload<'a>,
    pub exposure: Exposure<'a>,
    pub nodes: BTreeSet<&'a str>,
}

impl<'a> Exposure<'a> {
    fn add(&mut self, kind: RiskKind, pod: &'a Pod) {
        self.kinds.insert(kind);
        self.pods.insert(&pod.name);
    }

    fn rank(&self) -> (Option<RiskKind>, Reverse<usize>) {
        (self.kinds.first().copied(), Reverse(self.pods.len()))
    }

    pub fn codes(&self) -> Vec<&'static str> {
        self.kinds.iter().map(|kind| kind.code()).collect()
    }
}

impl<'a> NodePlan<'a> {
    fn pods_at_risk(&self) -> impl Iterator<Item = (RiskKind, &'a Pod)> {
        self.risks.iter().flat_map(|risk| risk.pods.iter().map(|pod| (risk.kind, *pod)))
    }

    pub fn exposure(&self) -> Exposure<'a> {
        let mut exposure = Exposure::default();
        self.pods_at_risk().for_each(|(kind, pod)| exposure.add(kind, pod));
        exposure
    }
}

impl<'a> Plan<'a> {
    pub fn is_at_risk(&self) -> bool {
        self.nodes.iter().any(|node| !node.risks.is_empty())
    }

    pub fn nodes_at_risk(&self) -> Vec<(&NodePlan<'a>, Exposure<'a>)> {
        let at_risk = self.nodes.iter().filter(|node| !node.risks.is_empty());
        let mut ranked: Vec<_> = at_risk.map(|node| (node, node.exposure())).collect();
        ranked.sort_by_key(|(_, exposure)| exposure.rank());
        ranked
    }

    pub fn workloads_at_risk(&self) -> Vec<WorkloadAtRisk<'a>> {
        let mut workloads = BTreeMap::new();
        for (kind, pod) in self.nodes.iter().flat_map(NodePlan::pods_at_risk) {
            let workload = Workload::of(pod);
            let entry = workloads.entry(workload).or_insert_with(|| WorkloadAtRisk {
                workload,
                exposure: Exposure::default(),
                nodes: BTreeSet::new(),
            });
            entry.exposure.add(kind, pod);
            entry.nodes.insert(&pod.node);
        }
        let mut ranked: Vec<_> = workloads.into_values().collect();
        ranked.sort_by_key(|it| it.exposure.rank());
        ranked
    }
}
