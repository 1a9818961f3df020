//! Each pod's own terms, its outcome, and the ends of drains that could go on for ever.

use super::*;
use crate::model::OutcomeKind::*;
use crate::model::{Kind, OutcomeKind, Owner, PodPhase};

fn of(kind: &str, name: &str) -> Pod {
    let owner = Owner { kind: kind.into(), name: name.into(), ..Owner::default() };
    Pod { controller: Some(owner.into()), ..pod(name) }
}

fn asking(words: &str, pod: Pod) -> Pod {
    Pod { drain_annotation: Some(words.into()), ..pod }
}

fn outcomes(report: &Report) -> Vec<(&str, OutcomeKind, bool)> {
    report.pods.iter().map(|it| (&*it.pod.name, it.kind, it.is_casualty)).collect()
}

#[test]
fn a_declared_stop_time_sets_last_call_and_the_least_grace() {
    for (declared, grace, time, given) in [
        ("100s", 120, 15, Some(103)),
        ("1m40s", 30, 15, Some(100)),
        ("10", 90, 105, Some(13)),
        ("soon", 90, 55, Some(63)),
        ("-5s", 90, 55, Some(63)),
    ] {
        let annotations = [("lifeboat/stop-time", declared)].into_iter().collect();
        let pods = [Pod { grace, annotations, ..pod("web") }];
        let log = Bench::new(spot(120), &[Budget::example("web", 0)], &pods).run(200, &refused());
        assert_eq!(log.last(), Some(&(at(time), Delete, given)), "{declared}");
    }
}

#[test]
fn every_pod_has_one_outcome() {
    let pods = [
        Pod { controller: None, ..pod("bare") },
        of("DaemonSet", "daemon"),
        Pod { phase: PodPhase::Succeeded, ..of("Job", "done") },
        pod("free"),
        of("Job", "job"),
        asking("skip", pod("kept")),
        Pod { grace: 300, ..pod("slow") },
        pod("web"),
    ];
    let terms = DrainTerms { kind: Some(Kind::Spot), ..spot(120) };
    let mut bench = Bench::new(terms, &[Budget::example("web", 0)], &pods);
    bench.step();
    for call in std::mem::take(&mut bench.asked) {
        let name = &call.request.pod.name.name;
        let reply = if name == "web" { refused() } else { Reply::Accepted };
        bench.schedule.answered(&call, reply, at(0));
    }
    ["bare", "done", "free", "job"].into_iter().for_each(|name| bench.leaves(name));
    bench.lands(Pod { gone_by: Some(at(118)), deletion_grace: 118, ..pods[6].clone() });
    bench.run(117, &refused());
    bench.now = at(118);
    ["slow", "web"].into_iter().for_each(|name| bench.leaves(name));
    bench.step();
    // The first answers a doubt about the deleted pod, if there was one.
    let report = bench.confirm().or_else(|| bench.confirm()).unwrap();
    let expected = [
        ("bare", CutShort, true),
        ("daemon", Skipped, false),
        ("done", Finished, false),
        ("free", Evicted, false),
        ("job", CutShort, true),
        ("kept", Skipped, true),
        ("slow", CutShort, true),
        ("web", DeletedPastBudget, true),
    ];
    assert_eq!(outcomes(&report), expected);
    assert_eq!((report.pods[7].budget.as_deref(), report.pods[7].time), (Some("web"), at(85)));
}

#[test]
fn a_pod_in_a_terminal_phase_got_out_although_its_object_stays() {
    let mut bench = Bench::new(spot(120), &[], &[pod("web")]);
    bench.step();
    bench.answer(&Reply::Accepted);
    bench.lands(Pod { gone_by: Some(at(0)), phase: PodPhase::Failed, ..pod("web") });
    bench.step_at(1);
    let report = bench.confirm().unwrap();
    assert_eq!((outcomes(&report), report.left.len()), (vec![("web", Evicted, false)], 0));
}

#[test]
fn a_pod_that_stays_is_told_once_and_again_when_the_signal_changes() {
    let pods = [pod("free"), of("DaemonSet", "daemon"), asking("wait", pod("job")), pod("web")];
    let rebalance = DrainTerms { kind: Some(Kind::Rebalance), ..DrainTerms::default() };
    let mut bench = Bench::new(rebalance, &[Budget::example("web", 0)], &pods);
    let mut told = Vec::new();
    for second in 0..8 {
        if second == 5 {
            bench.schedule.amend(
                DrainId(0),
                DrainTerms { kind: Some(Kind::Spot), ..spot(120) },
                bench.now,
            );
        }
        bench.step_at(second);
        for call in std::mem::take(&mut bench.asked) {
            let name = call.request.pod.name.name.clone();
            let reply = match call.request.method {
                Method::Tell(notice) => {
                    told.push(format!("{name} {}", notice.kind.into_str()));
                    Reply::Accepted
                }
                _ if name == "web" => refused(),
                _ => Reply::Gone,
            };
            bench.schedule.answered(&call, reply, bench.now);
        }
    }
    assert_eq!(told, ["job rebalance", "web rebalance", "job spot", "web spot"]);
}

#[test]
fn a_workload_that_keeps_landing_is_evicted_twice_and_then_left() {
    let mut bench = Bench::new(DrainTerms::default(), &[], &[pod("web-0")]);
    for (leaves, lands) in [("web-0", "web-1"), ("web-1", "web-2")] {
        assert_eq!(bench.step(), [leaves]);
        bench.answer(&Reply::Accepted);
        bench.leaves(leaves);
        bench.lands(pod(lands));
    }
    assert!(bench.step_at(1).is_empty());
    assert_eq!(outcomes(&bench.confirm().unwrap())[2], ("web-2", Left, true));
}

#[test]
fn a_held_wave_lets_the_next_start_but_not_a_daemon_sets_pod() {
    let critical = Pod { priority: 2_000_000_000, ..pod("user") };
    let pods = [pod("web"), critical, asking("last", of("DaemonSet", "shipper"))];
    let terms = DrainTerms { stops_daemons: true, ..DrainTerms::default() };
    let mut bench = Bench::new(terms, &[Budget::example("web", 0)], &pods);
    for (second, asked) in [(0, &["web"][..]), (14, &["web"]), (15, &["user"]), (16, &[])] {
        assert_eq!(bench.step_at(second), asked, "{second}");
        bench.answer(&if second == 15 { Reply::Gone } else { refused() });
    }
    bench.leaves("web");
    assert_eq!(bench.step(), ["shipper"]);
    bench.answer(&Reply::Gone);
    bench.lands(Pod { uid: "next".into(), ..pods[2].clone() });
    assert!(bench.step().is_empty());
    assert_eq!(bench.confirm().unwrap().left, []);
}

#[test]
fn an_eviction_that_stops_nothing_is_a_hold_with_a_last_call() {
    let mut bench = Bench::new(spot(120), &[], &[pod("web")]);
    assert_eq!(bench.run(3, &Reply::Accepted).len(), 1);
    assert_eq!(bench.confirm(), None);
    let log = bench.run(200, &Reply::Accepted);
    assert_eq!((log[0].1, log.last()), (Evict, Some(&(at(85), Delete, None))));
    assert!(!bench.updates.iter().any(|update| matches!(update, Update::Evicted(_))));
}

#[test]
fn a_grace_period_that_outlasts_the_machine_is_shortened_once() {
    let pods = [Pod { gone_by: Some(at(3000)), deletion_grace: 3600, ..pod("web") }];
    for (urgent, time) in [(true, 0), (false, 110)] {
        let log = Bench::new(DrainTerms { urgent, ..spot(120) }, &[], &pods).run(200, &refused());
        assert_eq!(log, [(at(time), Method::Shorten, Some(718))]);
    }
}

#[test]
fn a_pod_that_never_ends_is_waited_for_a_stated_time() {
    for (kubelet, gone_by, until) in [(Kubelet::Ready, 10, 40), (Kubelet::Silent, 604_800, 60)] {
        let pods = [Pod { gone_by: Some(at(gone_by)), ..pod("web") }];
        let mut bench = Bench::new(DrainTerms { kubelet, ..DrainTerms::default() }, &[], &pods);
        bench.run(until - 1, &refused());
        assert_eq!(bench.fresh_views, 0);
        bench.run(until, &refused());
        assert_eq!(outcomes(&bench.confirm().unwrap()), [("web", Left, true)]);
    }
}

#[test]
fn a_dry_run_ends_at_once_and_names_the_pods_that_would_be_held() {
    let (options, pods) = (Options { dry_run: true, ..options() }, [pod("free"), pod("web")]);
    let mut bench = Bench::many(options, &[Budget::example("web", 0)], &[(spot(120), &pods)]);
    assert_eq!(bench.run(1, &Reply::Gone).len(), 1);
    let report = bench.confirm().unwrap();
    assert_eq!(outcomes(&report), [("free", Evicted, false), ("web", Left, true)]);
}
