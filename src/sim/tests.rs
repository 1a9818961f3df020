use std::time::Duration;

use super::checks;
use super::run::{self, Outcome};
use super::scenario::{Happening, NODE, Scenario, pod};
use super::wishes::{CORDON_TAINT, POOL_LABEL};
use crate::k8s::{Change, Scope};
use crate::model::{Action, Kind, Node, Pod, Taint};
use crate::store::policy::Rule;
use crate::util::clock::at;

fn without_breach(scenario: &Scenario) -> Outcome {
    let outcome = run::handler(scenario);
    assert_eq!(checks::all(scenario, &outcome), []);
    outcome
}

#[test]
fn a_doomed_node_that_is_uncordoned_is_drained_again() {
    let mut scenario = Scenario::quiet(1);
    scenario.list(1, Kind::Spot, Some(121));
    scenario.at(20, Happening::Uncordon);
    scenario.at(20, Happening::Lands(pod("free", "new", NODE)));
    let outcome = without_breach(&scenario);
    assert!(outcome.api.world().nodes.items[NODE].unschedulable);
}

#[test]
fn an_earlier_advisory_drain_does_not_vouch_for_volumes() {
    let mut scenario = Scenario::quiet(1);
    scenario.options.marks.out_of_service = true;
    scenario.list(1, Kind::Rebalance, None);
    let agent = Pod { mirror: true, has_persistent_volume: true, ..pod("agent", "new", NODE) };
    scenario.at(20, Happening::Lands(agent));
    scenario.list(40, Kind::Spot, Some(160));
    let api = run::handler(&scenario).api;
    let world = api.world();
    for version in 1..=world.version.get() {
        let nodes = world.nodes.as_of(version, &Scope::All);
        assert_eq!(nodes[0].taints, [], "out of service with a volume in use");
    }
}

#[test]
fn a_slow_webhook_on_nodes_does_not_use_up_a_short_notice() {
    let mut scenario = Scenario::quiet(1);
    scenario.options.marks.taint_effect = Some("NoSchedule");
    scenario.options.marks.exclude_from_load_balancers = true;
    scenario.faults.node_webhook_timeout = Some(Duration::from_secs(10));
    scenario.pods.push(pod("free", "a", NODE));
    scenario.list(1, Kind::Spot, Some(40));
    let api = run::handler(&scenario).api;
    let told = api.world().trail.stops[0].time;
    assert!(told < at(25), "{told}");
}

#[test]
fn an_advisory_cordon_goes_unrecorded_only_when_the_refusal_lasts() {
    for (refused_until, crash) in [(3, Some(Happening::Crash(0))), (900, None)] {
        let (mut scenario, kind) = (Scenario::quiet(1), Kind::Maintenance);
        scenario.admission.refuses_record_until = Some(at(refused_until));
        scenario.list(1, kind, Some(900));
        crash.into_iter().for_each(|crash| scenario.at(2, crash));
        scenario.withdraw(30, kind, false);
        let outcome = without_breach(&scenario);
        assert!(outcome.api.world().trail.cordoned_at.contains_key(NODE));
    }
}

#[test]
fn a_taint_in_place_of_the_cordon_stays_put_while_a_label_is_refused() {
    let mut scenario = Scenario::quiet(1);
    scenario.options.marks.cordon_taint = Some(Taint::new(CORDON_TAINT, "true", "NoSchedule"));
    scenario.options.marks.exclude_from_load_balancers = true;
    scenario.admission.refuses_labels = true;
    scenario.list(1, Kind::Spot, Some(121));
    let api = without_breach(&scenario).api;
    let world = api.world();
    let is_cordoned = |change| matches!(change, &Change::Put(Node { unschedulable: true, .. }, _));
    assert_eq!(world.nodes.history().filter(|change| is_cordoned(*change)).count(), 0);
}

#[test]
fn a_node_that_cannot_be_read_is_judged_by_the_labels_that_it_last_had() {
    let mut scenario = Scenario::quiet(1);
    scenario.nodes[0].labels = [(POOL_LABEL, "db")].into_iter().collect();
    scenario.options.policy.rules.push(Rule {
        kinds: vec![Kind::Spot],
        codes: Vec::new(),
        nodes: format!("{POOL_LABEL}=db").parse().unwrap(),
        action: Action::Ignore,
        lead_time: None,
        expire_after: None,
    });
    scenario.pods.push(pod("free", "a", NODE));
    scenario.faults.outages.push(1..100);
    scenario.list(2, Kind::Spot, Some(122));
    // The evictor would race the next read of the Node, and the seed says who wins.
    for seed in 0..20 {
        fastrand::seed(seed);
        assert_eq!(run::handler(&scenario).api.world().trail.stops.len(), 0, "seed {seed}");
    }
}
