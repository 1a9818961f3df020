//! Webhook receivers that refuse what the real ones refuse.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;

use crate::net::free_port;
use crate::served::Served;
use crate::wait::eventually_some;

/// The part of every receiver's URL that must never reach a log.
pub const URL_SECRET: &str = "T0-secret-in-the-path";

/// Whose rules a receiver applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// Any valid JSON.
    Json,
    /// Block Kit, at one message a second with short bursts.
    Slack,
    /// An Adaptive Card in its envelope.
    Teams,
    /// Content or embeds, with pings switched off.
    Discord,
    /// Structured mode.
    CloudEvents,
}

/// An answer given in place of the usual one.
#[derive(Clone, Debug)]
pub enum Mishap {
    /// This status, with a body that repeats the URL, the headers and the body.
    Status(u16),
    /// 429, with `Retry-After` in seconds.
    RetryAfter(u64),
    /// This status, to this URL.
    Redirect(u16, String),
    /// No answer.
    Hang,
    /// It is accepted, after this long.
    Slow(Duration),
}

/// One request.
#[derive(Clone, Debug)]
pub struct Post {
    /// When it came.
    pub at: Instant,
    /// Absolute if the receiver was used as a proxy.
    pub uri: Uri,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub text: String,
    /// Why it was not accepted.
    pub refusal: Option<String>,
}

impl Post {
    /// Its body.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect("a JSON body")
    }
}

#[derive(Default)]
struct State {
    posts: Vec<Post>,
    mishaps: VecDeque<Mishap>,
}

/// A receiver on loopback.
pub struct Receiver {
    port: u16,
    state: Arc<Mutex<State>>,
    _served: Served,
}

impl Receiver {
    /// Starts one.
    pub fn start(dialect: Dialect) -> Self {
        let (port, state) = (free_port(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let app = Router::new().fallback(move |uri: Uri, headers: HeaderMap, text: String| {
            answer(
                dialect,
                shared.clone(),
                Post { at: Instant::now(), uri, headers, text, refusal: None },
            )
        });
        Self { port, state, _served: Served::start(port, app) }
    }

    /// Its host and port.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Where to post.
    pub fn url(&self) -> String {
        format!("http://{}/hooks/{URL_SECRET}", self.address())
    }

    /// Spoils the next requests.
    pub fn fail_next(&self, count: usize, mishap: Mishap) {
        self.state.lock().unwrap().mishaps.extend(std::iter::repeat_n(mishap, count));
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Post> {
        self.state.lock().unwrap().posts.clone()
    }

    /// The accepted requests. Panics if one broke the dialect's rules.
    pub fn posts(&self) -> Vec<Post> {
        let mut posts = self.requests();
        posts.retain(|post| post.refusal.as_deref() != Some(PLANNED));
        assert!(posts.iter().all(|post| post.refusal.is_none()), "{posts:#?}");
        posts
    }

    /// Waits for this many accepted requests.
    pub async fn received(&self, count: usize) -> Vec<Post> {
        let enough = async || Some(self.posts()).filter(|posts| posts.len() >= count);
        eventually_some(&format!("{count} posts arrive"), enough).await
    }
}

const PLANNED: &str = "planned";

async fn answer(dialect: Dialect, state: Arc<Mutex<State>>, mut post: Post) -> Response {
    let echo = format!("refused {} {:?} {}", post.uri, post.headers, post.text);
    let (mishap, refusal) = {
        let mut state = state.lock().unwrap();
        let mishap = state.mishaps.pop_front();
        post.refusal = match mishap {
            Some(_) => Some(PLANNED.into()),
            None => {
                check(dialect, &post).and(check_rate(dialect, &state.posts)).err().map(Into::into)
            }
        };
        state.posts.push(post.clone());
        (mishap, post.refusal)
    };
    match (mishap, refusal) {
        (Some(Mishap::Hang), _) => std::future::pending().await,
        (Some(Mishap::Slow(delay)), _) => {
            tokio::time::sleep(delay).await;
            "ok".into_response()
        }
        (Some(Mishap::Status(code)), _) => {
            (StatusCode::from_u16(code).unwrap(), echo).into_response()
        }
        (Some(Mishap::RetryAfter(seconds)), _) => {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response()
        }
        (Some(Mishap::Redirect(code, url)), _) => {
            (StatusCode::from_u16(code).unwrap(), [("location", url.clone())], url).into_response()
        }
        (None, Some(refusal)) => (StatusCode::BAD_REQUEST, refusal).into_response(),
        (None, None) => "ok".into_response(),
    }
}

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(rule)
}

fn check_rate(dialect: Dialect, earlier: &[Post]) -> Result<(), &'static str> {
    let recent = earlier.iter().filter(|post| post.at.elapsed() < Duration::from_secs(3)).count();
    require(matches!(dialect, Dialect::Json | Dialect::CloudEvents) || recent < 5, "too fast")
}

/// Every string in a value.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

fn check(dialect: Dialect, post: &Post) -> Result<(), &'static str> {
    let body: Value = serde_json::from_str(&post.text).map_err(|_| "not JSON")?;
    let content_type =
        post.headers.get("content-type").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let expected = if dialect == Dialect::CloudEvents {
        "application/cloudevents+json"
    } else {
        "application/json"
    };
    require(content_type.starts_with(expected), "wrong content type")?;
    let length =
        |value: &Value| strings(value).iter().map(|text| text.chars().count()).sum::<usize>();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    match dialect {
        Dialect::Json => Ok(()),
        Dialect::Slack => {
            let blocks = items(&body["blocks"]);
            require(
                (1..=50).contains(&blocks.len()) && body["text"].is_string(),
                "needs text and 1 to 50 blocks",
            )?;
            for block in &blocks {
                let limit = if block["type"] == "header" { 150 } else { 3000 };
                require(length(&block["text"]["text"]) <= limit, "a block is too long")?;
                require(
                    block["text"]["text"] != "" && items(&block["fields"]).len() <= 10,
                    "a block is malformed",
                )?;
            }
            let pings = |text: &&str| {
                ["<!channel", "<!here", "<!everyone", "<@"].iter().any(|ping| text.contains(ping))
            };
            require(!strings(&body).iter().any(pings), "it would ping somebody")
        }
        Dialect::Teams => {
            let attachment = &body["attachments"][0];
            let card = &attachment["content"];
            require(
                body["type"] == "message"
                    && attachment["contentType"] == "application/vnd.microsoft.card.adaptive",
                "no envelope",
            )?;
            require(
                card["type"] == "AdaptiveCard"
                    && card["version"].is_string()
                    && !items(&card["body"]).is_empty(),
                "no card",
            )?;
            require(
                post.text.len() <= 28_000 && card["msteams"]["entities"].is_null(),
                "too large, or it mentions somebody",
            )
        }
        Dialect::Discord => {
            let embeds = items(&body["embeds"]);
            require(length(&body["content"]) > 0 || !embeds.is_empty(), "empty")?;
            require(
                length(&body["content"]) <= 2000
                    && embeds.len() <= 10
                    && length(&body["embeds"]) <= 6000,
                "too large",
            )?;
            let fits = |embed: &Value| {
                length(&embed["title"]) <= 256 && length(&embed["description"]) <= 4096
            };
            require(embeds.iter().all(fits), "an embed is too large")?;
            require(
                body["allowed_mentions"]["parse"] == serde_json::json!([]),
                "it could ping somebody",
            )
        }
        Dialect::CloudEvents => {
            let named = ["id", "source", "type"].iter().all(|field| length(&body[field]) > 0);
            require(body["specversion"] == "1.0" && named, "a required attribute is missing")?;
            require(
                body["time"].as_str().is_none_or(|time| time.parse::<jiff::Timestamp>().is_ok()),
                "bad time",
            )?;
            require(post.text.len() <= 65_536, "too large")
        }
    }
}
