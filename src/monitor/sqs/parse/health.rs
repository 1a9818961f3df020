//! Events from `aws.health`. Each page of an event stands alone.

use std::collections::HashSet;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use super::{Content, Fields, Stamp, Unreadable};
use crate::model::{About, Event, Kind, Notice, Signal, is_instance_id};

pub fn event(envelope: Fields, region: &str) -> Result<Content, Unreadable> {
    let detail = envelope.object("detail")?;
    if detail.text("service")? != "EC2" {
        return Ok(Content::NoConcern("Health event for another service"));
    }
    if detail.text("eventTypeCategory")? != "scheduledChange" {
        return Ok(Content::NoConcern("Health event that is not a scheduled change"));
    }
    if !["", region].contains(&detail.text("eventRegion")?) {
        return Ok(Content::NoConcern("Health event for another region"));
    }
    let stamp = Stamp::of(envelope)?;
    let is_closed = detail.text("statusCode")? == "closed";
    let (code, series) = (detail.word("eventTypeCode")?, detail.arn("eventArn")?);
    let (deadline, window_end) = (date(detail.word("startTime")?), date(detail.word("endTime")?));

    let (mut notices, mut named) = (Vec::new(), HashSet::new());
    for entity in detail.objects("affectedEntities")? {
        let instance = instance_in(entity.text("entityValue")?);
        let Some(instance) = instance.filter(|&instance| named.insert(instance)) else { continue };
        let lead = format!(
            "AWS Health scheduled change event received. Instance {instance} will be interrupted at"
        );
        let event = Event {
            code: code.into(),
            deadline,
            window_end,
            series: (!series.is_empty()).then(|| series.into()),
            ..stamp.event(Kind::Maintenance, "aws-health-scheduled-change-event", &lead)
        };
        let is_over = is_closed || entity.text("status")? == "RESOLVED";
        let signal = if is_over { Signal::Withdrawn(event) } else { Signal::Raised(event) };
        notices.push(Notice { instance: instance.into(), about: About::Signal(signal) });
    }
    if notices.is_empty() {
        return Ok(Content::NoConcern("Health event that names no instance"));
    }
    Ok(Content::Notices(notices))
}

/// An entity is an instance's id, its ARN, or something else altogether.
fn instance_in(entity: &str) -> Option<&str> {
    let in_arn = entity.strip_prefix("arn:").and_then(|arn| arn.split_once(":instance/"));
    Some(in_arn.map_or(entity, |(_, id)| id)).filter(|id| is_instance_id(id))
}

/// Reads `Sun, 5 Apr 2026 09:00:00 GMT`. AWS's own samples have wrong weekdays.
fn date(written: &str) -> Option<Timestamp> {
    let parser = DateTimeParser::new().relaxed_weekday(true);
    parser.parse_timestamp(written).or_else(|_| written.parse()).ok()
}
