//! How each event ends. It follows from the event's stored fields, so that an old record's events
//! have one too, and a forged record cannot choose its own.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Channel, Event, Kind, LONGEST_HOOK};
use crate::util::clock::Saturating;

/// A Node that is Ready this long after its machine was to go is staying.
const OUTLIVED: Duration = Duration::from_mins(15);
/// Maintenance may overrun its window, and the message that closes it is not sure to come.
const OVERRUN: Duration = Duration::from_hours(1);
/// Stand in for the dates that an announcement lacks.
const LONGEST_WINDOW: Duration = Duration::from_hours(24);
const LONGEST_NOTICE: Duration = Duration::from_hours(30 * 24);

/// What a stop and start does includes all that a reboot does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restart {
    Reboot,
    StopAndStart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    /// The least restart that deals with it.
    pub ends_on: Option<Restart>,
    /// A reboot gives the node back, but if that comes early the event waits for its window again.
    pub returns_after_reboot: bool,
    /// An operator's uncordon is taken as word that the machine has returned.
    pub ends_on_uncordon: bool,
    /// From then on a machine that still runs has outlived it. IMDS's events end when it stops
    /// listing them instead.
    pub lapses_at: Option<Timestamp>,
}

impl Lifetime {
    pub fn of(event: &Event, now: Timestamp) -> Self {
        let has_begun = event.deadline.is_some_and(|time| now >= time);
        let on_host = if has_begun { Restart::Reboot } else { Restart::StopAndStart };
        // IMDS and AWS Health spell the same maintenance differently.
        let code = event.code.to_lowercase().replace('_', "-");
        let is_parking = event.is_parking();
        let (ends_on, lapses_at) = match event.kind {
            Kind::Spot | Kind::CapacityReservation => {
                let ends_on = if event.deadline.is_some() { on_host } else { Restart::Reboot };
                (Some(ends_on), Some(event.deadline.unwrap_or(event.time).plus(OUTLIVED)))
            }
            Kind::StateChange => (Some(Restart::Reboot), Some(event.time.plus(OUTLIVED))),
            // The policy lets it expire.
            Kind::Rebalance => (Some(Restart::Reboot), None),
            Kind::ScaleIn => {
                let ends_on = event.hook.as_ref().and_then(|hook| match hook.outcome {
                    Some(_) => Some(Restart::Reboot),
                    None => hook.foreign.then_some(Restart::StopAndStart),
                });
                let is_timed = !event.awaits_completion();
                let end =
                    event.deadline.filter(|_| is_timed).unwrap_or(event.time.plus(LONGEST_HOOK));
                // An instance may stay in a warm pool, running, for months.
                (ends_on, (!is_parking).then(|| end.plus(OUTLIVED)))
            }
            // Its dates are no promise that it has happened.
            Kind::Maintenance
                if ["retirement", "stop", "termination"].iter().any(|it| code.contains(it)) =>
            {
                (Some(Restart::StopAndStart), None)
            }
            Kind::Maintenance => {
                let opens = event.deadline.unwrap_or(event.time.plus(LONGEST_NOTICE));
                let closes = event.window_end.unwrap_or(opens.plus(LONGEST_WINDOW));
                let ends_on = if code.contains("reboot") { Restart::Reboot } else { on_host };
                (Some(ends_on), Some(closes.plus(OVERRUN)))
            }
        };
        Self {
            ends_on,
            returns_after_reboot: event.kind == Kind::Maintenance && code.contains("system-reboot"),
            ends_on_uncordon: (event.hook.as_ref())
                .is_some_and(|hook| hook.outcome.is_some() || (hook.foreign && is_parking)),
            lapses_at: lapses_at.filter(|_| event.source == Channel::Queue),
        }
    }

    pub fn is_ended_by(self, restart: Restart) -> bool {
        self.ends_on.is_some_and(|least| least <= restart)
    }
}

#[cfg(test)]
mod tests {
    use super::Restart::*;
    use super::*;
    use crate::util::clock::at;

    #[test]
    fn each_maintenance_code_has_its_end_before_its_window_and_in_it() {
        for (code, before, within, lapses) in [
            ("instance-reboot", Reboot, Reboot, true),
            ("system-reboot", Reboot, Reboot, true),
            ("system-maintenance", StopAndStart, Reboot, true),
            ("instance-stop", StopAndStart, StopAndStart, false),
            ("instance-retirement", StopAndStart, StopAndStart, false),
            ("AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED", Reboot, Reboot, true),
            ("AWS_EC2_INSTANCE_POWER_MAINTENANCE_SCHEDULED", StopAndStart, Reboot, true),
            ("AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_EXPEDITED", StopAndStart, StopAndStart, false),
            ("AWS_EC2_INSTANCE_TERMINATION_SCHEDULED", StopAndStart, StopAndStart, false),
        ] {
            let example = Event::example(Kind::Maintenance, "a", Some(900));
            let event = Event { code: code.into(), source: Channel::Queue, ..example };
            let ends = [0, 900].map(|now| Lifetime::of(&event, at(now)).ends_on);
            assert_eq!(ends, [Some(before), Some(within)], "{code}");
            assert_eq!(Lifetime::of(&event, at(0)).lapses_at.is_some(), lapses, "{code}");
        }
    }
}
