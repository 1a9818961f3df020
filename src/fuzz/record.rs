//! The Node record, which anyone who may patch a Node can write.

use super::{NOW, assert_plain};
use crate::model::{Event, Kind, Node};
use crate::store::{Case, Record};

pub fn record(text: &str) {
    let read = |name: &str, text: &str| {
        Record::read(&Node {
            name: name.into(),
            provider_id: "aws:///us-east-1a/i-0123456789abcdef0".into(),
            record: Some(text.into()),
            ..Node::default()
        })
    };
    let record = match read("worker-7", text) {
        Ok(record) => record.unwrap(),
        Err(refusal) => return assert_plain(&refusal),
    };
    assert!(read("worker-8", text).is_err());
    assert!(!record.events.iter().any(|event| event.confirmed_off));
    if let Some(written) = record.write() {
        assert_eq!(read("worker-7", &written).unwrap().as_ref(), Some(&record));
    }

    let mut case = Case::default();
    case.resume(record.clone(), NOW);
    let as_stored = |event: &Event| Event { doubted: false, ..event.clone() };
    assert!(case.events().all(|event| record.events.contains(&as_stored(event))));
    // A timer that fires and ends nothing would fire for ever.
    if let Some(time) = case.next_expiry(NOW) {
        let mut later = case.clone();
        later.expire(true, time);
        assert_ne!(later.next_expiry(NOW), Some(time));
    }
    // From before a reboot, a record can only undo, unless it holds maintenance that stands.
    case.see_boot(&format!("not {}", record.boot_id), |_| false, NOW);
    assert!(record.boot_id.is_empty() || case.events().all(|it| it.kind == Kind::Maintenance));
}
