//! Carries one case through its phases. It is handed the Node and the time, and does no I/O.

mod draining;
mod marking;

use jiff::Timestamp;

use self::draining::{LONGEST_PAUSE, give_up_at, latest_start, spares};
use super::Options;
use super::turns::Turns;
use super::writer::{Call, Writer};
use crate::drain::NEARING;
use crate::model::{
    Action, CaseDecision, Claim, DrainTerms, Event, Kind, Marks, Node, Progress, Report, Signal,
    Strength, Subject, Update, Version,
};
use crate::store::{Case, Record};
use crate::util::clock::Saturating;

/// What a job needs done.
#[derive(Debug)]
pub enum Effect {
    Call(Call),
    StartDrain(DrainTerms),
    AmendDrain(DrainTerms),
    StopDrain,
    /// Stop, and report the pods that are left.
    GiveUpDrain,
    Report(Progress),
}

/// How far the work that one event calls for has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Pending,
    /// The pods are gone, but for those that hold these claims.
    Drained(Vec<Claim>),
    /// No more will be done for it, or it is safe in the record.
    Met,
    /// It was stale, or has ended.
    Void,
}

#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub name: &'a str,
    pub node: Option<&'a Node>,
    /// The Node, or an old view of it. That is too stale to patch, but policy is better for having it.
    pub last_seen: Option<&'a Node>,
    pub options: &'a Options,
    /// Other doomed nodes are not cordoned yet.
    pub hold_drains: bool,
    pub now: Timestamp,
}

#[derive(Debug, Default)]
pub struct Job {
    case: Case,
    ruling: Option<CaseDecision>,
    writer: Writer,
    /// The UID of the Node whose record has been read.
    node_uid: Option<String>,
    /// As last seen, by the cordon or by the taint that stands in for it.
    cordoned: bool,
    /// It is within the cap on advisory cordons, or exempt from it.
    has_seat: bool,
    /// When time alone changes the ruling.
    ruling_changes: Option<Timestamp>,
    /// Marks that are ours although the record does not say so yet.
    unrecorded: Marks,
    /// A cordon with no record was sent to this version of the Node, and its reply was lost.
    doubtful_cordon: Option<Version>,
    /// Its turn to drain has come. It keeps the marks that go with that for as long as they apply.
    has_turn: bool,
    paused_since: Option<Timestamp>,
    drain: Option<DrainTerms>,
    late: bool,
    given_up: bool,
    /// The deadline that was reported as near while no drain could begin.
    reported_nearing: Option<Timestamp>,
    last_news: Option<Timestamp>,
    staying_claims: Vec<Claim>,
    /// The last drain may have left pods that only an advisory spares.
    spared: bool,
    /// The last drain left no pod with a persistent volume.
    volumes_unused: bool,
    /// And their VolumeAttachments have gone.
    volumes_released: bool,
    effects: Vec<Effect>,
}

impl Job {
    pub fn subject<'a>(&'a self, name: &'a str, node: Option<&'a Node>) -> Subject<'a> {
        Subject {
            node_name: Some(name),
            instance: None,
            decision: self.ruling.as_ref(),
            phase: self.phase(),
            node,
            cordoned: node.is_some() && self.cordoned,
            machine: self.case.machine.as_deref(),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.case.events()
    }

    fn is_written_or_failing(&self) -> bool {
        self.writer.is_settled() || self.writer.is_failing()
    }

    /// This waits out a failure that will pass.
    pub fn is_written(&self, now: Timestamp) -> bool {
        self.writer.is_settled() || self.writer.is_refused_for_good(now)
    }

    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    /// Whether the machine is going, and its cordon can be expected in a moment.
    pub fn is_cordoning(&self, node: Option<&Node>) -> bool {
        self.ruling.as_ref().is_some_and(|ruling| {
            ruling.strength() > Strength::Advisory && ruling.action >= Action::Cordon
        }) && !(node.is_some() && self.cordoned)
            && !self.is_written_or_failing()
    }

    pub fn standing(
        &self,
        event: &Event,
        node: &Node,
        options: &Options,
        now: Timestamp,
    ) -> Standing {
        let Some(event) = self.case.find(event) else { return Standing::Void };
        // A queue cannot hold a message for weeks.
        let lies_ahead =
            event.kind == Kind::Maintenance && event.deadline.is_some_and(|start| now < start);
        let recorded = || Record::of(node).is_some_and(|record| record.events.contains(event));
        // The marks may be those of an advisory, which a later process would undo.
        let awaits_record =
            !event.awaits_completion() && self.writer.is_failing() && !self.is_written(now);
        match options.policy.decide(event, Some(node), now).action {
            Action::Ignore => Standing::Met,
            _ if awaits_record && !self.given_up && !recorded() => Standing::Pending,
            Action::Drain if self.case.drained => Standing::Drained(self.staying_claims.clone()),
            Action::Drain if self.given_up => Standing::Met,
            Action::Cordon if self.cordoned && self.is_written_or_failing() => Standing::Met,
            Action::Notify | Action::Taint if self.is_written(now) => Standing::Met,
            _ if lies_ahead && recorded() => Standing::Met,
            _ => Standing::Pending,
        }
    }

    /// Whether changes to the Node matter now.
    pub fn is_active(&self) -> bool {
        self.case.is_open() || !self.writer.is_settled()
    }

    /// Whether stopping now would leave work for the next start.
    pub fn is_working(&self) -> bool {
        self.drain.is_some() || self.writer.is_busy() || (self.needs_drain() && self.has_seat)
    }

    pub fn is_at_rest(&self, options: &Options, now: Timestamp) -> bool {
        self.ruling.as_ref().is_none_or(|ruling| spares(ruling, options, now))
    }

    pub fn awaits_detach(&self, options: &Options) -> bool {
        options.marks.out_of_service
            && self.ruling.as_ref().is_some_and(|ruling| ruling.strength() > Strength::Advisory)
            && self.volumes_unused
            && !self.volumes_released
    }

    pub fn volumes_detached(&mut self) {
        self.volumes_released = true;
        self.writer.hurry();
    }

    fn needs_drain(&self) -> bool {
        !self.case.drained
            && !self.given_up
            && self.ruling.as_ref().is_some_and(|ruling| ruling.action == Action::Drain)
    }

    pub fn next_wake(&self, options: &Options, now: Timestamp) -> Option<Timestamp> {
        let ruling = self.ruling.as_ref().filter(|_| self.needs_drain());
        let wakes = [
            self.case.next_expiry(),
            self.case.unverified_until(),
            self.ruling_changes,
            self.writer.next_wake(),
            self.unbegun_deadline(now).map(|deadline| deadline.minus(NEARING)),
            self.paused_since.map(|since| since.plus(LONGEST_PAUSE)),
            self.ruling.as_ref().and_then(|ruling| latest_start(ruling, options)),
            ruling.and_then(|ruling| give_up_at(ruling, self.last_news)),
        ];
        wakes.into_iter().flatten().filter(|time| *time > now).min()
    }

    pub fn node_deleted(&self) -> Option<Progress> {
        self.ruling.as_ref().map(|_| Progress::NodeDeleted { unfinished: self.needs_drain() })
    }

    pub fn signal(&mut self, signal: Signal, now: Timestamp) {
        if matches!(signal, Signal::Described(_)) {
            self.report(Progress::Described);
        }
        self.case.apply(signal, now);
    }

    /// Works out the next step from the case and the Node as they are now.
    pub fn step(&mut self, around: &Surroundings, turns: &mut Turns) -> Vec<Effect> {
        let Surroundings { node, options, now, .. } = *around;
        self.case.expire(now);
        if let Some(node) = node {
            self.observe(node, options, now);
        }
        // The Node is read first if it may change the decision, but a failure to read it stops nothing.
        let awaits_node = node.is_none() && !self.writer.is_failing();
        if !(awaits_node
            && self.case.events().all(|event| options.policy.depends_on_node(event))
            && self.case.is_open())
        {
            self.rule(around);
        }
        if self.ruling.as_ref().is_none_or(|ruling| ruling.action < Action::Drain) {
            (self.case.drained, self.has_turn) = (false, false);
        }
        if self.spared && !self.is_at_rest(options, now) {
            (self.case.drained, self.spared) = (false, false);
        }
        self.given_up = self
            .ruling
            .as_ref()
            .and_then(|ruling| give_up_at(ruling, self.last_news))
            .is_some_and(|time| now >= time);
        self.take_seat(around, turns);
        self.take_turn(around, turns);
        // What a drain saw of the volumes counts only until the node needs another.
        self.volumes_unused &= self.case.drained;
        self.volumes_released &= self.case.drained;
        self.volumes_released |= self.volumes_unused && !options.may_watch_attachments;
        if self.is_active() {
            self.write(node, options, now);
        }
        self.steer_drain(around);
        if let Some(deadline) =
            self.unbegun_deadline(now).filter(|deadline| now >= deadline.minus(NEARING))
        {
            self.reported_nearing = Some(deadline);
            self.report(Progress::Drain(Update::Nearing(Report::default())));
        }
        std::mem::take(&mut self.effects)
    }

    fn rule(&mut self, around: &Surroundings) {
        let Surroundings { last_seen: node, options, now, .. } = *around;
        let decide = |event: &Event| options.policy.decide(event, node, now);
        self.case
            .expire_by_policy(|event| decide(event).expires.is_some_and(|time| now >= time), now);
        self.ruling_changes = self
            .case
            .events()
            .map(decide)
            .flat_map(|decision| [decision.begins, decision.expires])
            .flatten()
            .min();
        let ruling = options.policy.rule(self.case.events(), node, now);
        let actions =
            |ruling: &Option<CaseDecision>| ruling.as_ref().map(|ruling| ruling.actions.clone());
        let reruled = actions(&ruling) != actions(&self.ruling);
        self.ruling = ruling;
        match self.case.take_news() {
            Some(news) => {
                news.into_iter().for_each(|news| self.report(Progress::Case(news)));
                self.last_news = Some(now);
            }
            None if reruled => self.report(Progress::Reruled),
            None => return,
        }
        self.writer.hurry();
    }

    /// The deadline of a case whose Node cannot be marked, which no drain will report on.
    fn unbegun_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let unbegun = self.writer.is_failing()
            && self.drain.is_none()
            && !self.case.drained
            && !self.cordoned;
        self.ruling.as_ref()?.deadline.filter(|deadline| {
            unbegun && now < *deadline && self.reported_nearing != Some(*deadline)
        })
    }

    fn report(&mut self, progress: Progress) {
        self.effects.push(Effect::Report(progress));
    }
}
