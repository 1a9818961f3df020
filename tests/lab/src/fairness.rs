//! API Priority and Fairness, with very little room for one account.

use kube::client::Body;
use serde_json::json;

use crate::{Account, Lab, eventually};

/// What becomes of a request that finds no seat.
#[derive(Clone, Copy, Debug)]
pub enum LimitResponse {
    /// It gets 429.
    Reject,
    /// It waits, in queues of the default size.
    Queue,
}

impl Lab {
    /// Gives all of an account's requests three seats, and waits until that is in force.
    pub async fn three_seats(&self, account: &Account, response: LimitResponse) {
        let name = &account.name;
        // The built-in levels divide 600 seats by 245 shares, and seats are rounded up.
        let limited = json!({
            "nominalConcurrencyShares": 1,
            "lendablePercent": 0,
            "borrowingLimitPercent": 0,
            "limitResponse": match response {
                LimitResponse::Reject => json!({"type": "Reject"}),
                LimitResponse::Queue => json!({"type": "Queue", "queuing": {}}),
            },
        });
        self.create(json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
            "kind": "PriorityLevelConfiguration",
            "metadata": {"name": name},
            "spec": {"type": "Limited", "limited": limited},
        }))
        .await;
        let schema = json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
            "kind": "FlowSchema",
            "metadata": {"name": name},
            "spec": {
                "priorityLevelConfiguration": {"name": name},
                "matchingPrecedence": 50,
                "rules": [{
                    "subjects": [{"kind": "User", "user": {"name": account.user}}],
                    "resourceRules": [{
                        "verbs": ["*"], "apiGroups": ["*"], "resources": ["*"],
                        "namespaces": ["*"], "clusterScope": true,
                    }],
                    "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
                }],
            },
        });
        let (schema, client) = tokio::join!(self.create(schema), account.client());
        eventually("the FlowSchema is in force", async || {
            let request = http::Request::get("/version").body(Body::empty()).expect("a request");
            let reply = client.send(request).await.expect("the API server's version");
            let matched = reply.headers().get("X-Kubernetes-PF-FlowSchema-UID");
            matched.and_then(|uid| uid.to_str().ok()) == schema["metadata"]["uid"].as_str()
        })
        .await;
    }
}
