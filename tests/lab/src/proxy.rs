//! A proxy in front of the API server, for the replies that a real one cannot be made to give.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Response};
use futures::stream;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::control_plane::kubeconfig;
use crate::net::free_port;
use crate::served::Served;
use crate::{Account, scratch_dir};

/// A reply that the proxy gives in the API server's place.
#[derive(Clone, Copy, Debug)]
pub enum Canned {
    /// A `Status` with this code and reason.
    Status(u16, &'static str),
    /// Priority and Fairness: 429 in plain text, with `Retry-After: 1`.
    Overloaded,
    /// The 404 of an eviction during which the budget of this name was deleted.
    BudgetNotFound(&'static str),
    /// A 200 with this many MiB of white space, and no `Content-Length`.
    Oversized(usize),
}

struct Rule {
    path: String,
    reply: Canned,
    left: usize,
}

/// Passes requests on as one account, except those that it is told to answer.
pub struct ApiProxy {
    pub(crate) port: u16,
    kubeconfig: PathBuf,
    upstream: Arc<Upstream>,
    server: Mutex<Option<Served>>,
}

struct Upstream {
    url: String,
    token: String,
    certificates: Vec<u8>,
    rules: Mutex<Vec<Rule>>,
    paths: Mutex<Vec<String>>,
    /// Each connection that has brought a request, and whether it gets only 401.
    peers: Mutex<HashMap<SocketAddr, bool>>,
    delayed: watch::Sender<Option<String>>,
}

impl ApiProxy {
    /// Starts a proxy that signs in as this account.
    pub fn start(account: &Account) -> Self {
        let (port, kubeconfig) = (free_port(), scratch_dir("proxy").join("kubeconfig"));
        fs::write(&kubeconfig, Self::kubeconfig_for(port)).expect("a kubeconfig file");
        let upstream = Arc::new(Upstream {
            url: format!("https://127.0.0.1:{}", account.api_port),
            token: fs::read_to_string(account.dir.join("token")).expect("a token file"),
            certificates: fs::read(account.dir.join("ca.crt")).expect("a certificate file"),
            rules: Mutex::default(),
            paths: Mutex::default(),
            peers: Mutex::default(),
            delayed: watch::Sender::default(),
        });
        let proxy = Self { port, kubeconfig, upstream, server: Mutex::default() };
        proxy.restart();
        proxy
    }

    /// A kubeconfig file that leads here.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.clone()
    }

    pub(crate) fn kubeconfig_for(port: u16) -> String {
        kubeconfig(json!({"server": format!("http://127.0.0.1:{port}")}), json!({}))
    }

    /// Answers the next `times` requests whose path and query contain `path`.
    pub fn answer(&self, path: &str, reply: Canned, times: usize) {
        self.upstream.rules.lock().unwrap().push(Rule { path: path.into(), reply, left: times });
    }

    /// Keeps back the requests whose path contains `path`, until [`ApiProxy::mend`].
    pub fn delay(&self, path: &str) {
        self.upstream.delayed.send_replace(Some(path.into()));
    }

    /// Cuts the open watches, and answers 503 to everything.
    pub fn break_down(&self) {
        self.answer("/", Canned::Status(503, "ServiceUnavailable"), usize::MAX);
        self.restart();
    }

    /// Answers 401 on the open connections for good, as a retired API server can. New ones work.
    pub fn retire(&self) {
        self.upstream.peers.lock().unwrap().values_mut().for_each(|retired| *retired = true);
    }

    /// Passes everything on again.
    pub fn mend(&self) {
        self.upstream.rules.lock().unwrap().clear();
        self.upstream.delayed.send_replace(None);
    }

    /// How many requests have had `path` in their path and query.
    pub fn count(&self, path: &str) -> usize {
        self.upstream.paths.lock().unwrap().iter().filter(|seen| seen.contains(path)).count()
    }

    fn restart(&self) {
        let upstream = self.upstream.clone();
        let roots = reqwest::Certificate::from_pem_bundle(&upstream.certificates);
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots.expect("PEM"));
        let client = client.build().expect("an HTTP client");
        let app =
            Router::new().fallback(async move |ConnectInfo(peer), request: Request| match upstream
                .intercept(peer, &request.uri().to_string())
            {
                Some(reply) => Ok(reply.render()),
                None => upstream.pass(&client, request).await.map_err(|_| StatusCode::BAD_GATEWAY),
            });
        let mut server = self.server.lock().unwrap();
        server.take();
        *server = Some(Served::start(self.port, app));
    }
}

impl Upstream {
    fn intercept(&self, peer: SocketAddr, path: &str) -> Option<Canned> {
        self.paths.lock().unwrap().push(path.into());
        if *self.peers.lock().unwrap().entry(peer).or_default() {
            return Some(Canned::Status(401, "Unauthorized"));
        }
        let mut rules = self.rules.lock().unwrap();
        let rule = rules.iter_mut().find(|rule| rule.left > 0 && path.contains(&rule.path))?;
        rule.left -= 1;
        Some(rule.reply)
    }

    async fn pass(&self, client: &reqwest::Client, request: Request) -> anyhow::Result<Response> {
        let (head, body) = request.into_parts();
        let is_free = |path: &Option<String>| {
            path.as_ref().is_none_or(|path| !head.uri.path().contains(path))
        };
        drop(self.delayed.subscribe().wait_for(is_free).await);
        let mut request = client.request(head.method, format!("{}{}", self.url, head.uri));
        for name in [ACCEPT, CONTENT_TYPE] {
            if let Some(value) = head.headers.get(&name) {
                request = request.header(name, value);
            }
        }
        let body = to_bytes(body, usize::MAX).await?;
        let reply = request.bearer_auth(&self.token).body(body).send().await?;
        Ok(http::Response::from(reply).map(Body::new))
    }
}

impl Canned {
    fn render(self) -> Response {
        match self {
            Self::Overloaded => {
                let text = "Too many requests, please try again later.\n";
                (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], text).into_response()
            }
            Self::Status(code, reason) => failure(code, reason, reason, Value::Null),
            Self::BudgetNotFound(name) => {
                let message = format!("poddisruptionbudgets.policy {name:?} not found");
                let details =
                    json!({"name": name, "group": "policy", "kind": "poddisruptionbudgets"});
                failure(404, "NotFound", &message, details)
            }
            Self::Oversized(mebibytes) => {
                let chunk = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 20]));
                Body::from_stream(stream::iter(vec![chunk; mebibytes])).into_response()
            }
        }
    }
}

fn failure(code: u16, reason: &str, message: &str, details: Value) -> Response {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": message, "details": details,
    });
    let headers = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    let code = StatusCode::from_u16(code).expect("a status code");
    (code, headers, status.to_string()).into_response()
}
