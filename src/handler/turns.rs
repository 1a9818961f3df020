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
}

/// A node's claim to go next: the stronger signal, then the earlier deadline.
pub type Claim = (Reverse<Strength>, Timestamp);

/// What a drain counts against. A group or zone that is not known is empty, and has no limit.
#[derive(Clone, Debug, Default)]
pub struct Lanes {
    pub worker: bool,
    pub group: String,
    pub zone: String,
}

/// A node's part in the cap on advisory cordons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seat {
    Unneeded,
    Wanted,
    Held,
}

/// A claim, and the order in which it came.
type Place = (Claim, u64);

#[derive(Debug)]
pub struct Turns {
    pub limits: Limits,
    /// Nobody is given a turn or a seat.
    pub on_hold: bool,
    /// How many the cluster has.
    pub nodes: usize,
    draining: BTreeMap<String, Lanes>,
    waiting: BTreeMap<String, (Place, Lanes)>,
    seated: BTreeSet<String>,
    standing: BTreeMap<String, Place>,
    arrivals: u64,
}

impl Turns {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            on_hold: false,
            nodes: 0,
            draining: BTreeMap::new(),
            waiting: BTreeMap::new(),
            seated: BTreeSet::new(),
            standing: BTreeMap::new(),
            arrivals: 0,
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.draining.len() + self.waiting.len() + self.seated.len() + self.standing.len()
    }

    /// Joins the line, and says whether it is this node's turn to drain.
    pub fn ask(&mut self, node: &str, claim: Claim, lanes: Lanes) -> bool {
        self.arrivals += 1;
        let arrival = self.waiting.get(node).map_or(self.arrivals, |((_, arrival), _)| *arrival);
        self.waiting.insert(node.into(), ((claim, arrival), lanes));
        self.next_to_drain() == Some(node)
    }

    /// Leaves the line, and takes or frees a place among those draining.
    pub fn set_draining(&mut self, node: &str, lanes: Option<Lanes>) {
        self.waiting.remove(node);
        match lanes {
            Some(lanes) => self.draining.insert(node.into(), lanes),
            None => self.draining.remove(node),
        };
    }

    /// Joins the line, and says whether an advisory may cordon this node.
    pub fn ask_seat(&mut self, node: &str, claim: Claim) -> bool {
        self.arrivals += 1;
        self.standing.entry(node.into()).or_insert((claim, self.arrivals)).0 = claim;
        self.limits.advisory_nodes.is_none() || self.next_to_seat() == Some(node)
    }

    pub fn set_seated(&mut self, node: &str, seated: bool) {
        self.standing.remove(node);
        if seated {
            self.seated.insert(node.into());
        } else {
            self.seated.remove(node);
        }
    }

    pub fn seat(&self, node: &str) -> Seat {
        match (self.seated.contains(node), self.standing.contains_key(node)) {
            (true, _) => Seat::Held,
            (false, true) => Seat::Wanted,
            (false, false) => Seat::Unneeded,
        }
    }

    /// A waiting node that may go on now.
    pub fn next(&self) -> Option<&str> {
        self.next_to_drain().or_else(|| self.next_to_seat())
    }

    fn next_to_seat(&self) -> Option<&str> {
        let cap = self.limits.advisory_nodes.map(|limit| limit.among(self.nodes));
        if self.on_hold || cap.is_some_and(|cap| self.seated.len() >= cap) {
            return None;
        }
        self.standing.iter().min_by_key(|(_, place)| *place).map(|(node, _)| node.as_str())
    }

    fn next_to_drain(&self) -> Option<&str> {
        if self.on_hold
            || self.waiting.is_empty()
            || self.draining.values().filter(|lanes| lanes.worker).count() >= self.limits.workers
        {
            return None;
        }
        let full_groups = self.full(self.limits.per_group, |lanes| &lanes.group);
        let full_zones = self.full(self.limits.per_zone, |lanes| &lanes.zone);
        let has_room = |lanes: &Lanes| {
            !full_groups.contains(&lanes.group) && !full_zones.contains(&lanes.zone)
        };
        let free = self.waiting.iter().filter(|(_, (_, lanes))| has_room(lanes));
        free.min_by_key(|(_, (place, _))| *place).map(|(node, _)| node.as_str())
    }

    fn full(&self, limit: Option<usize>, lane: impl Fn(&Lanes) -> &String) -> BTreeSet<&String> {
        let Some(limit) = limit else { return BTreeSet::new() };
        let mut counts = BTreeMap::<_, usize>::new();
        self.draining.values().for_each(|lanes| *counts.entry(lane(lanes)).or_default() += 1);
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
        Self { workers, per_group: None, per_zone: None, advisory_nodes: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    const CLAIM: Claim = (Reverse(Strength::Ending), Timestamp::MAX);

    fn lanes(group: &str, zone: &str) -> Lanes {
        Lanes { worker: true, group: group.into(), zone: zone.into() }
    }

    #[test]
    fn a_free_turn_goes_to_the_strongest_then_the_nearest_then_the_first() {
        let mut turns = Turns::new(Limits::of_workers(1));
        turns.set_draining("busy", Some(lanes("", "")));
        for (node, strength, deadline) in [
            ("advisory", Strength::Advisory, 1),
            ("z-first", Strength::Ending, 900),
            ("a-second", Strength::Ending, 900),
            ("near", Strength::Ending, 300),
        ] {
            assert!(!turns.ask(node, (Reverse(strength), at(deadline)), lanes("", "")));
        }
        turns.set_draining("busy", None);
        for expected in ["near", "z-first", "a-second", "advisory"] {
            assert_eq!(turns.next(), Some(expected));
            turns.set_draining(expected, None);
        }
    }

    #[test]
    fn a_full_group_or_zone_holds_up_only_its_own_nodes() {
        let mut turns =
            Turns::new(Limits { per_group: Some(1), per_zone: Some(1), ..Limits::of_workers(9) });
        turns.set_draining("busy", Some(lanes("web", "a")));
        assert!(!turns.ask("same-group", CLAIM, lanes("web", "b")));
        assert!(!turns.ask("same-zone", CLAIM, lanes("db", "a")));
        assert!(turns.ask("other", CLAIM, lanes("db", "b")));
    }

    #[test]
    fn a_seat_that_is_freed_goes_to_whoever_waits() {
        let mut turns = Turns::new(Limits {
            advisory_nodes: Some(NodeLimit::Count(1)),
            ..Limits::of_workers(9)
        });
        turns.set_seated("first", true);
        assert!(!turns.ask_seat("second", CLAIM));
        turns.set_seated("first", false);
        assert_eq!(turns.next(), Some("second"));
    }
}
