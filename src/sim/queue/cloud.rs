//! What AWS knows: instances, lifecycle actions and the queue.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::plan::Story;
use crate::aws::{Instance, MAX_BATCH, Message};
use crate::model::Kind;
use crate::sim::breach::Breach;
use crate::sim::stops::Licence;
use crate::util::clock::Saturating;

/// An instance, and what the checks need to know of its life.
#[derive(Debug)]
pub struct Machine {
    pub story: Story,
    pub node: String,
    /// Nothing once EC2 has forgotten it.
    pub instance: Option<Instance>,
    pub pool: &'static str,
    pub zone: &'static str,
    pub licence: Licence,
    /// The last processes to receive the announcement of its maintenance, and the closure.
    pub announced_to: Option<usize>,
    pub closed_to: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    Terminate,
    Launch,
    LaunchIntoPool,
}

#[derive(Debug)]
pub struct Action {
    pub instance: String,
    pub hook: &'static str,
    pub transition: Transition,
    pub began: Timestamp,
    pub expires: Timestamp,
    pub completed: Option<Timestamp>,
}

impl Action {
    pub fn is_waiting(&self, now: Timestamp) -> bool {
        self.completed.is_none() && now < self.expires
    }
}

/// What a message asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum Duty {
    /// With its token.
    Hook(String),
    Heed(Kind),
    Announce,
    Close,
    Unreadable,
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub instance: String,
    pub duty: Duty,
    pub body: String,
    pub sent: Timestamp,
    pub visible: Timestamp,
    pub receives: u32,
}

#[derive(Debug, Default)]
pub struct Cloud {
    pub machines: BTreeMap<String, Machine>,
    /// By instance and token.
    pub actions: BTreeMap<(String, String), Action>,
    pub queue: BTreeMap<usize, Letter>,
    pub sent: usize,
    pub ec2_throttles: bool,
    pub breaches: Vec<Breach>,
}

impl Cloud {
    pub fn send(&mut self, letter: Letter) {
        self.sent += 1;
        self.queue.insert(self.sent, letter);
    }

    /// Any few of the visible messages, in any order.
    pub fn receive(&mut self, process: usize, hide: Duration, now: Timestamp) -> Vec<Message> {
        let mut visible: Vec<_> =
            self.queue.iter_mut().filter(|(_, it)| it.visible <= now).collect();
        fastrand::shuffle(&mut visible);
        visible.truncate(fastrand::usize(1..=MAX_BATCH));
        let deliver = |(id, letter): (&usize, &mut Letter)| {
            (letter.visible, letter.receives) = (now.plus(hide), letter.receives + 1);
            match (&letter.duty, self.machines.get_mut(&letter.instance)) {
                (Duty::Announce, Some(machine)) => machine.announced_to = Some(process),
                (Duty::Close, Some(machine)) => machine.closed_to = Some(process),
                _ => {}
            }
            Message {
                id: id.to_string(),
                receipt: format!("{id}/{}", letter.receives),
                body: letter.body.clone(),
                receives: letter.receives,
                sent: Some(letter.sent),
            }
        };
        visible.into_iter().map(deliver).collect()
    }

    /// Only the latest receipt names a message.
    pub fn holder_of(&self, receipt: &str) -> Option<usize> {
        let (id, receives) = receipt.split_once('/')?;
        let id = id.parse().ok()?;
        (self.queue.get(&id)?.receives.to_string() == receives).then_some(id)
    }

    pub fn actions_of(&self, instance: &str) -> impl Iterator<Item = (&(String, String), &Action)> {
        let from_first = self.actions.range((instance.to_owned(), String::new())..);
        from_first.take_while(move |(_, action)| action.instance == instance)
    }
}
