//! Whether this process is alive, and whether it could do its job now.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::util::outage::OutageReport;

const BEAT_GAP: Duration = Duration::from_secs(5);
/// Far beyond any honest piece of work, even on a starved CPU, since the cure is a restart.
const STALL: Duration = Duration::from_secs(30);

pub struct Health {
    last_beat: Mutex<Instant>,
    started: AtomicBool,
}

impl Health {
    pub fn new() -> Self {
        Self { last_beat: Mutex::new(Instant::now()), started: AtomicBool::new(false) }
    }

    /// Run it on the thread that all the loops share: any loop that stops yielding stops it too.
    pub async fn beat(&self) {
        loop {
            *self.last_beat.lock() = Instant::now();
            sleep(BEAT_GAP).await;
        }
    }

    pub fn set_started(&self) {
        self.started.store(true, Ordering::Relaxed);
    }

    pub fn why_not_alive(&self) -> Option<String> {
        let silence = self.last_beat.lock().elapsed();
        (silence >= STALL).then(|| format!("the main loop has not run for {} s", silence.as_secs()))
    }

    pub fn why_not_ready(&self, outages: &OutageReport) -> Vec<String> {
        let starting = (!self.started.load(Ordering::Relaxed)).then(|| "starting".into());
        let failing = outages.lasting.keys().cloned();
        self.why_not_alive().into_iter().chain(starting).chain(failing).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn liveness_fails_only_once_the_beat_has_long_stopped() {
        let health = Health::new();
        let _ = tokio::time::timeout(10 * STALL, health.beat()).await;
        sleep(STALL / 2).await;
        assert_eq!(health.why_not_alive(), None);
        assert_eq!(health.why_not_ready(&OutageReport::default()), ["starting"]);
        health.set_started();
        sleep(STALL / 2).await;
        assert!(health.why_not_alive().is_some_and(|why| why.contains("has not run")));
        assert_eq!(health.why_not_ready(&OutageReport::default()).len(), 1);
    }
}
