use jiff::Timestamp;

use super::backlog::{Backlog, CAPACITY, Entry};
use super::wording::{Draft, drafts, monitor_error};
use crate::model::{
    Action, CaseDecision, Event, HookOutcome, Kind, Marks, Pod, Progress, Subject, Update,
};
use crate::util::clock::at;

fn drafted(case: Option<(Action, Kind)>, progress: &Progress) -> Vec<Draft> {
    let decision = case.map(|(action, kind)| CaseDecision {
        actions: Vec::new(),
        action,
        lead: Event::example(kind, "id", None),
        events: vec![],
        deadline: None,
        last_call: None,
    });
    drafts(
        Subject { node_name: Some("a"), decision: decision.as_ref(), ..Subject::default() },
        progress,
        &[],
    )
}

fn last_call(pod: &str) -> Draft {
    drafted(None, &Progress::Drain(Update::Deleted(Pod::example(pod).into(), 5))).remove(0)
}

#[test]
fn each_step_has_its_reason() {
    let (drain, cordon) = (Some((Action::Drain, Kind::Spot)), Some((Action::Cordon, Kind::Spot)));
    let failed = || Progress::MarkingFailed("refused".into());
    let hook = |outcome| Progress::Hook { group: "g".into(), name: "h".into(), outcome };
    let removed = Marks { cordon: true, ..Marks::default() };
    for (case, progress, expected) in [
        (drain, Progress::Draining { cordoned: true }, Some("PreDrain")),
        (Some((Action::Drain, Kind::StateChange)), Progress::Draining { cordoned: true }, None),
        (drain, Progress::Draining { cordoned: false }, Some("CordonAndDrainError")),
        (drain, failed(), Some("PreDrainError")),
        (cordon, failed(), Some("CordonError")),
        (None, failed(), Some("UncordonError")),
        (None, Progress::Marked { added: Marks::default(), removed }, Some("Uncordon")),
        (drain, hook(HookOutcome::Expired), Some("PostDrainError")),
        (None, hook(HookOutcome::Completed), None),
    ] {
        let reasons: Vec<_> = drafted(case, &progress).iter().map(|draft| draft.reason).collect();
        assert_eq!(reasons, expected.as_slice(), "{progress:?}");
    }
}

#[test]
fn a_flood_of_pods_is_bounded_and_neither_delays_nor_displaces_a_node() {
    let mut backlog = Backlog::default();
    let kept = (0..2 * CAPACITY).filter(|n| backlog.add(last_call(&format!("web-{n}")), at(0)));
    assert_eq!(kept.count(), CAPACITY);
    assert!(backlog.add(monitor_error("a", "m"), at(0)));
    assert_eq!(backlog.take(at(0)).unwrap().draft.reason, "MonitorError");
    assert_eq!(backlog.take(at(0)).unwrap().draft.object.name(), "web-0");
}

#[test]
fn repeats_are_counted_in_one_event_until_an_hour_passes_without_one() {
    let (mut backlog, draft) = (Backlog::default(), monitor_error("a", "m"));
    backlog.add(draft.clone(), at(0));
    backlog.add(draft.clone(), at(0));
    let first = backlog.take(at(0)).unwrap();
    assert_eq!((first.count, first.exists), (2, false));
    backlog.add(draft.clone(), at(1));
    backlog.written(first.clone(), at(1));
    assert!(backlog.take(at(30)).is_none());

    let second = backlog.take(at(46)).unwrap();
    assert_eq!((second.name(), second.count, second.exists), (first.name(), 3, true));
    backlog.written(second, at(46));
    backlog.add(draft.clone(), at(3000));
    let third = backlog.take(at(3000)).unwrap();
    assert_eq!((third.name(), third.count), (first.name(), 4));
    backlog.written(third, at(3000));
    backlog.add(draft, at(6600));
    assert_ne!(backlog.take(at(6600)).unwrap().name(), first.name());
}

#[test]
fn a_day_of_failed_polls_costs_two_requests_an_hour_whatever_the_api_server_answers() {
    let outcomes: [fn(&mut Backlog, Entry, Timestamp); 3] =
        [Backlog::written, Backlog::refused, Backlog::retry];
    for outcome in outcomes {
        let (mut backlog, mut writes) = (Backlog::default(), Vec::new());
        for second in (0..86_400).step_by(2) {
            backlog.add(monitor_error("a", "m"), at(second));
            if let Some(entry) = backlog.take(at(second)) {
                writes.push(second);
                outcome(&mut backlog, entry, at(second));
            }
        }
        assert!((32..=54).contains(&writes.len()), "{writes:?}");
        assert!(writes.windows(2).all(|pair| pair[1] - pair[0] < 3600), "{writes:?}");
    }
}

#[test]
fn a_failing_write_lets_others_pass_and_is_given_up_in_the_end() {
    let mut backlog = Backlog::default();
    backlog.add(last_call("one"), at(0));
    backlog.add(last_call("two"), at(0));
    for (now, expected) in [(1, "one"), (600, "two"), (600, "one")] {
        let entry = backlog.take(at(now)).unwrap();
        assert_eq!(entry.draft.object.name(), expected);
        backlog.retry(entry, at(now));
    }
    assert!(backlog.take(at(600)).is_none());
}

#[test]
fn the_longest_object_name_gives_a_valid_event_name() {
    let mut backlog = Backlog::default();
    backlog.add(monitor_error(&format!("{}a", "a-".repeat(126)), "m"), at(0));
    let name = backlog.take(at(0)).unwrap().name();
    assert!(name.len() <= 253 && !name.contains("-."), "{name}");
}
