//! The parts of a PodDisruptionBudget that say whom it covers and whether one may leave.

use kube::core::Expression;

use super::{Pod, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub version: Version,
    /// An empty selector covers the namespace; a missing one covers nothing.
    pub selector: Option<Vec<Expression>>,
    /// The status describes an older spec, so the Eviction API refuses for now.
    pub stale: bool,
    pub allowed: i32,
    /// Pods that are ready, that must stay ready, and that would exist at full strength.
    pub healthy: i32,
    pub desired: i32,
    pub expected: i32,
    /// Evictions that were granted and that the controller has yet to see.
    pub pending: usize,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub frees_unready: bool,
    /// The spec allows no disruption at any scale: `maxUnavailable: 0` or `minAvailable: 100%`.
    pub forbids_all: bool,
    /// The controller cannot count the pods, and allows nothing until it can.
    pub sync_failed: bool,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.name.namespace
            && self.selector.as_ref().is_some_and(|selector| pod.labels.satisfy(selector))
    }

    /// A budget over the example pods of `app`.
    #[cfg(test)]
    pub fn example(app: &str, allowed: i32) -> Self {
        Self {
            namespace: "shop".into(),
            name: app.into(),
            version: 1,
            selector: Some(vec![Expression::Equal("app".into(), app.into())]),
            allowed,
            ..Self::default()
        }
    }
}
