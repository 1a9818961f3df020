use serde_json::json;

use super::maintenance::{MOST_ACTIVE, MOST_OVER};
use super::*;
use crate::monitor::imds::tests::{EXAMPLES, example};
use crate::util::clock::at;

fn scheduled(body: &[u8], now: Timestamp) -> Result<Listing, Malformed> {
    maintenance(body, &History::default(), now)
}

fn only(listing: Result<Listing, Malformed>) -> Event {
    let [event] = listing.unwrap().active.try_into().unwrap();
    event
}

fn ids(listing: &Listing) -> Vec<&str> {
    listing.active.iter().map(|event| &*event.id).collect()
}

fn bytes(value: Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

#[test]
fn spot_notices_carry_their_action_and_deadline() {
    for (action, seconds) in [("terminate", 120), ("stop", 120), ("hibernate", 0)] {
        let event = only(spot(&example(&format!("spot-{action}.json")), at(1)));
        assert_eq!((event.kind, &*event.code), (Kind::Spot, action));
        assert_eq!((event.time, event.deadline), (at(seconds), Some(at(seconds))));
    }
}

#[test]
fn a_spot_notice_has_the_id_and_description_that_webhooks_expect() {
    let event = only(spot(br#"{"action":"terminate","time":"2017-09-18T08:22:00Z"}"#, at(0)));
    assert_eq!(
        event.id,
        "spot-itn-2d5c4796e9a951cc259e996a2694d27d16a7b5ed45a33434f30ceeaaa84d5893"
    );
    assert_eq!(
        event.description,
        "Spot ITN received. Instance will be interrupted at 2017-09-18T08:22:00Z \n"
    );
}

#[test]
fn an_odd_spot_notice_is_still_a_notice() {
    let later = at(120).to_string();
    for (notice, deadline, flawed) in [
        (json!({"action": "vanish", "time": later}), Some(at(120)), false),
        (json!({"time": later}), Some(at(120)), false),
        (json!({"action": "hibernate", "time": later}), Some(at(0)), false),
        (json!({"action": "hibernate"}), Some(at(0)), true),
        (json!({"action": "terminate", "time": "soon"}), None, true),
        (json!({"action": "stop", "time": 5}), None, true),
    ] {
        let listing = spot(&bytes(notice.clone()), at(0)).unwrap();
        assert_eq!(listing.flaw.is_some(), flawed, "{notice}");
        assert_eq!(only(Ok(listing)).deadline, deadline, "{notice}");
    }
}

#[test]
fn a_rebalance_recommendation_has_no_deadline() {
    let event = only(rebalance(&example("rebalance.json"), at(9)));
    assert_eq!((event.kind, event.time, event.deadline), (Kind::Rebalance, at(0), None));
    assert_eq!(
        event.id,
        "rebalance-recommendation-80ffe75fe6338d49450061b832ddf4ad3ea9c35d9b1df57bf719ca6e3528cda9"
    );
    assert_eq!(
        event.description,
        "Rebalance recommendation received. Instance will be cordoned at 2026-03-02T10:00:00Z \n"
    );
}

#[test]
fn every_target_state_that_leaves_service_is_the_same_event() {
    for (name, code) in [
        ("terminated", "Terminated"),
        ("warmed-stopped", "Warmed:Stopped"),
        ("warmed-running", "Warmed:Running"),
        ("warmed-hibernated", "Warmed:Hibernated"),
        ("warmed-terminated", "Warmed:Terminated"),
    ] {
        let event = only(target_state(&example(&format!("lifecycle-{name}.txt")), at(3)));
        assert_eq!((event.kind, &*event.id, &*event.code), (Kind::ScaleIn, TARGET_STATE_ID, code));
        assert_eq!((event.time, event.deadline), (at(3), None));
    }
}

#[test]
fn the_other_target_states_end_a_scale_in() {
    for name in ["in-service", "standby", "detached"] {
        let listing = target_state(&example(&format!("lifecycle-{name}.txt")), at(0)).unwrap();
        assert_eq!(listing.active, []);
        assert_eq!(listing.over, [TARGET_STATE_ID]);
    }
}

#[test]
fn a_target_state_that_is_new_is_a_flaw_and_not_a_failure() {
    let listing = target_state(b"Quarantined", at(0)).unwrap();
    assert_eq!(
        listing,
        Listing { flaw: Some("its target state is unknown"), ..Listing::default() }
    );
    assert!(target_state(b"Bad Gateway", at(0)).is_err());
}

#[test]
fn maintenance_is_listed_earliest_first_with_its_window() {
    let hour =
        |day: &str, hour: u8| format!("2026-{day}T{hour:02}:00:00Z").parse::<Timestamp>().ok();
    for (name, expected) in [
        ("none", vec![]),
        ("system-reboot", vec![("system-reboot", "03-16", true)]),
        ("stop-no-end", vec![("instance-stop", "04-05", false)]),
        (
            "several",
            vec![
                ("instance-reboot", "03-16", true),
                ("system-maintenance", "04-05", true),
                ("instance-retirement", "04-20", false),
            ],
        ),
    ] {
        let listing = scheduled(&example(&format!("maintenance-{name}.json")), at(7)).unwrap();
        assert_eq!((listing.active.len(), listing.flaw), (expected.len(), None), "{name}");
        for (event, (code, day, has_end)) in listing.active.iter().zip(expected) {
            assert_eq!((&*event.code, event.time, event.deadline), (code, at(7), hour(day, 9)));
            assert_eq!(event.window_end, hour(day, 11).filter(|_| has_end));
        }
    }
}

#[test]
fn maintenance_has_the_id_and_description_that_webhooks_expect() {
    let event = only(scheduled(&example("maintenance-stop-no-end.json"), at(0)));
    assert_eq!(event.id, "instance-event-0123456789abcdef2");
    assert_eq!(
        event.description,
        "instance-stop will occur between 5 Apr 2026 09:00:00 GMT and  because example maintenance\n"
    );
}

#[test]
fn either_list_can_end_an_event() {
    let finished = example("maintenance-history.json");
    let still_listed = example("maintenance-system-reboot.json");
    for listing in [
        scheduled(&finished, at(0)).unwrap(),
        maintenance(&still_listed, &history(&finished).unwrap(), at(0)).unwrap(),
    ] {
        assert_eq!(listing.active, []);
        assert_eq!(
            listing.over,
            ["instance-event-0123456789abcdef1", "instance-event-0123456789abcdef6"]
        );
    }
}

#[test]
fn one_bad_entry_does_not_hide_the_others() {
    let list = json!([
        7,
        {"Code": "system-reboot"},
        {"EventId": "odd", "Code": "teleport", "State": "pondering", "NotBefore": "5 Apr 2026 09:00:00 GMT"},
        {"EventId": "undated", "NotBefore": "soon", "Description": null},
        {"EventId": "undated"},
    ]);
    let listing = scheduled(&bytes(list), at(0)).unwrap();
    assert_eq!(ids(&listing), ["undated", "odd"]);
    assert_eq!(listing.flaw, Some("an entry has no EventId"));
}

#[test]
fn a_huge_list_is_cut_down_to_the_events_that_matter() {
    let long = "é".repeat(2000);
    let entry = |state: &str, year: usize| {
        json!({
            "EventId": format!("{state}{year}{long}"), "State": state, "Code": long, "Description": long,
            "NotBefore": format!("5 Apr {year} 09:00:00 GMT"), "NotAfter": long,
        })
    };
    let entries =
        (2030..2130).rev().flat_map(|year| [entry("active", year), entry("canceled", year)]);
    let listing = scheduled(&bytes(entries.collect()), at(0)).unwrap();
    assert_eq!((listing.active.len(), listing.over.len()), (MOST_ACTIVE, MOST_OVER));
    assert!(listing.active[0].id.starts_with("active2030"));
    assert!(listing.over[0].starts_with("canceled2129"));
    assert!(serde_json::to_vec(&(listing.active, listing.over)).unwrap().len() < 32 * 1024);
}

#[test]
fn each_limit_admits_its_own_size_and_no_more() {
    let nested =
        |n: usize| format!(r#"{{"action":"stop","a":{}{}}}"#, "[".repeat(n), "]".repeat(n));
    assert!(spot(nested(126).as_bytes(), at(0)).is_ok());
    assert!(spot(nested(127).as_bytes(), at(0)).unwrap_err().to_string().contains("recursion"));
    for past in [0, 1] {
        let action = bytes(json!({"action": "x".repeat(128 + past)}));
        assert_eq!(only(spot(&action, at(0))).code.len(), 128);
        let entry =
            |id: usize| json!({"EventId": id.to_string(), "NotBefore": "5 Apr 2030 09:00 GMT"});
        let listing = scheduled(&bytes((0..16 + past).map(entry).collect()), at(0)).unwrap();
        assert_eq!((listing.active.len(), listing.flaw.is_some()), (16, past > 0));
    }
}

#[test]
fn the_identity_document_says_when_the_instance_started() {
    let identity = identity(&example("identity-document.json")).unwrap();
    assert_eq!(identity.pending_time, at(-26 * 3600));
}

#[test]
fn a_malformed_reply_is_neither_a_notice_nor_an_all_clear() {
    let bare_time = example("spot-termination-time.txt");
    for body in [&b""[..], b"<html>", b"{}", b"null", b"[7]", b"\xff", br#"{"action":"#, &bare_time]
    {
        for parse in [spot, rebalance, target_state, scheduled] {
            assert!(parse(body, at(0)).is_err(), "{}", body.escape_ascii());
        }
        assert!(history(body).is_err() && identity(body).is_err());
    }
}

#[test]
fn the_passing_of_time_is_not_a_change() {
    type Parse = fn(&[u8], Timestamp) -> Result<Listing, Malformed>;
    let replies: [(Parse, _); 4] = [
        (spot, bytes(json!({"action": "hibernate", "time": at(120)}))),
        (rebalance, bytes(json!({"noticeTime": "just now"}))),
        (target_state, example("lifecycle-terminated.txt")),
        (scheduled, example("maintenance-several.json")),
    ];
    for (parse, body) in replies {
        let (first, mut second) = (parse(&body, at(0)).unwrap(), parse(&body, at(2)).unwrap());
        assert_ne!(first, second);
        second.keep_first_sightings(&first);
        assert_eq!(first, second);
    }
}

#[test]
fn rescheduling_is_a_change() {
    let on = |date: &str| bytes(json!([{"EventId": "a", "NotBefore": date}]));
    let first = scheduled(&on("2 Mar 2026 11:00:00 GMT"), at(0)).unwrap();
    let mut second = scheduled(&on("2 Mar 2026 12:00:00 GMT"), at(2)).unwrap();
    second.keep_first_sightings(&first);
    assert_eq!((second.active[0].time, second.active[0].deadline), (at(0), Some(at(7200))));
}

#[test]
fn garbage_never_panics_and_never_lists_an_event_as_both_active_and_over() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut paths: Vec<_> =
        std::fs::read_dir(EXAMPLES).unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with("imds-"));
    paths.sort();
    assert!(!paths.is_empty());
    for original in paths.iter().map(|path| std::fs::read(path).unwrap()) {
        for _ in 0..300 {
            let mut body = original.clone();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..body.len());
                match random.u8(..4) {
                    0 => body[place] = random.u8(..),
                    1 => body[place] = random.u8(b'0'..=b'9'),
                    2 => body.truncate(place + 1),
                    _ => drop(
                        body.splice(place..place, "€".repeat(random.usize(..200)).into_bytes()),
                    ),
                }
            }
            let _ = identity(&body);
            let merged = maintenance(&body, &history(&body).unwrap_or_default(), at(0));
            let single = [spot, rebalance, target_state].map(|parse| parse(&body, at(0)));
            for listing in single.into_iter().chain([merged]).flatten() {
                assert!(listing.active.iter().all(|event| !listing.over.contains(&event.id)));
            }
        }
    }
}
