//! A webhook like those of operators that move their pods themselves.

use std::collections::HashSet;
use std::future::ready;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{EVICTIONS, FailurePolicy, Registration, register};
use crate::Lab;

/// Turns the evictions of some pods into dry runs, which the API server answers with 201.
pub struct EvictionWebhook {
    pods: Arc<Mutex<HashSet<String>>>,
    _registration: Registration,
}

impl EvictionWebhook {
    /// Registers it for these pods of the lab's namespace, and waits until it is in force.
    pub async fn keeping(lab: &Lab, pods: &[&str]) -> Self {
        let pods = Arc::new(Mutex::new(HashSet::from_iter(pods.iter().map(|&pod| pod.to_owned()))));
        let kept = pods.clone();
        let review = move |request: Value| {
            let name = request["name"].as_str().unwrap_or_default();
            ready(kept.lock().unwrap().contains(name).then(|| as_dry_run(&request)))
        };
        Self {
            pods,
            _registration: register(lab, &[EVICTIONS], 10, FailurePolicy::Fail, review).await,
        }
    }

    /// Lets this pod's evictions through from now on.
    pub fn release(&self, pod: &str) {
        self.pods.lock().unwrap().remove(pod);
    }
}

fn as_dry_run(request: &Value) -> Value {
    let mut options = request["object"]["deleteOptions"].clone();
    options["dryRun"] = json!(["All"]);
    json!([{"op": "add", "path": "/deleteOptions", "value": options}])
}
