//! Runs each Node's case: feeds its job with signals and changes, and does what the job asks.

mod calls;
mod job;
mod turns;
mod volumes;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use tokio::task::{AbortHandle, JoinSet};

pub use crate::store::marks::Options as MarkOptions;
use calls::Calls;
pub use job::Standing;
use job::{Effect, Job, Surroundings};
use turns::Turns;
pub use turns::{Limits, Seat};
pub use volumes::Volumes;

use crate::drain::{self, DrainId, Drainer};
use crate::k8s::{Cluster, Scope};
use crate::model::{Event, Listener, Node, NodeLimit, Signal, Subject};
use crate::store::Record;
use crate::store::policy::Policy;
use crate::util::clock::Clock;
use crate::util::timers::Timers;

#[derive(Clone, Debug)]
pub struct Options {
    pub policy: Policy,
    pub marks: MarkOptions,
    pub drain: drain::Options,
    pub limits: Limits,
    /// If not, only the Node's status says whether its volumes have detached.
    pub may_watch_attachments: bool,
    /// When this machine booted. With it, a node that NTH labelled for a reboot is taken over.
    pub adopt_booted_at: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
#[error("the {0} stopped, which is a bug in Lifeboat")]
pub struct Stopped(pub &'static str);

/// Feeds a handler. Each mode is one. All its futures are safe to cancel.
pub trait Driver {
    /// Waits for one thing to happen, and acts on it.
    async fn turn(&mut self) -> Result<(), Stopped>;

    /// Whether stopping now would leave work for the next start.
    fn is_working(&self) -> bool;

    async fn run(&mut self) -> Stopped {
        loop {
            if let Err(stopped) = self.turn().await {
                return stopped;
            }
        }
    }

    /// Runs until there is no work in flight.
    async fn finish(&mut self) -> Result<(), Stopped> {
        while self.is_working() {
            self.turn().await?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Slot {
    job: Job,
    serial: u64,
    /// The latest drain, whose news is the only news that counts.
    drain: Option<DrainId>,
    /// Waits for the volumes of the pods that this drain evicted.
    detaching: Option<AbortHandle>,
    /// The Node as it was when the view of it was dropped.
    last_seen: Option<Box<Node>>,
}

/// Its owner shows it Nodes and signals, and calls [`Handler::work`] and [`Handler::step`] in turn.
pub struct Handler {
    cluster: Arc<dyn Cluster>,
    volumes: Weak<Volumes>,
    detaching: JoinSet<String>,
    listener: Arc<dyn Listener>,
    clock: Clock,
    options: Options,
    nodes: BTreeMap<String, Node>,
    slots: BTreeMap<String, Box<Slot>>,
    serial: u64,
    /// In a fleet, a new Node under a known name can be another machine.
    names_are_reused: bool,
    calls: Calls,
    drainer: Drainer,
    updates: drain::Updates,
    turns: Turns,
    timers: Timers<String>,
    expecting_more: bool,
    /// Doomed nodes that replacements could still land on.
    cordoning: BTreeSet<String>,
    /// Drains that wait for those.
    paused: BTreeSet<String>,
    due: BTreeSet<String>,
    changed: BTreeSet<String>,
}

impl Handler {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        listener: Arc<dyn Listener>,
        clock: Clock,
        options: Options,
        scope: Scope,
    ) -> Self {
        let names_are_reused = scope == Scope::All;
        let (drainer, updates) = Drainer::new(cluster.clone(), scope, options.drain.clone(), clock);
        Self {
            cluster: cluster.clone(),
            volumes: Weak::new(),
            detaching: JoinSet::new(),
            listener,
            clock,
            turns: Turns::new(options.limits),
            options,
            nodes: BTreeMap::new(),
            slots: BTreeMap::new(),
            serial: 0,
            names_are_reused,
            calls: Calls::new(cluster),
            drainer,
            updates,
            timers: Timers::default(),
            expecting_more: false,
            cordoning: BTreeSet::new(),
            paused: BTreeSet::new(),
            due: BTreeSet::new(),
            changed: BTreeSet::new(),
        }
    }

    /// How many entries its tables hold.
    #[cfg(test)]
    pub fn sizes(&self) -> Vec<(&'static str, usize)> {
        let lines = [&self.cordoning, &self.paused, &self.due, &self.changed].map(BTreeSet::len);
        vec![
            ("nodes", self.nodes.len()),
            ("cases", self.slots.len()),
            ("volume watches", self.volumes.strong_count()),
            ("turns", self.turns.size()),
            ("case timers", self.timers.next().into_iter().count()),
            ("waiting cases", lines.iter().sum()),
        ]
    }

    pub fn volumes(&mut self) -> Arc<Volumes> {
        Volumes::share(&mut self.volumes, &self.cluster)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    fn job(&self, name: &str) -> Option<&Job> {
        self.slots.get(name).map(|slot| &slot.job)
    }

    /// Whether stopping now would leave work for the next start.
    pub fn is_working(&self) -> bool {
        self.slots.values().any(|slot| slot.job.is_working())
    }

    /// Whether changes to this Node matter now.
    pub fn is_active(&self, name: &str) -> bool {
        self.job(name).is_some_and(Job::is_active)
    }

    /// Whether the Node's case only stands, perhaps for weeks, with no deadline in sight.
    pub fn is_at_rest(&self, name: &str) -> bool {
        self.job(name).is_none_or(|job| job.is_at_rest(&self.options, self.clock.now()))
    }

    /// Whether the Node has the marks that it should, or as many as it will take.
    pub fn is_settled(&self, name: &str) -> bool {
        self.job(name).is_none_or(|job| job.is_written(self.clock.now()))
    }

    pub fn is_recorded(&self, name: &str, event: &Event) -> bool {
        let record = self.node(name).and_then(Record::of);
        record.is_some_and(|record| record.events.iter().any(|recorded| recorded.is_about(event)))
    }

    pub fn events(&self, name: &str) -> Vec<Event> {
        self.job(name).into_iter().flat_map(Job::events).cloned().collect()
    }

    pub fn standing(&self, name: &str, event: &Event) -> Standing {
        let standing =
            |(job, node): (&Job, &Node)| job.standing(event, node, &self.options, self.clock.now());
        self.job(name).zip(self.node(name)).map_or(Standing::Void, standing)
    }

    pub fn subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        let without_case =
            Subject { node_name: Some(name), node: self.node(name), ..Subject::default() };
        self.job(name).map_or(without_case, |job| job.subject(name, self.node(name)))
    }

    /// The Nodes whose cases moved on since the last call, other than by a signal.
    pub fn take_changed(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed)
    }

    /// More doomed nodes may be about to be named, so new drains pause briefly.
    pub fn expect_more(&mut self, expecting: bool) {
        self.expecting_more = expecting;
    }

    pub fn seat(&self, name: &str) -> Seat {
        self.turns.seat(name)
    }

    /// For an owner that shares the cap on advisory cordons with other processes.
    pub fn set_seats(&mut self, seats: usize) {
        self.turns.limits.advisory_nodes = Some(NodeLimit::Count(seats));
    }

    /// Nodes that are yet to be seen may have turns on record, so none is given meanwhile.
    pub fn hold_turns(&mut self, hold: bool) {
        self.turns.on_hold = hold;
    }

    pub fn see(&mut self, node: Node) {
        // The watch can lag behind the reply to a patch.
        if self.node(&node.name).is_some_and(|known| known.version > node.version) {
            return;
        }
        if node.record.is_some()
            || self.options.adopt_booted_at.is_some()
            || self.slots.contains_key(&node.name)
        {
            self.open(&node.name);
            self.due.insert(node.name.clone());
        }
        self.nodes.insert(node.name.clone(), node);
    }

    /// Drops the view of a Node, and keeps its case.
    pub fn unsee(&mut self, name: &str) {
        if let Some(node) = self.nodes.remove(name) {
            self.open(name).last_seen = Some(Box::new(node));
        }
    }

    /// Ends the case of a Node that has been deleted.
    pub fn close(&mut self, name: &str) -> Option<Node> {
        if let Some(slot) = self.slots.remove(name) {
            let progress = slot.job.node_deleted();
            let subject = slot.job.subject(name, self.node(name));
            progress.iter().for_each(|progress| self.listener.hear(subject, progress));
            slot.drain.inspect(|id| self.drainer.stop(*id));
            slot.detaching.inspect(AbortHandle::abort);
        }
        self.turns.set_draining(name, None);
        self.turns.set_seated(name, false);
        self.timers.set(name.into(), None);
        self.cordoning.remove(name);
        self.paused.remove(name);
        self.nodes.remove(name)
    }

    pub fn signal(&mut self, name: &str, signal: Signal) {
        self.open(name);
        // A record is read before any signal, so that its finished events stay finished.
        if self.due.remove(name) {
            self.step_job(name);
        }
        if let Some(slot) = self.slots.get_mut(name) {
            slot.job.signal(signal, self.clock.now());
        }
        self.step_job(name);
    }

    fn open(&mut self, name: &str) -> &mut Slot {
        self.slots.entry(name.into()).or_insert_with(|| {
            self.serial += 1;
            Box::new(Slot { serial: self.serial, ..Slot::default() })
        })
    }

    /// Waits for one reply, piece of news or timer. Safe to cancel.
    pub async fn work(&mut self) -> Result<(), Stopped> {
        tokio::select! {
            biased;
            ((name, serial), result) = self.calls.next() => {
                if let Some(slot) = self.slots.get_mut(&name).filter(|slot| slot.serial == serial) {
                    slot.job.call_finished(result.as_ref().map(drop).map_err(Clone::clone), self.clock.now());
                    if let Ok(node) = result && !self.is_successor(&node) {
                        self.see(node);
                    }
                    self.due.insert(name);
                }
            }
            update = self.updates.recv() => {
                let (id, name, update) = update.ok_or(Stopped("evictor"))?;
                if let Some(slot) = self.slots.get_mut(&name).filter(|slot| slot.drain == Some(id)) {
                    slot.job.drain_updated(update);
                    self.due.insert(name);
                }
            }
            Some(Ok((id, name))) = self.detaching.join_next_with_id() => {
                if let Some(slot) = self.slots.get_mut(&name)
                    && slot.detaching.take_if(|task| task.id() == id).is_some()
                {
                    slot.job.volumes_detached();
                    self.due.insert(name);
                }
            }
            () = self.clock.sleep_until(self.timers.next()) => {}
        }
        Ok(())
    }

    /// The owner must close the earlier Node's case before this one is seen.
    fn is_successor(&self, node: &Node) -> bool {
        self.names_are_reused && self.node(&node.name).is_some_and(|known| known.uid != node.uid)
    }

    /// Moves on every case that has cause to.
    pub fn step(&mut self) {
        self.turns.nodes = self.nodes.len();
        self.due.extend(self.timers.take_due(self.clock.now()));
        loop {
            if !self.holds_drains() {
                self.due.append(&mut self.paused);
            }
            let Some(name) = self.due.pop_first().or_else(|| self.turns.next().map(Into::into))
            else {
                return;
            };
            self.step_job(&name);
            self.changed.insert(name);
        }
    }

    fn holds_drains(&self) -> bool {
        self.expecting_more || !self.cordoning.is_empty()
    }

    fn step_job(&mut self, name: &str) {
        let hold_drains = self.holds_drains();
        let Some(slot) = self.slots.get_mut(name) else { return };
        let (node, now) = (self.nodes.get(name), self.clock.now());
        let last_seen = node.or(slot.last_seen.as_deref());
        let around =
            Surroundings { name, node, last_seen, options: &self.options, hold_drains, now };
        let effects = slot.job.step(&around, &mut self.turns);
        let cordoning = slot.job.is_cordoning(node);
        for effect in effects {
            match effect {
                Effect::Call(call) => self.calls.push((name.into(), slot.serial), call, cordoning),
                Effect::StartDrain(terms) => slot.drain = Some(self.drainer.start(name, terms)),
                Effect::AmendDrain(terms) => {
                    slot.drain.into_iter().for_each(|id| self.drainer.amend(id, terms))
                }
                Effect::StopDrain => {
                    slot.drain.take().into_iter().for_each(|id| self.drainer.stop(id))
                }
                Effect::GiveUpDrain => {
                    slot.drain.into_iter().for_each(|id| self.drainer.give_up(id))
                }
                Effect::Report(progress) => {
                    self.listener.hear(slot.job.subject(name, node), &progress)
                }
            }
        }
        if !slot.job.awaits_detach(&self.options) {
            slot.detaching.take().inspect(AbortHandle::abort);
        } else if slot.detaching.is_none() {
            let (volumes, name) =
                (Volumes::share(&mut self.volumes, &self.cluster), name.to_owned());
            slot.detaching = Some(self.detaching.spawn(async move {
                volumes.detached(&name, &[]).await;
                name
            }));
        }
        for (set, is_in) in
            [(&mut self.cordoning, cordoning), (&mut self.paused, slot.job.is_paused())]
        {
            if is_in {
                set.insert(name.into())
            } else {
                set.remove(name)
            };
        }
        self.timers.set(name.into(), slot.job.next_wake(&self.options, now));
    }
}
