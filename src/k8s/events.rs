//! Writes core/v1 Events.

use kube::core::params::{Patch, PatchParams};
use serde_json::Value;

use super::api::namespaced;
use super::{Api, ApiError};

const EVENTS: &str = "/api/v1/events";

impl Api {
    pub async fn create_event(&self, namespace: &str, event: &Value) -> Result<(), ApiError> {
        self.create(&namespaced(EVENTS, namespace), event).await.map(drop)
    }

    pub async fn patch_event(
        &self,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<(), ApiError> {
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        self.send(namespaced(EVENTS, namespace).patch(name, &params, &patch)).await.map(drop)
    }
}
