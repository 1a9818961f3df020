//! Limits how many nodes drain at once, and how many advisories may cordon. Urgent work never asks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{NodeLimit, Strength};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Drains at once.
    pub workers: usize,
    pub per_group: Option<usize>,
    pub per_zone: Option<usize>,
    /// Nodes that advisories keep cordoned.
    pub advisory_nodes: Option<NodeLimit>,
    /// Other processes count against that limit too, each with a node of its own.
    pub is_shared: bool,
}

/// The stronger signal, then the earlier deadline.
pub type Priority = (Reverse<Strength>, Timestamp);

/// What a drain counts against. A group or zone that is not known is empty, and has no limit.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub worker: bool,
    pub group: String,
    pub zone: String,
}

/// A node's part in the cap on advisory cordons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdvisorySlot {
    Unneeded,
    Wanted,
    Held,
}

/// A priority, and the order in which it came.
type Position = (Priority, u64);

#[derive(Debug)]
pub struct DrainLimiter {
    limits: Limits,
    /// Nobody is given a turn or a slot, as at first.
    pub on_hold: bool,
    /// How many nodes advisories may hold now.
    pub slots: usize,
    draining: BTreeMap<String, Placement>,
    waiting: BTreeMap<String, (Position, Placement)>,
    holding: BTreeSet<String>,
    awaiting_slot: BTreeMap<String, Position>,
    arrivals: u64,
}

impl DrainLimiter {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            on_hold: true,
            slots: 0,
            draining: BTreeMap::new(),
            waiting: BTreeMap::new(),
            holding: BTreeSet::new(),
            awaiting_slot: BTreeMap::new(),
            arrivals: 0,
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.draining.len() + self.waiting.len() + self.holding.len() + self.awaiting_slot.len()
    }

    /// Joins the line, and says whether it is this node's turn to drain.
    pub fn ask(&mut self, node: &str, priority: Priority, placement: Placement) -> bool {
        self.arrivals += 1;
        let arrival = self.waiting.get(node).map_or(self.arrivals, |((_, arrival), _)| *arrival);
        self.waiting.insert(node.into(), ((priority, arrival), placement));
        self.next_to_drain() == Some(node)
    }

    /// Leaves the line, and takes or frees a place among those draining.
    pub fn set_draining(&mut self, node: &str, placement: Option<Placement>) {
        self.waiting.remove(node);
        match placement {
            Some(placement) => self.draining.insert(node.into(), placement),
            None => self.draining.remove(node),
        };
    }

    /// Joins the line, and says whether an advisory may cordon this node.
    pub fn ask_slot(&mut self, node: &str, priority: Priority) -> bool {
        self.arrivals += 1;
        self.awaiting_slot.entry(node.into()).or_insert((priority, self.arrivals)).0 = priority;
        self.limits.advisory_nodes.is_none() || self.next_for_slot() == Some(node)
    }

    pub fn set_holding(&mut self, node: &str, holding: bool) {
        self.awaiting_slot.remove(node);
        if holding {
            self.holding.insert(node.into());
        } else {
            self.holding.remove(node);
        }
    }

    pub fn slot(&self, node: &str) -> AdvisorySlot {
        match (self.holding.contains(node), self.awaiting_slot.contains_key(node)) {
            (true, _) => AdvisorySlot::Held,
            (false, true) => AdvisorySlot::Wanted,
            (false, false) => AdvisorySlot::Unneeded,
        }
    }

    /// A waiting node that may go on now.
    pub fn next(&self) -> Option<&str> {
        self.next_to_drain().or_else(|| self.next_for_slot())
    }

    fn next_for_slot(&self) -> Option<&str> {
        if self.on_hold || self.holding.len() >= self.slots {
            return None;
        }
        self.awaiting_slot.iter().min_by_key(|(_, place)| *place).map(|(node, _)| node.as_str())
    }

    fn next_to_drain(&self) -> Option<&str> {
        if self.on_hold
            || self.waiting.is_empty()
            || self.draining.values().filter(|placement| placement.worker).count()
                >= self.limits.workers
        {
            return None;
        }
        let full_groups = self.full(self.limits.per_group, |placement| &placement.group);
        let full_zones = self.full(self.limits.per_zone, |placement| &placement.zone);
        let has_room = |placement: &Placement| {
            !full_groups.contains(&placement.group) && !full_zones.contains(&placement.zone)
        };
        let free = self.waiting.iter().filter(|(_, (_, placement))| has_room(placement));
        free.min_by_key(|(_, (place, _))| *place).map(|(node, _)| node.as_str())
    }

    fn full(&self, limit: Option<usize>, key: impl Fn(&Placement) -> &String) -> BTreeSet<&String> {
        let Some(limit) = limit else { return BTreeSet::new() };
        let mut counts = BTreeMap::<_, usize>::new();
        self.draining
            .values()
            .for_each(|placement| *counts.entry(key(placement)).or_default() += 1);
        counts
            .into_iter()
            .filter(|(name, count)| !name.is_empty() && *count >= limit)
            .map(|(name, _)| name)
            .collect()
    }
}

#[cfg(test)]
impl Limits {
    pub fn of_workers(workers: usize) -> Self {
        Self { workers, per_group: None, per_zone: None, advisory_nodes: None, is_shared: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    const PRIORITY: Priority = (Reverse(Strength::Ending), Timestamp::MAX);

    fn placement(group: &str, zone: &str) -> Placement {
        Placement { worker: true, group: group.into(), zone: zone.into() }
    }

    #[test]
    fn a_free_turn_goes_to_the_strongest_then_the_nearest_then_the_first() {
        let mut limiter = DrainLimiter::new(Limits::of_workers(1));
        limiter.on_hold = false;
        limiter.set_draining("busy", Some(placement("", "")));
        for (node, strength, deadline) in [
            ("advisory", Strength::Advisory, 1),
            ("z-first", Strength::Ending, 900),
            ("a-second", Strength::Ending, 900),
            ("near", Strength::Ending, 300),
        ] {
            assert!(!limiter.ask(node, (Reverse(strength), at(deadline)), placement("", "")));
        }
        limiter.set_draining("busy", None);
        for expected in ["near", "z-first", "a-second", "advisory"] {
            assert_eq!(limiter.next(), Some(expected));
            limiter.set_draining(expected, None);
        }
    }

    #[test]
    fn a_full_group_or_zone_holds_up_only_its_own_nodes() {
        let mut limiter = DrainLimiter::new(Limits {
            per_group: Some(1),
            per_zone: Some(1),
            ..Limits::of_workers(9)
        });
        limiter.on_hold = false;
        limiter.set_draining("busy", Some(placement("web", "a")));
        assert!(!limiter.ask("same-group", PRIORITY, placement("web", "b")));
        assert!(!limiter.ask("same-zone", PRIORITY, placement("db", "a")));
        assert!(limiter.ask("other", PRIORITY, placement("db", "b")));
    }

    #[test]
    fn a_slot_that_is_freed_goes_to_whoever_waits() {
        let mut limiter = DrainLimiter::new(Limits {
            advisory_nodes: Some(NodeLimit::Count(1)),
            ..Limits::of_workers(9)
        });
        limiter.on_hold = false;
        limiter.slots = 1;
        limiter.set_holding("first", true);
        assert!(!limiter.ask_slot("second", PRIORITY));
        limiter.set_holding("first", false);
        assert_eq!(limiter.next(), Some("second"));
    }
}
