//! What must hold after a run without AWS. These judge from the outside, and share no code with
//! the drain.

use std::time::Duration;

use super::breach::{Breach, Wrong};
use super::faults::Trouble;
use super::run::Outcome;
use super::scenario::Scenario;
use super::stops::{self, Licence, belongs_on_its_node, last_call};
use super::wishes::asks;
use super::world::{Stop, World, is_cordoned};
use crate::model::{Action, Node, Pod, Strength};
use crate::util::clock::{Saturating, at};

pub fn all(scenario: &Scenario, outcome: &Outcome) -> Vec<Breach> {
    let world = outcome.api.world();
    let trail = &world.trail;
    let mut breaches = trail.breaches.clone();
    let asked_twice = |uid| Wrong::PodStoppedWrongly.because(format!("{uid} was asked twice"));
    breaches.extend(trail.asked_again.iter().map(asked_twice));
    for stop in &trail.stops {
        breaches.extend(stops::judge(
            stop,
            licence(scenario, &stop.pod.node),
            trail,
            &scenario.faults,
        ));
        breaches.extend(manner(scenario, stop));
    }
    let pods = scenario.pods.iter().chain(&scenario.late_pods);
    breaches.extend(pods.filter_map(|pod| told_in_time(scenario, &world, pod)));
    for original in &scenario.nodes {
        breaches.extend(stuck(scenario, &world, outcome, &world.nodes.items[&original.name]));
        breaches.extend(world.leftovers(original).filter(|_| scenario.ends_in() < Action::Taint));
    }
    breaches
}

fn licence(scenario: &Scenario, node: &str) -> Licence {
    let deadline = scenario.deadlines.get(node).copied().map(at);
    Licence {
        drains_from: scenario.drains_from,
        deadline,
        last_call: scenario.options.policy.last_call_from.and(deadline),
        hook: None,
        is_doomed: scenario.in_force.keys().any(|kind| kind.strength() > Strength::Advisory),
    }
}

fn is_protected(scenario: &Scenario, pod: &Pod) -> bool {
    pod.has_empty_dir && !pod.is_finished() && scenario.options.drain.rules.protect_empty_dir
}

/// Its work or data would be lost, for a machine that may never go.
fn is_at_risk(pod: &Pod) -> bool {
    (pod.has_local_data || pod.controller.is_none()) && !pod.is_finished()
}

/// What can be judged only where the exact deadline and the settings are known.
fn manner(scenario: &Scenario, stop: &Stop) -> Option<Breach> {
    let (pod, deadline) = (&stop.pod, licence(scenario, &stop.pod.node).deadline);
    let gone_by = stop.time.plus(Duration::from_secs(stop.grace.into()));
    let lead = Duration::from_secs(10)
        + scenario.faults.clock_error()
        + 10 * scenario.faults.lasting.latency;
    let may_finish = asks(pod, "wait")
        && !pod.is_finished()
        && deadline.is_none_or(|end| stop.time.plus(lead) < last_call(pod, end));
    let is_spared = is_at_risk(pod) && scenario.doomed_from.is_none_or(|time| stop.time < time);
    let (wrong, why) = if is_protected(scenario, pod) || is_spared || may_finish {
        (Wrong::PodStoppedWrongly, "it should have stayed")
    } else if stop.deleted && !stop.marked_disrupted && scenario.faults.are_none() {
        (Wrong::PodStoppedWrongly, "no DisruptionTarget")
    } else if stop.deleted && Some(gone_by.minus(2 * scenario.faults.lasting.latency)) > deadline {
        (Wrong::GracePeriodChanged, "it outlasts the machine")
    } else {
        return None;
    };
    Some(wrong.because(format!("{why}: {stop:?}")))
}

fn told_in_time(scenario: &Scenario, world: &World, pod: &Pod) -> Option<Breach> {
    let is_spared =
        belongs_on_its_node(pod) || is_protected(scenario, pod) || asks(pod, "evict-only");
    let deadline = licence(scenario, &pod.node).last_call.filter(|_| !is_spared)?;
    let told = world.trail.stops.iter().find(|stop| stop.pod.uid == pod.uid).map(|stop| stop.time);
    // Trouble that lasts must not cost a pod its time to stop.
    let slack = Duration::from_secs(4) + scenario.faults.lasting.latency;
    let is_calm = scenario.faults.calm_from() == 0 && world.trail.starts.len() <= 1;
    let has_notice = scenario
        .drains_from
        .is_some_and(|it| it.plus(Duration::from_secs(30)) < last_call(pod, deadline));
    let by = if is_calm && has_notice {
        last_call(pod, deadline).plus(slack).min(deadline)
    } else {
        deadline
    };
    told.is_none_or(|time| time >= by)
        .then(|| Wrong::PodToldTooLate.because(format!("{} was told at {told:?}", pod.uid)))
}

/// A drain is over exactly when no pod is held for good.
fn stuck(scenario: &Scenario, world: &World, outcome: &Outcome, node: &Node) -> Option<Breach> {
    let drains = scenario.ends_in() == Action::Drain;
    let due = || world.pods_on(&node.name).filter(|pod| drains && !belongs_on_its_node(pod));
    let mut heeded = scenario.in_force.iter().filter(|(_, action)| **action > Action::Ignore);
    let is_doomed = heeded.any(|(kind, _)| kind.strength() > Strength::Advisory);
    let is_spared = |pod: &Pod| !is_doomed && is_at_risk(pod) && !is_protected(scenario, pod);
    let staying: Vec<_> = due().filter(|pod| pod.gone_by.is_none() && !is_spared(pod)).collect();
    let is_held = |pod: &&Pod| {
        let budgets = world.budgets_over(pod);
        budgets.len() > 1
            || budgets.iter().any(|budget| budget.allowed <= 0)
            || is_protected(scenario, pod)
    };
    // Without a kubelet, a long grace period can outlast the run.
    let in_grace = due().any(|pod| pod.gone_by > Some(outcome.ended.minus(Duration::from_secs(2))));
    let unfinished = outcome.unfinished.contains(&node.name);
    // With webhooks this slow, the last eviction or patch may outlast the run.
    let Trouble { eviction_delay, node_patch_delay, .. } = scenario.faults.lasting;
    if unfinished && eviction_delay.max(node_patch_delay) >= Duration::from_secs(15) {
        return None;
    }
    // A DaemonSet pod that asks to go last can be held by its budgets like any other.
    let holds_last = |pod: &Pod| asks(pod, "last") && pod.gone_by.is_none() && is_held(&pod);
    let is_last_held = world.pods_on(&node.name).any(holds_last);
    let why = if scenario.ends_in() >= Action::Cordon && !is_cordoned(node) {
        "it is not cordoned"
    } else if !staying.iter().all(is_held) {
        "nothing holds a pod"
    } else if unfinished && staying.is_empty() && !in_grace && !is_last_held {
        "still at work with nothing to do"
    } else if !unfinished && !staying.is_empty() {
        "the drain was dropped"
    } else {
        return None;
    };
    Some(Wrong::CaseStuck.because(format!("{why}: {node:?} {staying:?}")))
}
