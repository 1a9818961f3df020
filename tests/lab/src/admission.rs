//! An admission webhook like those of operators that move their pods themselves.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use http::header::CONTENT_TYPE;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::net::free_port;
use crate::served::Served;
use crate::{Https, Lab, eventually};

/// Turns the evictions of some pods into dry runs, which the API server answers with 201.
pub struct EvictionWebhook {
    state: Arc<State>,
    _served: Served,
}

struct State {
    pods: Mutex<HashSet<String>>,
    was_called: AtomicBool,
}

impl EvictionWebhook {
    /// Registers it for these pods of the lab's namespace, and waits until it is in force.
    pub async fn keeping(lab: &Lab, pods: &[&str]) -> Self {
        let pods = Mutex::new(pods.iter().map(|&pod| pod.to_owned()).collect());
        let state = Arc::new(State { pods, was_called: AtomicBool::new(false) });
        let (port, shared) = (free_port(), state.clone());
        let app = Router::new().fallback(async move |review: String| {
            let review = serde_json::from_str(&review).expect("an AdmissionReview");
            ([(CONTENT_TYPE, "application/json")], shared.answer(&review).to_string())
        });
        let served = Served::start(port, app);
        lab.create(configuration(lab, &Https::before_address(format!("127.0.0.1:{port}"), lab)))
            .await;

        // Admission comes before the pod is looked up, so this one need not exist.
        let probe =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "probe"}});
        let (api, params) =
            (Api::<Pod>::namespaced(lab.client.clone(), &lab.name), PostParams::default());
        eventually("the webhook is in force", async || {
            let _: kube::Result<Value> =
                api.create_subresource("eviction", "probe", &params, &probe).await;
            state.was_called.load(Ordering::Relaxed)
        })
        .await;
        Self { state, _served: served }
    }

    /// Lets this pod's evictions through from now on.
    pub fn release(&self, pod: &str) {
        self.state.pods.lock().unwrap().remove(pod);
    }
}

impl State {
    fn answer(&self, review: &Value) -> Value {
        self.was_called.store(true, Ordering::Relaxed);
        let request = &review["request"];
        let mut response = json!({"uid": request["uid"], "allowed": true});
        if self.pods.lock().unwrap().contains(request["name"].as_str().unwrap_or_default()) {
            let mut options = request["object"]["deleteOptions"].clone();
            options["dryRun"] = json!(["All"]);
            let patch = json!([{"op": "add", "path": "/deleteOptions", "value": options}]);
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

fn configuration(lab: &Lab, https: &Https) -> Value {
    let roots = ByteString(std::fs::read(&https.roots).expect("a PEM file"));
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": lab.name},
        "webhooks": [{
            "name": "evictions.lab.invalid",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": https.url, "caBundle": roots},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.name}},
            "rules": [{
                "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"],
                "operations": ["CREATE"],
            }],
        }],
    })
}
