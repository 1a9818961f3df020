//! Records each problem, and on request each step, as a Kubernetes Event, at a pace that leaves the
//! API server to the evictions.

mod backlog;
mod manifest;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::warn;

use self::backlog::{Backlog, Entry};
use self::manifest::Origin;
use self::wording::Draft;
use super::notification::Notification;
use crate::config::Settings;
use crate::k8s::{Api, ApiError};
use crate::model::{Progress, Subject};
use crate::util::clock::Clock;
use crate::util::outage::{Dependency, OutageReport, Outages};
use crate::util::rate::{Rate, RateLimiter};
use crate::util::retry::{Backoff, Failure};
use crate::util::task;

const RATE: Rate = Rate { per_second: 10, burst: 25 };
/// Lets the cordon and the first evictions go ahead, and IMDS finish describing the machine.
const HEAD_START: Duration = Duration::from_millis(250);
/// How often the counts of failed polls are read.
const FAILURE_CHECK: Duration = Duration::from_secs(2);
const LONGEST_FLUSH: Duration = Duration::from_secs(2);
const REMEDY: &str = "grant create and patch on events to Lifeboat's ServiceAccount";

pub struct Events {
    outages: Outages,
    /// Nothing is written in a dry run.
    dry_run: bool,
    /// Otherwise only Warnings are written.
    every_step: bool,
    state: Mutex<State>,
    more_to_do: Notify,
    flushed: Notify,
}

#[derive(Default)]
struct State {
    origin: Origin,
    backlog: Backlog,
    failures_told: BTreeMap<Dependency, u64>,
    started: bool,
    flushing: bool,
    has_overflowed: bool,
}

impl Events {
    pub fn new(settings: &Settings, outages: Outages) -> Self {
        let origin = Origin {
            host: settings.node_name.clone(),
            own_machine: (!settings.queue.enabled).then(Default::default),
            extras: settings.events.annotations.clone(),
        };
        Self {
            outages,
            dry_run: settings.dry_run,
            every_step: settings.events.enabled,
            state: Mutex::new(State { origin, ..State::default() }),
            more_to_do: Notify::new(),
            flushed: Notify::new(),
        }
    }

    pub fn start(self: &Arc<Self>, api: &Api) {
        if self.dry_run {
            return;
        }
        self.state.lock().started = true;
        task::spawn("writing Events", self.clone().write_all(api.clone()));
        task::spawn("counting failed polls", self.clone().follow_failed_polls());
    }

    pub fn hear(&self, subject: Subject<'_>, progress: &Progress, notifications: &[Notification]) {
        if self.dry_run {
            return;
        }
        if let (Some(own), Some(machine)) =
            (&mut self.state.lock().origin.own_machine, subject.machine)
        {
            own.clone_from(machine);
        }
        let drafts = wording::drafts(subject, progress, notifications).into_iter();
        let wanted = drafts.filter(|draft| self.every_step || draft.is_warning());
        wanted.for_each(|draft| self.add(draft));
    }

    pub fn tell(&self, Notification { node_name, uncounted, .. }: &Notification) {
        for casualty in uncounted.casualties.iter().filter(|_| !self.dry_run) {
            self.add(wording::on_workload(node_name, casualty));
        }
    }

    /// Writes what is waiting, without pacing, for as long as an exit can be put off.
    pub async fn flush(&self) {
        if !self.state.lock().started {
            return;
        }
        self.add_failed_polls();
        self.state.lock().flushing = true;
        self.more_to_do.notify_one();
        if timeout(LONGEST_FLUSH, self.flushed.notified()).await.is_err() {
            warn!("stopping with Kubernetes Events unwritten");
        }
    }

    fn add(&self, draft: Draft) {
        let mut state = self.state.lock();
        if state.backlog.add(draft, Timestamp::now()) {
            self.more_to_do.notify_one();
        } else if !std::mem::replace(&mut state.has_overflowed, true) {
            warn!("too many Kubernetes Events are waiting; dropping some");
        }
    }

    /// Never returns.
    async fn follow_failed_polls(self: Arc<Self>) {
        loop {
            sleep(FAILURE_CHECK).await;
            self.add_failed_polls();
        }
    }

    fn add_failed_polls(&self) {
        let host = self.state.lock().origin.host.clone();
        let OutageReport { lasting, failures } = self.outages.report();
        for (dependency, failures) in failures {
            let Some(monitor) = dependency.monitor else { continue };
            let earlier = self.state.lock().failures_told.insert(dependency, failures).unwrap_or(0);
            // A blip loses no notice, and a healthy fleet has many.
            if self.every_step || lasting.values().any(|failing| *failing == dependency) {
                (earlier..failures).for_each(|_| self.add(wording::monitor_error(&host, monitor)));
            }
        }
    }

    /// One request at a time. Never returns.
    async fn write_all(self: Arc<Self>, api: Api) {
        let (mut pace, mut backoff) = (RateLimiter::new(Some(RATE)), Backoff::default());
        let mut logged_statuses = BTreeSet::new();
        loop {
            if !self.state.lock().flushing
                && let Some(turn) = pace.blocked_until(Timestamp::now())
            {
                Clock::System.sleep_until(Some(turn)).await;
            }
            let mut entry = self.next().await;
            pace.spend(Timestamp::now());
            match self.write(&api, &mut entry).await {
                Ok(()) => {
                    backoff.reset();
                    self.state.lock().backlog.written(entry, Timestamp::now());
                }
                Err(error) => {
                    if logged_statuses.insert(error.code()) {
                        let remedy = (error.code() == Some(403)).then_some(REMEDY);
                        warn!(%error, remedy, "could not write a Kubernetes Event");
                    }
                    if matches!(error.code(), None | Some(401 | 429 | 500..)) {
                        self.state.lock().backlog.retry(entry, Timestamp::now());
                        sleep(backoff.fail(error.retry_after())).await;
                    } else {
                        self.state.lock().backlog.refused(entry, Timestamp::now());
                    }
                }
            }
        }
    }

    async fn next(&self) -> Entry {
        loop {
            let wake = {
                let State { backlog, flushing, .. } = &mut *self.state.lock();
                let due_by = if *flushing { Timestamp::MAX } else { Timestamp::now() };
                if let Some(entry) = backlog.take(due_by) {
                    return entry;
                }
                if *flushing {
                    self.flushed.notify_one();
                }
                backlog.next_due()
            };
            tokio::select! {
                () = Clock::System.sleep_until(wake) => {}
                () = self.more_to_do.notified() => if !self.state.lock().flushing { sleep(HEAD_START).await },
            }
        }
    }

    async fn write(&self, api: &Api, entry: &mut Entry) -> Result<(), ApiError> {
        let event = manifest::event(entry, &self.state.lock().origin);
        let namespace = entry.draft.object.namespace();
        if !entry.exists {
            match api.create_event(namespace, &event).await {
                // An earlier try got through, although its reply did not.
                Err(error) if error.code() == Some(409) => entry.exists = true,
                result => return result,
            }
        }
        match api.patch_event(namespace, &entry.name(), &manifest::repeat(entry)).await {
            // The API server keeps an Event for an hour by default.
            Err(error) if error.is_not_found() => api.create_event(namespace, &event).await,
            result => result,
        }
    }
}
