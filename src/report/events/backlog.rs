//! The Events that wait to be written: bounded, most useful first, with repeats merged.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::wording::{Draft, MONITOR_ERROR, Object};
use crate::util::clock::Saturating;

/// For each lane. The Node lane holds the Events of a thousand nodes that go at once.
pub const CAPACITY: usize = 4096;
/// Between the first two writes of one Event. It doubles, since a whole fleet may fail for days.
const FIRST_GAP: Duration = Duration::from_secs(30);
/// With its jitter, still within the [`LIFETIME`], so a lasting fault always has its Event.
const LONGEST_GAP: Duration = Duration::from_secs(1800);
/// How long the API server keeps an Event by default.
const LIFETIME: Duration = Duration::from_secs(3600);
/// How long a failing write is tried for.
const PATIENCE: Duration = Duration::from_secs(600);
const REMEMBERED: usize = 256;
/// An object's name has up to 253 characters, and so has an Event's.
const LONGEST_STEM: usize = 230;

#[derive(Clone, Debug)]
pub struct Entry {
    pub draft: Draft,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u32,
    /// The API server has it, so a repeat is a patch.
    pub exists: bool,
    /// Grows with time, so that Events of one second are listed in order.
    serial: i128,
    due: Timestamp,
    gap: Duration,
}

impl Entry {
    pub fn name(&self) -> String {
        let stem: String = self.draft.object.name().chars().take(LONGEST_STEM).collect();
        format!("{}.{:x}", stem.trim_end_matches(['.', '-']), self.serial)
    }

    /// Puts off the next write, with jitter so that a fleet does not write in step.
    fn rest(self, now: Timestamp) -> Self {
        let due = now.plus(self.gap.mul_f64(1.0 + fastrand::f64() / 2.0));
        Self { due, gap: (2 * self.gap).min(LONGEST_GAP), ..self }
    }

    /// Takes in the repeats that came while this was being written, or since.
    fn absorb(&mut self, later: &Self) {
        (self.count, self.last) = (self.count.saturating_add(later.count), later.last);
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Events on Nodes, Warnings on pods and workloads, then the rest.
    lanes: [VecDeque<u64>; 3],
    waiting: HashMap<u64, Box<Entry>>,
    /// The latest Events on Nodes that were sent, oldest first.
    recent: VecDeque<(u64, Entry)>,
    serial: i128,
}

impl Backlog {
    /// Returns false if there is no room.
    pub fn add(&mut self, draft: Draft, now: Timestamp) -> bool {
        self.serial = now.as_nanosecond().max(self.serial + 1);
        let key = draft.key();
        let fresh = Entry {
            draft,
            first: now,
            last: now,
            count: 1,
            exists: false,
            serial: self.serial,
            due: Timestamp::MIN,
            gap: FIRST_GAP,
        };
        if let Some(entry) = self.waiting.get_mut(&key) {
            entry.absorb(&fresh);
            return true;
        }
        let earlier = self.recent.iter().position(|(known, _)| *known == key);
        match earlier.and_then(|index| self.recent.remove(index)) {
            Some((_, mut entry)) if now < entry.last.plus(LIFETIME) => {
                entry.absorb(&fresh);
                self.enqueue(entry)
            }
            _ => self.enqueue(fresh),
        }
    }

    pub fn take(&mut self, due_by: Timestamp) -> Option<Entry> {
        let is_due = |key: &u64| self.waiting.get(key).is_some_and(|entry| entry.due <= due_by);
        let key =
            self.lanes.iter_mut().find_map(|lane| lane.remove(lane.iter().position(is_due)?))?;
        self.waiting.remove(&key).map(|entry| *entry)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let entries = self.lanes.iter().flatten().filter_map(|key| self.waiting.get(key));
        entries.map(|entry| entry.due).min()
    }

    pub fn written(&mut self, entry: Entry, now: Timestamp) {
        self.remember(Entry { exists: true, ..entry }, now);
    }

    /// It is tried again only if it is repeated.
    pub fn refused(&mut self, entry: Entry, now: Timestamp) {
        self.remember(entry, now);
    }

    /// It goes to the back of its lane, so that it holds up no other.
    pub fn retry(&mut self, entry: Entry, now: Timestamp) {
        // Its repeats never let it run out of patience, and it must not add to an overload.
        let entry = if entry.draft.reason == MONITOR_ERROR { entry.rest(now) } else { entry };
        if let Some(entry) = self.merge_with_waiting(entry)
            && now < entry.last.plus(PATIENCE)
        {
            self.enqueue(entry);
        }
    }

    fn remember(&mut self, entry: Entry, now: Timestamp) {
        let entry = self.merge_with_waiting(entry.rest(now));
        if let Some(entry) = entry.filter(|entry| matches!(entry.draft.object, Object::Node { .. }))
        {
            if self.recent.len() == REMEMBERED {
                self.recent.pop_front();
            }
            self.recent.push_back((entry.draft.key(), entry));
        }
    }

    /// Gives it back if no repeat of it is waiting.
    fn merge_with_waiting(&mut self, mut entry: Entry) -> Option<Entry> {
        let Some(later) = self.waiting.get_mut(&entry.draft.key()) else { return Some(entry) };
        entry.absorb(later);
        **later = entry;
        None
    }

    fn enqueue(&mut self, entry: Entry) -> bool {
        let [nodes, pod_warnings, pods] = &mut self.lanes;
        let lane = match entry.draft.object {
            Object::Node { .. } => nodes,
            _ if entry.draft.is_warning() => pod_warnings,
            _ => pods,
        };
        let has_room = lane.len() < CAPACITY;
        if has_room {
            let key = entry.draft.key();
            lane.push_back(key);
            self.waiting.insert(key, Box::new(entry));
        }
        has_room
    }
}
