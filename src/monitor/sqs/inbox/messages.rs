//! What is known of each message and what is due for it, without I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::MessageId;
use super::batches::BatchSchedule;
use super::polls::LONG_POLL;
use crate::aws::Message;
use crate::model::{Notice, Reading};
use crate::monitor::Disposal;
use crate::monitor::sqs::parse::{self, Content};

/// A dead-letter queue with a `maxReceiveCount` up to this gets the unreadable messages.
const UNREADABLE_RECEIVES: u32 = 5;
/// A longer one is deleted at once, since a queue full of them would keep returning ahead of a warning.
const LONGEST_UNREADABLE_KEPT: usize = 256 << 10;

/// A long poll goes on at SQS when its reader or its connection is gone, and hides what it takes.
/// So it hides only this long, and what does arrive is extended at once.
const BRIEF_VISIBILITY: Duration = Duration::from_secs(3);

/// How long a delete waits for others to share its call.
const LINGER: Duration = Duration::from_millis(20);

/// How long a message is remembered, since even a deleted one can return.
const MEMORY: Duration = Duration::from_secs(600);

/// The longest that a held message blocks its group in a FIFO queue.
const FIFO_VISIBILITY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum BatchAction {
    Delete,
    Extend,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Held,
    /// It is news again from this time.
    Left(Instant),
    /// With the receives so far.
    Unreadable(u32),
    /// Its delete has yet to be answered.
    Deleting,
    Deleted,
}

struct Entry {
    state: State,
    /// From the latest delivery; an older one may delete nothing.
    receipt: String,
    touched: Instant,
    /// It is hidden only briefly, until an extension gets through.
    is_brief: bool,
}

pub struct HeldMessages {
    region: String,
    is_fifo: bool,
    visibility_timeout: Duration,
    entries: BTreeMap<MessageId, Entry>,
    deletes: BatchSchedule,
    extensions: BatchSchedule,
    swept: Instant,
    /// While extensions are refused or slow, a brief visibility would only use up receives.
    not_brief_until: Instant,
}

impl HeldMessages {
    pub fn new(options: super::Options, is_fifo: bool, now: Instant) -> Self {
        Self {
            region: options.region,
            is_fifo,
            visibility_timeout: options.visibility_timeout,
            entries: BTreeMap::new(),
            deletes: BatchSchedule::new(LINGER),
            extensions: BatchSchedule::new(options.visibility_timeout / 4),
            swept: now,
            not_brief_until: now,
        }
    }

    /// How long an extension hides a message.
    pub fn hiding(&self) -> Duration {
        let limit = if self.is_fifo { FIFO_VISIBILITY } else { Duration::MAX };
        self.visibility_timeout.min(limit)
    }

    /// How long a poll that may `wait` hides what it takes.
    pub fn first_hiding(&self, wait: Duration, now: Instant) -> Duration {
        let is_brief = !wait.is_zero() && now >= self.not_brief_until;
        self.hiding().min(if is_brief { BRIEF_VISIBILITY } else { Duration::MAX })
    }

    /// Takes one delivery, which is `hidden` so long, and says what it holds unless that is known.
    pub fn receive(
        &mut self,
        id: &MessageId,
        message: Message,
        hidden: Duration,
        now: Instant,
    ) -> Option<(Reading, Vec<Notice>)> {
        let (known, is_brief) = (self.entries.get(id), hidden < self.hiding());
        let has_slipped = known.is_some_and(|entry| entry.is_brief || entry.state == State::Held);
        if has_slipped || self.extensions.is_paused(now) {
            self.not_brief_until = now + self.visibility_timeout + LONG_POLL;
        }
        let (state, news) = match known.map(|entry| entry.state) {
            Some(State::Held) => (State::Held, None),
            Some(State::Deleting | State::Deleted) => (State::Deleting, None),
            Some(State::Left(until)) if now < until => (State::Left(until), None),
            Some(State::Unreadable(receives)) => self.read(&message, receives),
            Some(State::Left(_)) | None => self.read(&message, 0),
        };
        self.entries
            .insert(id.clone(), Entry { state, receipt: message.receipt, touched: now, is_brief });
        self.schedule(id, state, now);
        news
    }

    fn read(&self, message: &Message, earlier: u32) -> (State, Option<(Reading, Vec<Notice>)>) {
        let (state, reading) = match parse::message(&message.body, &self.region) {
            Ok(Content::Notices(notices)) => {
                return (State::Held, Some((Reading::Accepted, notices)));
            }
            Ok(Content::NoConcern(why)) => (State::Deleting, Reading::NoConcern(why)),
            Ok(Content::Subscription { topic }) => {
                (State::Deleting, Reading::Subscription { topic })
            }
            Err(cause) => {
                let receives = message.receives.max(earlier + 1);
                let deleted =
                    receives > UNREADABLE_RECEIVES || message.body.len() > LONGEST_UNREADABLE_KEPT;
                let state = if deleted { State::Deleting } else { State::Unreadable(receives) };
                (state, Reading::Unreadable { cause: cause.to_string(), receives, deleted })
            }
        };
        (state, Some((reading, Vec::new())))
    }

    pub fn settle(&mut self, id: &MessageId, disposal: Disposal, now: Instant) {
        let state = match disposal {
            Disposal::Delete => State::Deleting,
            // A FIFO queue brings it back far sooner than the settings ask.
            Disposal::Leave if self.is_fifo => State::Left(now + self.visibility_timeout),
            Disposal::Leave => State::Left(now),
        };
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.state == State::Held) {
            (entry.state, entry.touched) = (state, now);
            self.schedule(id, state, now);
        }
    }

    fn schedule(&mut self, id: &MessageId, state: State, now: Instant) {
        self.extensions.remove(id);
        let is_brief = self.entries.get(id).is_some_and(|entry| entry.is_brief);
        match state {
            State::Deleting => self.deletes.set(id, now + LINGER),
            _ if is_brief => self.extensions.set(id, now + LINGER),
            State::Held if !self.is_fifo => self.extensions.set(id, now + self.hiding() / 2),
            _ => {}
        }
    }

    /// A call that was sent at `sent` needs no repeat for this message.
    pub fn done(&mut self, action: BatchAction, id: &MessageId, receipt: &str, sent: Instant) {
        // A delivery since then has made its own plans.
        let entry = self.entries.get_mut(id).filter(|entry| entry.receipt == receipt);
        match (action, entry) {
            (BatchAction::Delete, Some(entry)) => entry.state = State::Deleted,
            (BatchAction::Extend, Some(entry)) => {
                entry.is_brief = false;
                if entry.state == State::Held {
                    self.schedule(id, State::Held, sent);
                }
            }
            _ => {}
        }
    }

    pub fn retry(&mut self, action: BatchAction, id: &MessageId, time: Instant) {
        if self.entries.get(id).is_some_and(|entry| entry.state == action.is_for()) {
            self.batches_of(action).set(id, time);
        }
    }

    pub fn batches_of(&mut self, action: BatchAction) -> &mut BatchSchedule {
        match action {
            BatchAction::Delete => &mut self.deletes,
            BatchAction::Extend => &mut self.extensions,
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.deletes.next().into_iter().chain(self.extensions.next()).min()
    }

    /// The messages of a batch that is due, and their receipts.
    pub fn take_batch(
        &mut self,
        action: BatchAction,
        now: Instant,
    ) -> Option<(Vec<MessageId>, Vec<String>)> {
        let ids = self.batches_of(action).take_batch(now)?.into_iter();
        Some(
            ids.filter_map(|id| Some((id.clone(), self.entries.get(&id)?.receipt.clone()))).unzip(),
        )
    }

    /// The receipts of all the messages that an action is for, due or not.
    pub fn receipts(&self, action: BatchAction) -> Vec<String> {
        let entries = self.entries.values().filter(|entry| entry.state == action.is_for());
        entries.map(|entry| entry.receipt.clone()).collect()
    }

    pub fn sweep(&mut self, now: Instant) {
        if now - self.swept < MEMORY / 10 {
            return;
        }
        self.swept = now;
        self.entries.retain(|id, entry| {
            let is_open = matches!(entry.state, State::Held | State::Deleting);
            let is_kept = is_open || now - entry.touched < MEMORY;
            if !is_kept {
                self.deletes.remove(id);
                self.extensions.remove(id);
            }
            is_kept
        });
    }
}

impl BatchAction {
    fn is_for(self) -> State {
        match self {
            Self::Delete => State::Deleting,
            Self::Extend => State::Held,
        }
    }
}
