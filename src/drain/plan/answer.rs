//! What the API server says to a dry-run eviction.

use serde::Serialize;

use crate::drain::Reply;
use crate::k8s::ApiError;
use crate::model::Hold;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "answer", content = "message", rename_all = "kebab-case")]
pub enum Answer {
    Allowed,
    /// By a budget.
    Held(String),
    /// By admission.
    Refused(String),
    /// The reply says nothing about the pod.
    Unknown(String),
}

impl Answer {
    pub fn read(result: Result<(), ApiError>) -> Self {
        let hold = match Reply::read(result) {
            Reply::Accepted | Reply::Gone => return Self::Allowed,
            Reply::Overloaded { text, .. } => return Self::Unknown(text),
            Reply::Held { hold, .. } => hold,
        };
        match hold {
            Hold::Budget(_) | Hold::SeveralBudgets => Self::Held(hold.to_string()),
            // The caller's rights are not the daemon's.
            Hold::Refused(text) if text.contains("cannot create resource") => Self::Unknown(text),
            Hold::Refused(text) if text.contains("DisruptedPods") => Self::Held(text),
            Hold::Refused(text) => Self::Refused(text),
            // A webhook chooses its own code, and one that is down gives 500.
            Hold::Unavailable(text) if text.contains("webhook") => Self::Refused(text),
            Hold::Unavailable(text) => Self::Unknown(text),
            _ => Self::Refused(hold.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::Refusal;

    #[test]
    fn a_webhook_refuses_under_any_code_and_overload_or_rbac_says_nothing() {
        for (code, text, refused) in [
            (429, "admission webhook \"virt\" denied the request", true),
            (500, "failed calling webhook \"kafka\"", true),
            (403, "admission webhook \"db\" denied the request", true),
            (429, "Too many requests", false),
            (403, "User \"me\" cannot create resource \"pods/eviction\"", false),
        ] {
            let error = ApiError::Refused(Refusal::read(code, text.as_bytes(), None));
            let expected = if refused { Answer::Refused } else { Answer::Unknown };
            assert_eq!(Answer::read(Err(error)), expected(format!("{code} {text}")));
        }
    }
}
