//! One POST, and what its answer means. No secret leaves this file in a [`Failure`].

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use http::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Client, Proxy, Response, StatusCode, Url, redirect};
use tokio::sync::OnceCell;

use super::redact::Redactor;
use crate::config::{Pairs, Secret};
use crate::util::clock::Saturating;

/// The most that Standard Webhooks advises. A post that is given up sooner may arrive twice.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A post cannot be copied to find out whether its connection has died, so none is kept for long.
const LONGEST_IDLE: Duration = Duration::from_secs(2);

/// Enough of an answer for its reason.
const LONGEST_ANSWER: usize = 4096;

const MOST_REDIRECTS: usize = 5;

/// In place of the receiver's words, which name a URL whose secrets are not known here.
const NOT_FOLLOWED: &str = "a redirect that leaves the origin, drops the body or does not end";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("refused with {status}: {reason}")]
    Refused { status: u16, reason: String },
    /// Another try may work.
    #[error("{cause}")]
    Passing { cause: String, retry_after: Option<Duration> },
    #[error("{0}")]
    Unsendable(String),
}

#[async_trait]
pub trait Wire: Send + Sync {
    async fn post(&self, body: &str) -> Result<(), Failure>;
}

pub struct Http {
    url: Url,
    headers: HeaderMap,
    proxy: Option<Secret<Url>>,
    redactor: Redactor,
    /// A receiver can also echo the body.
    answer_redactor: Redactor,
    /// Made for the first post, since most processes never send one and the CA roots are large.
    client: OnceCell<Client>,
}

impl Http {
    pub fn new(
        url: Url,
        pairs: &Pairs,
        proxy: Option<Secret<Url>>,
        template: &str,
    ) -> Result<Self, String> {
        let header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers =
            pairs.iter().map(header).collect::<Option<_>>().ok_or("a header is not valid")?;
        let redactor =
            Redactor::new([&url].into_iter().chain(proxy.as_ref().map(Secret::expose)), pairs);
        let answer_redactor = redactor.with_template(template);
        Ok(Self { url, headers, proxy, redactor, answer_redactor, client: OnceCell::new() })
    }

    async fn connect(&self) -> Result<Client, Failure> {
        let proxy = self.proxy.as_ref().map(|proxy| proxy.expose().clone());
        let uses_tls = proxy.iter().chain([&self.url]).any(|url| url.scheme() == "https");
        let build = move || {
            let mut builder = Client::builder()
                .no_proxy()
                .redirect(redirect::Policy::custom(follow_if_safe))
                .referer(false)
                .timeout(TIMEOUT)
                .pool_idle_timeout(LONGEST_IDLE)
                .user_agent(concat!("lifeboat/", env!("CARGO_PKG_VERSION")));
            if let Some(proxy) = &proxy {
                builder = builder.proxy(Proxy::all(proxy.clone())?);
            }
            // Plain HTTP must work in an image that has no roots.
            if uses_tls { builder } else { builder.tls_certs_only([]) }.build()
        };
        // Reading the roots would hold up the drain's thread.
        let built = tokio::task::spawn_blocking(build);
        let built = built.await.map_err(|error| Failure::Unsendable(error.to_string()))?;
        built.map_err(|error| Failure::Unsendable(self.cause(error)))
    }

    fn cause(&self, error: reqwest::Error) -> String {
        if error.is_timeout() {
            return format!("no answer in {} s", TIMEOUT.as_secs());
        }
        let error = error.without_url();
        let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        self.redactor.clean(&chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

#[async_trait]
impl Wire for Http {
    async fn post(&self, body: &str) -> Result<(), Failure> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        let request = client.post(self.url.clone()).headers(self.headers.clone());
        let mut response = request.body(body.to_owned()).send().await.map_err(|error| {
            if error.is_builder() {
                return Failure::Unsendable(self.cause(error));
            }
            Failure::Passing { cause: self.cause(error), retry_after: None }
        })?;
        let answer = answer(&mut response).await;
        let (status, reason) = (response.status().as_u16(), || self.answer_redactor.clean(&answer));
        match status {
            200..300 => Ok(()),
            300..400 => Err(Failure::Refused { status, reason: NOT_FOLLOWED.into() }),
            408 | 429 | 500..600 => Err(Failure::Passing {
                cause: format!("answered {status} {}", reason()).trim_end().into(),
                retry_after: retry_after(response.headers(), &answer, Timestamp::now()),
            }),
            _ => Err(Failure::Refused { status, reason: reason() }),
        }
    }
}

/// Other redirects turn the POST into a GET, and another origin must not see the headers or body.
fn follow_if_safe(attempt: redirect::Attempt) -> redirect::Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body && stays && attempt.previous().len() <= MOST_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

/// As much of the body as arrives, up to a limit. The status stands either way.
async fn answer(response: &mut Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < LONGEST_ANSWER
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend(chunk.iter().take(LONGEST_ANSWER - bytes.len()));
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The header has seconds or a date. Discord puts seconds in the body.
pub fn retry_after(headers: &HeaderMap, answer: &str, now: Timestamp) -> Option<Duration> {
    let seconds = |number: f64| Duration::try_from_secs_f64(number).ok();
    let header = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).and_then(|text| {
        let date =
            || DateTimeParser::new().parse_timestamp(text).ok().map(|date| now.left_until(date));
        text.trim().parse().ok().and_then(seconds).or_else(date)
    });
    let body = serde_json::from_str::<serde_json::Value>(answer).ok();
    header.max(body.and_then(|body| body.get("retry_after")?.as_f64()).and_then(seconds))
}
