//! The real API server, through kube's client.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::client::{AuthError, Body};
use kube::config::KubeconfigError;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::wire::{self, Wire};
use super::{ApiError, Changes, Cluster, Freshness, Page, Refusal, Scope, Watchable};

use crate::model::{Claim, Node, NodePatch, Pod, Version};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Room for an admission webhook that takes its default limit of ten seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(12);
/// A watch that outlasts its span by this much is on a connection that has died.
const WATCH_OVERRUN: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no Kubernetes credentials: run in a cluster, or set KUBECONFIG ({0})")]
    Credentials(String),
    #[error("cannot set up the Kubernetes client: {0}")]
    Client(String),
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: Arc<str>,
    validating_only: bool,
}

impl Api {
    /// Takes credentials from KUBECONFIG or the cluster. `address` replaces the in-cluster one.
    pub async fn connect(address: Option<(&str, u16)>) -> Result<Self, ConnectError> {
        let config = match kube::Config::infer().await {
            Ok(config) => config,
            Err(error) => match (address, kube::Config::incluster_dns()) {
                (Some(_), Ok(config)) => config,
                _ => return Err(ConnectError::Credentials(without_secrets(&error))),
            },
        };
        let in_cluster = config
            .auth_info
            .token_file
            .as_deref()
            .is_some_and(|file| file.starts_with("/var/run/secrets/"));
        let mut config = config;
        if let Some((host, port)) = address.filter(|_| in_cluster) {
            let url = if host.contains(':') {
                format!("https://[{host}]:{port}")
            } else {
                format!("https://{host}:{port}")
            };
            config.cluster_url =
                url.parse().map_err(|error| ConnectError::Client(format!("{url}: {error}")))?;
        }
        Self::new(config)
    }

    pub fn new(mut config: kube::Config) -> Result<Self, ConnectError> {
        // kube would retry a budget's 429 for minutes, which hides it and spends the deadline.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.headers.push((
            USER_AGENT,
            HeaderValue::from_static(concat!("lifeboat/", env!("CARGO_PKG_VERSION"))),
        ));
        let server = config.cluster_url.host().unwrap_or_default().into();
        let client = config.try_into().map_err(|error| ConnectError::Client(causes(&error)))?;
        Ok(Self { client, server, validating_only: false })
    }

    /// The API server's host.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Has the server judge each Node patch, eviction and delete, and carry out none.
    pub fn validating_only(self) -> Self {
        Self { validating_only: true, ..self }
    }

    fn delete_options(&self, pod: &Pod, grace: Option<u32>) -> Value {
        let dry_run = self.validating_only.then_some(["All"]);
        json!({ "preconditions": { "uid": pod.uid }, "gracePeriodSeconds": grace, "dryRun": dry_run })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Vec<u8>, ApiError> {
        self.call(Method::GET, path, "application/json", Vec::new()).await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Vec<u8>, ApiError> {
        let content_type = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        self.call(method, path, content_type, body.to_string().into_bytes()).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, ApiError> {
        let call = async { collect(self.open(method, path, content_type, body).await?).await };
        timeout(CALL_TIMEOUT, call).await.map_err(timed_out)?
    }

    async fn open(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Response<Body>, ApiError> {
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let response = self
            .client
            .send(request.body(body.into()).map_err(unreachable)?)
            .await
            .map_err(unreachable)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(ApiError::Refused(Refusal::read(
            code,
            &collect(response).await?,
            retry_after.map(Duration::from_secs),
        )))
    }
}

async fn collect(response: Response<Body>) -> Result<Vec<u8>, ApiError> {
    Ok(response.into_body().collect().await.map_err(unreachable)?.to_bytes().into())
}

/// The outermost error rarely says more than "client error".
fn causes(error: &(dyn Error + 'static)) -> String {
    let mut root = error;
    while let Some(source) = root.source() {
        root = source;
    }
    without_secrets(root)
}

/// kube quotes the kubeconfig's lines around a mistake, and all that a failed credential plugin
/// printed. Either may hold a token.
pub fn without_secrets(error: &(dyn Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    let reworded = chain.find_map(|error| match (error.downcast_ref(), error.downcast_ref()) {
        (Some(KubeconfigError::Parse(mistake)), _) => {
            let line = mistake.location().map(|at| format!(" at line {}", at.line()));
            Some(format!("the kubeconfig has a mistake{}", line.unwrap_or_default()))
        }
        (_, Some(AuthError::AuthExecRun { cmd, out })) => {
            let why = String::from_utf8_lossy(&out.stderr);
            Some(format!("the credential plugin {cmd} failed ({}) {}", out.status, why.trim()))
        }
        _ => None,
    });
    reworded.unwrap_or_else(|| error.to_string())
}

fn unreachable(error: impl Error + 'static) -> ApiError {
    ApiError::Unreachable(causes(&error))
}

fn timed_out<E>(_: E) -> ApiError {
    ApiError::Unreachable("timed out".into())
}

fn collection<T: Wire>(scope: &Scope, parameters: &[(&str, String)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    match scope {
        Scope::All => &mut query,
        Scope::Node(name) => {
            query.append_pair("fieldSelector", &format!("{}={name}", T::NODE_FIELD))
        }
        Scope::Labelled(key) => query.append_pair("labelSelector", key),
    };
    format!("{}?{}", T::COLLECTION, query.extend_pairs(parameters).finish())
}

fn node_path(name: &str) -> String {
    format!(
        "{}/{}",
        Node::COLLECTION,
        form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>()
    )
}

fn pod_path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.name.namespace, pod.name.name)
}

#[async_trait]
impl<T: Wire> Watchable<T> for Api {
    async fn list(&self, scope: &Scope, freshness: Freshness) -> Result<Page<T>, ApiError> {
        let parameters = match freshness {
            Freshness::Cached(version) => {
                vec![
                    ("resourceVersion", version.to_string()),
                    ("resourceVersionMatch", "NotOlderThan".into()),
                ]
            }
            Freshness::Latest { limit } => {
                limit.map(|limit| ("limit", limit.to_string())).into_iter().collect()
            }
            Freshness::Continued { limit, token } => {
                vec![("limit", limit.to_string()), ("continue", token)]
            }
        };
        wire::page(&self.get(&collection::<T>(scope, &parameters)).await?)
    }

    async fn watch(
        &self,
        scope: &Scope,
        after: Version,
        span: Duration,
    ) -> Result<Changes<T>, ApiError> {
        let parameters = [
            ("watch", "true".into()),
            ("allowWatchBookmarks", "true".into()),
            ("resourceVersion", after.to_string()),
            ("timeoutSeconds", span.as_secs().to_string()),
        ];
        let path = collection::<T>(scope, &parameters);
        let opening = self.open(Method::GET, &path, "application/json", Vec::new());
        let body = timeout(CALL_TIMEOUT, opening).await.map_err(timed_out)??.into_body();
        let end = Instant::now() + span + WATCH_OVERRUN;
        let lines = Box::pin(body.into_data_stream().map_err(std::io::Error::other))
            .into_async_read()
            .lines();
        let changes = stream::try_unfold(lines, move |mut lines| async move {
            match timeout_at(end, lines.try_next())
                .await
                .map_err(timed_out)?
                .map_err(unreachable)?
            {
                Some(line) => Ok(Some((wire::change(line.as_bytes())?, lines))),
                None => Ok(None),
            }
        });
        Ok(changes.boxed())
    }
}

#[async_trait]
impl Cluster for Api {
    async fn get_node(&self, name: &str) -> Result<Node, ApiError> {
        wire::object(&self.get(&node_path(name)).await?)
    }

    async fn patch_node(&self, name: &str, patch: &NodePatch) -> Result<Node, ApiError> {
        let body = patch.to_json().to_string().into_bytes();
        let path = node_path(name) + if self.validating_only { "?dryRun=All" } else { "" };
        wire::object(&self.call(Method::PATCH, &path, "application/merge-patch+json", body).await?)
    }

    async fn volume_of(
        &self,
        Claim { namespace, name }: &Claim,
    ) -> Result<Option<String>, ApiError> {
        let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let claim: Value = wire::read(
            &self
                .get(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"))
                .await?,
        )?;
        Ok(claim["spec"]["volumeName"].as_str().map(Into::into))
    }

    async fn evict(&self, pod: &Pod, grace: Option<u32>) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "namespace": pod.name.namespace, "name": pod.name.name },
            "deleteOptions": self.delete_options(pod, grace),
        });
        self.send(Method::POST, &format!("{}/eviction", pod_path(pod)), &eviction).await.map(drop)
    }

    async fn delete(&self, pod: &Pod, grace: Option<u32>) -> Result<(), ApiError> {
        self.send(Method::DELETE, &pod_path(pod), &self.delete_options(pod, grace)).await.map(drop)
    }

    async fn mark_disrupted(&self, pod: &Pod) -> Result<(), ApiError> {
        // The UID cannot change, so naming it spares a newer pod of the same name.
        let patch = json!({
            "metadata": { "uid": pod.uid },
            "status": { "conditions": [{
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "DeletionByLifeboat",
                "message": "The node is about to go, and the pod could not be evicted in time",
                "lastTransitionTime": format!("{:.0}", Timestamp::now()),
            }] },
        });
        self.send(Method::PATCH, &format!("{}/status", pod_path(pod)), &patch).await.map(drop)
    }
}
