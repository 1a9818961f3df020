//! One set of credentials for every client, renewed in the background.
//!
//! The SDK's own cache waits up to a minute after its source fails, and does not say why.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

use super::TIMEOUT;
use super::error::{cause, one_line};
use crate::util::clock::Clock;
use crate::util::hedge::{report_if_late, unanswered};
use crate::util::outage::Outages;
use crate::util::retry::Retry;
use crate::util::task;

/// Also for credentials with no expiry, since their file may be rewritten.
const LONGEST_KEPT: Duration = Duration::from_mins(15);
/// A source may keep giving credentials that AWS refuses.
const SHORTEST_KEPT: Duration = Duration::from_secs(1);
const LATE: Duration = Duration::from_secs(10);

const ACTIVITY: &str = "getting AWS credentials";
const SOURCE: &str = "their source";

#[derive(Clone)]
pub struct Cache {
    source: SharedCredentialsProvider,
    clock: Clock,
    state: watch::Sender<State>,
    retry: Arc<Mutex<Retry>>,
}

struct State {
    kept: Option<Credentials>,
    /// Why the last renewal failed, if it did.
    failure: Option<String>,
    is_renewing: bool,
    renew_at: Instant,
    not_before: Instant,
}

impl State {
    fn unexpired(&self, now: SystemTime) -> Option<&Credentials> {
        self.kept.as_ref().filter(|kept| kept.expiry().is_none_or(|expiry| now < expiry))
    }
}

impl Cache {
    pub fn new(source: SharedCredentialsProvider, clock: Clock, outages: &Outages) -> Self {
        let now = Instant::now();
        let state =
            State { kept: None, failure: None, is_renewing: false, renew_at: now, not_before: now };
        let retry = Arc::new(Mutex::new(Retry::new(outages, ACTIVITY)));
        Self { source, clock, state: watch::Sender::new(state), retry }
    }

    /// Waits for the source only if no credentials are left.
    pub async fn get(&self) -> Result<Credentials, String> {
        let now = self.clock.system_time();
        let begins = self.state.send_if_modified(|state| {
            let has_some = state.unexpired(now).is_some();
            let due = if has_some { state.renew_at } else { state.not_before };
            Instant::now() >= due && !std::mem::replace(&mut state.is_renewing, true)
        });
        if begins {
            task::spawn(ACTIVITY, self.clone().renew());
        }
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|it| !it.is_renewing || it.unexpired(now).is_some()).await;
        let state = state.map_err(|error| error.to_string())?;
        // If even the source's latest seem expired, it may be our clock that is wrong.
        let latest = state.kept.as_ref().filter(|_| state.failure.is_none());
        let usable = state.unexpired(now).or(latest).cloned();
        usable.ok_or_else(|| state.failure.clone().unwrap_or_default())
    }

    /// AWS has refused them. They serve until there are others, since one service may be mistaken.
    pub fn refused(&self) {
        self.state.send_modify(|state| state.renew_at = state.not_before);
    }

    async fn renew(self) {
        let mut retry = self.retry.lock().await;
        let fetch = timeout(TIMEOUT, self.source.provide_credentials());
        let fetched = match report_if_late(&mut retry, SOURCE, LATE, fetch).await {
            Ok(fetched) => fetched.map_err(|error| one_line(&cause(&error))),
            Err(_) => Err(unanswered(SOURCE, TIMEOUT)),
        };
        let (least, usual) = match &fetched {
            Ok(fresh) => {
                retry.succeeded();
                let left = |end: SystemTime| end.duration_since(self.clock.system_time());
                let half = fresh.expiry().map(|end| left(end).unwrap_or_default() / 2);
                (SHORTEST_KEPT, half.unwrap_or(LONGEST_KEPT).min(LONGEST_KEPT))
            }
            Err(failure) => (retry.failed(failure), Duration::ZERO),
        };
        self.state.send_modify(|state| {
            let now = Instant::now();
            (state.not_before, state.renew_at) = (now + least, now + usual.max(least));
            (state.is_renewing, state.failure) = (false, fetched.as_ref().err().cloned());
            state.kept = fetched.ok().or(state.kept.take());
        });
    }
}

impl ProvideCredentials for Cache {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.get().await.map_err(CredentialsError::provider_error)
        })
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Cache")
    }
}
