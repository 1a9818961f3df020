//! The bodies of queue messages, dated now.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::aws::{ACCOUNT, REGION, transition, uuid};
use crate::{Hook, from_now};

/// An EventBridge event.
pub fn event(source: &str, detail_type: &str, detail: Value) -> Value {
    json!({
        "version": "0",
        "id": uuid(),
        "detail-type": detail_type,
        "source": source,
        "account": ACCOUNT,
        "time": from_now(0),
        "region": REGION,
        "resources": [],
        "detail": detail,
    })
}

/// The same event, emitted this many seconds ago.
pub fn aged(mut event: Value, seconds: i64) -> Value {
    event["time"] = json!(from_now(-seconds));
    event
}

/// Any message, inside an SNS notification.
pub fn through_sns(message: &Value) -> Value {
    json!({
        "Type": "Notification",
        "MessageId": uuid(),
        "TopicArn": format!("arn:aws:sns:{REGION}:{ACCOUNT}:interruptions"),
        "Message": message.to_string(),
        "Timestamp": Timestamp::now(),
    })
}

/// A spot interruption warning.
pub fn spot(instance: &str) -> Value {
    let detail = json!({"instance-id": instance, "instance-action": "terminate"});
    event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)
}

/// A rebalance recommendation.
pub fn rebalance(instance: &str) -> Value {
    event("aws.ec2", "EC2 Instance Rebalance Recommendation", json!({"instance-id": instance}))
}

/// A change to this state.
pub fn state_change(instance: &str, state: &str) -> Value {
    let detail = json!({"instance-id": instance, "state": state});
    event("aws.ec2", "EC2 Instance State-change Notification", detail)
}

/// A capacity reservation's warning, with this many seconds to go.
pub fn capacity_reservation(instance: &str, seconds: i64) -> Value {
    let detail = json!({
        "instance-id": instance,
        "instance-action": "terminate",
        "instance-termination-time": from_now(seconds),
    });
    event("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", detail)
}

/// An instance's ARN.
pub fn instance_arn(instance: &str) -> String {
    format!("arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{instance}")
}

/// A scheduled change two weeks ahead, with a code such as `AWS_EC2_INSTANCE_STOP_SCHEDULED`.
pub fn health(code: &str, entities: &[&str]) -> Value {
    let entity = |entity| json!({"entityValue": entity, "status": "PENDING"});
    let detail = json!({
        "eventArn": format!("arn:aws:health:{REGION}::event/EC2/{code}/{}", uuid()),
        "communicationId": format!("{}-1", uuid()),
        "service": "EC2",
        "eventTypeCode": code,
        "eventTypeCategory": "scheduledChange",
        "statusCode": "upcoming",
        "startTime": from_now(14 * 86_400).strftime("%a, %-d %b %Y %T GMT").to_string(),
        "eventRegion": REGION,
        "affectedAccount": ACCOUNT,
        "affectedEntities": entities.iter().map(entity).collect::<Value>(),
        "page": "1",
        "totalPages": "1",
        "backupEvent": "false",
    });
    event("aws.health", "AWS Health Event", detail)
}

/// The message that closes a Health event.
pub fn health_closed(opening: &Value) -> Value {
    let mut detail = opening["detail"].clone();
    detail["statusCode"] = json!("closed");
    detail["communicationId"] = json!(format!("{}-1", uuid()));
    for entity in detail["affectedEntities"].as_array_mut().expect("entities") {
        entity["status"] = json!("RESOLVED");
    }
    event("aws.health", "AWS Health Event", detail)
}

/// What Auto Scaling sends when a hook is added.
pub fn test_notification() -> Value {
    json!({
        "Service": "AWS Auto Scaling",
        "Event": "autoscaling:TEST_NOTIFICATION",
        "AccountId": ACCOUNT,
        "Time": Timestamp::now(),
    })
}

/// A lifecycle action, through EventBridge.
pub fn hook(hook: &Hook) -> Value {
    let verb = if hook.is_launch() { "launch" } else { "terminate" };
    let detail_type = format!("EC2 Instance-{verb} Lifecycle Action");
    event("aws.autoscaling", &detail_type, lifecycle_fields(hook))
}

/// A lifecycle action, sent straight to the queue.
pub fn direct_hook(hook: &Hook) -> Value {
    let mut message = lifecycle_fields(hook);
    message["Service"] = json!("AWS Auto Scaling");
    message["AccountId"] = json!(ACCOUNT);
    message["RequestId"] = json!(uuid());
    message["Time"] = json!(format!("{:.3}", hook.began));
    message
}

fn lifecycle_fields(hook: &Hook) -> Value {
    json!({
        "LifecycleActionToken": hook.token,
        "AutoScalingGroupName": hook.group,
        "LifecycleHookName": hook.name,
        "EC2InstanceId": hook.instance,
        "LifecycleTransition": transition(hook.is_launch()),
        "Origin": hook.origin,
        "Destination": hook.destination,
    })
}
