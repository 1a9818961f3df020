//! Makes the jobs' Node calls, a bounded number at a time and cordons first.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::writer::Call;
use crate::k8s::{ApiError, Cluster};
use crate::model::Node;

const MAX_IN_FLIGHT: usize = 16;

/// A Node's name, and a number that tells its job from that of an earlier Node of the name.
pub type Caller = (String, u64);

pub struct Calls {
    cluster: Arc<dyn Cluster>,
    queued: BTreeMap<(bool, u64), (Caller, Call)>,
    made: u64,
    in_flight: JoinSet<(Caller, Result<Node, ApiError>)>,
}

impl Calls {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster, queued: BTreeMap::new(), made: 0, in_flight: JoinSet::new() }
    }

    pub fn push(&mut self, caller: Caller, call: Call, to_cordon: bool) {
        self.made += 1;
        self.queued.insert((!to_cordon, self.made), (caller, call));
        self.start();
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> (Caller, Result<Node, ApiError>) {
        let Some(Ok(answer)) = self.in_flight.join_next().await else {
            return std::future::pending().await;
        };
        self.start();
        answer
    }

    fn start(&mut self) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((_, (caller, call))) = self.queued.pop_first()
        {
            let cluster = self.cluster.clone();
            self.in_flight.spawn(async move {
                let result = match call {
                    Call::Read => cluster.get_node(&caller.0).await,
                    Call::Patch(patch) => cluster.patch_node(&caller.0, &patch).await,
                };
                (caller, result)
            });
        }
    }
}
