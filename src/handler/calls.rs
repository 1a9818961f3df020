//! Makes the reconcilers' Node calls, a bounded number at a time and cordons first.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::writer::Call;
use crate::k8s::{ApiError, Cluster, InFlight};
use crate::model::{Node, Version};
use crate::util::clock::Clock;
use crate::util::request_limit::{MOST_IN_FLIGHT, RequestLimit};

const USUALLY_IN_FLIGHT: usize = 16;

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
    in_flight: InFlight<Caller, Node>,
}

impl Calls {
    pub fn new(cluster: Arc<dyn Cluster>, clock: Clock) -> Self {
        let in_flight = InFlight::new(RequestLimit::new(USUALLY_IN_FLIGHT, MOST_IN_FLIGHT), clock);
        Self { cluster, queued: BTreeMap::new(), made: 0, in_flight }
    }

    pub fn push(&mut self, caller: Caller, call: Call, to_cordon: bool) {
        self.made += 1;
        self.queued.insert((!to_cordon, self.made), (caller, call));
        self.start();
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> (Caller, Result<Node, ApiError>) {
        loop {
            let answer = self.in_flight.next(!self.queued.is_empty()).await;
            self.start();
            if let Some(answer) = answer {
                return answer;
            }
        }
    }

    fn start(&mut self) {
        while !self.queued.is_empty()
            && self.in_flight.has_room()
            && let Some((_, (caller, call))) = self.queued.pop_first()
        {
            let (cluster, node) = (self.cluster.clone(), caller.node.clone());
            self.in_flight.spawn("updating a Node", caller, async move {
                match call {
                    Call::Read => cluster.get_node(&node).await,
                    Call::Patch(patch) => cluster.patch_node(&node, &patch).await,
                }
            });
        }
    }
}
