//! The polling loops: one for each kind, and one for the instance's start time.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};

use super::client::{self, Client};
use super::parse::{self, History, Listing, Malformed};
use crate::model::{Kind, Machine, Signal};
use crate::util::clock::Clock;
use crate::util::outage::{Dependency, Outage};
use crate::util::retry::Backoff;

pub const SPOT: &str = "meta-data/spot/instance-action";
pub const REBALANCE: &str = "meta-data/events/recommendations/rebalance";
pub const SCHEDULED: &str = "meta-data/events/maintenance/scheduled";
pub const HISTORY: &str = "meta-data/events/maintenance/history";
pub const TARGET_STATE: &str = "meta-data/autoscaling/target-lifecycle-state";
pub const IDENTITY: &str = "dynamic/instance-identity/document";

/// Eases the load on a struggling IMDS, yet notices its recovery within two seconds.
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] client::Error),
    #[error("malformed reply from IMDS: {0}")]
    Malformed(#[from] Malformed),
    #[error("IMDS has no such item")]
    Absent,
}

pub struct Poller<'a> {
    clock: Clock,
    signals: &'a Sender<Signal>,
    maybe_restarted: Notify,
}

impl<'a> Poller<'a> {
    pub fn new(clock: Clock, signals: &'a Sender<Signal>) -> Self {
        Self { clock, signals, maybe_restarted: Notify::new() }
    }

    /// Reports what IMDS lists for `kind`, then each change. Never returns.
    pub async fn follow(&self, kind: Kind, client: &Client<'_>, interval: Duration) {
        let mut outage = Outage::new(match kind {
            Kind::Spot => "polling IMDS for spot notices",
            Kind::ScaleIn => "polling IMDS for the target lifecycle state",
            Kind::Maintenance => "polling IMDS for scheduled maintenance",
            Kind::Rebalance => "polling IMDS for rebalance recommendations",
            Kind::CapacityReservation | Kind::StateChange => "polling IMDS",
        })
        .of(Dependency::Imds(kind));
        let mut backoff = Backoff::up_to(LONGEST_BACKOFF);
        let mut history = LastHistory::new();
        let mut last = None;
        loop {
            let began = Instant::now();
            let period = match self.read(kind, client, &mut history).await {
                Ok(listing) => {
                    outage.recovered();
                    backoff.reset();
                    last = Some(self.report(kind, listing, last).await);
                    interval
                }
                Err(error) => {
                    outage.failed(&error, self.clock.now());
                    interval.max(backoff.fail())
                }
            };
            sleep(period.saturating_sub(began.elapsed())).await;
        }
    }

    /// Reads once, and says how many events are in force.
    pub async fn count(&self, kind: Kind, client: &Client<'_>) -> Result<usize, Error> {
        Ok(self.read(kind, client, &mut LastHistory::new()).await?.active.len())
    }

    async fn read(
        &self,
        kind: Kind,
        client: &Client<'_>,
        history: &mut LastHistory,
    ) -> Result<Listing, Error> {
        let (path, parse): (_, fn(&[u8], Timestamp) -> _) = match kind {
            Kind::Spot => (SPOT, parse::spot),
            Kind::ScaleIn => (TARGET_STATE, parse::target_state),
            Kind::Rebalance => (REBALANCE, parse::rebalance),
            // Only the queue tells of these.
            Kind::CapacityReservation | Kind::StateChange => return Ok(Listing::default()),
            Kind::Maintenance => {
                let (body, history) =
                    tokio::join!(client.get(SCHEDULED), history.refresh(client, self.clock));
                let body = body?;
                let body = body.as_deref().unwrap_or(b"[]");
                return Ok(parse::maintenance(body, history, self.clock.now())?);
            }
        };
        match client.get(path).await? {
            Some(body) => Ok(parse(&body, self.clock.now())?),
            None => Ok(Listing::default()),
        }
    }

    /// Sends `listing` if it differs from `last`, and returns what to compare the next one with.
    async fn report(&self, kind: Kind, mut listing: Listing, last: Option<Listing>) -> Listing {
        let is_first = last.is_none();
        let last = last.unwrap_or_default();
        listing.keep_first_sightings(&last);
        if let Some(flaw) = listing.flaw.filter(|&flaw| Some(flaw) != last.flaw) {
            tracing::warn!(kind = kind.name(), "using what is readable of an IMDS reply: {flaw}");
        }
        if is_first || listing.active != last.active || listing.over != last.over {
            let (active, over) = (listing.active.clone(), listing.over.clone());
            self.send(Signal::Listed { kind, active, over }).await;
        }
        // The process survives a hibernation, and this is the only sign of the return.
        let went_away = listing.active.is_empty() && !last.active.is_empty();
        if went_away && matches!(kind, Kind::Spot | Kind::ScaleIn) {
            self.maybe_restarted.notify_one();
        }
        listing
    }

    /// Reports when the instance started and what it is, and again whenever that may have changed.
    /// Never returns.
    pub async fn follow_starts(&self, client: &Client<'_>) {
        let mut outage = Outage::new("reading the instance identity from IMDS");
        let mut backoff = Backoff::up_to(2 * LONGEST_BACKOFF);
        loop {
            match read_identity(client).await {
                Ok(identity) => {
                    outage.recovered();
                    backoff.reset();
                    self.send(Signal::Started(identity.pending_time)).await;
                    self.describe(client, identity.machine).await;
                    self.maybe_restarted.notified().await;
                }
                Err(error) => {
                    outage.failed(&error, self.clock.now());
                    sleep(backoff.fail()).await;
                }
            }
        }
    }

    /// Sends what the identity document says at once, since a notice may be waiting already.
    async fn describe(&self, client: &Client<'_>, identity: Machine) {
        self.send(Signal::Described(Box::new(identity.clone()))).await;
        let mut machine = identity.clone();
        for (path, field) in [
            ("meta-data/instance-life-cycle", &mut machine.life_cycle),
            ("meta-data/local-hostname", &mut machine.local_hostname),
            ("meta-data/public-hostname", &mut machine.public_hostname),
            ("meta-data/public-ipv4", &mut machine.public_ip),
        ] {
            match client.get(path).await {
                Ok(body) => *field = parse::name(&body.unwrap_or_default()).into(),
                Err(error) => tracing::warn!(%error, item = path, "reports will lack an IMDS item"),
            }
        }
        if machine != identity {
            self.send(Signal::Described(Box::new(machine))).await;
        }
    }

    async fn send(&self, signal: Signal) {
        // The monitor ends by itself once the receiver is gone.
        let _ = self.signals.send(signal).await;
    }
}

pub async fn read_identity(client: &Client<'_>) -> Result<parse::Identity, Error> {
    let body = client.get(IDENTITY).await?.ok_or(Error::Absent)?;
    Ok(parse::identity(&body)?)
}

async fn read_history(client: &Client<'_>) -> Result<History, Error> {
    let body = client.without_retries().get(HISTORY).await?;
    Ok(parse::history(body.as_deref().unwrap_or(b"[]"))?)
}

/// The last good maintenance history. It stands in for a failing one, which would otherwise hide
/// the scheduled list or revive a cancelled event.
struct LastHistory {
    history: History,
    outage: Outage,
}

impl LastHistory {
    fn new() -> Self {
        Self {
            history: History::default(),
            outage: Outage::new("polling IMDS for maintenance history"),
        }
    }

    async fn refresh(&mut self, client: &Client<'_>, clock: Clock) -> &History {
        match read_history(client).await {
            Ok(history) => {
                self.outage.recovered();
                self.history = history;
            }
            Err(error) => self.outage.failed(&error, clock.now()),
        }
        &self.history
    }
}
