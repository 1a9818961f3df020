//! Brings each notice about an instance to its Node's case, and keeps its message until the work
//! is done.

mod census;
mod following;
mod instances;
mod judging;
mod notice;
mod ownership;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;

use self::census::Census;
use self::instances::InstanceCache;
use self::notice::{Message, Next, PendingNotice, Stage};
pub use self::ownership::ManagedTag;
use super::cases::Cases;
use super::hooks::HookRunner;
use super::node_watch::NodeChange;
use crate::aws::Compute;
use crate::model::{About, Event, Needs, Node, Notice, Process, Progress, Signal, Subject};
use crate::monitor::Receipt;
use crate::util::clock::Saturating;
use crate::util::timers::Timers;

const SWEEP_GAP: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub struct Options {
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

impl Options {
    pub fn needs(&self) -> Needs {
        Needs::iam(&["ec2:DescribeInstances"])
    }
}

pub struct Intake {
    options: Options,
    process: Process,
    instances: InstanceCache,
    /// The groups that have had a Node in this cluster.
    groups: HashSet<String>,
    census: Census,
    knows_nodes: bool,
    /// By instance, as are the sets below.
    notices: BTreeMap<String, Vec<PendingNotice>>,
    /// Those with a notice that may yet cordon a node.
    undecided: BTreeSet<String>,
    due: BTreeSet<String>,
    timers: Timers<String>,
    answer: Option<Answer>,
    next_sweep: Timestamp,
}

/// What AWS has just said.
enum Answer {
    Described(Vec<String>),
    /// The id and private DNS name of each instance that has the tag.
    Counted(Vec<(String, String)>),
}

/// One look at one instance's notices.
struct Pass<'a> {
    intake: &'a mut Intake,
    cases: &'a mut Cases,
    hooks: &'a mut HookRunner,
    instance: &'a str,
    now: Timestamp,
}

impl Intake {
    pub fn new(compute: Arc<dyn Compute>, options: Options, process: Process) -> Self {
        let census = match options.takes_census {
            true => census::start(compute.clone(), options.managed_tag.clone(), &process.outages),
            false => stream::empty().boxed(),
        };
        Self {
            instances: InstanceCache::new(compute, options.managed_tag.clone(), &process),
            groups: HashSet::new(),
            census,
            knows_nodes: false,
            notices: BTreeMap::new(),
            undecided: BTreeSet::new(),
            due: BTreeSet::new(),
            timers: Timers::default(),
            answer: None,
            next_sweep: process.clock.now().plus(SWEEP_GAP),
            options,
            process,
        }
    }

    #[cfg(test)]
    pub fn sizes(&self) -> Vec<(&'static str, usize)> {
        let notices = self.notices.len() + self.undecided.len() + self.due.len();
        vec![
            ("groups", self.groups.len()),
            ("descriptions", self.instances.size()),
            ("notices", notices + self.timers.next().iter().len()),
        ]
    }

    pub fn expects_cordons(&self) -> bool {
        !self.undecided.is_empty()
    }

    pub fn receive(&mut self, receipt: Receipt, notices: Vec<Notice>) {
        let message = Message::new(receipt);
        for Notice { instance, about } in notices {
            let notice = PendingNotice::new(Some(message.clone()), about, self.process.clock.now());
            self.add(instance, notice);
        }
    }

    fn add(&mut self, instance: String, notice: PendingNotice) {
        let notices = self.notices.entry(instance.clone()).or_default();
        notices.retain(|earlier| !earlier.is_replaced_by(&notice));
        notices.reserve_exact(1);
        notices.push(notice);
        self.due.insert(instance);
    }

    /// `closed` are the events of a case that the change has closed.
    pub fn follow(&mut self, change: &NodeChange, closed: &[Event], cases: &Cases) {
        match change {
            NodeChange::Put { name, is_new, has_rebooted } => {
                let node = cases.node(name);
                self.touch(node);
                match node.and_then(|node| Some((node.instance()?, node.record.is_some()))) {
                    Some((instance, true)) if *is_new => self.instances.ask(instance),
                    Some((instance, _)) if *is_new => self.instances.ask_when_free(instance),
                    Some((instance, _)) if *has_rebooted => self.instances.forget(instance),
                    _ => {}
                }
            }
            NodeChange::Deleted(node) => {
                self.touch(Some(node));
                // A hook from the Node's record has no message to see it through.
                let hooks = closed.iter().filter(|event| event.awaits_completion());
                for (event, instance) in hooks.zip(std::iter::repeat(node.instance())) {
                    let about = About::Signal(Signal::Raised(event.clone()));
                    let mut notice = PendingNotice::new(None, about, self.process.clock.now());
                    notice.stage = Stage::Claimed(None);
                    instance.inspect(|instance| self.add((*instance).into(), notice));
                }
            }
            NodeChange::Listed => {
                self.knows_nodes = true;
                self.due.extend(self.notices.keys().cloned());
            }
            NodeChange::Dropped(_) | NodeChange::Rewound => {}
        }
    }

    /// Has the notices that may be about this Node looked at again.
    pub fn touch(&mut self, node: Option<&Node>) {
        match node {
            Some(node) if node.provider_id.is_empty() => {
                self.due.extend(self.notices.keys().cloned())
            }
            node => self.due.extend(node.and_then(Node::instance).map(Into::into)),
        }
    }

    /// Waits for one answer or timer. Safe to cancel.
    pub async fn work(&mut self) {
        let wake = self.timers.next().map_or(self.next_sweep, |time| time.min(self.next_sweep));
        self.answer = tokio::select! {
            biased;
            instances = self.instances.answered() => Some(Answer::Described(instances)),
            Some(tagged) = self.census.next(), if self.knows_nodes => Some(Answer::Counted(tagged)),
            () = self.process.clock.sleep_until(Some(wake)) => None,
        };
    }

    /// Moves on the notices that have cause to, and those of these `instances`.
    pub fn advance(
        &mut self,
        mut instances: BTreeSet<String>,
        cases: &mut Cases,
        hooks: &mut HookRunner,
    ) {
        let now = self.process.clock.now();
        match self.answer.take() {
            Some(Answer::Described(instances)) => {
                self.due.extend(self.undecided.iter().cloned());
                instances.into_iter().for_each(|instance| self.learn(instance, cases));
            }
            Some(Answer::Counted(tagged)) => {
                let nodes =
                    tagged.iter().filter_map(|(id, dns)| cases.nodes.index.node_of(id, Some(dns)));
                let census = Progress::Census { instances: tagged.len(), nodes: nodes.count() };
                self.process.listener.hear(Subject::default(), &census);
            }
            None => {}
        }
        if now >= self.next_sweep {
            self.next_sweep = now.plus(SWEEP_GAP);
            cases.nodes.index.sweep(now);
            self.instances.sweep(now);
        }
        self.due.append(&mut instances);
        self.due.extend(self.timers.take_due(now));
        while let Some(instance) = self.due.pop_first() {
            let Some(mut notices) = self.notices.remove(&instance) else { continue };
            let mut pass = Pass { intake: self, cases, hooks, instance: &instance, now };
            notices.retain_mut(|notice| pass.advance(notice));
            self.timers
                .set(instance.clone(), notices.iter().filter_map(|notice| notice.wake).min());
            if notices.iter().any(|notice| notice.may_cordon_soon(now)) {
                self.undecided.insert(instance.clone());
            } else {
                self.undecided.remove(&instance);
            }
            if !notices.is_empty() {
                self.notices.insert(instance, notices);
            }
        }
    }

    fn learn(&mut self, instance: String, cases: &mut Cases) {
        if let Some(facts) = self.instances.facts(&instance) {
            self.groups
                .extend(facts.group.clone().filter(|_| cases.nodes.index.has_had(&instance)));
            // A case that was resumed, or raised while EC2 was silent, can be at odds with it.
            let is_active = |name: &&str| cases.reconciler(name).is_some_and(|it| it.is_active());
            if let Some(name) =
                cases.nodes.index.node_of(&instance, None).filter(is_active).map(String::from)
            {
                facts.signals().for_each(|signal| cases.signal(&name, signal));
            }
        }
        self.due.insert(instance);
    }
}

impl Pass<'_> {
    /// Returns whether the notice is still pending.
    fn advance(&mut self, notice: &mut PendingNotice) -> bool {
        loop {
            match self.next(notice) {
                Next::Enter(stage) => notice.stage = stage,
                Next::Wait(wake) => {
                    notice.wake = wake;
                    return true;
                }
                Next::End(disposal) => {
                    notice.settle(disposal);
                    return false;
                }
            }
        }
    }
}
