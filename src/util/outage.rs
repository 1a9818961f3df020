//! Which activities are failing: for the log, without flooding it, and for the probes and metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Between warnings about one lasting outage.
const REMINDER_GAP: Duration = Duration::from_secs(60);
/// Between warnings about separate outages, since a flapping dependency starts one every other call.
const RELAPSE_GAP: Duration = Duration::from_secs(10);
/// A blip is over sooner. With the slowest timeout, a long poll's 25 s, this stays under 30 s.
const LASTING: Duration = Duration::from_secs(3);

/// What Lifeboat cannot work without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub name: &'static str,
    /// aws-node-termination-handler's name for the monitor that polls it.
    pub monitor: Option<&'static str>,
}

impl Dependency {
    pub const API: Self = Self { name: "api", monitor: None };
    /// EC2 and Auto Scaling.
    pub const AWS: Self = Self { name: "aws", monitor: None };
}

/// How the dependencies stand.
#[derive(Debug, Default)]
pub struct OutageReport {
    /// By cause.
    pub lasting: BTreeMap<String, Dependency>,
    /// Since the process started.
    pub failures: BTreeMap<Dependency, u64>,
}

/// Its clones share one state. [`super::retry::Retry`] writes to it.
#[derive(Clone, Debug, Default)]
pub struct Outages(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    last_id: u64,
    /// The cause of each failing activity, and since when.
    troubles: BTreeMap<u64, (Dependency, String, Instant)>,
    failures: BTreeMap<Dependency, u64>,
    /// By activity: when it was last warned of, and whether a recovery has yet to answer that.
    warnings: BTreeMap<&'static str, (Instant, bool)>,
    denials: BTreeSet<&'static str>,
}

impl Outages {
    pub fn report(&self) -> OutageReport {
        let state = self.0.lock();
        let lasting = state.troubles.values().filter(|(.., since)| since.elapsed() >= LASTING);
        OutageReport {
            lasting: lasting.map(|(dependency, cause, _)| (cause.clone(), *dependency)).collect(),
            failures: state.failures.clone(),
        }
    }

    /// Warns, the first time only, that an optional call is refused.
    pub fn denied(&self, action: &'static str, cost: &str, error: &dyn Display) {
        if self.0.lock().denials.insert(action) {
            tracing::warn!(%error, "{action} is not allowed, so {cost}");
        }
    }

    pub(super) fn warn(&self, what: &'static str, error: &dyn Display, failures: u32) {
        let mut state = self.0.lock();
        let is_due = state.warnings.get(what).is_none_or(|&(time, stands)| {
            time.elapsed() >= if stands { REMINDER_GAP } else { RELAPSE_GAP }
        });
        if is_due {
            state.warnings.insert(what, (Instant::now(), true));
            tracing::warn!(%error, failures, "{what} is failing; retrying");
        }
    }

    pub(super) fn recovered(&self, what: &'static str, failures: u32) {
        if self.0.lock().warnings.get_mut(what).is_some_and(|(_, stands)| std::mem::take(stands)) {
            tracing::info!(failures, "{what} works again");
        }
    }

    /// Returns the trouble's id, which is new if it had none.
    pub(super) fn post(&self, id: Option<u64>, dependency: Dependency, cause: String) -> u64 {
        let mut state = self.0.lock();
        state.last_id += 1;
        let id = id.unwrap_or(state.last_id);
        *state.failures.entry(dependency).or_default() += 1;
        state.troubles.entry(id).or_insert((dependency, String::new(), Instant::now())).1 = cause;
        id
    }

    pub(super) fn clear(&self, id: u64) {
        self.0.lock().troubles.remove(&id);
    }
}
