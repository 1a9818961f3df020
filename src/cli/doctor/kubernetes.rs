//! The credentials, each permission, and the Nodes.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::finding::{Check, Finding};
use crate::config::Settings;
use crate::k8s::{Api, ApiError, Cluster, Scope, persist};
use crate::model::{Need, Node, Permission};
use crate::util::outage::Outages;
use crate::util::text::count;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// For all the permissions, and again for the Nodes.
const LIMIT: Duration = Duration::from_secs(30);

const REACH: &str = "Check the API server's address (KUBECONFIG, or KUBERNETES_SERVICE_HOST in a \
    pod), its certificate, and any proxy or NetworkPolicy on the way.";

fn check(name: impl ToString) -> Check {
    Check::new("Kubernetes", name)
}

/// Also returns the Nodes that this configuration acts on, if they can be read.
pub async fn examine(
    settings: &Settings,
    needs: &[Need<Permission>],
) -> (Vec<Finding>, Option<Vec<Node>>) {
    let stopped = |finding| {
        let rest = check("permissions and Nodes").unchecked("they need the API server");
        (vec![finding, rest], None)
    };
    let api = match connect(settings).await {
        Ok(api) => api,
        Err(why) => {
            let remedy = "In a pod, mount its ServiceAccount's token \
                (automountServiceAccountToken: true). Elsewhere, set KUBECONFIG to a valid file.";
            return stopped(check("credentials").failed(why, remedy));
        }
    };
    let answers = match review(&api, needs).await {
        Ok(answers) => answers,
        Err(error) => return stopped(match error.code() {
            Some(401 | 403) => check("credentials").failed(
                error,
                "Renew the credentials. A pod whose ServiceAccount was recreated needs a restart.",
            ),
            _ => check("API server").failed(error, REACH),
        }),
    };
    let (finding, nodes) = if settings.queue.enabled {
        all_nodes(&api).await
    } else {
        own_node(&api, &settings.node_name).await
    };
    let mut findings = vec![check("credentials").ok("the API server accepts them"), finding];
    findings.extend(needs.iter().zip(answers).map(|(need, answer)| judge(need, answer)));
    (findings, nodes)
}

/// On a thread of its own, because a kubeconfig's credential plugin blocks while it runs.
async fn connect(settings: &Settings) -> Result<Api, String> {
    let (host, port) = (settings.kubernetes.host.clone(), settings.kubernetes.port);
    let connect = move || {
        Handle::current().block_on(Api::connect(host.as_deref().zip(port), Outages::default()))
    };
    match timeout(CONNECT_LIMIT, spawn_blocking(connect)).await {
        Ok(Ok(connected)) => connected.map_err(|error| error.to_string()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("the kubeconfig gave none within {CONNECT_LIMIT:?}")),
    }
}

/// One at a time, because a busy API server is slow to accept a connection for each.
async fn review(api: &Api, needs: &[Need<Permission>]) -> Result<Vec<bool>, ApiError> {
    let (mut answers, end) = (Vec::new(), Instant::now() + LIMIT);
    for need in needs {
        answers.push(by(end, persist(|| api.is_allowed(&need.right))).await?);
    }
    Ok(answers)
}

async fn by<T>(
    end: Instant,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("not done within {LIMIT:?}"));
    timeout_at(end, call).await.map_err(late)?
}

fn judge(Need { right: permission, cost }: &Need<Permission>, is_allowed: bool) -> Finding {
    let check = Check::new("RBAC", permission);
    let Permission { verb, group, resource, namespace, .. } = permission;
    if is_allowed {
        return check.ok("allowed");
    }
    let role = namespace.as_ref().map_or("ClusterRole".into(), |it| format!("Role in {it}"));
    let rule = format!("{{apiGroups: [{group:?}], resources: [{resource}], verbs: [{verb}]}}");
    let remedy = format!("Add to Lifeboat's {role}: {rule}");
    match cost {
        Some(cost) => check.warning(format!("not allowed, so {cost}"), remedy),
        None => check.failed("not allowed", remedy),
    }
}

async fn own_node(api: &Api, name: &str) -> (Finding, Option<Vec<Node>>) {
    match by(Instant::now() + LIMIT, persist(|| api.get_node(name))).await {
        Ok(node) => (check("Node").ok(format!("{name} exists")), Some(vec![node])),
        Err(error) if error.is_not_found() => {
            let remedy = "Set NODE_NAME from the pod's spec.nodeName, through the downward API.";
            (check("Node").failed(format!("there is no Node named {name:?}"), remedy), None)
        }
        Err(error) => (unread(check("Node"), &error), None),
    }
}

async fn all_nodes(api: &Api) -> (Finding, Option<Vec<Node>>) {
    match by(Instant::now() + LIMIT, api.list_all::<Node>(Scope::All)).await {
        Ok(nodes) => {
            let on_ec2 = nodes.iter().filter_map(Node::instance).count();
            let detail =
                format!("{}, {on_ec2} with an EC2 provider ID", count(nodes.len(), "Node"));
            (check("Nodes").ok(detail), Some(nodes))
        }
        Err(error) => (unread(check("Nodes"), &error), None),
    }
}

fn unread(check: Check, error: &ApiError) -> Finding {
    match error.code() {
        Some(403) => check.failed(error, "Grant the permissions on nodes that are listed below."),
        _ => check.failed(error, REACH),
    }
}
