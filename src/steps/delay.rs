//! Waits a fixed time before a hook is completed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Limit, Step, Target};
use crate::k8s::Cluster;
use crate::model::Needs;

pub struct CompletionDelay(pub Duration);

#[async_trait]
impl Step for CompletionDelay {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn limit(&self, target: &Target) -> Option<Limit> {
        target.has_hook.then_some(Limit::None)
    }

    async fn run(&self, _: &Arc<dyn Cluster>, _: &Target) {
        tokio::time::sleep(self.0).await;
    }
}
