//! Orders the nodes and workloads at risk: by their gravest risk, then by pods at risk, then by name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use super::risks::RiskKind;
use super::workload::Workload;
use super::{NodePlan, Plan};
use crate::model::PodName;

#[derive(Debug, Serialize)]
pub struct WorkloadAtRisk<'a> {
    pub namespace: &'a str,
    #[serde(flatten)]
    pub workload: Workload<'a>,
    pub risks: BTreeSet<RiskKind>,
    #[serde(rename = "podsAtRisk", serialize_with = "how_many")]
    pub pods: BTreeSet<&'a PodName>,
    pub nodes: BTreeSet<&'a str>,
}

fn how_many<S: Serializer>(pods: &BTreeSet<&PodName>, out: S) -> Result<S::Ok, S::Error> {
    pods.len().serialize(out)
}

impl<'a> Plan<'a> {
    pub fn is_at_risk(&self) -> bool {
        self.nodes.iter().any(|node| node.summary.at_risk)
    }

    pub fn nodes_at_risk(&self) -> Vec<&NodePlan<'a>> {
        let mut ranked: Vec<_> = self.nodes.iter().filter(|node| node.summary.at_risk).collect();
        let gravest = |node: &NodePlan| node.risks.first().map(|risk| risk.kind);
        ranked.sort_by_key(|node| (gravest(node), Reverse(node.summary.pods_at_risk)));
        ranked
    }

    pub fn workloads_at_risk(&self) -> Vec<WorkloadAtRisk<'a>> {
        let mut workloads = BTreeMap::new();
        for risk in self.nodes.iter().flat_map(|node| &node.risks) {
            for &pod in &risk.pods {
                let workload = Workload::of(pod);
                let entry = workloads.entry(workload).or_insert_with(|| WorkloadAtRisk {
                    namespace: workload.namespace,
                    workload,
                    risks: BTreeSet::new(),
                    pods: BTreeSet::new(),
                    nodes: BTreeSet::new(),
                });
                entry.risks.insert(risk.kind);
                entry.pods.insert(&pod.name);
                entry.nodes.insert(pod.node.as_str());
            }
        }
        let mut ranked: Vec<_> = workloads.into_values().collect();
        ranked.sort_by_key(|it| (it.risks.first().copied(), Reverse(it.pods.len())));
        ranked
    }
}
