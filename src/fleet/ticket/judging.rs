//! Gathers the facts that say whose a notice is, and disposes of one that is not ours.

use std::time::Duration;

use jiff::Timestamp;

use super::{DONE, Next, Stage, Ticket};
use crate::aws::Transition;
use crate::fleet::Fleet;
use crate::fleet::expiry::Expiry;
use crate::fleet::hook_owner::Arrival;
use crate::fleet::ownership::{
    self, Concern, Facts, Lookup, Membership, Ownership, TAG_PATIENCE, Tagged,
};
use crate::fleet::roll::Need;
use crate::model::{About, Kind, Progress, Strength, Unclaimed};
use crate::monitor::sqs::Disposal;
use crate::util::clock::Saturating;

/// How old a description may be if it shows the tag. One that does not is always asked again.
const TAG_TRUSTED: Duration = Duration::from_secs(60);
const ASK_AGAIN: Duration = Duration::from_secs(2);

impl Fleet {
    /// What EC2 said, if it is recent enough for this ticket. Otherwise it is asked.
    fn look_up(
        &mut self,
        instance: &str,
        ticket: &Ticket,
        now: Timestamp,
    ) -> (Lookup, Option<Facts>) {
        // A state change is checked against the state and the launch time as they are now.
        let reusable = ticket.event().is_none_or(|event| event.kind != Kind::StateChange);
        let entry = self.directory.get(instance).filter(|entry| {
            let tagged = entry
                .facts
                .as_ref()
                .is_some_and(|facts| facts.tagged != Tagged::No || !self.options.check_tag);
            entry.asked >= ticket.received
                || (reusable && tagged && entry.asked.plus(TAG_TRUSTED) >= ticket.received)
        });
        let (lookup, facts, ask) = match entry.map(|entry| (entry.asked, entry.facts.clone())) {
            Some((_, Some(facts))) => (Lookup::Found(facts.tagged), Some(facts), false),
            Some((asked, None)) => (Lookup::Missing, None, now >= asked.plus(ASK_AGAIN)),
            None => (Lookup::Unanswered, None, true),
        };
        if ask {
            self.directory.ask(instance);
        }
        (lookup, facts)
    }

    pub(super) fn judge(&mut self, instance: &str, ticket: &mut Ticket, now: Timestamp) -> Next {
        let (lookup, facts) = self.look_up(instance, ticket, now);
        let group =
            ticket.hook().map(|hook| hook.group.clone()).or_else(|| facts.as_ref()?.group.clone());
        let membership = if self.node_name(instance, facts.as_ref()).is_some() {
            Membership::Member
        } else if self.members.has_departed(instance) {
            Membership::Departed
        } else if group.as_ref().is_some_and(|group| self.groups.contains(group)) {
            Membership::Sibling
        } else if self.directory.is_learning() {
            Membership::Undetermined
        } else {
            Membership::Stranger
        };
        let waited = ticket.received.left_until(now);
        // The machine goes whoever manages it. A DNS name may be another network's too.
        let is_exempt = !self.options.urgent_needs_tag
            && ticket.event().is_some_and(|event| event.kind.strength() == Strength::Urgent)
            && self.members.node_of(instance, None).is_some()
            && matches!(lookup, Lookup::Found(_));
        let check_tag = self.options.check_tag && !is_exempt;
        let ownership = ownership::judge(ticket.concern(), membership, lookup, check_tag, waited);
        if matches!(membership, Membership::Member | Membership::Departed) {
            self.groups.extend(group);
        }
        match ownership {
            Ownership::Ours => {
                self.open_hook(instance, ticket, now);
                Next::Enter(Stage::Claimed(facts))
            }
            Ownership::Undecided => {
                // A member's hook is kept alive however long EC2 takes.
                if membership == Membership::Member {
                    self.open_hook(instance, ticket, now);
                }
                let patience = ticket.received.plus(TAG_PATIENCE);
                Next::Wait(Some(if now < patience { patience } else { now.plus(ASK_AGAIN) }))
            }
            Ownership::Unmanaged => {
                // A hook that was resumed from the record is in its case already, and needs an outcome.
                let events = self.node_name(instance, None).map(|name| self.handler.events(&name));
                if !events
                    .iter()
                    .flatten()
                    .any(|known| ticket.event().is_some_and(|event| known.is_about(event)))
                {
                    ticket.hook().inspect(|hook| self.hooks.abandon(instance, hook));
                }
                let why = if membership == Membership::Member {
                    Unclaimed::UntaggedMember
                } else {
                    Unclaimed::Foreign
                };
                self.report(instance, &Progress::Unclaimed(why));
                DONE
            }
            Ownership::Unproven => self.leave(instance, ticket, now),
        }
    }

    fn open_hook(&mut self, instance: &str, ticket: &mut Ticket, now: Timestamp) {
        let (began, heartbeats, transition, into_warm_pool) = match &ticket.about {
            About::Launch(launch) => {
                (launch.time, None, Transition::Launching, launch.into_warm_pool)
            }
            About::Signal(_) => {
                let began = ticket.event().map_or(now, |event| event.time);
                (began, self.options.hooks.heartbeats, Transition::Terminating, false)
            }
        };
        let arrival = Arrival { transition, into_warm_pool, direct: ticket.direct };
        if !std::mem::replace(&mut ticket.hook_opened, true)
            && let Some(hook) = ticket.hook()
        {
            self.hooks.open(instance, hook, arrival, Expiry::new(began, heartbeats, now), true);
        }
    }

    /// The instance has the tag and no Node, and may be another cluster's.
    fn leave(&mut self, instance: &str, ticket: &mut Ticket, now: Timestamp) -> Next {
        let is_gone = ticket
            .event()
            .is_some_and(|event| event.kind == Kind::StateChange && event.code == "terminated");
        let disposal = if self.options.delete_unproven || is_gone {
            Disposal::Delete
        } else {
            Disposal::Leave
        };
        let is_launch = matches!(ticket.about, About::Launch(_));
        if disposal == Disposal::Delete
            && !is_launch
            && ticket.concern() != Concern::Other
            && !self.roll.proves_absence(ticket.received, Need::Idle, now)
        {
            return Next::Wait(Some(now.plus(ASK_AGAIN)));
        }
        let why =
            if disposal == Disposal::Leave { Unclaimed::LeftInQueue } else { Unclaimed::NoNode };
        self.report(instance, &Progress::Unclaimed(why));
        if !is_launch {
            return Next::End(disposal);
        }
        self.settle(ticket.message.take(), disposal);
        Next::Enter(Stage::Unproven)
    }
}
