//! Writes core/v1 Events.

use http::Method;
use serde_json::Value;

use super::{Api, ApiError};

impl Api {
    pub async fn create_event(&self, namespace: &str, event: &Value) -> Result<(), ApiError> {
        let path = format!("/api/v1/namespaces/{namespace}/events");
        self.send(Method::POST, &path, event).await.map(drop)
    }

    pub async fn patch_event(
        &self,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<(), ApiError> {
        let path = format!("/api/v1/namespaces/{namespace}/events/{name}");
        self.send(Method::PATCH, &path, patch).await.map(drop)
    }
}
