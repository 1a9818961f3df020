//! One notice's way from its message to its end.

mod case;
mod judging;
mod launch;

use std::time::Duration;

use jiff::Timestamp;

use super::Fleet;
use super::ownership::{Concern, Facts, TAG_PATIENCE};
use crate::model::{About, Event, Hook, Kind, Signal};
use crate::monitor::sqs::{Disposal, MessageId};
use crate::util::clock::Saturating;

/// The longest heartbeat timeout, and so the longest that a launch hook waits.
const LONGEST_LAUNCH: Duration = Duration::from_secs(7200);

#[derive(Debug)]
pub struct Ticket {
    /// Nothing once the message has been given up, or if the ticket came from a Node's record.
    message: Option<MessageId>,
    about: About,
    /// See [`crate::model::Notice::direct`].
    direct: bool,
    hook_opened: bool,
    received: Timestamp,
    stage: Stage,
    /// When time alone may move it on.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    Judging,
    /// It is ours, and its Node may yet register.
    Claimed(Option<Facts>),
    /// In the case of the Node with this name and UID.
    Handling(String, String),
    /// A launch that is ours only if its Node turns up here.
    Unproven,
}

impl Ticket {
    pub fn new(message: MessageId, about: About, direct: bool, now: Timestamp) -> Self {
        Self {
            message: Some(message),
            about,
            direct,
            hook_opened: false,
            received: now,
            stage: Stage::Judging,
            wake: None,
        }
    }

    /// A message that was left in the queue comes back.
    pub fn is_replaced_by(&self, newer: &Self) -> bool {
        self.stage == Stage::Unproven && self.about == newer.about
    }

    pub fn may_cordon_soon(&self, now: Timestamp) -> bool {
        self.stage == Stage::Judging
            && self.event().is_some()
            && now <= self.received.plus(TAG_PATIENCE)
    }

    fn event(&self) -> Option<&Event> {
        if let About::Signal(Signal::Raised(event)) = &self.about { Some(event) } else { None }
    }

    fn hook(&self) -> Option<&Hook> {
        match &self.about {
            About::Launch(launch) => Some(&launch.hook),
            About::Signal(_) => self.event()?.hook.as_ref(),
        }
    }

    fn concern(&self) -> Concern {
        match self.event().map(|event| event.kind) {
            Some(Kind::Spot | Kind::CapacityReservation) => Concern::Warning,
            _ if self.hook().is_some() => Concern::Hook,
            _ => Concern::Other,
        }
    }
}

enum Next {
    Wait(Option<Timestamp>),
    Enter(Stage),
    End(Disposal),
}

const DONE: Next = Next::End(Disposal::Delete);

impl Fleet {
    /// Returns whether the ticket stays open.
    pub(super) fn advance_ticket(
        &mut self,
        instance: &str,
        ticket: &mut Ticket,
        now: Timestamp,
    ) -> bool {
        loop {
            match self.next(instance, ticket, now) {
                Next::Enter(stage) => ticket.stage = stage,
                Next::Wait(wake) => {
                    ticket.wake = wake;
                    return true;
                }
                Next::End(disposal) => {
                    self.settle(ticket.message.take(), disposal);
                    return false;
                }
            }
        }
    }

    fn next(&mut self, instance: &str, ticket: &mut Ticket, now: Timestamp) -> Next {
        let hook_is_over =
            ticket.hook().is_some_and(|hook| self.hooks.outcome(instance, hook).is_some());
        match (ticket.stage.clone(), ticket.about.clone()) {
            (Stage::Handling(name, uid), About::Signal(Signal::Raised(event))) => {
                self.follow_case(instance, &name, &uid, event)
            }
            _ if hook_is_over => DONE,
            (Stage::Claimed(facts), About::Signal(Signal::Raised(event))) => {
                self.find_node(instance, ticket, event, facts, now)
            }
            (Stage::Claimed(facts), About::Launch(launch)) => {
                self.await_ready(instance, ticket, &launch, facts.as_ref(), now)
            }
            (Stage::Unproven, _) if self.node_name(instance, None).is_some() => {
                Next::Enter(Stage::Judging)
            }
            (Stage::Unproven, _) => {
                let over = ticket.received.plus(LONGEST_LAUNCH);
                if now < over { Next::Wait(Some(over)) } else { DONE }
            }
            (_, About::Signal(Signal::Raised(_)) | About::Launch(_)) => {
                self.judge(instance, ticket, now)
            }
            (_, About::Signal(signal)) => self.undo(instance, ticket, signal, now),
        }
    }

    fn node_name(&self, instance: &str, facts: Option<&Facts>) -> Option<String> {
        let facts = facts.or_else(|| self.directory.get(instance)?.facts.as_ref());
        self.members
            .node_of(instance, facts.map(|facts| facts.private_dns_name.as_str()))
            .map(Into::into)
    }
}
