//! What a case's decision asks of its drain, and by when.

use std::time::Duration;

use jiff::Timestamp;

use super::policy::NEAR_WINDOW;
use crate::model::{
    Action, CaseDecision, Channel, DrainTerms, Event, HookOutcome, Kubelet, Node, Strength,
};
use crate::util::clock::Saturating;

/// A queue message cannot be held for ever for a machine whose Node nobody deletes.
const LONGEST_OVERTIME: Duration = Duration::from_hours(1);
/// The steps before a hook's completion are cut short to leave this much of its time.
pub const COMPLETION_MARGIN: Duration = Duration::from_secs(2);

impl CaseDecision {
    /// When a drain must begin, turn or no turn, to have its `allowed` time before the deadline.
    pub fn latest_start(&self, allowed: Option<Duration>) -> Option<Timestamp> {
        let least = (self.strength() == Strength::Advisory).then_some(NEAR_WINDOW);
        Some(self.deadline?.minus(allowed.max(least)?))
    }

    pub fn is_pressed(&self, allowed: Option<Duration>, now: Timestamp) -> bool {
        self.latest_start(allowed).is_some_and(|time| now >= time)
    }

    /// Whether the machine may yet stay.
    pub fn spares(&self, allowed: Option<Duration>, now: Timestamp) -> bool {
        self.events.iter().all(|event| event.kind.strength() == Strength::Advisory)
            && !self.is_pressed(allowed, now)
    }

    pub fn waiting_hooks(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.awaits_completion())
    }

    /// Whether a pod that lands on the emptied node must leave too.
    pub fn awaits_late_pods(&self, node: Option<&Node>, now: Timestamp) -> bool {
        // An instance may stay in a warm pool for months.
        let is_going =
            |event: &Event| event.kind.strength() > Strength::Advisory && !event.is_parking();
        let has_gone = self.events.iter().any(Event::says_machine_is_off)
            || (node.is_some_and(|it| !it.ready) && self.deadline.is_none_or(|time| now >= time));
        self.waiting_hooks().next().is_some()
            || (self.each().any(|(event, action)| action == Action::Drain && is_going(event))
                && !has_gone)
    }

    /// When the steps after the drain must end.
    pub fn settle_by(&self) -> Option<Timestamp> {
        Some(self.waiting_hooks().filter_map(|hook| hook.deadline).min()?.minus(COMPLETION_MARGIN))
    }

    /// When no event has anything left to gain from a drain.
    pub fn give_up_at(&self, last_change: Option<Timestamp>) -> Option<Timestamp> {
        let end = |event: &Event| match event.hook.as_ref().and_then(|hook| hook.outcome) {
            Some(HookOutcome::Expired | HookOutcome::Gone) => Some(Timestamp::MIN),
            _ if event.source == Channel::Queue && event.kind.strength() == Strength::Urgent => {
                // Counted from receipt at the earliest, so that a late message still gets its drain.
                Some(event.deadline.max(last_change)?.plus(LONGEST_OVERTIME))
            }
            _ => None,
        };
        let drained_for = self.each().filter(|(_, action)| *action == Action::Drain);
        drained_for.map(|(event, _)| end(event)).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn terms(
        &self,
        node: Option<&Node>,
        allowed: Option<Duration>,
        now: Timestamp,
    ) -> DrainTerms {
        let kubelet = if self.events.iter().any(Event::says_machine_is_off) {
            Kubelet::Off
        } else if node.is_none_or(|node| node.ready) {
            Kubelet::Ready
        } else {
            Kubelet::Silent
        };
        let end = self.last_call.or(self.deadline);
        let hook = self.waiting_hooks().find(|hook| hook.deadline == end);
        DrainTerms {
            kind: Some(self.lead.kind),
            stops_daemons: self.strength() > Strength::Advisory,
            keeps_own_pod: self.waiting_hooks().next().is_some(),
            is_preparing: false,
            is_emptied: false,
            urgent: self.strength() == Strength::Urgent,
            deadline: self.deadline,
            last_call: self.last_call,
            halfway: hook.zip(end).map(|(hook, end)| hook.time.plus(hook.time.left_until(end) / 2)),
            spares: self.spares(allowed, now),
            kubelet,
        }
    }
}
