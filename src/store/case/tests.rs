use super::*;
use crate::util::clock::at;
use Kind::*;

fn event(kind: Kind, id: &str, deadline: Option<i64>) -> Event {
    Event::example(kind, id, deadline)
}

fn list(case: &mut Case, kind: Kind, active: &[&Event], now: i64) {
    let active = active.iter().copied().cloned().collect();
    case.apply(Signal::Listed { kind, active, over: Vec::new() }, at(now));
}

/// With the events raised in the first boot, and their news taken.
fn case_of(events: &[&Event]) -> Case {
    let mut case = Case::default();
    events.iter().for_each(|event| case.raise((*event).clone(), at(0)));
    case.see_boot("first", |_| false, at(0));
    case.take_changes();
    case
}

fn changes(case: &mut Case) -> Option<Vec<CaseChange>> {
    case.take_changes().map(|changes| changes.list)
}

fn reopens(case: &mut Case) -> bool {
    case.take_changes().is_some_and(|changes| changes.reopens)
}

fn record(events: &[&Event], finished: &[&Event]) -> Record {
    let mut record = Record::default();
    record.boot_id = "first".into();
    record.events = events.iter().copied().cloned().collect();
    record.finished = finished.iter().copied().cloned().collect();
    record
}

fn ids(case: &Case) -> Vec<&str> {
    case.events().map(|event| event.id.as_str()).collect()
}

#[test]
fn a_repeated_signal_is_no_news() {
    for kind in [Spot, ScaleIn, Maintenance, Rebalance] {
        let first = event(kind, "a", Some(120));
        let mut case = case_of(&[&first]);
        list(&mut case, kind, &[&Event { time: at(7), ..first.clone() }], 7);
        assert_eq!((changes(&mut case), case.next_expiry(at(0))), (None, None), "{kind:?}");
        assert!(case.events().eq([&first]));
    }
}

#[test]
fn maintenance_moves_either_way_and_a_spot_deadline_only_closer() {
    for (kind, id, announced, kept) in [
        (Spot, "b", 60, 60),
        (Spot, "b", 500, 120),
        (Maintenance, "a", 60, 60),
        (Maintenance, "a", 500, 500),
    ] {
        let mut case = case_of(&[&event(kind, "a", Some(120))]);
        list(&mut case, kind, &[&event(kind, id, Some(announced))], 1);
        let merged = event(kind, "a", Some(kept));
        assert!(case.events().eq([&merged]), "{kind:?} {announced}");
        assert_eq!(
            changes(&mut case),
            (kept != 120).then(|| vec![CaseChange::Rescheduled(merged)])
        );
    }
}

#[test]
fn only_a_stronger_signal_reopens_a_drained_case() {
    for (kind, drained) in [(Spot, false), (ScaleIn, false), (Rebalance, true)] {
        let mut case = case_of(&[&event(Maintenance, "a", Some(900))]);
        list(&mut case, kind, &[&event(kind, "b", None)], 1);
        assert_eq!((reopens(&mut case), ids(&case)), (!drained, vec!["a", "b"]), "{kind:?}");
    }
}

#[test]
fn an_unlisted_event_lapses_but_a_spot_notice_not_before_its_deadline() {
    for (kind, missing, lapses) in [
        (Maintenance, 5, 15),
        (Rebalance, 5, 15),
        (ScaleIn, 5, 15),
        (Spot, 5, 120),
        (Spot, 118, 128),
    ] {
        let event = event(kind, "a", Some(120));
        let mut case = case_of(&[&event]);
        list(&mut case, kind, &[], missing);
        list(&mut case, kind, &[], missing + 1);
        assert_eq!(case.next_expiry(at(0)), Some(at(lapses)), "{kind:?}");
        case.expire(true, at(lapses - 1));
        assert!(case.is_open());
        case.expire(true, at(lapses));
        assert_eq!(changes(&mut case), Some(vec![CaseChange::Ended(event, Cause::Withdrawn)]));
    }
}

#[test]
fn an_event_that_is_missing_for_a_moment_goes_on() {
    let event = event(Maintenance, "a", Some(900));
    let mut case = case_of(&[&event]);
    list(&mut case, Maintenance, &[], 1);
    list(&mut case, Maintenance, &[&event], 3);
    case.expire(true, at(100));
    assert_eq!((changes(&mut case), ids(&case)), (None, vec!["a"]));
}

#[test]
fn a_cancellation_ends_its_own_event_at_once() {
    let (a, b) = (event(Maintenance, "a", Some(900)), event(Maintenance, "b", Some(900)));
    let mut case = case_of(&[&a, &b]);
    case.apply(
        Signal::Listed { kind: Maintenance, active: vec![b], over: vec!["a".into()] },
        at(1),
    );
    assert_eq!(changes(&mut case), Some(vec![CaseChange::Ended(a, Cause::Withdrawn)]));
    assert_eq!(ids(&case), ["b"]);
}

#[test]
fn a_reboot_finishes_what_it_dealt_with_and_that_does_not_start_again() {
    for (event, outlasts) in [
        (event(Maintenance, "a", Some(900)), false),
        (event(Rebalance, "a", None), false),
        (event(Spot, "a", Some(20)), false),
        (event(Spot, "a", Some(120)), true),
        (event(ScaleIn, "a", None), true),
    ] {
        let mut case = case_of(&[&event]);
        case.see_boot("", |_| false, at(40));
        assert!(case.is_open(), "a blank boot ID is no reboot");
        case.see_boot("second", |_| false, at(50));
        list(&mut case, event.kind, &[&event], 51);
        assert_eq!((case.is_open(), reopens(&mut case)), (outlasts, true), "{event:?}");
    }
}

#[test]
fn a_later_maintenance_window_outlasts_the_reboot_for_the_first() {
    let mut case =
        case_of(&[&event(Maintenance, "a", Some(60)), &event(Maintenance, "b", Some(900))]);
    case.see_boot("second", |_| false, at(100));
    assert_eq!(ids(&case), ["b"]);
}

#[test]
fn a_finished_event_is_forgotten_once_it_is_no_longer_listed() {
    let mut case = case_of(&[&event(Rebalance, "a", None)]);
    case.uncordon(|_| true, at(0));
    list(&mut case, Rebalance, &[], 10);
    case.expire(true, at(20));
    assert_eq!(case.repeatable().count(), 0);
    list(&mut case, Rebalance, &[&event(Rebalance, "b", None)], 30);
    assert_eq!(ids(&case), ["b"]);
}

#[test]
fn a_finished_spot_notice_does_not_hide_the_next() {
    let mut case = case_of(&[&event(Spot, "a", Some(20))]);
    case.see_boot("second", |_| false, at(50));
    list(&mut case, Spot, &[&event(Spot, "b", Some(180))], 60);
    assert_eq!(ids(&case), ["b"]);
}

#[test]
fn a_signal_from_before_the_last_start_is_dropped_in_either_order() {
    for (kind, started, open) in [(Spot, 30, false), (Rebalance, 30, false), (Spot, -30, true)] {
        let event = event(kind, "a", Some(20));
        let (mut before, mut after) = (case_of(&[&event]), Case::default());
        before.apply(Signal::Started(at(started)), at(40));
        after.apply(Signal::Started(at(started)), at(40));
        list(&mut after, kind, &[&event], 41);
        assert_eq!((before.is_open(), after.is_open()), (open, open), "{kind:?} {started}");
    }
}

#[test]
fn an_uncordon_overrules_advisories_only() {
    let mut case = case_of(&[&event(Maintenance, "a", None), &event(Spot, "b", Some(120))]);
    case.uncordon(|_| true, at(0));
    assert_eq!(ids(&case), ["b"]);
}

#[test]
fn a_record_resumes_without_waiting_for_imds() {
    let (spot, done) = (event(Spot, "a", Some(120)), event(Maintenance, "b", None));
    let mut case = Case::default();
    case.resume(record(&[&spot], &[&done]), at(10));
    case.see_boot("first", |_| false, at(10));
    list(&mut case, Maintenance, &[&done], 11);
    assert_eq!(changes(&mut case), Some(vec![CaseChange::Resumed(spot.clone())]));
    assert_eq!(ids(&case), ["a"]);
}

#[test]
fn a_record_from_before_a_reboot_starts_nothing() {
    for kind in [Spot, ScaleIn, Maintenance, Rebalance] {
        let mut case = Case::default();
        case.resume(record(&[&event(kind, "a", Some(120))], &[]), at(10));
        case.see_boot("second", |_| false, at(10));
        assert!(!case.is_open(), "{kind:?}");
    }
}

#[test]
fn a_warning_that_names_another_account_than_ec2_does_is_doubted() {
    for kind in [Spot, CapacityReservation] {
        for (account, doubted) in [("111", false), ("222", true)] {
            let warning = event(kind, "a", Some(120));
            let mut case =
                case_of(&[&Event { source: Channel::Queue, account: account.into(), ..warning }]);
            let machine = Machine { account_id: "111".into(), ..Machine::default() };
            case.apply(Signal::Described(Box::new(machine)), at(1));
            assert!(case.events().map(|it| it.doubted).eq([doubted]), "{kind:?} {account}");
        }
    }
}
