//! What each answer to an eviction or a delete means.

use std::time::Duration;

use crate::k8s::ApiError;
use crate::model::Hold;
use crate::util::request_limit::Answer;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Accepted,
    /// It no longer exists, or its name now belongs to another pod.
    Gone,
    /// The server turned the request away unread.
    Overloaded {
        text: String,
        retry_after: Option<Duration>,
    },
    Held {
        hold: Hold,
        retry_after: Option<Duration>,
    },
}

impl Reply {
    pub fn read(result: Result<(), ApiError>) -> Self {
        let is_overload = result.as_ref().is_err_and(ApiError::is_overload);
        let refusal = match result {
            Ok(()) => return Self::Accepted,
            Err(ApiError::Refused(refusal)) => refusal,
            Err(error) => {
                return Self::Held {
                    hold: Hold::Unavailable(error.to_string()),
                    retry_after: None,
                };
            }
        };
        let text = format!("{} {}", refusal.code, refusal.message);
        let hold = match (refusal.code, refusal.cause("DisruptionBudget")) {
            // It may name a budget instead, which went in the middle of the request.
            (404, _) if refusal.kind == "pods" => return Self::Gone,
            _ if is_overload => return Self::Overloaded { text, retry_after: refusal.retry_after },
            (409, _) if refusal.message.contains("UID") => return Self::Gone,
            (429, Some(explanation)) => Hold::Budget(explanation.into()),
            (403, _) if refusal.cause("NamespaceTerminating").is_some() => {
                Hold::NamespaceTerminating
            }
            (500, _) if refusal.message.contains("more than one PodDisruptionBudget") => {
                Hold::SeveralBudgets
            }
            (400 | 403 | 422 | 429, _) => Hold::Refused(text),
            _ => Hold::Unavailable(text),
        };
        Self::Held { hold, retry_after: refusal.retry_after }
    }

    pub(super) fn answer(&self) -> Answer {
        match self {
            Self::Overloaded { retry_after, .. } => Answer::Overloaded(*retry_after),
            Self::Held { hold: Hold::Unavailable(_), .. } => Answer::Failed,
            _ => Answer::Served,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::Refusal;

    fn read(code: u16, body: &str) -> Reply {
        Reply::read(Err(ApiError::Refused(Refusal::read(code, body.as_bytes(), None))))
    }

    fn status(message: &str, cause: &str) -> String {
        json!({ "message": message, "details": { "name": "web", "kind": "pods", "causes": [{ "reason": cause, "message": "why" }] } })
            .to_string()
    }

    #[test]
    fn every_reply_of_the_eviction_api_has_a_meaning() {
        let held = |hold| Reply::Held { hold, retry_after: None };
        assert_eq!(Reply::read(Ok(())), Reply::Accepted);
        for (code, body, expected) in [
            (400, status("names differ", ""), held(Hold::Refused("400 names differ".into()))),
            (403, status("no", "NamespaceTerminating"), held(Hold::NamespaceTerminating)),
            (403, status("RBAC", ""), held(Hold::Refused("403 RBAC".into()))),
            (404, status("not found", ""), Reply::Gone),
            (404, "a proxy's page".into(), held(Hold::Unavailable("404 a proxy's page".into()))),
            (409, status("Precondition failed: UID in precondition: a", ""), Reply::Gone),
            (409, status("modified", ""), held(Hold::Unavailable("409 modified".into()))),
            (429, status("no", "DisruptionBudget"), held(Hold::Budget("why".into()))),
            (
                429,
                "Too many requests\n".into(),
                Reply::Overloaded { text: "429 Too many requests".into(), retry_after: None },
            ),
            (
                429,
                status("x denied the request", ""),
                held(Hold::Refused("429 x denied the request".into())),
            ),
            (
                404,
                status("no budget", "").replace("pods", "poddisruptionbudgets"),
                held(Hold::Unavailable("404 no budget".into())),
            ),
            (
                500,
                status("This pod has more than one PodDisruptionBudget", ""),
                held(Hold::SeveralBudgets),
            ),
            (500, status("etcd", ""), held(Hold::Unavailable("500 etcd".into()))),
            (504, status("conflicts", ""), held(Hold::Unavailable("504 conflicts".into()))),
        ] {
            assert_eq!(read(code, &body), expected, "{code} {body}");
        }
    }
}
