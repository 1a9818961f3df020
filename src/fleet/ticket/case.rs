//! Brings a signal to its Node's case, and follows the case until the signal's work is done.

use std::time::Duration;

use jiff::Timestamp;

use super::{DONE, Next, Stage, Ticket};
use crate::aws::Transition;
use crate::fleet::Fleet;
use crate::fleet::expiry::Expiry;
use crate::fleet::hook::Release;
use crate::fleet::hook_owner::Arrival;
use crate::fleet::ownership::{Concern, Facts, TAG_PATIENCE};
use crate::fleet::roll::Need;
use crate::handler::Standing;
use crate::model::{About, Event, Hook, Kind, Progress, Signal, Unclaimed, is_off};
use crate::util::clock::Saturating;

/// What is left of a hook's time when the wait for its Node ends: enough for a list and a call.
const NODELESS_MARGIN: Duration = Duration::from_secs(10);

impl Fleet {
    /// Takes up the hooks that a Node's record holds, without waiting for their messages.
    pub(in crate::fleet) fn resume_hooks(&mut self, instance: &str, name: &str) {
        let now = self.edges.clock.now();
        let uid = self.handler.node(name).map(|node| node.uid.clone()).unwrap_or_default();
        for event in self.handler.events(name) {
            let Some(hook) = event.hook.as_ref().filter(|hook| !hook.foreign) else { continue };
            if let Some(outcome) = hook.outcome {
                self.hooks.remember(instance, hook, outcome, now);
                continue;
            }
            let transition = Transition::Terminating;
            self.hooks.open(
                instance,
                hook,
                Arrival { transition, into_warm_pool: false, direct: false },
                Expiry::new(event.time, self.options.hooks.heartbeats, now),
                false,
            );
            let (about, stage) =
                (About::Signal(Signal::Raised(event)), Stage::Handling(name.into(), uid.clone()));
            let ticket = Ticket {
                message: None,
                about,
                direct: false,
                hook_opened: true,
                received: now,
                stage,
                wake: None,
            };
            self.tickets.entry(instance.into()).or_default().push(ticket);
        }
    }

    /// A signal that only removes Lifeboat's own marks needs no tag.
    pub(super) fn undo(
        &mut self,
        instance: &str,
        ticket: &Ticket,
        signal: Signal,
        now: Timestamp,
    ) -> Next {
        let Some(name) = self.node_name(instance, None) else {
            // Only EC2 can say whether a Node with no provider ID is this instance.
            let patience = ticket.received.plus(TAG_PATIENCE);
            if self.members.has_anonymous()
                && self.directory.get(instance).is_none()
                && now < patience
            {
                self.directory.ask(instance);
                return Next::Wait(Some(patience));
            }
            // A Node that is not yet seen has no marks, but could still be given the announcement.
            let is_moot =
                !matches!(signal, Signal::Withdrawn(_)) || self.members.has_departed(instance);
            return if is_moot || self.roll.proves_absence(ticket.received, Need::Idle, now) {
                DONE
            } else {
                Next::Wait(self.roll.next_chance())
            };
        };
        if let Signal::Withdrawn(event) = &signal {
            self.handler.signal(&name, signal.clone());
            // Until the record has let go of it, a crash would bring the event back.
            let is_safe = self.handler.is_settled(&name) && !self.handler.is_recorded(&name, event);
            return if is_safe { DONE } else { Next::Wait(None) };
        }
        self.directory.forget(instance);
        self.handler.signal(&name, signal);
        if self.handler.is_settled(&name) { DONE } else { Next::Wait(None) }
    }

    pub(super) fn find_node(
        &mut self,
        instance: &str,
        ticket: &mut Ticket,
        mut event: Event,
        facts: Option<Facts>,
        now: Timestamp,
    ) -> Next {
        if let Some(name) = self.node_name(instance, facts.as_ref()) {
            if let Some(launched) = facts.as_ref().and_then(|facts| facts.launched) {
                self.handler.signal(&name, Signal::Started(launched));
            }
            if let Some(facts) =
                facts.as_ref().or_else(|| self.directory.get(instance)?.facts.as_ref())
            {
                self.handler.signal(&name, Signal::Described(Box::new(facts.details.unpack())));
            }
            event.confirmed_off =
                event.kind == Kind::StateChange && facts.is_some_and(|facts| is_off(&facts.state));
            if let Some(hook) = &mut event.hook {
                hook.foreign = self.hooks.is_foreign(instance, hook);
            }
            self.handler.signal(&name, Signal::Raised(event));
            let uid = self.handler.node(&name).map(|node| node.uid.clone()).unwrap_or_default();
            return Next::Enter(Stage::Handling(name, uid));
        }
        let departed = self.members.has_departed(instance);
        let given_up = ticket.received.plus(self.options.node_wait);
        // The hook must be completed before it expires, even if that cuts the wait short.
        let deadline = event.hook.as_ref().and_then(|hook| self.hooks.deadline(instance, hook));
        let given_up = deadline.map_or(given_up, |deadline| {
            given_up.min(deadline.minus(NODELESS_MARGIN)).max(ticket.received)
        });
        // A machine that is stopping will not register.
        let given_up = if event.kind == Kind::StateChange { ticket.received } else { given_up };
        if !departed && now < given_up {
            return Next::Wait(Some(given_up));
        }
        // An unreachable API server is not a missing Node.
        let need = if ticket.concern() == Concern::Other { Need::Idle } else { Need::Pressing };
        if !departed && !self.roll.proves_absence(given_up, need, now) {
            return Next::Wait(self.roll.next_chance());
        }
        let Some(hook) = event.hook.as_ref().filter(|it| !self.hooks.is_foreign(instance, it))
        else {
            self.report(instance, &Progress::Unclaimed(Unclaimed::NoNode));
            return DONE;
        };
        self.hooks.release(instance, hook, Release::default);
        Next::Wait(None)
    }

    pub(super) fn follow_case(
        &mut self,
        instance: &str,
        name: &str,
        uid: &str,
        mut event: Event,
    ) -> Next {
        if self.handler.node(name).is_none_or(|node| node.uid != uid) {
            return Next::Enter(Stage::Claimed(None));
        }
        let standing = self.handler.standing(name, &event);
        let Some(hook) = event.hook.clone() else {
            return if standing == Standing::Pending { Next::Wait(None) } else { DONE };
        };
        if standing == Standing::Void {
            self.hooks.abandon(instance, &hook);
            return DONE;
        }
        let outcome = self.hooks.outcome(instance, &hook);
        event.deadline = self.hooks.deadline(instance, &hook);
        let foreign = self.hooks.is_foreign(instance, &hook);
        event.hook = Some(Hook { outcome, foreign, ..hook.clone() });
        self.handler.signal(name, Signal::Raised(event));
        if outcome.is_some() {
            return DONE;
        }
        match standing {
            Standing::Drained(_) | Standing::Met if foreign => return DONE,
            Standing::Drained(staying) => {
                let volumes = self
                    .options
                    .hooks
                    .volume_wait
                    .map(|_| (self.handler.volumes(), name.into(), staying));
                self.hooks.release(instance, &hook, || Release { volumes });
            }
            Standing::Met => self.hooks.release(instance, &hook, Release::default),
            Standing::Pending | Standing::Void => {}
        }
        Next::Wait(None)
    }
}
