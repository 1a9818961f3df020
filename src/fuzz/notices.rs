//! Queue messages and IMDS replies.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{NOW, assert_plain};
use crate::model::{About, Event, Signal, is_instance_id};
use crate::monitor::imds::parse as imds;
use crate::monitor::sqs::parse::{Content, Unreadable, message};

pub fn queue(body: &str) {
    let read = |body: &str| message(body, "us-east-1");
    let content = match read(body) {
        Ok(content) => content,
        Err(refusal) => return assert_plain(&refusal),
    };
    // Neither its layout nor a trip through SNS changes what a message says.
    let compact = serde_json::from_str::<Value>(body).unwrap().to_string();
    match read(&json!({ "Type": "Notification", "Message": compact }).to_string()) {
        Err(Unreadable::TooDeep | Unreadable::TooLarge) => {}
        forwarded => assert_eq!(forwarded.unwrap(), content),
    }
    let Content::Notices(notices) = content else { return };
    assert!(!notices.is_empty());
    let mut named = HashSet::new();
    for notice in &notices {
        assert!(is_instance_id(&notice.instance) && named.insert(&notice.instance));
        if let About::Signal(Signal::Raised(event) | Signal::Withdrawn(event)) = &notice.about {
            assert_recordable(event);
        }
    }
}

/// Gives the reply to the reader of every item.
pub fn imds(body: &[u8]) {
    assert!(imds::name(body).bytes().all(|byte| byte.is_ascii_graphic()));
    let _ = imds::identity(body).inspect_err(assert_plain);

    let scheduled = imds::maintenance(body, &imds::History::default(), NOW);
    if let Ok(history) = imds::history(body) {
        // A finished event is in both lists for a while.
        assert_eq!(&imds::maintenance(body, &history, NOW).unwrap(), scheduled.as_ref().unwrap());
    }
    let spot = imds::spot(body, NOW);
    assert!(spot.iter().all(|listing| listing.active.len() == 1));

    for listing in [spot, scheduled, imds::rebalance(body, NOW), imds::target_state(body, NOW)] {
        let Ok(imds::Listing { active, over, .. }) = listing.inspect_err(assert_plain) else {
            continue;
        };
        assert!(active.len() <= 16 && over.len() <= 64);
        let mut ids = HashSet::new();
        assert!(active.iter().map(|event| &event.id).chain(&over).all(|id| ids.insert(id)));
        active.iter().for_each(assert_recordable);
    }
}

/// The event is small enough for the Node's record, and comes back from it unchanged.
fn assert_recordable(event: &Event) {
    let written = serde_json::to_string(event).unwrap();
    assert!(written.len() <= 8 << 10, "{} bytes", written.len());
    assert_eq!(&serde_json::from_str::<Event>(&written).unwrap(), event);
}
