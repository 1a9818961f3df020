//! Sets or clears `spec.unschedulable`, and says what the daemon will make of it.

use futures::{StreamExt, stream};

use super::MAX_IN_FLIGHT;
use super::args::DryRun;
use super::outcome::{Ending, NodeOutcome};
use crate::k8s::{Api, Cluster, persist};
use crate::model::{Node, NodePatch, RecordedPhase, Strength};
use crate::store::Record;

pub async fn set(api: &Api, nodes: &[Node], wanted: bool, dry_run: DryRun) -> Vec<NodeOutcome> {
    let patch = NodePatch { unschedulable: Some(wanted), ..NodePatch::default() };
    let (ending, verb) =
        if wanted { (Ending::Cordoned, "cordon") } else { (Ending::Uncordoned, "uncordon") };
    let set_one = async |node: &Node| {
        let mut outcome = NodeOutcome::new(&node.name, ending);
        let changes = node.unschedulable != wanted;
        let result = if changes && dry_run != DryRun::Client {
            persist(|| api.patch_node(&node.name, &patch)).await.map(drop)
        } else {
            Ok(())
        };
        match result {
            Ok(()) => {
                (outcome.changed, outcome.note) = (changes, open_case(node, wanted));
                outcome.cordoned_now = changes && wanted;
            }
            Err(error) if error.is_not_found() => outcome.result = Ending::Skipped,
            Err(error) => outcome.fail(format!("cannot {verb} it: {error}")),
        }
        outcome
    };
    stream::iter(nodes).map(set_one).buffered(MAX_IN_FLIGHT).collect().await
}

fn open_case(node: &Node, cordon: bool) -> Option<String> {
    let record = Record::of(node)?;
    let kind = record.events.iter().map(|event| event.kind).max_by_key(|kind| kind.strength())?;
    let sequel = match (cordon, kind.strength()) {
        (true, _) if record.marks.cordon && node.unschedulable => {
            "the cordon is Lifeboat's, and comes off when that case ends"
        }
        (true, _) => return None,
        (false, _) if record.phase == RecordedPhase::Noted || !node.unschedulable => {
            "the case stays open, and Lifeboat may still cordon the node"
        }
        (false, Strength::Advisory) => {
            "an uncordon overrules it, so Lifeboat will stop draining and remove its marks"
        }
        (false, _) => "the machine is going away, so Lifeboat will cordon the node again",
    };
    Some(format!("Lifeboat has an open {} case here: {sequel}", kind.into_str()))
}
