//! Auto Scaling's messages, which have the same fields with or without an EventBridge envelope.

use super::{Content, Fields, Stamp, Unreadable};
use crate::model::{About, Event, Hook, Kind, Launch, Notice, Signal};

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
const TEST: &str = "autoscaling:TEST_NOTIFICATION";

pub fn event(envelope: Fields) -> Result<Content, Unreadable> {
    read(envelope.object("detail")?, false, || Stamp::of(envelope))
}

pub fn direct(body: Fields) -> Result<Content, Unreadable> {
    if !body.has("LifecycleTransition") && !body.has("Event") {
        return Err(Unreadable::Unknown);
    }
    read(body, true, || Ok(Stamp { id: body.word("RequestId")?, time: body.time("Time")? }))
}

fn read<'a>(
    fields: Fields,
    direct: bool,
    stamp: impl FnOnce() -> Result<Stamp<'a>, Unreadable>,
) -> Result<Content, Unreadable> {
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
        direct,
        ..Hook::default()
    };
    let (stamp, destination) = (stamp()?, fields.word("Destination")?);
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
