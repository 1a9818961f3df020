//! When a job's drain begins, on what terms, and when it is given up.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;

use super::{Effect, Job, Surroundings};
use crate::handler::Options;
use crate::handler::turns::{Claim, Lanes, Seat, Turns};
use crate::model::{
    Action, CaseDecision, Channel, DrainTerms, Event, HookOutcome, Kubelet, Node, PendingReason,
    Progress, Strength, Update,
};
use crate::util::clock::Saturating;

/// With this little time left, pods stop waiting for a cordon that keeps failing.
const NO_TIME_TO_CORDON: Duration = Duration::from_secs(45);
/// This close to its window, maintenance waits for no limit and spares no pod.
const NEAR_WINDOW: Duration = Duration::from_mins(15);
/// How long a drain waits for other doomed nodes to be cordoned.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A queue message cannot be held for ever for a machine whose Node nobody deletes.
const LONGEST_OVERTIME: Duration = Duration::from_secs(3600);

impl Job {
    pub fn drain_updated(&mut self, update: Update) {
        if let Update::Finished(report) = &update {
            (self.drain, self.case.drained) = (None, true);
            self.spared =
                report.left.iter().any(|(_, stay)| matches!(stay, PendingReason::Spared(_)));
            self.volumes_unused = !report.volumes_in_use;
            self.staying_claims.clone_from(&report.claims);
            self.writer.hurry();
        }
        self.late |= matches!(update, Update::Late(_) | Update::Stalled(_));
        self.report(Progress::Drain(update));
    }

    /// An advisory may cordon only so many nodes.
    pub(super) fn take_seat(&mut self, around: &Surroundings, turns: &mut Turns) {
        let cordoning = self.ruling.as_ref().filter(|ruling| ruling.action >= Action::Cordon);
        let advised = cordoning.filter(|ruling| ruling.strength() == Strength::Advisory);
        let (had_seat, was_waiting) = (self.has_seat, turns.seat(around.name) == Seat::Wanted);
        self.has_seat = match advised {
            Some(ruling) => {
                had_seat || is_pressed(ruling, around) || turns.ask_seat(around.name, claim(ruling))
            }
            None => cordoning.is_some(),
        };
        if self.has_seat || advised.is_none() {
            turns.set_seated(around.name, advised.is_some());
        }
        if advised.is_some() && !self.has_seat && !was_waiting {
            self.report(Progress::AwaitingAdvisorySlot);
        }
        if self.has_seat != had_seat {
            self.writer.hurry();
        }
    }

    pub(super) fn take_turn(&mut self, around: &Surroundings, turns: &mut Turns) {
        let Some(ruling) = self.ruling.as_ref().filter(|_| self.needs_drain() && self.has_seat)
        else {
            self.late = false;
            return turns.set_draining(around.name, None);
        };
        let urgent = ruling.strength() == Strength::Urgent;
        let of_hook = ruling.events.iter().find_map(|event| Some(&event.hook.as_ref()?.group));
        let lanes = Lanes {
            // A drain that is stuck must not keep other groups waiting.
            worker: !self.late,
            group: of_hook
                .or(self.case.machine.as_ref().map(|machine| &machine.group))
                .cloned()
                .unwrap_or_default(),
            zone: around
                .node
                .and_then(|node| node.labels.get("topology.kubernetes.io/zone"))
                .unwrap_or_default()
                .into(),
        };
        if !self.has_turn {
            if !(urgent
                || is_pressed(ruling, around)
                || turns.ask(around.name, claim(ruling), lanes.clone()))
            {
                return;
            }
            self.has_turn = true;
            self.writer.hurry();
        }
        turns.set_draining(around.name, (!urgent).then_some(lanes));
    }

    pub(super) fn steer_drain(&mut self, around: &Surroundings) {
        let Surroundings { node, hold_drains, options, now, .. } = *around;
        let cordoned = node.is_some() && self.cordoned;
        let ruling = self.ruling.as_ref().filter(|_| self.needs_drain() && self.has_turn);
        let ruling = ruling.filter(|ruling| {
            self.drain.is_some()
                || self.paused_since.is_some()
                || self.may_begin(ruling, cordoned, now)
        });
        let terms = ruling.map(|ruling| terms(ruling, node, options, now));
        let paused_since = self.paused_since.take().unwrap_or(now);
        let effect = match (self.drain, terms) {
            (None, Some(terms)) => {
                let pressed = terms
                    .last_call
                    .is_some_and(|time| now < time && now.left_until(time) <= NO_TIME_TO_CORDON);
                if hold_drains && !pressed && now < paused_since.plus(LONGEST_PAUSE) {
                    self.paused_since = Some(paused_since);
                    return;
                }
                self.report(Progress::Draining { cordoned });
                Effect::StartDrain(terms)
            }
            (Some(current), Some(terms)) if current != terms => Effect::AmendDrain(terms),
            (Some(_), None) if self.given_up => Effect::GiveUpDrain,
            (Some(_), None) => Effect::StopDrain,
            _ => return,
        };
        self.drain = terms;
        self.effects.push(effect);
    }

    /// The cordon comes first, unless it cannot be had and the machine is going anyway.
    fn may_begin(&self, ruling: &CaseDecision, cordoned: bool, now: Timestamp) -> bool {
        let out_of_time =
            ruling.deadline.is_some_and(|deadline| now.left_until(deadline) <= NO_TIME_TO_CORDON);
        let refused = self.writer.is_refused_for_good(now);
        let hopeless = refused || (self.writer.is_failing() && out_of_time);
        // A webhook that is down takes its whole timeout to refuse each of the writer's tries.
        let worth_waiting = self.writer.is_busy() && !(refused && (cordoned || out_of_time));
        let is_verified = self.case.unverified_until().is_none_or(|time| now >= time);
        is_verified
            && !worth_waiting
            && (cordoned || (hopeless && ruling.strength() > Strength::Advisory))
    }
}

fn terms(
    ruling: &CaseDecision,
    node: Option<&Node>,
    options: &Options,
    now: Timestamp,
) -> DrainTerms {
    let kubelet = if ruling.events.iter().any(Event::says_machine_is_off) {
        Kubelet::Off
    } else if node.is_none_or(|node| node.ready) {
        Kubelet::Ready
    } else {
        Kubelet::Silent
    };
    let end = ruling.last_call.or(ruling.deadline);
    let hook = ruling.events.iter().find(|it| it.awaits_completion() && it.deadline == end);
    DrainTerms {
        halfway: hook.zip(end).map(|(hook, end)| hook.time.plus(hook.time.left_until(end) / 2)),
        spares: spares(ruling, options, now),
        urgent: ruling.strength() == Strength::Urgent,
        deadline: ruling.deadline,
        last_call: ruling.last_call,
        kubelet,
    }
}

fn claim(ruling: &CaseDecision) -> Claim {
    (Reverse(ruling.strength()), ruling.deadline.unwrap_or(Timestamp::MAX))
}

fn is_pressed(ruling: &CaseDecision, around: &Surroundings) -> bool {
    latest_start(ruling, around.options).is_some_and(|time| around.now >= time)
}

/// When a drain must begin, turn or no turn, to have its allowed time before the deadline.
pub(super) fn latest_start(ruling: &CaseDecision, options: &Options) -> Option<Timestamp> {
    let least = (ruling.strength() == Strength::Advisory).then_some(NEAR_WINDOW);
    Some(ruling.deadline?.minus(options.drain.late_after.max(least)?))
}

/// Whether the machine may yet stay.
pub(super) fn spares(ruling: &CaseDecision, options: &Options, now: Timestamp) -> bool {
    ruling.events.iter().all(|event| event.kind.strength() == Strength::Advisory)
        && latest_start(ruling, options).is_none_or(|time| now < time)
}

/// When no event has anything left to gain from a drain.
pub(super) fn give_up_at(ruling: &CaseDecision, last_news: Option<Timestamp>) -> Option<Timestamp> {
    let end = |event: &Event| match event.hook.as_ref().and_then(|hook| hook.outcome) {
        Some(HookOutcome::Expired | HookOutcome::Gone) => Some(Timestamp::MIN),
        _ if event.source == Channel::Queue && event.kind.strength() == Strength::Urgent => {
            // Counted from receipt at the earliest, so that a late message still gets its drain.
            Some(event.deadline.max(last_news)?.plus(LONGEST_OVERTIME))
        }
        _ => None,
    };
    let drained_for = ruling.each().filter(|(_, action)| *action == Action::Drain);
    drained_for.map(|(event, _)| end(event)).collect::<Option<Vec<_>>>()?.into_iter().max()
}
