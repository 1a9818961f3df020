//! Queue mode: brings each notice to its Node's case, and keeps its message until the work is done.

mod census;
mod directory;
mod expiry;
mod group_hooks;
mod hook;
pub mod hook_owner;
mod hooks;
mod members;
mod ownership;
mod roll;
mod ticket;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::info;

use census::Census;
use directory::InstanceCache;
pub use expiry::Heartbeats;
use hook::Lifecycle;
pub use hook::Options as HookOptions;
pub use hook_owner::HookOwner;
use hooks::{HookNews, Hooks};
use members::NodeIndex;
pub use ownership::ManagedTag;
use roll::Roll;
use ticket::Ticket;

use crate::aws::{Compute, LifecycleAction, Queue};
use crate::handler::{self, Driver, Handler, Stopped};
use crate::k8s::{Cluster, Scope, WatchEvent};
use crate::model::{HookOutcome, Listener, Node, Notice, Progress, Signal, Subject};
use crate::monitor::sqs::{self, Arrival, Disposal, Inbox, MessageId};
use crate::util::clock::{Clock, Saturating};
use crate::util::timers::Timers;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Options {
    pub handler: handler::Options,
    pub inbox: sqs::Options,
    pub hooks: HookOptions,
    pub managed_tag: ManagedTag,
    pub check_tag: bool,
    /// Even if a Node of this cluster has the instance's provider ID.
    pub urgent_needs_tag: bool,
    /// Count the tagged instances, for the metrics.
    pub takes_census: bool,
    /// How long an instance of ours is given to register its Node.
    pub node_wait: Duration,
    /// Delete the messages that another cluster might want.
    pub delete_unproven: bool,
}

/// The outside world.
#[derive(Clone)]
pub struct Edges {
    pub cluster: Arc<dyn Cluster>,
    pub compute: Arc<dyn Compute>,
    pub queue: Arc<dyn Queue>,
    pub listener: Arc<dyn Listener>,
    pub clock: Clock,
}

pub struct Fleet {
    edges: Edges,
    options: Options,
    handler: Handler,
    roll: Roll,
    members: NodeIndex,
    /// The groups that have had a Node in this cluster.
    groups: HashSet<String>,
    directory: InstanceCache,
    /// Empty until the Nodes are known.
    census: Census,
    hooks: Hooks,
    /// Opened once the Nodes are known.
    inbox: Option<Inbox>,
    delivering: bool,
    /// For each message, its open tickets and its fate so far.
    messages: HashMap<MessageId, (usize, Disposal)>,
    tickets: BTreeMap<String, Vec<Ticket>>,
    /// Instances with a notice that may yet cordon a node.
    undecided: BTreeSet<String>,
    changed: BTreeSet<String>,
    timers: Timers<String>,
    next_sweep: Timestamp,
}

impl Driver for Fleet {
    fn is_working(&self) -> bool {
        self.handler.is_working() || !self.hooks.is_idle()
    }

    async fn turn(&mut self) -> Result<(), Stopped> {
        let clock = self.edges.clock;
        let wake = self.timers.next().map_or(self.next_sweep, |time| time.min(self.next_sweep));
        tokio::select! {
            biased;
            arrival = next_arrival(&mut self.inbox) => match arrival {
                Arrival::Message { id, notices } => self.receive(id, notices),
                Arrival::Delivering(delivering) => self.delivering = delivering,
            },
            instances = self.directory.answered() => self.learn(instances),
            worked = self.handler.work() => worked?,
            seen = self.roll.next() => self.see(seen),
            news = self.hooks.next(|| clock.now()) => self.hear(news),
            Some(tagged) = self.census.next() => self.count(&tagged),
            () = clock.sleep_until(Some(wake)) => {}
        }
        self.advance(clock.now());
        Ok(())
    }
}

impl Fleet {
    pub fn new(edges: Edges, options: Options) -> Self {
        let Edges { cluster, compute, listener, clock, .. } = edges.clone();
        let mut fleet = Self {
            roll: Roll::start(cluster.clone(), clock.now()),
            handler: Handler::new(cluster, listener, clock, options.handler.clone(), Scope::All),
            members: NodeIndex::default(),
            groups: HashSet::new(),
            directory: InstanceCache::new(compute.clone(), options.managed_tag.clone(), clock),
            hooks: Hooks::new(Lifecycle::new(compute, options.hooks.clone(), clock)),
            census: stream::empty().boxed(),
            inbox: None,
            delivering: false,
            messages: HashMap::new(),
            tickets: BTreeMap::new(),
            undecided: BTreeSet::new(),
            changed: BTreeSet::new(),
            timers: Timers::default(),
            next_sweep: clock.now().plus(SWEEP_INTERVAL),
            edges,
            options,
        };
        fleet.handler.hold_turns(true);
        fleet
    }

    /// How many entries its tables hold.
    #[cfg(test)]
    pub fn sizes(&self) -> Vec<(&'static str, usize)> {
        let own = vec![
            ("members", self.members.size()),
            ("groups", self.groups.len()),
            ("descriptions", self.directory.size()),
            ("hooks", self.hooks.size()),
            ("messages", self.messages.len()),
            ("tickets", self.tickets.len() + self.undecided.len() + self.changed.len()),
            ("ticket timers", self.timers.next().into_iter().count()),
        ];
        [own, self.handler.sizes()].concat()
    }

    /// Stops acting and hands the unfinished messages back. Heartbeats go on while the returned
    /// tasks are kept.
    pub async fn stand_down(self) -> JoinSet<HookOutcome> {
        let heartbeats = self.hooks.into_heartbeats();
        drop(self.handler);
        if let Some(inbox) = self.inbox {
            inbox.close().await;
        }
        heartbeats
    }

    fn see(&mut self, seen: WatchEvent<Node>) {
        match seen {
            WatchEvent::Listing => {
                self.roll.begin(self.handler.nodes().map(|node| node.name.clone()).collect())
            }
            WatchEvent::Put(node) => self.put(node),
            WatchEvent::Removed(node) => self.remove(&node.name),
            WatchEvent::Listed => {
                self.roll.end(self.edges.clock.now()).iter().for_each(|name| self.remove(name));
                self.touch_all();
                if self.inbox.is_none() {
                    self.handler.hold_turns(false);
                    let Edges { queue, listener, clock, .. } = self.edges.clone();
                    self.inbox =
                        Some(Inbox::open(queue, listener, clock, self.options.inbox.clone()));
                    if self.options.takes_census {
                        self.census = census::start(
                            self.edges.compute.clone(),
                            self.options.managed_tag.clone(),
                        );
                    }
                    info!(nodes = self.handler.nodes().count(), "watching for interruptions");
                }
            }
        }
    }

    fn put(&mut self, node: Node) {
        self.roll.note_present(&node.name);
        if self.handler.node(&node.name).is_some_and(|known| known.uid != node.uid) {
            self.remove(&node.name);
        }
        let known = self.handler.node(&node.name);
        let resumes = known.is_none() && node.record.is_some();
        let rebooted = known.is_some_and(|known| known.boot_id != node.boot_id);
        let is_new = self.members.add(&node);
        let (name, instance) = (node.name.clone(), node.instance().map(str::to_owned));
        self.handler.see(node);
        self.touch_node(&name);
        let Some(instance) = instance else { return };
        if is_new {
            self.directory.ask_when_free(&instance);
        } else if rebooted {
            self.directory.forget(&instance);
        }
        if resumes {
            self.directory.ask(&instance);
            self.handler.step();
            self.resume_hooks(&instance, &name);
        }
    }

    fn remove(&mut self, name: &str) {
        self.touch_node(name);
        if let Some(node) = self.handler.close(name) {
            self.members.remove(&node, self.edges.clock.now());
        }
    }

    fn receive(&mut self, id: MessageId, notices: Vec<Notice>) {
        self.messages.insert(id.clone(), (notices.len(), Disposal::Delete));
        for Notice { instance, about, direct } in notices {
            let ticket = Ticket::new(id.clone(), about, direct, self.edges.clock.now());
            let tickets = self.tickets.entry(instance.clone()).or_default();
            tickets.retain(|earlier| !earlier.is_replaced_by(&ticket));
            tickets.push(ticket);
            self.changed.insert(instance);
        }
    }

    fn learn(&mut self, instances: Vec<String>) {
        for instance in instances {
            let group =
                self.directory.get(&instance).and_then(|entry| entry.facts.as_ref()?.group.clone());
            self.groups.extend(group.filter(|_| self.members.has_had(&instance)));
            self.correct_case(&instance);
            self.changed.insert(instance);
        }
        self.changed.extend(self.undecided.iter().cloned());
    }

    /// A case that was resumed, or raised while EC2 was silent, can be at odds with what it says.
    fn correct_case(&mut self, instance: &str) {
        let facts = self.directory.get(instance).and_then(|entry| entry.facts.as_ref());
        let name = self.members.node_of(instance, None).filter(|name| self.handler.is_active(name));
        let (Some(name), Some(facts)) = (name, facts) else { return };
        if let Some(launched) = facts.launched {
            self.handler.signal(name, Signal::Started(launched));
        }
        self.handler.signal(name, Signal::Described(Box::new(facts.details.unpack())));
    }

    fn hear(&mut self, news: HookNews) {
        let instance = match news {
            HookNews::Deadline(instance) => instance,
            HookNews::Left(LifecycleAction { group, hook: name, instance, .. }, why) => {
                self.report(&instance, &Progress::HookLeft { group, name, why });
                instance
            }
            HookNews::Ended(action, outcome) => {
                self.report(
                    &action.instance,
                    &Progress::Hook { group: action.group, name: action.hook, outcome },
                );
                action.instance
            }
        };
        self.changed.insert(instance);
    }

    fn count(&self, tagged: &[(String, String)]) {
        let nodes =
            tagged.iter().filter_map(|(id, dns_name)| self.members.node_of(id, Some(dns_name)));
        let census = Progress::Census { instances: tagged.len(), nodes: nodes.count() };
        self.edges.listener.hear(Subject::default(), &census);
    }

    fn report(&self, instance: &str, progress: &Progress) {
        let subject = self.members.node_of(instance, None).map(|name| self.handler.subject(name));
        let subject = Subject { instance: Some(instance), ..subject.unwrap_or_default() };
        self.edges.listener.hear(subject, progress);
    }

    fn touch_node(&mut self, name: &str) {
        match self.handler.node(name) {
            Some(node) if node.provider_id.is_empty() => self.touch_all(),
            node => self.changed.extend(node.and_then(Node::instance).map(Into::into)),
        }
    }

    fn touch_all(&mut self) {
        self.changed.extend(self.tickets.keys().cloned());
    }

    fn advance(&mut self, now: Timestamp) {
        if now >= self.next_sweep {
            self.next_sweep = now.plus(SWEEP_INTERVAL);
            self.members.sweep(now);
            self.directory.sweep(now);
            self.hooks.sweep(now);
        }
        self.changed.extend(self.timers.take_due(now));
        loop {
            while let Some(instance) = self.changed.pop_first() {
                self.advance_instance(instance, now);
            }
            self.handler.expect_more(self.delivering || !self.undecided.is_empty());
            self.handler.step();
            self.handler.take_changed().iter().for_each(|name| self.touch_node(name));
            if self.changed.is_empty() {
                return;
            }
        }
    }

    fn advance_instance(&mut self, instance: String, now: Timestamp) {
        let Some(mut tickets) = self.tickets.remove(&instance) else { return };
        tickets.retain_mut(|ticket| self.advance_ticket(&instance, ticket, now));
        self.timers.set(instance.clone(), tickets.iter().filter_map(|ticket| ticket.wake).min());
        if tickets.iter().any(|ticket| ticket.may_cordon_soon(now)) {
            self.undecided.insert(instance.clone());
        } else {
            self.undecided.remove(&instance);
        }
        if !tickets.is_empty() {
            self.tickets.insert(instance, tickets);
        }
    }

    /// A message that names several instances is deleted only if all of them are done with it.
    fn settle(&mut self, id: Option<MessageId>, disposal: Disposal) {
        let Some((id, (open, so_far))) = id.and_then(|id| self.messages.remove_entry(&id)) else {
            return;
        };
        let disposal = if so_far == Disposal::Leave { so_far } else { disposal };
        if open > 1 {
            self.messages.insert(id, (open - 1, disposal));
        } else if let Some(inbox) = &self.inbox {
            inbox.settle(id, disposal);
        }
    }
}

async fn next_arrival(inbox: &mut Option<Inbox>) -> Arrival {
    match inbox {
        Some(inbox) => inbox.next().await,
        None => std::future::pending().await,
    }
}
