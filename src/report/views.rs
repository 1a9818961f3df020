//! Follows each case through its progress, and decides when there is something to tell.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::notification::{Moment, Notification, Outcome};
use crate::model::{
    Action, CaseChange, CaseDecision, Cause, Machine, Node, PendingReason, Progress, RecordedPhase,
    Report, Strength, Subject, Update,
};

#[derive(Debug)]
pub struct CaseView {
    /// The case as it stands.
    pub latest: Notification,
    pub phase: RecordedPhase,
    /// When a signal came that calls for a cordon at once, until the Node has one.
    pub awaits_cordon_since: Option<Timestamp>,
    told: BTreeSet<Moment>,
    has_seen_node: bool,
}

#[derive(Debug, Default)]
pub struct CaseViews {
    by_node: BTreeMap<String, CaseView>,
}

impl CaseViews {
    /// The open cases, by Node name.
    pub fn open(&self) -> impl Iterator<Item = &CaseView> {
        self.by_node.values()
    }

    pub fn get(&self, node_name: &str) -> Option<&CaseView> {
        self.by_node.get(node_name)
    }

    pub fn hear(
        &mut self,
        subject: Subject<'_>,
        progress: &Progress,
        now: Timestamp,
    ) -> Vec<Notification> {
        let Some(name) = subject.node_name else { return Vec::new() };
        let Some(decision) = subject.decision else {
            let Some(mut view) = self.by_node.remove(name) else { return Vec::new() };
            view.latest.outcome = Outcome::Cancelled;
            // A node that comes back from its reboot is no news, if its drain was told of.
            let restarted =
                matches!(progress, Progress::Case(CaseChange::Ended(_, Cause::Restarted)));
            let expected = restarted && view.told.contains(&Moment::Finished);
            return view
                .tell(if expected { &[] } else { &[Moment::Cancelled, Moment::Summary] }, now);
        };
        let view = self.by_node.entry(name.into()).or_insert_with(|| CaseView {
            latest: Notification::new(name, decision.lead.clone(), now),
            phase: subject.phase,
            awaits_cordon_since: None,
            told: BTreeSet::new(),
            has_seen_node: false,
        });
        view.update(subject, decision);
        let awaits_cordon = decision.strength() > Strength::Advisory && !subject.cordoned;
        view.awaits_cordon_since = view.awaits_cordon_since.or(Some(now)).filter(|_| awaits_cordon);
        let moments = view.follow(subject, progress);
        let notifications = view.tell(moments, now);
        if matches!(progress, Progress::NodeDeleted { .. }) {
            self.by_node.remove(name);
        }
        notifications
    }
}

impl CaseView {
    fn update(&mut self, subject: Subject<'_>, decision: &CaseDecision) {
        let latest = &mut self.latest;
        if decision.action > latest.action
            || (decision.action < Action::Cordon && latest.action >= Action::Cordon)
        {
            self.told.clear();
            latest.outcome = Outcome::InProgress;
        }
        (latest.action, latest.deadline, self.phase) =
            (decision.action, decision.deadline, subject.phase);
        latest.event.clone_from(&decision.lead);
        if let Some(machine) = subject.machine {
            latest.machine.clone_from(machine);
        }
        if let Some(node) = subject.node {
            if !std::mem::replace(&mut self.has_seen_node, true) {
                (latest.labels, latest.provider_id) =
                    (node.labels.clone(), node.provider_id.clone());
            }
            fill_gaps(&mut latest.machine, node);
        }
        if let Some(hook) = decision.events.iter().find_map(|event| event.hook.as_ref()) {
            latest.machine.group.clone_from(&hook.group);
        }
    }

    fn follow(&mut self, subject: Subject<'_>, progress: &Progress) -> &'static [Moment] {
        const DONE: &[Moment] = &[Moment::Noticed, Moment::Finished, Moment::Summary];
        const FAILED: &[Moment] = &[Moment::Noticed, Moment::Failed, Moment::Summary];
        let latest = &mut self.latest;
        let (outcome, moments): (_, &[Moment]) = match progress {
            Progress::Reopened(phase) => {
                let (outcome, told) = match (phase, latest.action) {
                    (RecordedPhase::Drained, _) => (Outcome::Drained, DONE),
                    (RecordedPhase::Cordoned, Action::Cordon) => (Outcome::Cordoned, DONE),
                    _ => (latest.outcome, &[Moment::Noticed][..]),
                };
                // An earlier process has told of all that came before the recorded phase.
                self.told.extend(told);
                (outcome, &[])
            }
            Progress::Marked { .. } if latest.action == Action::Cordon && subject.cordoned => {
                (Outcome::Cordoned, DONE)
            }
            // No drain will end, so NTH's one post goes now.
            Progress::Marked { .. } if latest.action < Action::Cordon => {
                (latest.outcome, &[Moment::Noticed, Moment::Summary])
            }
            Progress::NodeDeleted { unfinished: true } => (Outcome::Incomplete, FAILED),
            Progress::Drain(Update::Began(pods)) => {
                if latest.pods.is_empty() {
                    latest.pods = pods.iter().map(|(pod, _)| pod.name.clone()).collect();
                }
                (latest.outcome, &[Moment::Noticed])
            }
            Progress::Drain(update) if let Some(report) = update.report() => {
                latest.report = Some(report.clone());
                match update {
                    Update::Finished(_) => (Outcome::Drained, DONE),
                    Update::GivenUp(_) => (Outcome::Incomplete, FAILED),
                    Update::Nearing(_) if all_told_to_stop(report) => {
                        (Outcome::InProgress, &[Moment::Noticed, Moment::Summary])
                    }
                    _ => (Outcome::Late, FAILED),
                }
            }
            _ => (latest.outcome, &[Moment::Noticed]),
        };
        latest.outcome = outcome;
        moments
    }

    fn tell(&mut self, moments: &[Moment], now: Timestamp) -> Vec<Notification> {
        let fresh = moments.iter().filter(|moment| self.told.insert(**moment));
        fresh.map(|&moment| Notification { moment, time: now, ..self.latest.clone() }).collect()
    }
}

fn all_told_to_stop(report: &Report) -> bool {
    report.listed
        && report
            .left
            .iter()
            .all(|(_, stay)| matches!(stay, PendingReason::Terminating | PendingReason::Abandoned))
}

pub fn fill_gaps(machine: &mut Machine, node: &Node) {
    let label = |key| node.labels.get(key);
    for (field, known) in [
        (&mut machine.instance_id, node.instance()),
        (&mut machine.instance_type, label("node.kubernetes.io/instance-type")),
        (&mut machine.zone, label("topology.kubernetes.io/zone")),
        (&mut machine.region, label("topology.kubernetes.io/region")),
    ] {
        if field.is_empty() {
            *field = known.unwrap_or_default().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Moment::*;
    use super::*;
    use crate::model::{Event, Kind, Marks, PodName};
    use crate::util::clock::at;

    fn told(steps: Vec<(Option<Action>, Progress)>) -> Vec<(Moment, &'static str)> {
        let (mut views, lead) = (CaseViews::default(), Event::example(Kind::Spot, "id", Some(120)));
        let hear = |(action, progress): (Option<Action>, Progress)| {
            let decision = action.map(|action| CaseDecision {
                actions: Vec::new(),
                action,
                lead: lead.clone(),
                events: vec![],
                deadline: None,
                last_call: None,
            });
            let subject = Subject {
                node_name: Some("a"),
                cordoned: true,
                decision: decision.as_ref(),
                ..Subject::default()
            };
            views.hear(subject, &progress, at(0))
        };
        steps
            .into_iter()
            .flat_map(hear)
            .map(|notification| (notification.moment, notification.outcome.into_str()))
            .collect()
    }

    #[test]
    fn each_moment_is_told_once_for_each_action() {
        let (cordon, drain) = (Some(Action::Cordon), Some(Action::Drain));
        let event = || Event::example(Kind::Spot, "id", None);
        let raised = || Progress::Case(CaseChange::Raised(event()));
        let ended = |cause| Progress::Case(CaseChange::Ended(event(), cause));
        let marked = || Progress::Marked { added: Marks::default(), removed: Marks::default() };
        let finished = || Progress::Drain(Update::Finished(Report::default()));
        let leaving = |stay| Report {
            listed: true,
            left: vec![(PodName::default(), stay)],
            ..Report::default()
        };
        let noticed = (Noticed, "in-progress");
        for (steps, expected) in [
            (
                vec![
                    (drain, raised()),
                    (drain, raised()),
                    (drain, finished()),
                    (drain, finished()),
                    (None, ended(Cause::Restarted)),
                ],
                vec![noticed, (Finished, "drained"), (Summary, "drained")],
            ),
            (
                vec![
                    (cordon, raised()),
                    (cordon, marked()),
                    (drain, raised()),
                    (drain, finished()),
                ],
                vec![
                    noticed,
                    (Finished, "cordoned"),
                    (Summary, "cordoned"),
                    noticed,
                    (Finished, "drained"),
                    (Summary, "drained"),
                ],
            ),
            (
                vec![
                    (drain, raised()),
                    (drain, Progress::Drain(Update::Nearing(leaving(PendingReason::Queued)))),
                    (drain, finished()),
                ],
                vec![noticed, (Failed, "late"), (Summary, "late"), (Finished, "drained")],
            ),
            (
                vec![
                    (drain, raised()),
                    (drain, Progress::Drain(Update::Nearing(leaving(PendingReason::Terminating)))),
                ],
                vec![noticed, (Summary, "in-progress")],
            ),
            (
                vec![(drain, raised()), (None, ended(Cause::Withdrawn))],
                vec![noticed, (Cancelled, "cancelled"), (Summary, "cancelled")],
            ),
            (
                vec![(drain, Progress::Reopened(RecordedPhase::Drained)), (drain, finished())],
                vec![],
            ),
            (
                vec![(drain, Progress::Reopened(RecordedPhase::Draining)), (drain, finished())],
                vec![(Finished, "drained"), (Summary, "drained")],
            ),
        ] {
            assert_eq!(told(steps), expected);
        }
    }
}
