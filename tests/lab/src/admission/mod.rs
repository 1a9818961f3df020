//! Real admission webhooks, each confined to one lab's namespace and Nodes.

mod evictions;
mod stuck;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use http::header::CONTENT_TYPE;
use k8s_openapi::ByteString;
use kube::api::PostParams;
use serde_json::{Value, json};

pub use evictions::EvictionWebhook;
pub use stuck::StuckWebhook;

use crate::lab::LAB_LABEL;
use crate::net::free_port;
use crate::served::Served;
use crate::{Https, Lab, eventually};

/// An operation and a resource, as a webhook's rule spells them.
pub type Operation = (&'static str, &'static str);

/// Evictions.
pub const EVICTIONS: Operation = ("CREATE", "pods/eviction");
/// Patches of a Node.
pub const NODE_UPDATES: Operation = ("UPDATE", "nodes");
/// All that Lifeboat writes in a drain, and its Lease.
pub const ALL_WRITES: &[Operation] =
    &[EVICTIONS, NODE_UPDATES, ("UPDATE", "pods/status"), ("DELETE", "pods"), ("UPDATE", "leases")];

/// A dry run of this shows that a configuration is in force.
const PROBE: Operation = ("CREATE", "configmaps");

/// What the API server does with a request when its webhook gives no answer.
#[derive(Clone, Copy, Debug)]
pub enum FailurePolicy {
    /// Carries it out.
    Ignore,
    /// Answers 500.
    Fail,
}

/// A webhook's server, and its configuration as stored.
struct Registration {
    configuration: Value,
    _served: Served,
}

/// Serves a webhook that allows everything, with the JSON patch that `review` gives for the
/// request, if any. Returns once it is in force.
async fn register<F: Future<Output = Option<Value>> + Send>(
    lab: &Lab,
    operations: &[Operation],
    timeout_seconds: u32,
    policy: FailurePolicy,
    review: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
) -> Registration {
    let (port, in_force) = (free_port(), Arc::new(AtomicBool::new(false)));
    let probed = in_force.clone();
    let app = Router::new().fallback(async move |body: String| {
        let mut body: Value = serde_json::from_str(&body).expect("an AdmissionReview");
        let request = body["request"].take();
        let mut response = json!({"uid": request["uid"], "allowed": true});
        if request["resource"]["resource"] == PROBE.1 {
            probed.store(true, Ordering::Relaxed);
        } else if let Some(patch) = review(request).await {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
        }
        body["response"] = response;
        ([(CONTENT_TYPE, "application/json")], body.to_string())
    });
    let served = Served::start(port, app);

    let https = Https::before_address(format!("127.0.0.1:{port}"), lab);
    let roots = ByteString(std::fs::read(&https.roots).expect("a PEM file"));
    let webhooks = operations.iter().chain([&PROBE]).enumerate().map(|(index, &operation)| {
        let mut webhook = confined(lab, operation);
        webhook["name"] = json!(format!("webhook-{index}.lab.invalid"));
        webhook["clientConfig"] = json!({"url": https.url, "caBundle": roots});
        webhook["timeoutSeconds"] = json!(timeout_seconds);
        webhook["failurePolicy"] = json!(format!("{policy:?}"));
        webhook
    });
    let configuration = lab
        .create(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"generateName": format!("{}-", lab.name)},
            "webhooks": webhooks.collect::<Value>(),
        }))
        .await;

    let probe = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "probe", "namespace": lab.name},
    });
    let (api, params) = (lab.api_for(&probe), PostParams { dry_run: true, field_manager: None });
    let probe = serde_json::from_value(probe).expect("a Kubernetes object");
    eventually("the webhook is in force", async || {
        let _ = api.create(&params, &probe).await;
        in_force.load(Ordering::Relaxed)
    })
    .await;
    Registration { configuration, _served: served }
}

fn confined(lab: &Lab, (operation, resource): Operation) -> Value {
    let mut webhook = json!({
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.name}},
        "rules": [{
            "apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource],
            "operations": [operation],
        }],
    });
    if resource.starts_with("nodes") {
        webhook["objectSelector"] = json!({"matchLabels": {LAB_LABEL: lab.name}});
    }
    // The test and its kubelets are not held up.
    if resource != PROBE.1 {
        let expression = "request.userInfo.username != 'admin'";
        webhook["matchConditions"] = json!([{"name": "not-the-lab", "expression": expression}]);
    }
    webhook
}
