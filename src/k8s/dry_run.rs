//! The one place where a dry run differs: reads go through, and writes are only imagined.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use tracing::info;

use super::{ApiError, Change, Changes, Cluster, Freshness, Page, Scope, Watchable};

use crate::model::{Attachment, Budget, Claim, Node, NodePatch, Pod, Version};
use crate::util::outage::Outages;

pub struct DryRun {
    real: Arc<dyn Cluster>,
    imagined: Imagined,
}

/// The sum of the patches to each Node, laid over every view of it.
#[derive(Clone, Default)]
struct Imagined(Arc<Mutex<HashMap<String, NodePatch>>>);

impl Imagined {
    fn add(&self, name: &str, patch: &NodePatch) {
        let mut patches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let sum = patches.entry(name.into()).or_default();
        sum.unschedulable = patch.unschedulable.or(sum.unschedulable);
        sum.taints = patch.taints.clone().or(sum.taints.take());
        sum.record = patch.record.clone().or(sum.record.take());
        sum.labels.extend(patch.labels.clone());
    }

    fn over(&self, mut node: Node) -> Node {
        if let Some(patch) = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&node.name) {
            patch.apply(&mut node);
        }
        node
    }

    fn forget(&self, name: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(name);
    }
}

impl DryRun {
    pub fn new(real: Arc<dyn Cluster>) -> Self {
        Self { real, imagined: Imagined::default() }
    }
}

#[async_trait]
impl Watchable<Node> for DryRun {
    fn outages(&self) -> &Outages {
        Watchable::<Node>::outages(&*self.real)
    }

    async fn list(&self, scope: &Scope, freshness: Freshness) -> Result<Page<Node>, ApiError> {
        let page: Page<Node> = self.real.list(scope, freshness).await?;
        Ok(Page {
            items: page.items.into_iter().map(|node| self.imagined.over(node)).collect(),
            ..page
        })
    }

    async fn watch(
        &self,
        scope: &Scope,
        after: Version,
        span: Duration,
    ) -> Result<Changes<Node>, ApiError> {
        let imagined = self.imagined.clone();
        let changes: Changes<Node> = self.real.watch(scope, after, span).await?;
        let changes = changes.map_ok(move |change| match change {
            Change::Put(node, version) => Change::Put(imagined.over(node), version),
            Change::Removed(ref node, _) => {
                imagined.forget(&node.name);
                change
            }
            Change::Bookmark(_) => change,
        });
        Ok(changes.boxed())
    }
}

macro_rules! read_through {
    ($($object:ty),*) => {$(
        #[async_trait]
        impl Watchable<$object> for DryRun {
            fn outages(&self) -> &Outages {
                Watchable::<Node>::outages(self)
            }

            async fn list(&self, scope: &Scope, freshness: Freshness) -> Result<Page<$object>, ApiError> {
                self.real.list(scope, freshness).await
            }

            async fn watch(&self, scope: &Scope, after: Version, span: Duration) -> Result<Changes<$object>, ApiError> {
                self.real.watch(scope, after, span).await
            }
        }
    )*};
}

read_through!(Pod, Budget, Attachment);

#[async_trait]
impl Cluster for DryRun {
    async fn get_node(&self, name: &str) -> Result<Node, ApiError> {
        Ok(self.imagined.over(self.real.get_node(name).await?))
    }

    async fn patch_node(&self, name: &str, patch: &NodePatch) -> Result<Node, ApiError> {
        let node = self.real.get_node(name).await?;
        match patch.unschedulable {
            Some(true) => info!(node = name, "dry run: the node would have been cordoned"),
            Some(false) => info!(node = name, "dry run: the node would have been uncordoned"),
            None => {}
        }
        self.imagined.add(name, patch);
        Ok(self.imagined.over(node))
    }

    async fn volume_of(&self, claim: &Claim) -> Result<Option<String>, ApiError> {
        self.real.volume_of(claim).await
    }

    /// Answers that the pod is gone, so that the drain does not wait for it.
    async fn evict(&self, pod: &Pod, _: Option<u32>) -> Result<(), ApiError> {
        info!(pod = %pod.name, "dry run: the pod would have been evicted");
        Err(ApiError::not_found(&pod.name.name))
    }

    async fn delete(&self, pod: &Pod, _: Option<u32>) -> Result<(), ApiError> {
        info!(pod = %pod.name, "dry run: the pod would have been deleted");
        Err(ApiError::not_found(&pod.name.name))
    }

    async fn mark_disrupted(&self, _: &Pod) -> Result<(), ApiError> {
        Ok(())
    }
}
