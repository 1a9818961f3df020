//! Sorts AWS's refusals by what the caller should do, and words them without secrets.

use std::error::Error;

use super::AwsError;

use crate::util::retry::Failure;

const LONGEST_TEXT: usize = 600;

/// Auto Scaling has one code for every mistake, so only these words tell that an action is over.
const OVER: [&str; 4] =
    ["no active lifecycle action", "no lifecycle hook", "not found", "does not exist"];

/// AWS answered with an error.
pub fn refusal(action: &str, code: &str, message: &str) -> AwsError {
    // A complaint about a signature quotes the request, session token and all.
    let text = if message.is_empty() || code.contains("Signature") {
        worded(action, code)
    } else {
        worded(action, &format!("{code}: {message}"))
    };
    let message = message.to_lowercase();
    match code {
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => {
            AwsError::Denied(text)
        }
        "ValidationError" if OVER.iter().any(|words| message.contains(words)) => {
            AwsError::Over(text)
        }
        "Throttling" | "RequestThrottled" | "RequestLimitExceeded" => AwsError::Throttled(text),
        _ => AwsError::Failed(text),
    }
}

pub fn failure(action: &str, why: &str) -> AwsError {
    AwsError::Failed(worded(action, why))
}

/// The innermost two causes: the outer ones say only that a request failed.
pub fn cause(error: &dyn Error) -> String {
    let mut causes = vec![error.to_string()];
    causes.extend(std::iter::successors(error.source(), |&e| e.source()).map(ToString::to_string));
    causes[causes.len().saturating_sub(2)..].join(": ")
}

fn worded(action: &str, text: &str) -> String {
    format!("{action}: {}", one_line(text))
}

pub fn one_line(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line[..line.floor_char_boundary(LONGEST_TEXT)].into()
}

impl Failure for AwsError {}
