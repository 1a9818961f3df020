//! The check of permissions at start-up.

use std::time::Duration;

use kube::core::Request;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Api, ApiError, wire};
use crate::model::Permission;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;

/// A restarting API server refuses everything until it has read its roles.
pub const LASTING_REFUSAL: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("missing RBAC permission: {}. Grant it to Lifeboat's ServiceAccount", list(.0))]
    Missing(Vec<Permission>),
    #[error("the API server does not accept Lifeboat's credentials: {0}")]
    Credentials(ApiError),
}

fn list(permissions: &[Permission]) -> String {
    permissions.iter().map(Permission::to_string).collect::<Vec<_>>().join(", ")
}

impl Api {
    pub async fn is_allowed(&self, permission: &Permission) -> Result<bool, ApiError> {
        let (resource, subresource) =
            permission.resource.split_once('/').unwrap_or((permission.resource, ""));
        let review = json!({ "spec": { "resourceAttributes": {
            "verb": permission.verb,
            "group": permission.group,
            "resource": resource,
            "subresource": subresource,
            "namespace": permission.namespace,
            "name": permission.name,
        } } });
        let reviews = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let reply: Value = wire::read(&self.create(&reviews, &review).await?)?;
        Ok(reply["status"]["allowed"] == true)
    }

    /// Waits out any outage, and fails only on a refusal that lasts.
    pub async fn require(&self, mut permissions: Vec<Permission>) -> Result<(), AccessError> {
        let mut retry = Retry::new(&self.outages, "checking permissions").of(Dependency::API);
        let mut refused_since = None;
        loop {
            let (refusal, pause) = match self.missing(&permissions).await {
                Ok(missing) if missing.is_empty() => {
                    retry.succeeded();
                    return Ok(());
                }
                Ok(missing) => {
                    permissions.clone_from(&missing);
                    (Some(AccessError::Missing(missing)), RECHECK)
                }
                Err(error) => {
                    let (pause, is_refusal) =
                        (retry.failed(&error), matches!(error.code(), Some(401 | 403)));
                    (is_refusal.then_some(AccessError::Credentials(error)), pause)
                }
            };
            refused_since = refusal.as_ref().map(|_| refused_since.unwrap_or_else(Instant::now));
            match refusal.zip(refused_since) {
                Some((refusal, since)) if since.elapsed() >= LASTING_REFUSAL => {
                    return Err(refusal);
                }
                _ => sleep(pause).await,
            }
        }
    }

    /// One at a time, so that the idle process is left with one connection.
    async fn missing(&self, permissions: &[Permission]) -> Result<Vec<Permission>, ApiError> {
        let mut missing = Vec::new();
        for permission in permissions {
            if !self.is_allowed(permission).await? {
                missing.push(permission.clone());
            }
        }
        Ok(missing)
    }
}
