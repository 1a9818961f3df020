//! One HTTP exchange with IMDS: direct, and bounded in time and size.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{DATE, HeaderMap};
use reqwest::{Client, Method, StatusCode, Url, redirect};
use tokio::time::{Instant, timeout};

use crate::util::clock::Clock;
use crate::util::hedge::Pool;

/// Short enough that a request lost in an outage is repeated within two seconds.
pub const PATIENCE: Duration = Duration::from_millis(1500);
/// The first request stays open this long, in case IMDS is only slow.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Real replies are a few hundred bytes.
pub const LARGEST_REPLY: usize = 256 * 1024;

/// Why IMDS cannot be polled with the given settings.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the metadata URL must start with http:// or https://")]
    Scheme,
    #[error("cannot set up the metadata client: {}", root_cause(.0))]
    Client(reqwest::Error),
}

/// Why there is no reply to read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("IMDS did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("cannot reach IMDS: {0}")]
    Transport(String),
    #[error("the reply from IMDS is over {LARGEST_REPLY} bytes")]
    TooLarge,
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(root_cause(&error.without_url()))
    }
}

/// reqwest's own text says only that a request failed.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().unwrap_or(error).to_string()
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

/// A pool of kept-alive connections to IMDS.
pub struct Wire {
    pool: Pool<Client>,
    base: Url,
    /// For a request and all its copies.
    limit: Duration,
}

impl Wire {
    pub fn new(base: &Url, limit: Duration) -> Result<Self, SetupError> {
        let is_plain = match base.scheme() {
            "http" => true,
            "https" => false,
            _ => return Err(SetupError::Scheme),
        };
        let client = move || {
            let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
            // The system's roots cost memory, and an image may have none.
            if is_plain { builder.tls_certs_only([]) } else { builder }.build()
        };
        let pool = Pool::new(client().map_err(SetupError::Client)?, move || client().ok());
        Ok(Self { pool, base: base.clone(), limit })
    }

    pub fn reconnect(&self) {
        self.pool.reconnect();
    }

    /// `path` is relative to `/latest/`. The reply's date sets `clock`.
    pub async fn get(&self, path: &str, headers: &HeaderMap, clock: Clock) -> Result<Reply, Error> {
        let send = |client| self.exchange(client, Method::GET, path, headers.clone(), clock);
        self.within_limit(self.pool.hedge(PATIENCE, send)).await
    }

    /// Sent only once, since the hop limit loses every reply.
    pub async fn put(&self, path: &str, headers: HeaderMap, clock: Clock) -> Result<Reply, Error> {
        self.within_limit(self.exchange(self.pool.client(), Method::PUT, path, headers, clock))
            .await
    }

    async fn within_limit(
        &self,
        reply: impl Future<Output = Result<Reply, Error>>,
    ) -> Result<Reply, Error> {
        timeout(self.limit, reply).await.unwrap_or(Err(Error::TimedOut(self.limit)))
    }

    async fn exchange(
        &self,
        client: Arc<Client>,
        method: Method,
        path: &str,
        headers: HeaderMap,
        clock: Clock,
    ) -> Result<Reply, Error> {
        let (mut url, sent) = (self.base.clone(), Instant::now());
        url.set_path(&format!("{}/latest/{path}", self.base.path().trim_end_matches('/')));
        let mut response = client.request(method, url).headers(headers).send().await?;
        clock.compare(response.headers().get(DATE).and_then(|date| date.to_str().ok()), sent);
        // Even a 404 is read to its end, or the connection could not be used again.
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(Error::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        Ok(Reply { status, body })
    }
}
