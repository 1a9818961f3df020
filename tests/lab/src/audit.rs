//! What each account asked of the API server, from the server's own audit log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value, json};

/// Only service accounts are recorded, so the lab's own requests cost nothing.
pub(crate) fn policy() -> String {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    })
    .to_string()
}

/// One request that the API server answered.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    /// As RBAC spells it: `get`, `list`, `watch`, `create`, `patch`, `delete`.
    pub verb: String,
    /// As RBAC spells it: `nodes`, `pods/eviction`.
    pub resource: String,
    /// The object's name, if it names one.
    pub name: String,
    /// Its path and query.
    pub uri: String,
    /// The reply's status code.
    pub code: u64,
    /// When it arrived.
    pub at: Timestamp,
    /// Whether its reply is still being sent, as a watch's is.
    pub is_open: bool,
    id: String,
}

impl ApiRequest {
    /// Whether it has this verb and resource.
    pub fn is(&self, verb: &str, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    /// Whether it asks for a change to the cluster.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
            && !self.resource.ends_with("reviews")
    }

    /// A parameter of its query, such as `fieldSelector`, decoded.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut query = form_urlencoded::parse(self.uri.split_once('?')?.1.as_bytes());
        query.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    fn parse(line: &str) -> Self {
        let entry: Value = serde_json::from_str(line).expect("an audit entry");
        let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let resource = [text("/objectRef/resource"), text("/objectRef/subresource")].join("/");
        Self {
            verb: text("/verb").to_owned(),
            resource: resource.trim_end_matches('/').to_owned(),
            name: text("/objectRef/name").to_owned(),
            uri: text("/requestURI").to_owned(),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
            at: text("/requestReceivedTimestamp").parse().expect("an audit time"),
            is_open: text("/stage") == "ResponseStarted",
            id: text("/auditID").to_owned(),
        }
    }
}

/// Follows the audit log for one user.
pub(crate) struct Trail {
    log: PathBuf,
    needle: String,
    offset: u64,
    requests: Vec<ApiRequest>,
}

impl Trail {
    pub(crate) fn new(log: PathBuf, user: &str) -> Self {
        Self {
            offset: log.metadata().map_or(0, |file| file.len()),
            log,
            needle: format!(r#""username":"{user}""#),
            requests: Vec::new(),
        }
    }

    pub(crate) fn read(&mut self) -> Vec<ApiRequest> {
        let mut log = BufReader::new(File::open(&self.log).expect("the audit log"));
        log.seek(SeekFrom::Start(self.offset)).expect("the audit log");
        let mut line = String::new();
        while log.read_line(&mut line).is_ok() && line.ends_with('\n') {
            self.offset += line.len() as u64;
            if line.contains(&self.needle) {
                self.note(ApiRequest::parse(&line));
            }
            line.clear();
        }
        self.requests.sort_by_key(|request| request.at);
        self.requests.clone()
    }

    /// A watch is logged when it starts and again when it ends.
    fn note(&mut self, request: ApiRequest) {
        if request.verb != "watch" || request.is_open {
            self.requests.push(request);
        } else if let Some(watch) = self.requests.iter_mut().rfind(|it| it.id == request.id) {
            watch.is_open = false;
        }
    }
}
