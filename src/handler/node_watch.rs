//! The Nodes in scope, and since when one that is not among them is sure to be absent.
//!
//! A watch can die silently, so an absence is proved by a fresh list, or by the watch reaching the
//! latest version.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::node_index::NodeIndex;
use crate::k8s::{Cluster, ListWatch, PAGE_SIZE, Renewal, Scope, WatchEvent};
use crate::model::{Node, Version};
use crate::util::clock::Saturating;
use crate::util::task::if_present;

/// Between proofs that can wait, since any may come to a list: five minutes for 5,000 Nodes, whose
/// list is 50 MB. That is no more than the watch brings, as each kubelet reports that often.
const GAP_PER_NODE: Duration = Duration::from_millis(60);

#[derive(Clone, Debug)]
pub enum NodeScope {
    /// Always watched. A Node that is deleted takes its case with it.
    All,
    /// This machine's, as it was last read. It is watched only during a case, which outlives it.
    Own { name: String, node: Option<Box<Node>> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// A hook or a deadline of this cluster's waits.
    Pressing,
    /// Only a message waits, and other clusters' messages come all day.
    Idle,
}

#[derive(Debug)]
pub enum NodeChange {
    Put {
        name: String,
        is_new: bool,
        has_rebooted: bool,
    },
    /// Nothing keeps this view fresh any more, and its case goes on without it.
    Dropped(Node),
    Deleted(Node),
    /// Versions have gone back, as when etcd is restored, so no other watch can be trusted.
    Rewound,
    /// Every Node in scope is known.
    Listed,
}

/// A list that is under way.
struct Listing {
    asked: Timestamp,
    /// The Nodes that it has yet to bring, with the versions that they had when it began.
    awaited: BTreeMap<String, Version>,
    is_rewound: bool,
}

pub struct NodeWatch {
    cluster: Arc<dyn Cluster>,
    pub scope: Scope,
    watch: Option<(ListWatch<Node>, Renewal)>,
    pub nodes: BTreeMap<String, Node>,
    pub index: NodeIndex,
    listing: Option<Listing>,
    /// When the watch was asked to catch up.
    catching_up: Option<Timestamp>,
    /// A Node that is not known did not exist at this time.
    complete_as_of: Timestamp,
    next_idle_list: Timestamp,
    changes: Vec<NodeChange>,
}

impl NodeWatch {
    pub fn start(cluster: Arc<dyn Cluster>, scope: NodeScope, now: Timestamp) -> Self {
        let mut this = Self {
            cluster,
            scope: Scope::All,
            watch: None,
            nodes: BTreeMap::new(),
            index: NodeIndex::default(),
            listing: None,
            catching_up: None,
            complete_as_of: Timestamp::MIN,
            next_idle_list: Timestamp::MIN,
            changes: Vec::new(),
        };
        match scope {
            NodeScope::All => this.list(Renewal::Often, now),
            NodeScope::Own { name, node } => {
                this.scope = Scope::Node(name);
                node.into_iter().for_each(|node| this.put(*node, None, now));
                this.changes.push(NodeChange::Listed);
            }
        }
        this
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Says again that a Node was deleted, for a case that has outlived it until now.
    pub fn repeat_deletion(&mut self, node: Node) {
        self.changes.push(NodeChange::Deleted(node));
    }

    pub fn take_changes(&mut self) -> Vec<NodeChange> {
        std::mem::take(&mut self.changes)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> WatchEvent<Node> {
        if_present(self.watch.as_mut().map(|(watch, _)| watch.next())).await
    }

    pub fn see(&mut self, event: WatchEvent<Node>, now: Timestamp) {
        match event {
            WatchEvent::Listing => {
                // It begins whether it was called for or the watch lost its place.
                let asked = self.listing.as_ref().map(|it| it.asked).or(self.catching_up);
                self.begin_listing(asked.unwrap_or(self.complete_as_of));
            }
            WatchEvent::Rewound => self.rewind(),
            WatchEvent::Put(node) => {
                let before = self.listing.as_mut().and_then(|it| it.awaited.remove(&node.name));
                self.put(node, before, now);
            }
            // The watch can lag behind a reply that showed the next Node of this name.
            WatchEvent::Removed(node) => {
                if self.nodes.get(&node.name).is_some_and(|known| known.uid == node.uid) {
                    self.remove(&node.name, now);
                }
            }
            WatchEvent::Listed => {
                let Some(Listing { asked, awaited, .. }) = self.listing.take() else { return };
                for (name, version) in awaited {
                    if self.nodes.get(&name).is_some_and(|known| known.version == version) {
                        self.remove(&name, now);
                    }
                }
                self.complete(asked, now);
            }
            WatchEvent::CaughtUp(Some(count)) if count != self.nodes.len() => {
                self.list(Renewal::Often, now)
            }
            WatchEvent::CaughtUp(_) => {
                self.catching_up.take().into_iter().for_each(|asked| self.complete(asked, now))
            }
        }
    }

    fn complete(&mut self, as_of: Timestamp, now: Timestamp) {
        let gap = GAP_PER_NODE.saturating_mul(self.nodes.len().try_into().unwrap_or(u32::MAX));
        (self.complete_as_of, self.next_idle_list) = (as_of, now.plus(gap));
        self.changes.push(NodeChange::Listed);
    }

    /// Takes the answer to a call that was made while the version `before` was known.
    pub fn read(&mut self, node: Node, before: Option<Version>, now: Timestamp) {
        let is_rewound = before > Some(node.version) && self.listing.is_none();
        if let Some(renewal) = self.watch.as_ref().map(|(_, it)| *it).filter(|_| is_rewound) {
            self.list(renewal, now);
        }
        self.put(node, before, now);
    }

    fn rewind(&mut self) {
        if self.listing.as_mut().is_some_and(|it| !std::mem::replace(&mut it.is_rewound, true)) {
            self.changes.push(NodeChange::Rewound);
        }
    }

    /// A read replaces what was known `before` it was made. Otherwise the higher version stands.
    fn put(&mut self, node: Node, before: Option<Version>, now: Timestamp) {
        match self.nodes.get(&node.name).map(|it| it.version).filter(|it| *it > node.version) {
            Some(newer) if Some(newer) != before => return,
            Some(_) => self.rewind(),
            None => {}
        }
        let known = self.nodes.get(&node.name);
        let has_rebooted = known.is_some_and(|known| known.boot_id != node.boot_id);
        if known.is_some_and(|known| known.uid != node.uid) {
            self.remove(&node.name, now);
        }
        let (name, is_new) = (node.name.clone(), self.index.add(&node));
        self.nodes.insert(name.clone(), node);
        self.changes.push(NodeChange::Put { name, is_new, has_rebooted });
    }

    fn remove(&mut self, name: &str, now: Timestamp) {
        let Some(node) = self.nodes.remove(name) else { return };
        self.index.remove(&node, now);
        let change =
            if self.scope == Scope::All { NodeChange::Deleted } else { NodeChange::Dropped };
        self.changes.push(change(node));
    }

    /// Watches this machine's Node as closely as its case calls for, so that an idle pod makes no
    /// requests. All Nodes are always watched.
    pub fn attend(&mut self, called_for: impl FnOnce(&str) -> Option<Renewal>, now: Timestamp) {
        let Scope::Node(name) = self.scope.clone() else { return };
        match called_for(&name) {
            Some(renewal) if self.watch.as_ref().is_some_and(|(_, it)| *it == renewal) => {}
            Some(renewal) => self.list(renewal, now),
            None => {
                (self.watch, self.listing) = (None, None);
                // A view that nothing keeps fresh would mislead the next case.
                self.remove(&name, now);
            }
        }
    }

    /// Whether the Nodes are known as of `since`. If not, proof is sought when the urgency allows.
    pub fn proves_absence(&mut self, since: Timestamp, urgency: Urgency, now: Timestamp) -> bool {
        let is_proven = self.complete_as_of >= since;
        let may_list = urgency == Urgency::Pressing || now >= self.next_idle_list;
        match &self.watch {
            _ if is_proven || !may_list || self.is_proving() => {}
            // A list of one page is quicker, and no dearer.
            Some((watch, _)) if self.nodes.len() > PAGE_SIZE as usize => {
                watch.catch_up();
                self.catching_up = Some(now);
            }
            _ => self.list(Renewal::Often, now),
        }
        is_proven
    }

    /// When to ask for a proof again, unless one is under way.
    pub fn next_chance(&self) -> Option<Timestamp> {
        (!self.is_proving()).then_some(self.next_idle_list)
    }

    fn is_proving(&self) -> bool {
        self.listing.is_some() || self.catching_up.is_some()
    }

    fn list(&mut self, renewal: Renewal, now: Timestamp) {
        let what = if self.scope == Scope::All { "watching Nodes" } else { "watching the Node" };
        let watch =
            ListWatch::<Node>::start(self.cluster.clone(), self.scope.clone(), renewal, what);
        self.watch = Some((watch, renewal));
        self.begin_listing(now);
    }

    fn begin_listing(&mut self, asked: Timestamp) {
        let awaited = self.nodes.iter().map(|(name, node)| (name.clone(), node.version));
        self.listing = Some(Listing { asked, awaited: awaited.collect(), is_rewound: false });
        self.catching_up = None;
    }
}
