//! Makes the reconcilers' Node calls, a bounded number at a time and cordons first.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::writer::Call;
use crate::k8s::{ApiError, Cluster};
use crate::model::{Node, Version};
use crate::util::task::Tasks;

const MAX_IN_FLIGHT: usize = 16;

pub struct Caller {
    pub node: String,
    /// Tells its case from that of an earlier Node of the name.
    pub serial: u64,
    /// Of the Node, as it was known when the call was made.
    pub version: Option<Version>,
}

pub struct Calls {
    cluster: Arc<dyn Cluster>,
    queued: BTreeMap<(bool, u64), (Caller, Call)>,
    made: u64,
    in_flight: Tasks<(Caller, Result<Node, ApiError>)>,
}

impl Calls {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster, queued: BTreeMap::new(), made: 0, in_flight: Tasks::default() }
    }

    pub fn push(&mut self, caller: Caller, call: Call, to_cordon: bool) {
        self.made += 1;
        self.queued.insert((!to_cordon, self.made), (caller, call));
        self.start();
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> (Caller, Result<Node, ApiError>) {
        let answer = self.in_flight.next().await;
        self.start();
        answer
    }

    fn start(&mut self) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((_, (caller, call))) = self.queued.pop_first()
        {
            let cluster = self.cluster.clone();
            self.in_flight.spawn("updating a Node", async move {
                let result = match call {
                    Call::Read => cluster.get_node(&caller.node).await,
                    Call::Patch(patch) => cluster.patch_node(&caller.node, &patch).await,
                };
                (caller, result)
            });
        }
    }
}
