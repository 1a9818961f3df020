use super::*;
use crate::store::adoption::adopt;
use crate::util::clock::at;

const WHOLE: Parts = Parts { taints: true, labels: true, record: true };
const EVERYTHING: Options = Options {
    taint_effect: Some("NoSchedule"),
    exclude_from_load_balancers: true,
    cordon_taint: None,
    out_of_service: true,
};
const SPOT_TAINT: &str = KIND_TAINTS[0].1;
const MAINTENANCE_TAINT: &str = KIND_TAINTS[2].1;

fn node() -> Node {
    Node { name: "node".into(), ..Node::default() }
}

fn marks_for(kind: Kind, action: Action, volumes_released: bool) -> Marks {
    let lead = Event::example(kind, "id", None);
    let decision = CaseDecision {
        action,
        actions: vec![action],
        events: vec![lead.clone()],
        lead,
        deadline: None,
        last_call: None,
    };
    let phase =
        if action == Action::Drain { RecordedPhase::Draining } else { RecordedPhase::Cordoned };
    wanted(
        &decision,
        Stage { needs_real_cordon: false, phase, cordon_is_ours: true, volumes_released },
        &EVERYTHING,
    )
}

fn marked(node: &Node, wanted: &Marks, parts: Parts) -> Node {
    let edit = edit(
        node,
        &owned(node, &Marks::default(), &EVERYTHING),
        wanted,
        &Record::blank(node),
        parts,
    );
    assert_eq!(edit.patch.version, Some(node.version));
    let mut node = node.clone();
    edit.patch.apply(&mut node);
    node
}

#[test]
fn each_case_has_its_marks() {
    use {Action::*, Kind::*};
    let reboot = [ACTION_LABEL, ACTION_TIME_LABEL, EVENT_ID_LABEL, LOAD_BALANCER_LABEL];
    for (kind, action, released, taints, labels) in [
        (Spot, Cordon, true, &[SPOT_TAINT][..], &[][..]),
        (Spot, Drain, false, &[SPOT_TAINT], &[LOAD_BALANCER_LABEL]),
        (Spot, Drain, true, &[SPOT_TAINT, OUT_OF_SERVICE_TAINT], &[LOAD_BALANCER_LABEL]),
        (Maintenance, Drain, true, &[MAINTENANCE_TAINT], &reboot),
    ] {
        let marks = marks_for(kind, action, released);
        assert!(marks.cordon);
        assert!(marks.taints.iter().map(|taint| &taint.key).eq(taints), "{marks:?}");
        assert!(marks.labels.keys().eq(labels), "{marks:?}");
    }
}

#[test]
fn undoing_leaves_the_node_as_others_had_it() {
    let tainted = |key| Node { taints: vec![Taint::new(key, "theirs", "NoExecute")], ..node() };
    for before in [
        node(),
        Node { unschedulable: true, ..node() },
        tainted("example.com/gpu"),
        tainted(SPOT_TAINT),
        tainted(OUT_OF_SERVICE_TAINT),
        Node {
            labels: [(LOAD_BALANCER_LABEL, LOAD_BALANCER_VALUE)].into_iter().collect(),
            ..node()
        },
    ] {
        for (taints, labels) in [(true, true), (true, false), (false, true), (false, false)] {
            let (wanted, parts) = (
                marks_for(Kind::Spot, Action::Drain, true),
                Parts { taints, labels, record: true },
            );
            let during = marked(&before, &wanted, parts);
            assert!(during.unschedulable && during.taints.starts_with(&before.taints));
            assert_eq!(marked(&during, &wanted, parts), during, "marking twice changes nothing");
            assert_eq!(marked(&during, &Marks::default(), WHOLE), before);
        }
    }
}

#[test]
fn a_mark_that_somebody_changed_is_theirs() {
    let mut node = marked(&node(), &marks_for(Kind::Spot, Action::Drain, false), WHOLE);
    node.taints[0].effect = "NoExecute".into();
    node.labels = [(LOAD_BALANCER_LABEL, "theirs")].into_iter().collect();
    let after = marked(&node, &Marks::default(), WHOLE);
    assert_eq!(after, Node { unschedulable: false, record: None, ..node });
}

#[test]
fn a_forged_record_cannot_remove_other_marks() {
    let mut node = Node { unschedulable: true, ..node() };
    node.taints.push(Taint::new("example.com/quarantine", "", "NoExecute"));
    node.labels = [("pool", "secure")].into_iter().collect();
    for (named, cordon) in [("node", false), ("another", true)] {
        let mut record = Record::blank(&Node { name: named.into(), ..Node::default() });
        let labels = [("pool".into(), "secure".into())].into();
        record.marks = Marks { cordon, taints: node.taints.clone(), labels };
        node.record = record.write();
        let after = marked(&node, &Marks::default(), WHOLE);
        assert_eq!(Node { record: node.record.clone(), ..after }, node, "{named}");
    }
}

#[test]
fn any_id_becomes_a_valid_label_value() {
    let long = format!("{}-b", "a".repeat(62));
    for (id, value) in
        [("Warmed:Stopped", "Warmed-Stopped"), ("é.a_", "a"), ("::", ""), (&long, &long[..62])]
    {
        assert_eq!(label_value(id), value);
    }
}

#[test]
fn a_node_that_nth_labelled_is_taken_over_and_freed_only_after_its_reboot() {
    let theirs = Taint::new("example.com/gpu", "", "NoSchedule");
    let time = at(0).as_second().to_string();
    let labels = [
        (ACTION_LABEL, UNCORDON_AFTER_REBOOT),
        (ACTION_TIME_LABEL, &time),
        (EVENT_ID_LABEL, "id"),
        (LOAD_BALANCER_LABEL, "theirs"),
    ];
    let mut labelled = Node {
        unschedulable: true,
        taints: vec![theirs.clone(), Taint::new(MAINTENANCE_TAINT, "id", "NoSchedule")],
        labels: labels.into_iter().collect(),
        ..node()
    };
    for (booted, open) in [(-60, 1), (60, 0)] {
        let record = adopt(&labelled, at(booted)).unwrap();
        assert_eq!((record.events.len(), record.finished.len()), (open, 1 - open));
    }
    let ours = owned(&labelled, &adopt(&labelled, at(60)).unwrap().marks, &EVERYTHING);
    edit(&labelled, &ours, &Marks::default(), &Record::blank(&labelled), WHOLE)
        .patch
        .apply(&mut labelled);
    let freed =
        Node { taints: vec![theirs], labels: labels[3..].iter().copied().collect(), ..node() };
    assert_eq!(labelled, freed);
    assert_eq!(adopt(&freed, at(60)), None);
}
