//! The bodies of queue messages, as AWS writes them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cloud::{Action, Transition};
use super::plan::BACKUP_HOOK;
use crate::model::Kind;
use crate::sim::scenario::one_in;
use crate::sim::wishes::NOTICE;
use crate::util::clock::Saturating;

fn event(source: &str, kind: &str, time: Timestamp, detail: &Value) -> Value {
    let id = format!("{:x}", fastrand::u32(..));
    json!({ "id": id, "source": source, "detail-type": kind, "time": time, "detail": detail })
}

/// `word` is the action or the state.
pub fn ec2(kind: Kind, instance: &str, word: &str, time: Timestamp) -> Value {
    let (name, field) = match kind {
        Kind::Spot => ("EC2 Spot Instance Interruption Warning", "instance-action"),
        Kind::CapacityReservation => {
            ("EC2 Capacity Reservation Instance Interruption Warning", "instance-action")
        }
        Kind::Rebalance => ("EC2 Instance Rebalance Recommendation", "instance-action"),
        Kind::StateChange => ("EC2 Instance State-change Notification", "state"),
        Kind::ScaleIn | Kind::Maintenance => unreachable!("EC2 does not announce {kind:?}"),
    };
    event("aws.ec2", name, time, &json!({ "instance-id": instance, field: word }))
}

pub fn hook(action: &Action, group: &str, token: &str) -> Value {
    let (transition, destination) = match action.transition {
        Transition::Terminate => ("TERMINATING", "EC2"),
        Transition::Launch => ("LAUNCHING", "AutoScalingGroup"),
        Transition::LaunchIntoPool => ("LAUNCHING", "WarmPool"),
    };
    let detail = json!({
        "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{transition}"),
        "AutoScalingGroupName": group,
        "LifecycleHookName": action.hook,
        "LifecycleActionToken": token,
        "EC2InstanceId": action.instance,
        "Destination": destination,
        "RequestId": token,
        "Time": action.began,
    });
    if one_in(2) && action.hook != BACKUP_HOOK {
        detail
    } else {
        event("aws.autoscaling", "Lifecycle Action", action.began, &detail)
    }
}

/// It also names an instance that nobody knows, and a volume.
pub fn health(instance: &str, status: &str, time: Timestamp) -> Value {
    let entities = [instance, "i-0fffffff", "vol-01234567"].map(|id| json!({ "entityValue": id }));
    let detail = json!({
        "service": "EC2",
        "eventTypeCategory": "scheduledChange",
        "eventTypeCode": "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED",
        "eventArn": format!("arn:aws:health:us-east-1::event/{instance}"),
        "statusCode": status,
        "startTime": time.plus(Duration::from_secs(NOTICE)),
        "affectedEntities": entities,
    });
    event("aws.health", "AWS Health Event", time, &detail)
}

pub fn test_notification() -> Value {
    json!({ "Event": "autoscaling:TEST_NOTIFICATION" })
}

pub fn in_any_envelope(body: &Value) -> String {
    let text = body.to_string();
    if one_in(4) { json!({ "Type": "Notification", "Message": text }).to_string() } else { text }
}
