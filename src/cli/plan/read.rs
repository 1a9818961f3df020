//! Reads what a plan needs from the cluster, with `list` and no other verb.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use crate::drain::plan::{Snapshot, Unchecked, is_replica};
use crate::k8s::{Api, ApiError, Scope};
use crate::model::{Budget, Node, Pod};

/// For more nodes than this, one list of every pod costs less than a list for each.
const FEW_NODES: usize = 8;
const LISTS_AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Named(&'a [String]),
    Selected(&'a str),
    All,
}

pub struct Reading {
    pub snapshot: Snapshot,
    /// What the reader must know about gaps in the snapshot.
    pub warnings: Vec<String>,
}

pub async fn read(api: &Api, target: Target<'_>) -> Result<Reading, String> {
    let nodes = nodes(api, target).await?;
    let whole_cluster = matches!(target, Target::All) || nodes.len() > FEW_NODES;
    let pods = async {
        if whole_cluster { api.list_all(Scope::All).await } else { pods_around(api, &nodes).await }
    };
    let (pods, budgets) = tokio::join!(pods, api.list_all::<Budget>(Scope::All));
    let pods = pods.map_err(|error| format!("cannot list pods: {error}"))?;

    let mut snapshot = Snapshot { nodes, pods, ..Snapshot::default() };
    let mut warnings = Vec::new();
    match budgets {
        Ok(budgets) => snapshot.budgets = budgets,
        Err(error) if error.code() == Some(403) && !matches!(target, Target::All) => {
            warnings.extend(budgets_by_namespace(api, &mut snapshot).await);
        }
        Err(error) => {
            snapshot.unchecked = Unchecked::Everywhere;
            warnings.push(format!("Budgets are unchecked: {error}"));
        }
    }
    Ok(Reading { snapshot, warnings })
}

async fn nodes(api: &Api, target: Target<'_>) -> Result<Vec<String>, String> {
    let filter = match target {
        Target::Named([name]) if is_plain(name) => Scope::Node(name.clone()),
        Target::Selected(selector) => Scope::Labelled(selector.to_string()),
        Target::Named(_) | Target::All => Scope::All,
    };
    let found = api.list_all::<Node>(filter).await;
    let found = found.map_err(|error| format!("cannot list nodes: {error}"))?;
    let found: BTreeSet<_> = found.into_iter().map(|node| node.name).collect();
    match target {
        Target::Named(names) => {
            let names: BTreeSet<_> = names.iter().cloned().collect();
            let missing: Vec<_> = names.difference(&found).map(|it| format!("{it:?}")).collect();
            if missing.is_empty() {
                Ok(names.into_iter().collect())
            } else {
                Err(format!("no node is named {}", missing.join(" or ")))
            }
        }
        // An empty plan would pass `--check` for a mistyped selector or the wrong cluster.
        Target::Selected(selector) if found.is_empty() => {
            Err(format!("no node matches the selector {selector:?}"))
        }
        Target::All if found.is_empty() => Err("the cluster has no nodes".into()),
        Target::Selected(_) | Target::All => Ok(found.into_iter().collect()),
    }
}

/// Whether a field selector can hold it unescaped.
fn is_plain(name: &str) -> bool {
    !name.contains([',', '=', '\\'])
}

/// The pods on these nodes, and those elsewhere that could be their replicas.
async fn pods_around(api: &Api, nodes: &[String]) -> Result<Vec<Pod>, ApiError> {
    let lists = async |filters: Vec<Scope>| -> Result<Vec<Pod>, ApiError> {
        let lists = stream::iter(filters).map(|filter| api.list_all(filter));
        lists.buffer_unordered(LISTS_AT_ONCE).try_concat().await
    };
    let mut pods = lists(nodes.iter().map(|node| Scope::Node(node.to_string())).collect()).await?;
    let namespaces = namespaces(pods.iter().filter(|pod| is_replica(pod)));
    let others =
        lists(namespaces.into_iter().map(|name| Scope::Namespace(name.to_string())).collect())
            .await?;
    pods.extend(others.into_iter().filter(|pod| !nodes.contains(&pod.node)));
    Ok(pods)
}

fn namespaces<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<&'a str> {
    pods.map(|pod| pod.name.namespace.as_str()).collect()
}

/// For a caller who may list budgets in some namespaces only. Returns a warning about the others.
async fn budgets_by_namespace(api: &Api, snapshot: &mut Snapshot) -> Option<String> {
    let nodes: BTreeSet<_> = snapshot.nodes.iter().collect();
    let here = snapshot.pods.iter().filter(|pod| nodes.contains(&pod.node));
    let lists = stream::iter(namespaces(here)).map(async |namespace| {
        (namespace, api.list_all(Scope::Namespace(namespace.to_string())).await)
    });
    let (mut unchecked, mut cause) = (Vec::new(), None);
    for (namespace, list) in lists.buffered(LISTS_AT_ONCE).collect::<Vec<_>>().await {
        match list {
            Ok(budgets) => snapshot.budgets.extend::<Vec<Budget>>(budgets),
            Err(error) => {
                unchecked.push(namespace.to_owned());
                cause.get_or_insert(error);
            }
        }
    }
    let warning = format!("Budgets are unchecked in {}: {}", unchecked.join(", "), cause?);
    snapshot.unchecked = Unchecked::Namespaces(unchecked.into_iter().collect());
    Some(warning)
}
