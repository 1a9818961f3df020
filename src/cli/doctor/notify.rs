//! The templates and the notify targets.

use futures::future::join_all;
use jiff::Timestamp;

use super::TIMEOUT;
use super::finding::{Check, Finding};
use crate::config::Settings;
use crate::report::{Notification, PostFailure, Target};

fn check(name: &str) -> Check {
    Check::new("Notifications", name)
}

pub async fn examine(settings: &Settings, send_test: bool) -> Vec<Finding> {
    let targets = match Target::all(settings) {
        Ok(targets) => targets,
        Err(error) => {
            let remedy = "Correct that target's template, file or variable. Lifeboat does not \
                start until then.";
            return vec![check("targets").failed(error, remedy)];
        }
    };
    match (targets.is_empty(), send_test) {
        (true, false) => vec![check("targets").ok("none is set")],
        (true, true) => vec![check("targets").warning(
            "none is set, so no test was sent",
            "Set WEBHOOK_URL, or add a [[notify]] table to the settings file.",
        )],
        (false, false) => {
            let detail = "its URL and format are valid; --send-test tries a post";
            targets.iter().map(|target| check(&target.name).ok(detail)).collect()
        }
        (false, true) => join_all(targets.iter().map(post_test)).await,
    }
}

async fn post_test(target: &Target) -> Finding {
    let check = check(&target.name);
    let post = target.post_now(Notification::test_message(Timestamp::now()));
    let cause = format!("no answer in {} s", TIMEOUT.as_secs());
    let late = Err(PostFailure::Passing { cause, retry_after: None });
    let Err(failure) = tokio::time::timeout(TIMEOUT, post).await.unwrap_or(late) else {
        return check.ok("it accepted a test message");
    };
    let remedy = match failure {
        PostFailure::Refused { status: 300..400, .. } => {
            "Set the receiver's final URL. Only a 307 or 308 to the same origin is followed."
        }
        PostFailure::Refused { status: 400 | 413 | 415 | 422, .. } => {
            "Check that the format, or the template and Content-Type, suit this receiver."
        }
        PostFailure::Refused { .. } => "Check the URL and headers. The webhook may be revoked.",
        PostFailure::Passing { .. } => {
            "Check that the receiver is up, and that the pod can reach it or has the right proxy."
        }
        PostFailure::Unsendable(_) => "Check the target's template, URL and proxy.",
    };
    check.failed(failure, remedy)
}
