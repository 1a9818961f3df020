//! A notification as a CloudEvent in structured mode. The names here are a released format.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::note::{LONGEST_TEXT, fullest};
use crate::report::notification::Notification;
use crate::report::record;
use crate::util::text::clip;

/// Every intermediary must forward an event of this size.
const LARGEST: usize = 64 * 1024;

pub fn body(notification: &Notification, dry_run: bool) -> String {
    let Notification { node_name, time, machine, event, report, .. } = notification;
    let (phase, action) = (notification.phase().into_str(), notification.action.into_str());
    let id = Sha256::digest(format!("{node_name} {} {action} {phase} {time}", event.id));
    let id = format!("{id:.32x}");
    let text = |text: &str| clip(text, LONGEST_TEXT);
    fullest(|most| {
        let pods = report.as_ref().filter(|report| report.listed).map(|report| {
            let remaining = report.left.iter().take(most).map(|(pod, stay)| {
                json!({"namespace": pod.namespace, "name": pod.name, "reason": text(&stay.to_string())})
            });
            json!({
                "evicted": report.evicted,
                "deleted": report.deleted,
                "left": report.left.len(),
                "remaining": Value::from_iter(remaining),
            })
        });
        let body = json!({
            "specversion": "1.0",
            "id": id,
            "source": "lifeboat",
            "type": format!("lifeboat.case.{phase}"),
            "subject": node_name,
            "time": time,
            "datacontenttype": "application/json",
            "data": {
                "cluster": text(&notification.cluster),
                "node": node_name,
                "nodeAgeSeconds": notification.node_age().map(|age| age.as_secs()),
                "instanceId": text(&machine.instance_id),
                "instanceType": text(&machine.instance_type),
                "zone": text(&machine.zone),
                "region": text(&machine.region),
                "autoScalingGroup": clip(&machine.group, 255),
                "eventId": text(&event.id),
                "kind": event.kind.into_str(),
                "code": text(&event.code),
                "description": clip(&event.description, 2000),
                "action": action,
                "outcome": notification.outcome.into_str(),
                "deadline": notification.deadline,
                "secondsLeft": notification.deadline.map(|deadline| time.duration_until(deadline).as_secs()),
                "pods": pods,
                "record": notification.is_record,
                "podCount": notification.outcomes.len(),
                "casualties": notification.casualties().count(),
                "outcomes": record::outcomes(notification, most),
                "dryRun": dry_run,
            },
        })
        .to_string();
        let fits = body.len() <= LARGEST;
        (body, fits)
    })
}
