use std::sync::Arc;

use super::Moment::*;
use super::*;
use crate::model::OutcomeKind::{CutShort, Evicted, Left, Skipped};
use crate::model::{Event, Kind, Marks, PodName, PodOutcome};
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
    let finished =
        || Progress::Drain(Update::Finished(Report { listed: true, ..Report::default() }));
    let leaving = |stay| Report {
        listed: true,
        pods: vec![pod("web", Left, stay != PendingReason::Terminating)],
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
            vec![(cordon, raised()), (cordon, marked()), (drain, raised()), (drain, finished())],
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
        (vec![(drain, Progress::Reopened(RecordedPhase::Drained)), (drain, finished())], vec![]),
        (
            vec![(drain, Progress::Reopened(RecordedPhase::Draining)), (drain, finished())],
            vec![(Finished, "drained"), (Summary, "drained")],
        ),
    ] {
        assert_eq!(told(steps), expected);
    }
}

/// One case, told of step by step.
struct Story {
    views: CaseViews,
    kind: Kind,
}

impl Story {
    fn new(kind: Kind) -> Self {
        Self { views: CaseViews::default(), kind }
    }

    fn hear(&mut self, progress: Progress) -> Vec<Notification> {
        let decision = CaseDecision {
            actions: Vec::new(),
            action: Action::Drain,
            lead: Event::example(self.kind, "id", None),
            events: vec![],
            deadline: None,
            last_call: None,
        };
        let subject =
            Subject { node_name: Some("a"), decision: Some(&decision), ..Subject::default() };
        let told = self.views.hear(subject, &progress, at(0)).into_iter();
        told.filter(|it| !matches!(it.moment, Noticed | Summary)).collect()
    }

    fn report(
        &mut self,
        update: fn(Report) -> Update,
        pods: &[Arc<PodOutcome>],
    ) -> Vec<Notification> {
        let report = Report { listed: true, pods: pods.into(), ..Report::default() };
        self.hear(Progress::Drain(update(report)))
    }
}

fn pod(name: &str, kind: OutcomeKind, is_casualty: bool) -> Arc<PodOutcome> {
    PodOutcome { is_casualty, ..PodOutcome::example(name, kind) }.into()
}

fn moments(told: &[Notification]) -> Vec<Moment> {
    told.iter().map(|it| it.moment).collect()
}

#[test]
fn later_drains_add_to_the_record_and_count_no_pod_twice() {
    let mut story = Story::new(Kind::ScaleIn);
    let pods = [pod("job", CutShort, true), pod("web", Evicted, false)];
    let first = story.report(Update::Finished, &pods[..1]);
    assert_eq!(moments(&first), [Casualties, Finished]);
    assert!(first[1].is_first_record && first[1].uncounted.casualties.len() == 1);
    assert!(story.report(Update::Finished, &pods[..1]).is_empty());

    let landed = story.report(Update::Finished, &pods);
    assert_eq!(moments(&landed), [Finished]);
    assert!(landed[0].uncounted.outcomes == [Evicted] && !landed[0].is_first_record);

    story.kind = Kind::Spot;
    let stronger = story.report(Update::Finished, &[pod("job", OutcomeKind::Finished, false)]);
    assert_eq!((moments(&stronger), &stronger[0].outcomes[..]), (vec![Finished], &pods[..]));
    assert!(stronger[0].is_first_record && stronger[0].uncounted.outcomes.is_empty());
}

#[test]
fn a_pod_that_an_advisory_spared_is_counted_when_it_is_lost() {
    let mut story = Story::new(Kind::Rebalance);
    let spared = story.report(Update::Finished, &[pod("job", Left, false)]);
    assert!(moments(&spared) == [Finished] && spared[0].uncounted.outcomes.is_empty());
    story.kind = Kind::Spot;
    let lost = story.report(Update::Finished, &[pod("job", CutShort, true)]);
    assert!(moments(&lost) == [Casualties, Finished] && lost[1].uncounted.outcomes == [CutShort]);
}

#[test]
fn only_trouble_pages_and_every_end_follows_the_page() {
    let held = [pod("db", Left, true)];
    let ends: [fn(&mut Story) -> Vec<Notification>; 4] = [
        |story| story.report(Update::Finished, &[pod("db", Evicted, false)]),
        |story| story.report(Update::GivenUp, &[pod("db", Left, true)]),
        |story| story.hear(Progress::NodeDeleted { unfinished: true }),
        |story| {
            let subject = Subject { node_name: Some("a"), ..Subject::default() };
            story.views.hear(subject, &Progress::ActionChanged, at(0))[..1].into()
        },
    ];
    for (end, casualties) in ends.into_iter().zip([0, 1, 1, 0]) {
        let mut story = Story::new(Kind::ScaleIn);
        assert!(story.report(Update::Late, &[pod("db", Left, false)]).is_empty());
        assert_eq!(moments(&story.report(Update::Nearing, &held)), [Failed]);
        let [end] = &end(&mut story)[..] else { panic!("expected one post") };
        assert!(end.is_record && end.ends_pages.contains(&Kind::ScaleIn));
        assert_eq!(end.uncounted.casualties.len(), casualties);
    }
}

#[test]
fn an_emptied_node_that_is_deleted_during_a_second_drain_pages_nobody() {
    let mut story = Story::new(Kind::ScaleIn);
    story.report(Update::Finished, &[pod("web", Evicted, false)]);
    story.kind = Kind::StateChange;
    assert_eq!(moments(&story.hear(Progress::NodeDeleted { unfinished: true })), [Finished]);
}

#[test]
fn after_a_restart_only_a_stronger_signal_is_news() {
    for (recorded, expected) in [(Kind::Spot, 0), (Kind::Rebalance, 2)] {
        let mut story = Story::new(Kind::Spot);
        story.hear(Progress::Reopened(RecordedPhase::Drained));
        story.hear(Progress::Case(CaseChange::Resumed(Event::example(recorded, "id", None))));
        assert_eq!(story.report(Update::Finished, &[pod("kept", Skipped, true)]).len(), expected);
    }
}
