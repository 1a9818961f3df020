//! One notice, on its way from its message to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;

use super::ownership::{Concern, Facts, TAG_PATIENCE};
use crate::model::{About, Event, Hook, Signal};
use crate::monitor::{Disposal, Receipt};
use crate::util::clock::Saturating;

/// One that names several instances is deleted only if all of them are done with it.
#[derive(Debug)]
pub struct Message {
    receipt: Receipt,
    is_wanted_elsewhere: AtomicBool,
}

impl Message {
    pub fn new(receipt: Receipt) -> Arc<Self> {
        Arc::new(Self { receipt, is_wanted_elsewhere: AtomicBool::new(false) })
    }
}

#[derive(Debug)]
pub struct PendingNotice {
    /// Nothing once it has been given up, or if the notice came from a Node's record.
    message: Option<Arc<Message>>,
    pub about: About,
    pub received: Timestamp,
    pub stage: Stage,
    pub has_opened_hook: bool,
    /// When time alone may move it on.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Judging,
    /// It is ours, and its Node may yet register.
    Claimed(Option<Facts>),
    /// The case of the Node with this name and UID has been told.
    Signalled(String, String),
    /// A launch that is ours only if its Node turns up here.
    Unproven,
}

pub enum Next {
    Wait(Option<Timestamp>),
    Enter(Stage),
    End(Disposal),
}

pub const DONE: Next = Next::End(Disposal::Delete);

impl PendingNotice {
    pub fn new(message: Option<Arc<Message>>, about: About, now: Timestamp) -> Self {
        Self {
            message,
            about,
            received: now,
            stage: Stage::Judging,
            has_opened_hook: false,
            wake: None,
        }
    }

    pub fn settle(&mut self, disposal: Disposal) {
        let Some(message) = self.message.take() else { return };
        message.is_wanted_elsewhere.fetch_or(disposal == Disposal::Leave, Ordering::Relaxed);
        if let Some(Message { receipt, is_wanted_elsewhere }) = Arc::into_inner(message) {
            receipt.settle(if is_wanted_elsewhere.into_inner() {
                Disposal::Leave
            } else {
                disposal
            });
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

    pub fn event(&self) -> Option<&Event> {
        if let About::Signal(Signal::Raised(event)) = &self.about { Some(event) } else { None }
    }

    pub fn hook(&self) -> Option<&Hook> {
        match &self.about {
            About::Launch(launch) => Some(&launch.hook),
            About::Signal(_) => self.event()?.hook.as_ref(),
        }
    }

    pub fn concern(&self) -> Concern {
        match (self.event(), self.hook()) {
            (Some(event), _) if event.kind.is_warning() => Concern::Warning,
            (_, Some(_)) => Concern::Hook,
            _ => Concern::Other,
        }
    }
}
