//! The series of aws-node-termination-handler, for its users' dashboards and alerts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, add};
use crate::model::{Channel, HookOutcome, Progress, Subject};
use crate::report::notification::{Moment, Notification, Outcome};
use crate::util::outage::Dependency;

const SCOPE: [(&str, &str); 2] =
    [("otel_scope_name", "aws.node.termination.handler"), ("otel_scope_version", "")];

pub struct Nth {
    actions: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    tagged_instances: Gauge,
    tagged_nodes: Gauge,
}

impl Nth {
    pub fn new(registry: &mut Registry) -> Self {
        let scope = SCOPE.into_iter().map(|(name, value)| (name.into(), value.into()));
        let registry = registry.sub_registry_with_labels(scope);
        let nth = Self {
            actions: add(registry, "actions", "Steps taken on nodes"),
            errors: add(registry, "events_error", "Failed polls of IMDS or the queue"),
            tagged_instances: add(
                registry,
                "nth_tagged_instances",
                "Instances with the managed tag",
            ),
            tagged_nodes: add(
                registry,
                "nth_tagged_nodes",
                "Nodes whose instance has the managed tag",
            ),
        };
        // As in NTH, each counter has one bare series, and the others appear as they are counted.
        nth.actions.get_or_create_owned(&Labels::new());
        nth.errors.get_or_create_owned(&Labels::new());
        nth
    }

    pub fn hear(&self, subject: Subject<'_>, progress: &Progress) {
        match progress {
            Progress::Draining { cordoned: true } => self.count("pre-drain", true),
            Progress::MarkingFailed(_) if subject.decision.is_some() => {
                self.count("pre-drain", false)
            }
            Progress::MarkingFailed(_) => self.count("uncordon", false),
            Progress::Marked { removed, .. } if removed.cordon => self.count("uncordon", true),
            // A launch hook belongs to no case.
            Progress::Hook { outcome, .. } if subject.decision.is_some() => {
                self.count("post-drain", *outcome != HookOutcome::Expired);
            }
            Progress::Census { instances, nodes } => self.set_tagged(*instances, *nodes),
            _ => {}
        }
    }

    pub fn tell(&self, notification: &Notification) {
        match (notification.moment, notification.outcome) {
            (Moment::Finished, Outcome::Cordoned) => {
                self.count("pre-drain", true);
                self.count("cordon", true);
            }
            (Moment::Finished, _) => self.count("cordon-and-drain", true),
            (Moment::Failed, _) => return self.count("cordon-and-drain", false),
            _ => return,
        }
        if notification.event.source == Channel::Queue && notification.event.hook.is_none() {
            self.count("post-drain", true);
        }
    }

    pub fn set_tagged(&self, instances: usize, nodes: usize) {
        self.tagged_instances.set(instances as i64);
        self.tagged_nodes.set(nodes as i64);
    }

    pub fn set_failures(&self, failures: &BTreeMap<Dependency, u64>) {
        for (dependency, count) in failures {
            let Some(monitor) = dependency.monitor else { continue };
            let errors = self.errors.get_or_create(&vec![("event_error_where", monitor)]);
            errors.inner().store(*count, Ordering::Relaxed);
        }
    }

    fn count(&self, action: &'static str, succeeded: bool) {
        let status = if succeeded { "success" } else { "error" };
        self.actions.get_or_create(&vec![("node_action", action), ("node_status", status)]).inc();
    }
}
