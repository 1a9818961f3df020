//! Which marks a case calls for, and the one patch that gets a Node there.

use std::collections::BTreeSet;

use crate::model::{
    Action, CaseDecision, Channel, Event, Kind, Marks, Node, NodePatch, RecordedPhase, Strength,
    Taint,
};
use crate::store::Record;

// These names are aws-node-termination-handler's, since tolerations and alerts refer to them.
pub const EVENT_ID_LABEL: &str = "aws-node-termination-handler/event-id";
pub const ACTION_LABEL: &str = "aws-node-termination-handler/action";
pub const ACTION_TIME_LABEL: &str = "aws-node-termination-handler/action-time";
pub const UNCORDON_AFTER_REBOOT: &str = "UncordonAfterReboot";
pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const LOAD_BALANCER_VALUE: &str = "aws-node-termination-handler";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
pub const LABELS: [&str; 4] =
    [EVENT_ID_LABEL, ACTION_LABEL, ACTION_TIME_LABEL, LOAD_BALANCER_LABEL];
pub const KIND_TAINTS: [(Kind, &str); 6] = [
    (Kind::Spot, "aws-node-termination-handler/spot-itn"),
    (Kind::ScaleIn, "aws-node-termination-handler/asg-lifecycle-termination"),
    (Kind::Maintenance, "aws-node-termination-handler/scheduled-maintenance"),
    (Kind::Rebalance, "aws-node-termination-handler/rebalance-recommendation"),
    // These two are Lifeboat's own, and only a policy asks for them.
    (Kind::CapacityReservation, "lifeboat/capacity-reservation"),
    (Kind::StateChange, "lifeboat/state-change"),
];

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The effect of the taint that names the kind of event, if one is wanted.
    pub taint_effect: Option<&'static str>,
    pub exclude_from_load_balancers: bool,
    pub out_of_service: bool,
    /// Keeps pods off the node in place of the cordon.
    pub cordon_taint: Option<Taint>,
}

impl Options {
    pub fn is_cordoned(&self, node: &Node) -> bool {
        node.unschedulable || self.has_cordon_taint(node)
    }

    pub fn has_cordon_taint(&self, node: &Node) -> bool {
        self.cordon_taint.iter().any(|ours| node.taints.iter().any(|taint| taint.key == ours.key))
    }
}

/// How far the case has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stage {
    pub phase: RecordedPhase,
    /// Nobody else had cordoned the Node.
    pub cordon_is_ours: bool,
    /// No volume can be written to any more, so detaching them by force is safe.
    pub volumes_released: bool,
    /// The taint that stands in for the cordon is not there, and admission will not take it.
    pub needs_real_cordon: bool,
}

/// Which parts of a patch are attempted. Admission may refuse any of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parts {
    pub taints: bool,
    pub labels: bool,
    pub record: bool,
}

pub fn wanted(decision: &CaseDecision, stage: Stage, options: &Options) -> Marks {
    let cordoned = stage.phase > RecordedPhase::Noted;
    let stand_in = options.cordon_taint.clone().filter(|_| cordoned && !stage.needs_real_cordon);
    let mut marks = Marks {
        cordon: cordoned && stand_in.is_none(),
        taints: stand_in.into_iter().collect(),
        ..Marks::default()
    };
    let draining = stage.phase >= RecordedPhase::Draining;
    // `NoExecute` evicts by itself, so it waits for the node's turn like any eviction.
    let effect = options
        .taint_effect
        .filter(|effect| *effect != "NoExecute" || draining || decision.action < Action::Drain);
    let released =
        stage.volumes_released || decision.events.iter().any(|event| event.confirmed_off);
    let cordoning = || {
        decision
            .each()
            .filter(|(_, action)| cordoned && *action >= Action::Cordon)
            .map(|(event, _)| event)
    };
    for (kind, key) in KIND_TAINTS {
        let hard =
            cordoning().find(|event| event.kind == kind && is_tainted_by_nth(event)).zip(effect);
        let soft = || {
            decision.each().find(|(event, action)| event.kind == kind && *action == Action::Taint)
        };
        if let Some((event, effect)) = hard.or_else(|| Some((soft()?.0, "PreferNoSchedule"))) {
            marks.taints.push(Taint::new(key, &label_value(&event.id), effect));
        }
    }
    if options.out_of_service && draining && released && decision.strength() > Strength::Advisory {
        marks.taints.push(Taint::new(OUT_OF_SERVICE_TAINT, "nodeshutdown", "NoExecute"));
    }
    if options.exclude_from_load_balancers && draining {
        marks.labels.insert(LOAD_BALANCER_LABEL.into(), LOAD_BALANCER_VALUE.into());
    }
    if let Some(event) = cordoning().find(|event| event.restarts_machine()) {
        marks.labels.insert(EVENT_ID_LABEL.into(), label_value(&event.id));
        if stage.cordon_is_ours {
            marks.labels.insert(ACTION_LABEL.into(), UNCORDON_AFTER_REBOOT.into());
            marks
                .labels
                .insert(ACTION_TIME_LABEL.into(), label_value(&event.time.as_second().to_string()));
        }
    }
    marks
}

fn is_tainted_by_nth(event: &Event) -> bool {
    match event.kind {
        Kind::Maintenance => event.source == Channel::Queue || event.restarts_machine(),
        Kind::CapacityReservation | Kind::StateChange => false,
        Kind::Spot | Kind::ScaleIn | Kind::Rebalance => true,
    }
}

/// The nearest text that a label or a taint can hold.
fn label_value(text: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '-' };
    let cut: String = text.chars().map(allowed).take(63).collect();
    cut.trim_matches(|c: char| !c.is_ascii_alphanumeric()).into()
}

/// The marks on the Node that are Lifeboat's to remove. Whoever can write the record could name
/// any taint in it, so only the keys that Lifeboat uses count.
pub fn owned(node: &Node, unrecorded: &Marks, options: &Options) -> Marks {
    let mut marks = Record::of(node).map(|record| record.marks).unwrap_or_default();
    marks.cordon |= unrecorded.cordon;
    marks.taints.retain(|taint| !unrecorded.taints.contains(taint));
    marks.taints.extend(unrecorded.taints.iter().cloned());
    marks.labels.extend(unrecorded.labels.clone());
    marks.taints.retain(|taint| {
        taint.key == OUT_OF_SERVICE_TAINT
            || options.cordon_taint.iter().any(|ours| ours.key == taint.key)
            || KIND_TAINTS.iter().any(|(_, key)| taint.key == *key)
    });
    marks.labels.retain(|key, _| LABELS.contains(&key.as_str()));
    marks.still_on(node)
}

/// A patch, and what it does to Lifeboat's marks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub patch: NodePatch,
    pub added: Marks,
    pub removed: Marks,
}

/// Adds the wanted marks whose keys are free, removes the owned ones that are no longer wanted,
/// and records the result in the same patch, so that a crash can never separate the two.
pub fn edit(node: &Node, owned: &Marks, wanted: &Marks, record: &Record, parts: Parts) -> Edit {
    let mut edit = Edit::default();
    let mut ours = owned.clone();
    edit.added.cordon = wanted.cordon && !node.unschedulable;
    edit.removed.cordon = owned.cordon && !wanted.cordon;
    if edit.added.cordon || edit.removed.cordon {
        (edit.patch.unschedulable, ours.cordon) = (Some(wanted.cordon), wanted.cordon);
    }
    if parts.taints {
        edit.removed.taints = ours
            .taints
            .extract_if(.., |taint| !wanted.taints.iter().any(|other| other.is(taint)))
            .collect();
        let mut taints = node.taints.clone();
        taints.retain(|taint| !edit.removed.taints.iter().any(|other| other.is(taint)));
        let taken: BTreeSet<&str> = taints.iter().map(|taint| taint.key.as_str()).collect();
        edit.added.taints = wanted
            .taints
            .iter()
            .filter(|taint| !taken.contains(taint.key.as_str()))
            .cloned()
            .collect();
        taints.extend(edit.added.taints.iter().cloned());
        ours.taints.extend(edit.added.taints.iter().cloned());
        edit.patch.taints = (taints != node.taints).then_some(taints);
    }
    if parts.labels {
        edit.removed.labels = ours
            .labels
            .extract_if(.., |key, value| wanted.labels.get(key) != Some(value))
            .collect();
        edit.added.labels = wanted.labels.clone();
        edit.added.labels.retain(|key, _| {
            node.labels.get(key).is_none() || edit.removed.labels.contains_key(key)
        });
        ours.labels.extend(edit.added.labels.clone());
        edit.patch.labels.extend(edit.removed.labels.keys().map(|key| (key.clone(), None)));
        edit.patch.labels.extend(
            edit.added.labels.iter().map(|(key, value)| (key.clone(), Some(value.clone()))),
        );
    }
    if parts.record {
        let mut record = record.clone();
        record.marks = ours;
        let text = record.write();
        // A record that is not ours is replaced only when there is one to put in its place.
        let replace = text != node.record && (text.is_some() || Record::read(node).is_ok());
        edit.patch.record = replace.then_some(text);
    }
    // Taints are written as a whole list, and ownership depends on what was there before.
    edit.patch.version = Some(node.version);
    edit
}

#[cfg(test)]
mod tests;
