//! IMDS at the wire.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use http::header::DATE;
use http::{HeaderMap, Method, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Fault, ImdsRequest, Tokens, paths};
use crate::dates::Dates;

const TOKEN: &str = "x-aws-ec2-metadata-token";
const TOKEN_TTL: &str = "x-aws-ec2-metadata-token-ttl-seconds";

/// A status and a body, or no answer at all.
type Reply = Option<(u16, String)>;

#[derive(Default)]
pub(super) struct State {
    pub items: HashMap<String, String>,
    pub tokens: Tokens,
    /// Each token's expiry.
    pub issued: HashMap<String, Instant>,
    pub fault: Option<Fault>,
    pub requests: Vec<ImdsRequest>,
    pub silenced: HashSet<SocketAddr>,
    pub dates: Dates,
}

impl State {
    fn answer(&mut self, request: &Request, peer: SocketAddr) -> Reply {
        let (path, headers) = (request.uri().path(), request.headers());
        let reply = match (self.fault, request.method(), path) {
            _ if self.silenced.contains(&peer) => None,
            (Some(Fault::Silence), ..) => None,
            (Some(Fault::Status(status)), ..) => bare(status),
            (_, &Method::PUT, paths::TOKEN) => self.issue_token(headers),
            (_, &Method::GET, _) if !self.admits(headers) => bare(401),
            (Some(Fault::Garbage), &Method::GET, _) => Some((200, "<html>\0{\"time\":".to_owned())),
            (_, &Method::GET, _) => {
                self.items.get(path).map_or(bare(404), |body| Some((200, body.clone())))
            }
            _ => bare(405),
        };
        self.requests.push(ImdsRequest {
            path: path.to_owned(),
            peer,
            had_token: headers.contains_key(TOKEN),
            status: reply.as_ref().map(|(status, _)| *status),
        });
        reply
    }

    fn issue_token(&mut self, headers: &HeaderMap) -> Reply {
        match (self.tokens, text(headers, TOKEN_TTL).and_then(|ttl| ttl.parse().ok())) {
            (Tokens::Refused(status), _) => bare(status),
            (Tokens::Lost { .. }, _) => None,
            _ if headers.contains_key("x-forwarded-for") => bare(403),
            (_, Some(ttl @ 1..=21_600)) => {
                let token = format!("imds-token-{:032x}", fastrand::u128(..));
                self.issued.insert(token.clone(), Instant::now() + Duration::from_secs(ttl));
                Some((200, token))
            }
            _ => bare(400),
        }
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        match text(headers, TOKEN) {
            Some(token) => self.issued.get(token).is_some_and(|&expiry| Instant::now() < expiry),
            None => !matches!(self.tokens, Tokens::Required | Tokens::Lost { v1_allowed: false }),
        }
    }
}

fn bare(status: u16) -> Reply {
    Some((status, String::new()))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Serves until it is dropped.
pub(super) struct Server {
    alive: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start(address: SocketAddr, state: Arc<Mutex<State>>) -> Self {
        assert!(address.ip().is_loopback(), "{address} is not a loopback address");
        let listener = TcpListener::bind(address).await.expect("a loopback port for IMDS");
        let (alive, mut dropped) = watch::channel(());
        let ended = dropped.clone();
        let handler = move |ConnectInfo(peer), request: Request| {
            let mut state = state.lock().unwrap();
            let (reply, fault, date) =
                (state.answer(&request, peer), state.fault, state.dates.header());
            let mut ended = ended.clone();
            async move {
                if let Some(Fault::Slow(delay)) = fault {
                    tokio::time::sleep(delay).await;
                }
                if reply.is_none() {
                    let _ = ended.changed().await;
                }
                let (status, body) = reply.unwrap_or((503, String::new()));
                (StatusCode::from_u16(status).expect("a status code"), [(DATE, date)], body)
            }
        };
        let app =
            Router::new().fallback(handler).into_make_service_with_connect_info::<SocketAddr>();
        let serving = axum::serve(listener, app).with_graceful_shutdown(async move {
            let _ = dropped.changed().await;
        });
        let task = tokio::spawn(async { serving.await.expect("IMDS should serve") });
        Self { alive, task }
    }

    pub async fn stop(self) {
        drop(self.alive);
        self.task.await.expect("IMDS should stop");
    }
}
