//! The permissions that Lifeboat needs, and the check of them at start-up.

use std::fmt;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Api, ApiError, wire};
use crate::util::outage::{Dependency, Outage};
use crate::util::retry::Backoff;

/// A restarting API server refuses everything until it has read its roles.
pub const LASTING_REFUSAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource, as RBAC spells it.
    pub resource: &'static str,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// What the settings ask Lifeboat to do.
#[derive(Clone, Debug)]
pub struct Needs {
    pub writes: bool,
    pub drains: bool,
    pub last_call: bool,
    pub awaits_volumes: bool,
    /// Every step is to be an Event, and not only the problems.
    pub events: bool,
    /// The namespace and name of the Lease that replicas compete for.
    pub lease: Option<(String, String)>,
}

impl Needs {
    pub fn permissions(&self) -> Vec<Permission> {
        let evicts = self.writes && self.drains;
        let table: [(bool, &str, &str, &[&str]); _] = [
            (true, "", "nodes", &["get", "list", "watch"]),
            (self.writes, "", "nodes", &["patch"]),
            (self.drains, "", "pods", &["list", "watch"]),
            (self.drains, "policy", "poddisruptionbudgets", &["list", "watch"]),
            (evicts, "", "pods/eviction", &["create"]),
            (evicts && self.last_call, "", "pods", &["delete"]),
            (evicts && self.last_call, "", "pods/status", &["patch"]),
            (self.awaits_volumes, "storage.k8s.io", "volumeattachments", &["list", "watch"]),
            (self.awaits_volumes, "", "persistentvolumeclaims", &["get"]),
            (self.writes && self.events, "", "events", &["create", "patch"]),
        ];
        let needed = table.into_iter().filter(|(needed, ..)| *needed);
        let cluster_wide = needed.flat_map(|(_, group, resource, verbs)| {
            verbs.iter().map(move |verb| Permission {
                verb,
                group,
                resource,
                namespace: None,
                name: None,
            })
        });
        let on_lease = self.lease.iter().flat_map(|(namespace, name)| {
            ["get", "create", "update"].map(|verb| Permission {
                verb,
                group: "coordination.k8s.io",
                resource: "leases",
                namespace: Some(namespace.clone()),
                // RBAC cannot limit a create by name.
                name: (verb != "create").then(|| name.clone()),
            })
        });
        cluster_wide.chain(on_lease).collect()
    }

    /// What Lifeboat uses if it may, and starts without.
    pub fn optional_permissions(&self) -> Vec<Permission> {
        let (required, mut all) =
            (self.permissions(), Self { events: true, ..self.clone() }.permissions());
        all.retain(|permission| !required.contains(permission));
        all
    }
}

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
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let reply: Value = wire::read(&self.send(Method::POST, path, &review).await?)?;
        Ok(reply["status"]["allowed"] == true)
    }

    /// Waits out any outage, and fails only on a refusal that lasts.
    pub async fn require(&self, mut permissions: Vec<Permission>) -> Result<(), AccessError> {
        let (mut backoff, mut outage) =
            (Backoff::default(), Outage::new("checking permissions").of(Dependency::Api));
        let mut refused_since = None;
        loop {
            let refusal = match self.missing(&permissions).await {
                Ok(missing) if missing.is_empty() => {
                    outage.recovered();
                    return Ok(());
                }
                Ok(missing) => {
                    permissions.clone_from(&missing);
                    Some(AccessError::Missing(missing))
                }
                Err(error) => {
                    outage.failed(&error, Timestamp::now());
                    matches!(error.code(), Some(401 | 403))
                        .then_some(AccessError::Credentials(error))
                }
            };
            match refusal {
                Some(refusal)
                    if refused_since.get_or_insert_with(Instant::now).elapsed()
                        >= LASTING_REFUSAL =>
                {
                    return Err(refusal);
                }
                Some(_) => {}
                None => refused_since = None,
            }
            sleep(backoff.fail()).await;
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
