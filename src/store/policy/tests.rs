use std::time::Duration;

use super::*;
use crate::util::clock::at;

fn policy(last_call_from: Option<Strength>) -> Policy {
    let actions = [
        (Kind::Spot, Action::Drain),
        (Kind::Maintenance, Action::Drain),
        (Kind::Rebalance, Action::Cordon),
    ];
    Policy { rules: Vec::new(), actions: actions.into(), last_call_from }
}

fn rule(kind: Kind, nodes: &str, action: Action) -> Rule {
    Rule {
        kinds: vec![kind],
        codes: vec![],
        nodes: nodes.parse().unwrap(),
        action,
        lead_time: None,
        expire_after: None,
    }
}

#[test]
fn the_strongest_event_leads_and_only_its_deadline_has_a_last_call() {
    let rebalance = Event::example(Kind::Rebalance, "rebalance", None);
    let soon = Event::example(Kind::Maintenance, "soon", Some(60));
    let later = Event::example(Kind::Maintenance, "later", Some(900));
    let spot = Event::example(Kind::Spot, "spot", Some(120));
    for (events, action, lead, deadline, last_call) in [
        (vec![&rebalance], Action::Cordon, "rebalance", None, None),
        (vec![&rebalance, &later, &soon], Action::Drain, "soon", Some(60), None),
        (vec![&soon, &spot, &rebalance], Action::Drain, "spot", Some(120), Some(120)),
    ] {
        let decision =
            policy(Some(Strength::Urgent)).rule(events.into_iter(), None, at(0)).unwrap();
        assert_eq!((decision.action, &*decision.lead.id), (action, lead));
        assert_eq!((decision.deadline, decision.last_call), (deadline.map(at), last_call.map(at)));
    }
    assert_eq!(policy(None).rule([&spot].into_iter(), None, at(0)).unwrap().last_call, None);
}

#[test]
fn hibernation_leaves_no_time_for_a_last_call_when_the_clock_is_behind() {
    let spot = Event { code: "hibernate".into(), ..Event::example(Kind::Spot, "spot", Some(1)) };
    let decision = policy(Some(Strength::Urgent)).rule([&spot].into_iter(), None, at(0)).unwrap();
    assert_eq!(decision.last_call, Some(at(0)));
}

#[test]
fn a_kind_that_is_switched_off_calls_for_nothing() {
    let scale_in = Event::example(Kind::ScaleIn, "a", None);
    assert_eq!(policy(None).rule([&scale_in].into_iter(), None, at(0)), None);
}

#[test]
fn the_first_rule_that_matches_wins_and_an_opt_out_beats_all_but_real_deadlines() {
    let rules = vec![
        Rule { codes: vec!["*STOP*".into()], ..rule(Kind::Maintenance, "", Action::Taint) },
        rule(Kind::Maintenance, "pool=db", Action::Notify),
        rule(Kind::Maintenance, "pool", Action::Cordon),
    ];
    let policy = Policy { rules, ..policy(None) };
    for (kind, code, label, ignores_advisories, expected) in [
        (Kind::Maintenance, "instance-stop", ("pool", "db"), false, Action::Taint),
        (Kind::Maintenance, "system-reboot", ("pool", "db"), false, Action::Notify),
        (Kind::Maintenance, "system-reboot", ("pool", "web"), false, Action::Cordon),
        (Kind::Maintenance, "system-reboot", ("other", ""), false, Action::Drain),
        (Kind::Maintenance, "instance-stop", ("other", ""), true, Action::Ignore),
        (Kind::Spot, "stop", ("pool", "db"), true, Action::Drain),
    ] {
        let event = Event { code: code.into(), ..Event::example(kind, "id", None) };
        let node =
            Node { labels: [label].into_iter().collect(), ignores_advisories, ..Node::default() };
        assert_eq!(policy.decide(&event, Some(&node), at(0)).action, expected, "{code} {label:?}");
    }
}

#[test]
fn maintenance_is_only_told_of_until_its_lead_time() {
    let lead_time = Some(Duration::from_secs(3600));
    let policy = Policy {
        rules: vec![Rule { lead_time, ..rule(Kind::Maintenance, "", Action::Drain) }],
        ..policy(None)
    };
    for (window, now, action, begins) in [
        (Some(5000), 0, Action::Notify, Some(1400)),
        (Some(5000), 1400, Action::Drain, None),
        (None, 0, Action::Drain, None),
    ] {
        let decision =
            policy.decide(&Event::example(Kind::Maintenance, "id", window), None, at(now));
        assert_eq!((decision.action, decision.begins), (action, begins.map(at)));
    }
}
