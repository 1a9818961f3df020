//! The client and the Nodes that every one of these commands starts from.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::args::{DryRun, NodeArgs};
use crate::k8s::{Api, Cluster, persist};
use crate::model::Node;

pub const MAX_IN_FLIGHT: usize = 16;

pub async fn connect(args: &NodeArgs) -> Result<Api, String> {
    let api = args.cluster.connect().await.map_err(|error| error.to_string())?;
    Ok(if args.dry_run == DryRun::None { api } else { api.validating_only() })
}

/// Each named node once, in the order given.
pub async fn nodes(api: &Api, names: &[String]) -> Result<Vec<Node>, String> {
    let mut seen = HashSet::new();
    let read = async |name: &String| {
        persist(|| api.get_node(name)).await.map_err(|error| match error {
            _ if error.is_not_found() => format!("there is no node named {name}"),
            _ => format!("cannot read node {name} from {}: {error}", api.server()),
        })
    };
    let names = names.iter().filter(|name| seen.insert(*name));
    stream::iter(names).map(read).buffered(MAX_IN_FLIGHT).try_collect().await
}
