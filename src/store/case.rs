//! All that is known about one instance's interruptions.

use std::time::Duration;

use jiff::Timestamp;

use super::Record;
use crate::model::{
    CaseChange, Cause, Channel, Event, Kind, Machine, RecordedPhase, Signal, Strength,
};
use crate::util::clock::Saturating;

/// An event that IMDS stops listing, with no word of why, may be missing for a moment only.
const LAPSE: Duration = Duration::from_secs(10);
/// How long the queue may still repeat a finished event, and maintenance may overrun its window.
const QUEUE_LAPSE: Duration = Duration::from_secs(3600);

/// How long a spot warning that only the record knows of waits for IMDS or EC2 to speak.
const VERIFICATION_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Listing {
    /// Known from the record alone.
    Unconfirmed,
    Listed,
    MissingSince(Timestamp),
}

#[derive(Clone, Debug)]
struct Entry {
    event: Event,
    listing: Listing,
    /// This process has had it from IMDS itself.
    seen_in_imds: bool,
    /// False for a closure that came by itself, perhaps about a Node that is not ours to mark.
    was_raised: bool,
    /// After that it is kept only so that it does not start again.
    finished_at: Option<Timestamp>,
}

impl Entry {
    fn new(event: Event, listing: Listing, finished_at: Option<Timestamp>) -> Self {
        let seen_in_imds = listing == Listing::Listed && event.source == Channel::Imds;
        Self { event, listing, seen_in_imds, was_raised: true, finished_at }
    }

    fn is_finished(&self) -> bool {
        self.finished_at.is_some()
    }

    fn stands_for(&self, event: &Event) -> bool {
        // A finished event does not cover a later one of its kind.
        let is_new = match (event.source, event.kind) {
            (Channel::Imds, Kind::Spot) => self.event.id != event.id,
            (Channel::Imds, _) | (_, Kind::Maintenance | Kind::ScaleIn) => false,
            (Channel::Queue, _) => self.event.time < event.time,
        };
        self.event.is_about(event) && !(self.is_finished() && is_new)
    }

    fn lapses_at(&self) -> Option<Timestamp> {
        if self.event.source == Channel::Queue {
            // The message that closes maintenance is not sure to come.
            let ended = self.finished_at.or(self.event.window_end);
            return ended.map(|time| time.plus(QUEUE_LAPSE));
        }
        let Listing::MissingSince(since) = self.listing else { return None };
        let urgent = !self.is_finished() && self.event.kind.strength() == Strength::Urgent;
        self.event.deadline.filter(|_| urgent).max(Some(since.plus(LAPSE)))
    }

    /// A restart does not call off a scale-in, or a spot deadline that lies ahead.
    fn outlasts_restart(&self, now: Timestamp) -> bool {
        match self.event.kind {
            Kind::ScaleIn => self.event.source == Channel::Imds || self.event.awaits_completion(),
            Kind::Spot | Kind::CapacityReservation => {
                self.event.deadline.is_some_and(|deadline| now < deadline)
            }
            Kind::StateChange | Kind::Maintenance | Kind::Rebalance => false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    entries: Vec<Entry>,
    /// Of the boot in which the events were raised.
    boot_id: Option<String>,
    last_start: Option<Timestamp>,
    resumed_at: Option<Timestamp>,
    /// The node was emptied, and nothing has happened since that calls for another look.
    pub drained: bool,
    pub machine: Option<Box<Machine>>,
    news: Vec<CaseChange>,
    changed: bool,
}

impl Case {
    /// The events in force.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.entries.iter().filter(|entry| !entry.is_finished()).map(|entry| &entry.event)
    }

    /// The finished events that a later process could take for new. It knows the queue's others to
    /// be stale by the instance's launch time.
    pub fn repeatable(&self) -> impl Iterator<Item = &Event> {
        let finished = self.entries.iter().filter(|entry| entry.is_finished() && entry.was_raised);
        finished.map(|entry| &entry.event).filter(|event| {
            event.source == Channel::Imds || event.kind.strength() == Strength::Advisory
        })
    }

    /// The event in force that this one was merged into.
    pub fn find(&self, event: &Event) -> Option<&Event> {
        self.events().find(|known| known.is_about(event))
    }

    pub fn is_open(&self) -> bool {
        self.events().next().is_some()
    }

    /// What happened since the last call, if anything did that the record should show.
    pub fn take_news(&mut self) -> Option<Vec<CaseChange>> {
        std::mem::take(&mut self.changed).then(|| std::mem::take(&mut self.news))
    }

    pub fn apply(&mut self, signal: Signal, now: Timestamp) {
        match signal {
            Signal::Listed { kind, active, over } => {
                self.end(Cause::Withdrawn, |entry| {
                    entry.event.kind == kind && over.contains(&entry.event.id)
                });
                for entry in self.entries.iter_mut().filter(|entry| entry.event.kind == kind) {
                    if !matches!(entry.listing, Listing::MissingSince(_)) {
                        entry.listing = Listing::MissingSince(now);
                    }
                }
                active.into_iter().for_each(|event| self.raise(event));
            }
            Signal::Described(machine) => self.machine = Some(machine),
            Signal::Raised(mut event) => {
                // It has happened already, whatever its date, so nothing is left to save by force.
                if event.kind == Kind::StateChange {
                    event.deadline = event.deadline.min(Some(now));
                }
                self.raise(event);
            }
            Signal::Withdrawn(event) => {
                self.finish(Cause::Withdrawn, now, |entry| entry.event.is_about(&event));
                // The announcement may yet arrive, after its own closure.
                if !self.entries.iter().any(|entry| entry.stands_for(&event)) {
                    let entry = Entry::new(event, Listing::Listed, Some(now));
                    self.entries.push(Entry { was_raised: false, ..entry });
                }
            }
            Signal::Started(time) => {
                self.last_start = self.last_start.max(Some(time));
                self.drop_stale(now);
            }
        }
        self.verify();
    }

    /// Others can write to a queue or a Node, but not to IMDS or to what EC2 says.
    fn verify(&mut self) {
        let on_demand = self.machine.as_ref().is_some_and(|it| it.life_cycle == "on-demand");
        for entry in self.entries.iter_mut().filter(|entry| entry.event.kind == Kind::Spot) {
            let unlisted = matches!(entry.listing, Listing::MissingSince(_));
            let contradicted = !entry.seen_in_imds && (on_demand || unlisted);
            let was = std::mem::replace(&mut entry.event.doubted, contradicted);
            if contradicted && !was && !entry.is_finished() {
                self.news.push(CaseChange::Contradicted(entry.event.clone()));
                self.changed = true;
            }
        }
    }

    /// Until when a spot warning from the record waits to be confirmed or contradicted.
    pub fn unverified_until(&self) -> Option<Timestamp> {
        let is_unverified = |entry: &Entry| {
            (entry.event.kind, entry.listing) == (Kind::Spot, Listing::Unconfirmed)
                && (entry.event.source == Channel::Imds || self.machine.is_none())
                && !entry.is_finished()
        };
        let since = self.resumed_at.filter(|_| self.entries.iter().any(is_unverified))?;
        Some(since.plus(VERIFICATION_WAIT))
    }

    fn drop_stale(&mut self, now: Timestamp) {
        let start = self.last_start;
        self.finish(Cause::Restarted, now, |entry| {
            entry.event.source == Channel::Queue && Some(entry.event.time) < start
        });
        self.restart(|event| Some(event.time) < start, now);
    }

    fn raise(&mut self, event: Event) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.stands_for(&event)) else {
            // In IMDS only these two carry a time of EC2's own; the others bear the time they were seen.
            let dated = event.source == Channel::Queue
                || matches!(event.kind, Kind::Spot | Kind::Rebalance);
            if !dated || Some(event.time) >= self.last_start {
                self.drained &= event.kind.strength() == Strength::Advisory;
                self.news.push(CaseChange::Raised(event.clone()));
                self.entries.push(Entry::new(event, Listing::Listed, None));
                self.changed = true;
            }
            return;
        };
        entry.listing = Listing::Listed;
        if event.source == Channel::Imds
            && !std::mem::replace(&mut entry.seen_in_imds, true)
            && event.kind == Kind::Spot
        {
            // The record's deadline gives way to IMDS's own.
            entry.event.deadline = event.deadline;
        }
        let merged = merge(&entry.event, event);
        if merged != entry.event && !entry.is_finished() {
            if merged.deadline != entry.event.deadline && merged.kind != Kind::StateChange {
                self.news.push(CaseChange::Rescheduled(merged.clone()));
            }
            entry.event = merged;
            self.changed = true;
        }
    }

    /// Takes up what an earlier process recorded.
    pub fn resume(&mut self, record: Record, now: Timestamp) {
        // A hook is completed only on this process's own sight of an empty node.
        self.drained = record.phase == RecordedPhase::Drained
            && !self.is_open()
            && !record.events.iter().any(Event::awaits_completion);
        (self.boot_id, self.resumed_at) = (Some(record.boot_id), Some(now));
        let recorded = record.events.into_iter().map(|event| (event, false));
        for (mut event, finished) in
            recorded.chain(record.finished.into_iter().map(|event| (event, true)))
        {
            // Only Auto Scaling can say when a hook expires, and whether it is ours.
            event.doubted = event.kind == Kind::ScaleIn && event.deadline.is_some();
            if !self.entries.iter().any(|entry| entry.stands_for(&event)) {
                self.news.extend((!finished).then(|| CaseChange::Resumed(event.clone())));
                self.entries.push(Entry::new(event, Listing::Unconfirmed, finished.then_some(now)));
            }
        }
        self.changed = true;
        self.drop_stale(now);
        self.verify();
    }

    /// Notes the Node's boot ID, and ends the events that a reboot has dealt with. Maintenance that
    /// `is_planned`, and has not been acted on, is not among them.
    pub fn see_boot(&mut self, boot_id: &str, is_planned: impl Fn(&Event) -> bool, now: Timestamp) {
        let earlier = self.boot_id.take().filter(|earlier| !earlier.is_empty());
        if !boot_id.is_empty() && earlier.as_deref().is_some_and(|earlier| earlier != boot_id) {
            let windows = self.events().filter(|event| event.kind == Kind::Maintenance);
            let first_window = windows.filter_map(|event| event.deadline).min();
            // The node was drained for the first window; later ones are still to come.
            let is_later = |event: &Event| {
                event.kind == Kind::Maintenance && event.deadline > first_window.max(Some(now))
            };
            self.restart(|event| !is_later(event) && !is_planned(event), now);
            // From before a reboot, a record can only undo.
            self.end(Cause::Restarted, |entry| {
                !entry.is_finished() && entry.listing == Listing::Unconfirmed
            });
            (self.drained, self.changed) = (false, true);
        }
        // Its message is gone, and the record has been seen to be of this boot.
        for entry in &mut self.entries {
            if (entry.event.source, entry.event.kind) == (Channel::Queue, Kind::Maintenance) {
                entry.listing = Listing::Listed;
            }
        }
        let known = Some(boot_id.to_owned()).filter(|id| !id.is_empty()).or(earlier);
        self.boot_id = known.filter(|_| self.is_open());
    }

    fn restart(&mut self, predates: impl Fn(&Event) -> bool, now: Timestamp) {
        let applies = |entry: &Entry| !entry.is_finished() && predates(&entry.event);
        self.end(Cause::Restarted, |entry| {
            applies(entry) && entry.outlasts_restart(now) && entry.listing != Listing::Listed
        });
        self.finish(Cause::Restarted, now, |entry| applies(entry) && !entry.outlasts_restart(now));
    }

    /// An administrator who uncordons the node overrules its advisories. Other events stand, and
    /// pods may have landed meanwhile.
    pub fn overrule(&mut self, now: Timestamp) {
        self.drained = false;
        self.finish(Cause::Uncordoned, now, |entry| {
            entry.event.kind.strength() == Strength::Advisory
        });
    }

    pub fn expire_by_policy(&mut self, has_expired: impl Fn(&Event) -> bool, now: Timestamp) {
        self.finish(Cause::Expired, now, |entry| has_expired(&entry.event));
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.end(Cause::Withdrawn, |entry| entry.lapses_at().is_some_and(|time| now >= time));
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.entries.iter().filter_map(Entry::lapses_at).min()
    }

    /// Forgets entries, so that they can be raised again.
    fn end(&mut self, cause: Cause, applies: impl Fn(&Entry) -> bool) {
        for entry in self.entries.extract_if(.., |entry| applies(entry)) {
            self.news
                .extend((!entry.is_finished()).then_some(CaseChange::Ended(entry.event, cause)));
            self.changed = true;
        }
        self.close_if_over();
    }

    fn finish(&mut self, cause: Cause, now: Timestamp, applies: impl Fn(&Entry) -> bool) {
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_finished() && applies(entry))
        {
            entry.finished_at = Some(now);
            self.news.push(CaseChange::Ended(entry.event.clone(), cause));
            self.changed = true;
        }
        self.close_if_over();
    }

    fn close_if_over(&mut self) {
        if !self.is_open() {
            (self.drained, self.boot_id) = (false, None);
        }
    }
}

/// Maintenance can be rescheduled either way. Any other deadline only comes closer.
fn merge(known: &Event, news: Event) -> Event {
    let earliest = known.deadline.into_iter().chain(news.deadline).min();
    match (known.kind, known.source) {
        (Kind::Maintenance | Kind::ScaleIn, Channel::Imds) => Event { time: known.time, ..news },
        // The queue keeps no order.
        (Kind::Maintenance, Channel::Queue) if news.time >= known.time => {
            Event { id: known.id.clone(), ..news }
        }
        (Kind::StateChange, _) if news.time >= known.time => Event {
            id: known.id.clone(),
            deadline: earliest,
            confirmed_off: known.confirmed_off || news.confirmed_off,
            ..news
        },
        (Kind::Maintenance, _) => known.clone(),
        (Kind::ScaleIn, Channel::Queue) => {
            let is_over = known.hook.as_ref().is_some_and(|hook| hook.outcome.is_some());
            let hook = if is_over { known.hook.clone() } else { news.hook };
            let is_ours = hook.as_ref().is_some_and(|hook| !hook.foreign);
            let deadline = news.deadline.or(known.deadline).filter(|_| is_ours);
            let doubted = known.doubted && news.deadline.is_none();
            Event { deadline, hook, doubted, ..known.clone() }
        }
        (Kind::Spot | Kind::CapacityReservation | Kind::StateChange | Kind::Rebalance, _) => {
            Event { deadline: earliest, ..known.clone() }
        }
    }
}

#[cfg(test)]
mod queue_tests;
#[cfg(test)]
mod tests;
