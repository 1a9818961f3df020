//! Elects one of the replicas to act.
//!
//! A Lease's age is judged by how long this process has seen it unchanged, so clocks need not agree.
//! It has a thread and connections of its own, so that no amount of other work can cost it.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::core::Request;
use kube::core::params::{GetParams, PostParams};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::api::namespaced;
use super::{Api, ApiError, wire};
use crate::model::Needs;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;
use crate::util::task::{self, if_present};

/// A standby takes over this long after the last renewal that it saw.
const DURATION_SECONDS: i32 = 10;
/// A leader that has no renewal confirmed for this long stops, before a standby starts.
const RENEW_WITHIN: Duration = Duration::from_secs(9);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Sets how soon a standby notices a Lease that was given up.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub enum Role {
    /// With who leads.
    StandingBy(String),
    Leading,
    Lost(Loss),
}

#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error("{0} holds the Lease now")]
    Taken(String),
    #[error("the Lease could not be renewed in time")]
    Lapsed,
}

/// This replica's part in the election, until it is dropped.
pub struct Election {
    roles: mpsc::UnboundedReceiver<Role>,
    resign: oneshot::Sender<()>,
}

impl Election {
    pub fn needs(namespace: &str, name: &str) -> Needs {
        let mut needs = Needs::rbac("coordination.k8s.io", "leases", &["get", "create", "update"]);
        for need in &mut needs.rbac {
            need.right.namespace = Some(namespace.into());
            // RBAC cannot limit a create by name.
            need.right.name = (need.right.verb != "create").then(|| name.into());
        }
        needs
    }

    pub fn join(
        api: &Api,
        namespace: &str,
        name: String,
        identity: String,
    ) -> std::io::Result<Self> {
        let leases = namespaced("/apis/coordination.k8s.io/v1/leases", namespace);
        let candidate = Candidate { api: api.separate(), leases, name, identity };
        let ((sender, roles), (resign, resigned)) = (mpsc::unbounded_channel(), oneshot::channel());
        task::spawn_on_thread("holding the Lease", async move {
            tokio::select! {
                never = candidate.stand(&sender) => never,
                _ = resigned => drop(timeout(RELEASE_TIMEOUT, candidate.release()).await),
            }
        })?;
        Ok(Self { roles, resign })
    }

    /// Each change of role. Safe to cancel.
    pub async fn next(&mut self) -> Role {
        if_present(self.roles.recv().await.map(std::future::ready)).await
    }

    /// Lets a standby take over at once. If this fails, it does so when the Lease runs out.
    pub async fn resign(mut self) {
        drop(self.resign);
        while self.roles.recv().await.is_some() {}
    }
}

struct Candidate {
    api: Api,
    leases: Request,
    name: String,
    identity: String,
}

impl Candidate {
    async fn stand(&self, roles: &mpsc::UnboundedSender<Role>) -> ! {
        let mut retry = Retry::new(&self.api.outages, "updating the Lease").of(Dependency::API);
        loop {
            let lease = self.acquire(roles, &mut retry).await;
            retry.succeeded();
            let _ = roles.send(Role::Leading);
            let _ = roles.send(Role::Lost(self.hold(lease, &mut retry).await));
        }
    }

    async fn acquire(&self, roles: &mpsc::UnboundedSender<Role>, retry: &mut Retry) -> Lease {
        let (mut seen, mut since, mut leader) = (None, Instant::now(), String::new());
        loop {
            let lease = match self.read(&self.api).await {
                Ok(lease) => lease,
                Err(error) => {
                    sleep(retry.failed(&error)).await;
                    continue;
                }
            };
            if seen != lease.spec {
                (seen, since) = (lease.spec.clone(), Instant::now());
            }
            let rival = seen.as_ref().and_then(|it| rival(it, &self.identity, since.elapsed()));
            let pause = match rival {
                Some(holder) => {
                    retry.succeeded();
                    if leader != holder {
                        holder.clone_into(&mut leader);
                        let _ = roles.send(Role::StandingBy(holder.into()));
                    }
                    LOOK_EVERY
                }
                None => match self.write(&self.api, &self.claimed(lease)).await {
                    Ok(lease) => return lease,
                    // Losing a race is no outage.
                    Err(error) if error.code() == Some(409) => LOOK_EVERY.mul_f64(fastrand::f64()),
                    Err(error) => retry.failed(&error),
                },
            };
            sleep(pause).await;
        }
    }

    /// A renewal that is slow may yet succeed, and one that is lost never will. So the next goes out
    /// on time beside it, on a new connection.
    async fn hold(&self, mut lease: Lease, retry: &mut Retry) -> Loss {
        let (mut api, mut renewals) = (self.api.clone(), FuturesUnordered::new());
        let (mut renewed, mut next) = (Instant::now(), Instant::now() + RENEW_EVERY);
        loop {
            tokio::select! {
                biased;
                Some((sent, result)) = renewals.next() => match result {
                    Ok(Renewed::Yes(newer)) => {
                        retry.succeeded();
                        renewals.clear();
                        (lease, renewed, next) = (*newer, Instant::now(), sent + RENEW_EVERY);
                    }
                    Ok(Renewed::Taken(holder)) => return Loss::Taken(holder),
                    Err(error) => next = Instant::now() + retry.failed(&error).min(LOOK_EVERY),
                },
                () = sleep_until(renewed + RENEW_WITHIN) => return Loss::Lapsed,
                () = sleep_until(next) => {
                    if !renewals.is_empty() {
                        api = api.separate();
                    }
                    let (sent, renewal) = (Instant::now(), self.renew(api.clone(), lease.clone()));
                    renewals.push(async move { (sent, renewal.await) });
                    next = sent + RENEW_EVERY;
                }
            }
        }
    }

    async fn renew(&self, api: Api, mut lease: Lease) -> Result<Renewed, ApiError> {
        loop {
            match self.write(&api, &self.claimed(lease)).await {
                // An earlier renewal of our own may have landed, or somebody deleted the Lease.
                Err(error) if error.code() == Some(409) || error.is_not_found() => {}
                result => return result.map(|lease| Renewed::Yes(lease.into())),
            }
            lease = self.read(&api).await?;
            let spec = lease.spec.as_ref();
            if let Some(holder) = spec.and_then(|it| rival(it, &self.identity, Duration::ZERO)) {
                return Ok(Renewed::Taken(holder.into()));
            }
        }
    }

    fn claimed(&self, mut lease: Lease) -> Lease {
        let (spec, now) =
            (lease.spec.get_or_insert_default(), MicroTime(k8s_openapi::jiff::Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = Some(now.clone());
        }
        (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(DURATION_SECONDS));
        lease
    }

    async fn release(&self) -> Result<(), ApiError> {
        let api = self.api.separate();
        loop {
            let mut lease = self.read(&api).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take_if(|holder| *holder == self.identity).is_none() {
                return Ok(());
            }
            match self.write(&api, &lease).await {
                // Our own last renewal may land just now.
                Err(error) if error.code() == Some(409) => {}
                result => return result.map(drop),
            }
        }
    }

    /// A blank Lease if there is none yet.
    async fn read(&self, api: &Api) -> Result<Lease, ApiError> {
        match api.send(self.leases.get(&self.name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => {
                let mut lease = Lease::default();
                lease.metadata.name = Some(self.name.clone());
                Ok(lease)
            }
            body => wire::read(&body?),
        }
    }

    /// Fails with a conflict if another replica wrote first.
    async fn write(&self, api: &Api, lease: &Lease) -> Result<Lease, ApiError> {
        let (params, body) = (PostParams::default(), json!(lease).to_string().into());
        let request = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &params, body),
            None => self.leases.create(&params, body),
        };
        wire::read(&api.send(request).await?)
    }
}

enum Renewed {
    Yes(Box<Lease>),
    Taken(String),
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
