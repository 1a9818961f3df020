//! Which Node each instance is, and which instances have been Nodes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use crate::model::Node;
use crate::util::clock::Saturating;

/// Longer than a hook can wait without heartbeats.
const REMEMBERED: Duration = Duration::from_secs(3 * 3600);

#[derive(Debug, Default)]
pub struct NodeIndex {
    /// The names of each instance's Nodes. A machine that was renamed can have two.
    by_instance: HashMap<String, Vec<String>>,
    /// The hostname label of each Node that has no provider ID.
    anonymous: BTreeMap<String, String>,
    /// The instance that each of those has been found to be.
    identified: HashMap<String, String>,
    departed: HashMap<String, Timestamp>,
}

impl NodeIndex {
    /// Returns whether the Node's instance is new here.
    pub fn add(&mut self, node: &Node) -> bool {
        if node.provider_id.is_empty() {
            let hostname = node.labels.get("kubernetes.io/hostname").unwrap_or(&node.name);
            self.anonymous.insert(node.name.clone(), hostname.into());
        } else {
            self.anonymous.remove(&node.name);
        }
        let Some(instance) = node.instance() else { return false };
        self.departed.remove(instance);
        let names = self.by_instance.entry(instance.into()).or_default();
        let is_new = names.is_empty();
        // The Node that is Ready is the one that the machine runs now.
        names.retain(|name| *name != node.name);
        names.insert(if node.ready { 0 } else { names.len() }, node.name.clone());
        is_new
    }

    pub fn remove(&mut self, node: &Node, now: Timestamp) {
        self.anonymous.remove(&node.name);
        let identified = self.identified.remove(&node.name);
        let Some(instance) = node.instance().or(identified.as_deref()) else { return };
        let Some(names) = self.by_instance.get_mut(instance) else { return };
        names.retain(|name| *name != node.name);
        if names.is_empty() {
            self.by_instance.remove(instance);
            self.departed.insert(instance.into(), now);
        }
    }

    /// Notes that a Node with no provider ID is this instance.
    pub fn identify(&mut self, name: &str, instance: &str) {
        if self.anonymous.contains_key(name) && !self.identified.contains_key(name) {
            self.identified.insert(name.into(), instance.into());
            self.by_instance.entry(instance.into()).or_default().push(name.into());
        }
    }

    pub fn instance_of<'a>(&'a self, node: &'a Node) -> Option<&'a str> {
        node.instance().or(self.identified.get(&node.name).map(String::as_str))
    }

    pub fn nodes_of(&self, instance: &str) -> &[String] {
        self.by_instance.get(instance).map_or(&[], Vec::as_slice)
    }

    /// The private DNS name counts only for a Node that has no provider ID.
    pub fn node_of(&self, instance: &str, dns_name: Option<&str>) -> Option<&str> {
        let by_dns = || {
            let full = dns_name.filter(|name| !name.is_empty())?;
            let short = full.split('.').next()?;
            let is_it = |name: &String| name == full || name == short;
            self.anonymous
                .iter()
                .find_map(|(name, hostname)| (is_it(name) || is_it(hostname)).then_some(name))
        };
        self.nodes_of(instance).first().or_else(by_dns).map(String::as_str)
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.by_instance.len() + self.anonymous.len() + self.departed.len()
    }

    pub fn has_anonymous(&self) -> bool {
        !self.anonymous.is_empty()
    }

    pub fn has_departed(&self, instance: &str) -> bool {
        self.departed.contains_key(instance)
    }

    pub fn has_had(&self, instance: &str) -> bool {
        self.by_instance.contains_key(instance) || self.has_departed(instance)
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.departed.retain(|_, time| now < time.plus(REMEMBERED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    const ID: &str = "i-0123456789abcdef0";

    fn node(name: &str, provider_id: &str, ready: bool) -> Node {
        Node { name: name.into(), provider_id: provider_id.into(), ready, ..Node::default() }
    }

    #[test]
    fn a_provider_id_wins_over_a_dns_name() {
        let mut index = NodeIndex::default();
        index.add(&node("ip-10-0-0-1", "", true));
        index.add(&node("ip-10-0-0-2.ec2.internal", "i-00000000", true));
        assert_eq!(index.node_of(ID, Some("ip-10-0-0-1.ec2.internal")), Some("ip-10-0-0-1"));
        assert_eq!(index.node_of(ID, Some("ip-10-0-0-2.ec2.internal")), None);
        assert_eq!(index.node_of(ID, Some("")), None);
        index.add(&node("worker-7", ID, true));
        assert_eq!(index.node_of(ID, Some("ip-10-0-0-1.ec2.internal")), Some("worker-7"));
    }

    #[test]
    fn an_instance_departs_with_its_last_node_and_is_later_forgotten() {
        let mut index = NodeIndex::default();
        let (old, new) = (node("old", ID, false), node("new", ID, true));
        assert!(index.add(&new) && !index.add(&old));
        assert_eq!(index.node_of(ID, None), Some("new"));
        index.remove(&new, at(0));
        assert!(!index.has_departed(ID));
        index.remove(&old, at(0));
        index.sweep(at(7200));
        assert!(index.has_departed(ID));
        index.sweep(at(86_400));
        assert!(!index.has_had(ID));
    }
}
