//! Takes the annotations of a withdrawn event off the pods that stayed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Limit, Step, Target};
use crate::k8s::{ApiError, Cluster, Freshness, Page, Scope, Watchable};
use crate::model::{Needs, Pod, PodNotice};
use crate::util::retry::Retry;

/// For the notices that were on their way when the drain stopped.
const SETTLE: Duration = Duration::from_millis(500);

pub struct RemoveNotices;

#[async_trait]
impl Step for RemoveNotices {
    fn needs(&self) -> Needs {
        Needs::rbac("", "pods/status", &["patch"]).optional("pods that stay are not annotated")
    }

    fn limit(&self, _: &Target) -> Option<Limit> {
        Some(Limit::After(
            Duration::from_hours(1),
            "pods still have the annotations of an event that is over",
        ))
    }

    async fn run(&self, cluster: &Arc<dyn Cluster>, target: &Target) {
        tokio::time::sleep(SETTLE).await;
        let scope = Scope::Node(target.node.clone().unwrap_or_default());
        let pass = async || {
            let page: Page<Pod> = cluster.list(&scope, Freshness::Latest { limit: None }).await?;
            let mut result = Ok::<_, ApiError>(());
            for pod in page.items.iter().filter(|pod| !PodNotice::is_on(None, pod)) {
                let error = cluster.tell(pod, None).await.err().filter(|it| !it.is_not_found());
                result = error.map_or(result, Err);
            }
            result
        };
        let outages = Watchable::<Pod>::outages(&**cluster);
        Retry::new(outages, "removing pods' annotations").until_ok(pass).await;
    }
}
