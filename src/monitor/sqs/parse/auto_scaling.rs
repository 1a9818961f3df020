//! Auto Scaling's messages, which have the same fields with or without an EventBridge envelope.

use super::{Content, Fields, Stamp, Unreadable};
use crate::model::{About, Event, Hook, Kind, Launch, Notice, Signal};

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
const TEST: &str = "autoscaling:TEST_NOTIFICATION";

/// Without an `envelope`, Auto Scaling sent the message itself or through SNS.
pub fn event(fields: Fields, envelope: Option<Fields>) -> Result<Content, Unreadable> {
    let transition = fields.text("LifecycleTransition")?;
    if transition == TEST || fields.text("Event")? == TEST {
        return Ok(Content::NoConcern("test notification"));
    }
    if transition != TERMINATING && transition != LAUNCHING {
        return Ok(Content::NoConcern("other Auto Scaling event"));
    }
    let hook = Hook {
        group: fields.name("AutoScalingGroupName")?.into(),
        name: fields.name("LifecycleHookName")?.into(),
        token: fields.name("LifecycleActionToken")?.into(),
        direct: envelope.is_none(),
        ..Hook::default()
    };
    let stamp = match envelope {
        Some(envelope) => Stamp::of(envelope)?,
        None => Stamp { id: fields.word("RequestId")?, time: fields.time("Time")? },
    };
    let destination = fields.word("Destination")?;
    let about = if transition == LAUNCHING {
        About::Launch(Launch { hook, time: stamp.time, into_warm_pool: destination == "WarmPool" })
    } else {
        let lead = "ASG Lifecycle Termination event received. Instance will be interrupted at";
        About::Signal(Signal::Raised(Event {
            code: destination.into(),
            hook: Some(hook),
            ..stamp.event(Kind::ScaleIn, "asg-lifecycle-term", lead)
        }))
    };
    let instance = fields.instance("EC2InstanceId")?.into();
    Ok(Content::Notices(vec![Notice { instance, about }]))
}
