//! What a job learns from its Node, and what it writes there.

use jiff::Timestamp;

use super::{Effect, Job};
use crate::handler::Options;
use crate::handler::writer::Outcome;
use crate::k8s::ApiError;
use crate::model::{Action, Event, Marks, Node, Progress, RecordedPhase, Strength};
use crate::store::marks::{self, OUT_OF_SERVICE_TAINT, Parts, Stage};
use crate::store::{Record, adoption};

impl Job {
    pub fn call_finished(&mut self, result: Result<(), ApiError>, now: Timestamp) {
        if matches!(result, Err(ApiError::Unreachable(_))) {
            self.doubtful_cordon = self.doubtful_cordon.or(self.writer.bare_cordon());
        }
        match self.writer.finish(result, now) {
            Outcome::Done(edit) => {
                if edit.patch.record.is_some() {
                    self.unrecorded = Marks::default();
                } else {
                    self.unrecorded.cordon |= edit.added.cordon;
                }
                self.report(Progress::Marked { added: edit.added, removed: edit.removed });
            }
            Outcome::Failed(error) => self.report(Progress::MarkingFailed(error.to_string())),
            Outcome::Unremarkable => {}
        }
    }

    pub(super) fn observe(&mut self, node: &Node, options: &Options, now: Timestamp) {
        if self.node_uid.as_ref() != Some(&node.uid) {
            self.node_uid = Some(node.uid.clone());
            self.resume(node, options, now);
        }
        self.unrecorded.cordon |=
            self.doubtful_cordon.take_if(|sent_to| node.version > *sent_to).is_some();
        self.unrecorded = std::mem::take(&mut self.unrecorded).still_on(node);
        self.case.see_boot(
            &node.boot_id,
            |event| options.policy.decide(event, Some(node), now).begins.is_some(),
            now,
        );
        // Lifeboat's own uncordon changes the record's phase in the same patch.
        let was_cordoned = std::mem::replace(&mut self.cordoned, options.marks.is_cordoned(node));
        if was_cordoned
            && !self.cordoned
            && Record::of(node).is_some_and(|record| record.phase > RecordedPhase::Noted)
        {
            self.case.overrule(now);
        }
    }

    fn resume(&mut self, node: &Node, options: &Options, now: Timestamp) {
        self.case.drained = false;
        let mut record = match Record::read(node) {
            Ok(Some(record)) => record,
            Ok(None) => {
                let Some(record) =
                    options.adopt_booted_at.and_then(|time| adoption::adopt(node, time))
                else {
                    return;
                };
                self.unrecorded = record.marks.clone();
                record
            }
            Err(error) => return self.report(Progress::RecordIgnored(error.to_string())),
        };
        (self.cordoned, self.has_seat) =
            (record.phase > RecordedPhase::Noted, record.phase > RecordedPhase::Noted);
        // Nothing would ever end an event of a kind that is no longer watched.
        record.events.retain(|event| options.policy.can_call_for(event.kind, Action::Notify));
        self.has_turn = record.phase >= RecordedPhase::Draining;
        self.report(Progress::Reopened(record.phase));
        // The taint is the evidence of what an earlier process had established.
        self.volumes_released = marks::owned(node, &self.unrecorded, &options.marks)
            .taints
            .iter()
            .any(|taint| taint.key == OUT_OF_SERVICE_TAINT);
        for event in &mut record.events {
            event.confirmed_off = self.volumes_released && event.says_machine_is_off();
        }
        self.case.resume(record, now);
        // The record says neither which pods the drain left, nor whether it saw their volumes go.
        self.spared = self.case.events().all(|event| event.kind.strength() == Strength::Advisory);
        self.case.drained &= self.spared || self.volumes_released || !options.marks.out_of_service;
    }

    pub(super) fn phase(&self) -> RecordedPhase {
        let Some(ruling) = &self.ruling else { return RecordedPhase::Noted };
        let cordons_at_once = |(event, action): (&Event, Action)| match event.kind.strength() {
            Strength::Advisory => action == Action::Cordon && self.has_seat,
            Strength::Ending | Strength::Urgent => action >= Action::Cordon,
        };
        match ruling.action {
            Action::Drain if self.case.drained => RecordedPhase::Drained,
            Action::Drain if self.has_turn => RecordedPhase::Draining,
            _ if ruling.each().any(cordons_at_once) => RecordedPhase::Cordoned,
            _ => RecordedPhase::Noted,
        }
    }

    pub(super) fn write(&mut self, node: Option<&Node>, options: &Options, now: Timestamp) {
        let phase = self.phase();
        // A crash would orphan a cordon that is not on record, and an advisory has time to wait.
        let needs_record = !self.writer.is_refused_for_good(now)
            && self.ruling.as_ref().is_some_and(|ruling| ruling.strength() == Strength::Advisory);
        let edit = |node: &Node, parts: Parts| {
            let parts = Parts { record: parts.record || needs_record, ..parts };
            let owned = marks::owned(node, &self.unrecorded, &options.marks);
            let stage = Stage {
                phase,
                cordon_is_ours: owned.cordon || !node.unschedulable,
                volumes_released: self.volumes_released && !node.has_volumes,
                needs_real_cordon: !parts.taints && !options.marks.has_cordon_taint(node),
            };
            let wanted =
                self.ruling.as_ref().map(|ruling| marks::wanted(ruling, stage, &options.marks));
            let mut record = Record::blank(node);
            record.phase = phase;
            record.events = self.ruling.iter().flat_map(|ruling| ruling.events.clone()).collect();
            record.finished = self.case.repeatable().cloned().collect();
            marks::edit(node, &owned, &wanted.unwrap_or_default(), &record, parts)
        };
        let call = self.writer.next(node, edit, now);
        self.effects.extend(call.map(Effect::Call));
    }
}
