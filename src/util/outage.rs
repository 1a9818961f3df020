//! Logs a failing dependency without flooding: once, then rarely, then its recovery.
//!
//! The failures of a [`Dependency`] are also posted for the probes and metrics. Like the log, that
//! board belongs to the process, so that no loop needs a handle to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::Kind;

/// Between warnings about one lasting outage.
const REMINDER_GAP: Duration = Duration::from_secs(60);

/// Between warnings about separate outages, since a flapping dependency starts one every other call.
const RELAPSE_GAP: Duration = Duration::from_secs(10);

/// A blip is over sooner. With the slowest timeout, a long poll's 25 s, this stays under 30 s.
const LASTING: Duration = Duration::from_secs(3);

static BOARD: Mutex<Board> =
    Mutex::new(Board { next_id: 0, troubles: BTreeMap::new(), failures: BTreeMap::new() });

/// What Lifeboat cannot work without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    Imds(Kind),
    Queue,
    Api,
}

impl Dependency {
    /// aws-node-termination-handler's name for the monitor that polls it.
    pub fn monitor(self) -> Option<&'static str> {
        match self {
            Self::Imds(Kind::Spot) => Some("SPOT_ITN_MONITOR"),
            Self::Imds(Kind::Rebalance) => Some("REBALANCE_RECOMMENDATION_MONITOR"),
            Self::Imds(Kind::Maintenance) => Some("SCHEDULED_EVENT_MONITOR"),
            Self::Imds(Kind::ScaleIn) => Some("ASG_LIFECYCLE_MONITOR"),
            Self::Queue => Some("SQS_MONITOR"),
            Self::Imds(_) | Self::Api => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Imds(_) => "imds",
            Self::Queue => "queue",
            Self::Api => "api",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub dependency: Dependency,
    pub cause: String,
    since: Instant,
}

struct Board {
    next_id: u64,
    troubles: BTreeMap<u64, Trouble>,
    failures: BTreeMap<Dependency, u64>,
}

fn board() -> MutexGuard<'static, Board> {
    BOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How the dependencies stand.
#[derive(Debug, Default)]
pub struct Outages {
    /// In order of cause, each cause once.
    pub lasting: Vec<Trouble>,
    /// Since the process started.
    pub failures: BTreeMap<Dependency, u64>,
}

impl Outages {
    pub fn now() -> Self {
        let board = board();
        let lasting = board.troubles.values().filter(|trouble| trouble.since.elapsed() >= LASTING);
        let by_cause: BTreeMap<_, _> = lasting.map(|trouble| (&trouble.cause, trouble)).collect();
        Self {
            lasting: by_cause.into_values().cloned().collect(),
            failures: board.failures.clone(),
        }
    }
}

/// One activity's place on the board. Its trouble goes with it, since nothing would clear it later.
#[derive(Debug)]
struct Posting {
    id: u64,
    dependency: Dependency,
}

impl Posting {
    fn post(&self, cause: String) {
        let (mut board, dependency) = (board(), self.dependency);
        *board.failures.entry(dependency).or_default() += 1;
        let since = board.troubles.get(&self.id).map_or_else(Instant::now, |earlier| earlier.since);
        board.troubles.insert(self.id, Trouble { dependency, cause, since });
    }

    fn clear(&self) {
        board().troubles.remove(&self.id);
    }
}

impl Drop for Posting {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Whether one repeated activity is failing, and what the log already says about that.
#[derive(Debug)]
pub struct Outage {
    what: &'static str,
    /// Since the last success.
    failures: u64,
    /// Whether the log's last word is a warning, which a recovery must answer.
    announced: bool,
    warned_at: Option<Timestamp>,
    posting: Option<Posting>,
}

impl Outage {
    /// `what` names the activity, as in "reading spot notices".
    pub fn new(what: &'static str) -> Self {
        Self { what, failures: 0, announced: false, warned_at: None, posting: None }
    }

    /// Makes a lasting failure fail the readiness probe. The activity must retry until it works.
    pub fn of(self, dependency: Dependency) -> Self {
        let mut board = board();
        board.next_id += 1;
        let id = board.next_id;
        drop(board);
        Self { posting: Some(Posting { id, dependency }), ..self }
    }

    pub fn failed(&mut self, error: &dyn Display, now: Timestamp) {
        self.failures = self.failures.saturating_add(1);
        if let Some(posting) = &self.posting {
            posting.post(format!("{} is failing: {error}", self.what));
        }
        let gap = if self.announced { REMINDER_GAP } else { RELAPSE_GAP };
        // Unsigned, so that a clock set back does not silence the log.
        let too_soon = |last| now.duration_since(last).unsigned_abs() < gap;
        if self.warned_at.is_some_and(too_soon) {
            return;
        }
        tracing::warn!(%error, failures = self.failures, "{} is failing; retrying", self.what);
        self.announced = true;
        self.warned_at = Some(now);
    }

    /// Call it on every success; it logs only if a warning stands.
    pub fn recovered(&mut self) {
        if self.announced {
            tracing::info!(failures = self.failures, "{} works again", self.what);
        }
        if let Some(posting) = &self.posting {
            posting.clear();
        }
        self.announced = false;
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::captured_log::CapturedLog;
    use crate::util::clock::at;

    #[test]
    fn an_outage_is_logged_once_then_each_minute_then_on_recovery() {
        let log = CapturedLog::start();
        let mut outage = Outage::new("polling");
        outage.recovered();
        (0..60).for_each(|second| outage.failed(&"refused", at(second)));
        assert_eq!(log.count("refused"), 1);
        (60..150).for_each(|second| outage.failed(&"refused", at(second)));
        outage.recovered();
        outage.recovered();
        assert_eq!(log.count("polling is failing"), 3);
        assert_eq!(log.count("polling works again"), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_posted_once_it_lasts_and_until_its_activity_recovers_or_ends() {
        let is_posted =
            || Outages::now().lasting.iter().any(|it| it.cause == "rowing is failing: no oars");
        let mut outage = Outage::new("rowing").of(Dependency::Api);
        for _ in 0..2 {
            outage.recovered();
            outage.failed(&"no oars", at(0));
            assert!(!is_posted());
            tokio::time::sleep(LASTING).await;
            outage.failed(&"no oars", at(3));
            assert!(is_posted());
        }
        drop(outage);
        assert!(!is_posted());
    }

    #[test]
    fn flapping_does_not_flood_the_log() {
        let log = CapturedLog::start();
        let mut outage = Outage::new("polling");
        for second in 0..30 {
            outage.failed(&"refused", at(second));
            outage.recovered();
        }
        assert_eq!(log.count("is failing"), 3);
        assert_eq!(log.count("works again"), 3);
    }
}
