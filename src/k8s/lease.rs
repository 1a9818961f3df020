//! Elects one of the replicas to act.
//!
//! A Lease's age is judged by how long this process has seen it unchanged, so clocks need not agree.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::core::Request;
use kube::core::params::{GetParams, PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::api::{namespaced, timed_out};
use super::{Api, ApiError, wire};
use crate::model::Needs;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;

/// A standby takes over this long after the last renewal that it saw.
const DURATION_SECONDS: i32 = 10;
/// A leader that cannot renew for this long stops, well before a standby starts.
const RENEW_WITHIN: Duration = Duration::from_secs(8);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Sets how soon a standby notices a Lease that was given up.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// One call that hangs must leave time for another.
const TRY_TIMEOUT: Duration = Duration::from_secs(3);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Us,
    Other(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error("{0} holds the Lease now")]
    Taken(String),
    #[error("the Lease could not be renewed in time")]
    Lapsed,
}

pub struct Elector {
    api: Api,
    leases: Request,
    name: String,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Lease, Instant)>,
    /// When our last successful write was sent.
    renewed: Instant,
    retry: Retry,
}

impl Elector {
    pub fn needs(namespace: &str, name: &str) -> Needs {
        let mut needs = Needs::rbac("coordination.k8s.io", "leases", &["get", "create", "update"]);
        for need in &mut needs.rbac {
            need.right.namespace = Some(namespace.into());
            // RBAC cannot limit a create by name.
            need.right.name = (need.right.verb != "create").then(|| name.into());
        }
        needs
    }

    pub fn new(api: Api, namespace: &str, name: String, identity: String) -> Self {
        Self {
            leases: namespaced("/apis/coordination.k8s.io/v1/leases", namespace),
            retry: Retry::new(&api.outages, "updating the Lease").of(Dependency::API),
            api,
            name,
            identity,
            seen: None,
            renewed: Instant::now(),
        }
    }

    /// Returns once the Lease is ours, and until then tells `standing_by` who holds it.
    pub async fn acquire(&mut self, mut standing_by: impl FnMut(&str)) {
        loop {
            let pause = match self.bid().await {
                Ok(Holder::Us) => return,
                Ok(Holder::Other(holder)) => {
                    standing_by(&holder);
                    LOOK_EVERY
                }
                Err(pause) => pause,
            };
            sleep(pause).await;
        }
    }

    /// Renews the Lease for as long as it can.
    pub async fn hold(&mut self) -> Loss {
        let mut pause = RENEW_EVERY;
        loop {
            let lapses = self.renewed + RENEW_WITHIN;
            let renew = async {
                sleep(pause).await;
                self.bid().await
            };
            pause = match timeout_at(lapses, renew).await {
                Ok(Ok(Holder::Us)) => RENEW_EVERY,
                Ok(Ok(Holder::Other(holder))) => return Loss::Taken(holder),
                Ok(Err(pause)) => pause.min(LOOK_EVERY),
                Err(_) => return Loss::Lapsed,
            };
        }
    }

    /// Lets a standby take over at once. If this fails, it does so when the Lease runs out.
    pub async fn release(&mut self) {
        let release = async {
            loop {
                let mut lease = self.read().await?;
                let spec = lease.spec.get_or_insert_default();
                if spec.holder_identity.take_if(|holder| *holder == self.identity).is_none() {
                    return Ok(());
                }
                match self.write(&lease).await {
                    // Our own last renewal may land just now.
                    Err(error) if error.code() == Some(409) => {}
                    result => return result.map(drop),
                }
            }
        };
        let _ = timeout(RELEASE_TIMEOUT, release).await;
    }

    /// Takes or renews the Lease if it may. With no clear answer, says how long to wait.
    async fn bid(&mut self) -> Result<Holder, Duration> {
        match timeout(TRY_TIMEOUT, self.try_bid()).await.map_err(timed_out).flatten() {
            Ok(holder) => {
                self.retry.succeeded();
                Ok(holder)
            }
            // Losing a race is no outage.
            Err(error) if error.code() == Some(409) => Err(LOOK_EVERY.mul_f64(fastrand::f64())),
            Err(error) => Err(self.retry.failed(&error)),
        }
    }

    async fn try_bid(&mut self) -> Result<Holder, ApiError> {
        let mut lease = self.read().await?;
        let unchanged = self.seen.take().filter(|(seen, _)| seen.spec == lease.spec);
        let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((lease.clone(), since));
        let spec = lease.spec.get_or_insert_default();
        if let Some(holder) = rival(spec, &self.identity, since.elapsed()) {
            return Ok(Holder::Other(holder.into()));
        }
        let (sent, now) = (Instant::now(), MicroTime(k8s_openapi::jiff::Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = Some(now.clone());
        }
        (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(DURATION_SECONDS));
        self.write(&lease).await?;
        self.renewed = sent;
        Ok(Holder::Us)
    }

    /// A blank Lease if there is none yet.
    async fn read(&self) -> Result<Lease, ApiError> {
        match self.api.send(self.leases.get(&self.name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => {
                let mut lease = Lease::default();
                lease.metadata.name = Some(self.name.clone());
                Ok(lease)
            }
            body => wire::read(&body?),
        }
    }

    /// Fails with a conflict if another replica wrote first.
    async fn write(&self, lease: &Lease) -> Result<Vec<u8>, ApiError> {
        let (params, body) = (PostParams::default(), json!(lease).to_string().into());
        let request = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &params, body),
            None => self.leases.create(&params, body),
        };
        self.api.send(request).await
    }
}

/// Who else holds a Lease that has been unchanged for so long. A restart under the same name does not wait.
fn rival<'a>(spec: &'a LeaseSpec, identity: &str, unchanged_for: Duration) -> Option<&'a str> {
    let seconds = spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS);
    let is_current = unchanged_for.as_secs() < seconds.try_into().unwrap_or(0);
    let holder = spec.holder_identity.as_deref()?;
    (is_current && !holder.is_empty() && holder != identity).then_some(holder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_free_when_released_run_out_or_our_own() {
        for (holder, unchanged_for, expected) in [
            (Some("b"), 9, Some("b")),
            (Some("b"), 10, None),
            (Some("a"), 0, None),
            (Some(""), 0, None),
            (None, 0, None),
        ] {
            let spec = LeaseSpec {
                holder_identity: holder.map(Into::into),
                lease_duration_seconds: Some(10),
                ..LeaseSpec::default()
            };
            assert_eq!(rival(&spec, "a", Duration::from_secs(unchanged_for)), expected);
        }
    }
}
