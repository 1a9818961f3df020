//! One node's drain: its pods, and the times that govern them.

mod requests;
mod review;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

pub use requests::{Method, Request};

use super::classify::{Wave, classify, spare, wave};
use super::pdbs::{PdbKey, PdbTracker};
use super::{DrainId, Options, timing};
use crate::model::{
    DrainTerms, Hold, Kubelet, Owner, Pod, PodPhase, Reason, Treatment, Update, Verdict, Version,
};
use crate::util::clock::Saturating;
use crate::util::retry::Backoff;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Staying,
    Asked,
    Leaving,
}

#[derive(Debug)]
struct Tracked {
    pod: Arc<Pod>,
    verdict: Verdict,
    stage: Stage,
    /// It came in place of an evicted pod, in spite of the cordon.
    returning: bool,
    budgets: Vec<PdbKey>,
    hold: Option<Hold>,
    refused_at: Option<Version>,
    delete_failed: bool,
    retry_at: Timestamp,
    backoff: Backoff,
}

impl Tracked {
    fn wave(&self) -> Wave {
        wave(&self.pod, self.verdict)
    }

    fn is_finishing(&self) -> bool {
        self.verdict.handling.wait && !self.pod.is_finished()
    }

    fn pdb(&self) -> Option<&PdbKey> {
        if let [only] = &self.budgets[..] { Some(only) } else { None }
    }

    fn needs_request(&self) -> bool {
        self.verdict.treatment == Treatment::Evict && self.stage == Stage::Staying
    }

    /// A budget that refused one pod holds its other healthy pods too, without their asking.
    fn hold<'a>(&'a self, pdbs: &'a PdbTracker) -> Option<&'a Hold> {
        let by_pdb = || pdbs.get(self.pdb()?)?.refusal().filter(|_| self.pod.ready);
        self.hold.as_ref().or_else(by_pdb)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    NotEmpty,
    /// A fresh view has been asked for.
    Confirming,
    Confirmed,
    Finished,
}

#[derive(Debug)]
pub struct NodeDrain {
    pub id: DrainId,
    pub node: String,
    pub terms: DrainTerms,
    options: Arc<Options>,
    started: Timestamp,
    /// The version of the newest list.
    listed: Option<Version>,
    pods: BTreeMap<String, Tracked>,
    /// UIDs that a lagging list or watch must not bring back.
    gone: HashSet<String>,
    /// The namespace and controller of each pod that was told to stop.
    displaced: BTreeSet<(String, Owner)>,
    evicted: usize,
    deleted: usize,
    ending: Ending,
    reported_stalled: bool,
    reported_late: bool,
    reported_nearing: Option<Timestamp>,
    reported_deadline: Option<Timestamp>,
    news: Vec<Update>,
}

impl NodeDrain {
    pub fn new(
        id: DrainId,
        node: String,
        terms: DrainTerms,
        options: Arc<Options>,
        now: Timestamp,
    ) -> Self {
        Self {
            id,
            node,
            terms,
            options,
            started: now,
            listed: None,
            pods: BTreeMap::new(),
            gone: HashSet::new(),
            displaced: BTreeSet::new(),
            evicted: 0,
            deleted: 0,
            ending: Ending::NotEmpty,
            reported_stalled: false,
            reported_late: false,
            reported_nearing: None,
            reported_deadline: None,
            news: Vec::new(),
        }
    }

    pub fn amend(&mut self, terms: DrainTerms) {
        self.terms = terms;
        for tracked in self.pods.values_mut() {
            tracked.verdict = judge(&tracked.pod, tracked.returning, terms, &self.options);
        }
    }

    /// Merges a list, which may be older or newer than what the watch has brought.
    pub fn list(&mut self, pods: Vec<Pod>, version: Version, pdbs: &PdbTracker) {
        let present: HashSet<&str> = pods.iter().map(|pod| pod.uid.as_str()).collect();
        let gone = self.pods.extract_if(.., |uid, tracked| {
            !present.contains(uid.as_str()) && tracked.pod.version <= version
        });
        self.gone.extend(gone.map(|(uid, _)| uid));
        for pod in pods {
            self.track(pod, pdbs);
        }
        if self.listed.is_none() {
            let mut pods: Vec<_> =
                self.pods.values().map(|tracked| (tracked.pod.clone(), tracked.verdict)).collect();
            pods.sort_by(|a, b| a.0.name.cmp(&b.0.name));
            self.news.push(Update::Began(pods));
        }
        self.listed = self.listed.max(Some(version));
    }

    pub fn put(&mut self, pod: Pod, pdbs: &PdbTracker) {
        if Some(pod.version) > self.listed {
            self.track(pod, pdbs);
        }
    }

    pub fn remove(&mut self, uid: &str) {
        self.pods.remove(uid);
        self.gone.insert(uid.into());
    }

    /// The view now holds everything that happened before it was asked for.
    pub fn confirm(&mut self) {
        if self.ending == Ending::Confirming {
            self.ending = Ending::Confirmed;
        }
    }

    fn track(&mut self, pod: Pod, pdbs: &PdbTracker) {
        let known = self.pods.get(&pod.uid);
        if self.gone.contains(&pod.uid)
            || (known.is_none() && !self.options.rules.only.selects(&pod.labels))
            || known.is_some_and(|known| known.pod.version >= pod.version)
        {
            return;
        }
        let returning = known.map_or_else(|| self.is_returning(&pod), |known| known.returning);
        let verdict = judge(&pod, returning, self.terms, &self.options);
        let (budgets, pod) = (pdbs.covering(&pod), Arc::new(pod));
        match self.pods.get_mut(&pod.uid) {
            Some(known) => (known.pod, known.verdict, known.budgets) = (pod, verdict, budgets),
            None => {
                if self.ending == Ending::Finished
                    && !matches!(verdict.treatment, Treatment::Skip | Treatment::Spare)
                {
                    self.ending = Ending::NotEmpty;
                    self.news.push(Update::Resumed(pod.name.clone()));
                }
                let tracked = Tracked {
                    pod: pod.clone(),
                    verdict,
                    stage: Stage::Staying,
                    returning,
                    budgets,
                    hold: None,
                    refused_at: None,
                    delete_failed: false,
                    retry_at: Timestamp::MIN,
                    backoff: Backoff::default(),
                };
                self.pods.insert(pod.uid.clone(), tracked);
            }
        }
    }

    /// Evicting such a pod would only bring the next one, for ever.
    fn is_returning(&self, pod: &Pod) -> bool {
        let cordon = self.options.rules.cordon_taint.as_deref();
        pod.tolerations_of(cordon.unwrap_or("node.kubernetes.io/unschedulable")).any(|it| it.admits)
            && workload(pod).is_some_and(|workload| self.displaced.contains(&workload))
    }

    /// Follows a change in which budgets exist, or in whom they select.
    pub fn rematch(&mut self, pdbs: &PdbTracker) {
        for tracked in self.pods.values_mut() {
            let budgets = pdbs.covering(&tracked.pod);
            if budgets != tracked.budgets {
                (tracked.budgets, tracked.retry_at) = (budgets, Timestamp::MIN);
            }
        }
    }

    fn grace(&self, pod: &Pod) -> u32 {
        self.options.grace.unwrap_or(pod.grace)
    }

    /// Once the deadline has passed there is nothing left to save by force.
    fn hard_deadline(&self, tracked: &Tracked, now: Timestamp) -> Option<Timestamp> {
        self.terms
            .last_call
            .filter(|deadline| now < *deadline && !tracked.verdict.handling.evict_only)
    }

    fn last_call(&self, tracked: &Tracked, now: Timestamp) -> Option<Timestamp> {
        let deadline = self.hard_deadline(tracked, now)?;
        Some(timing::last_call(deadline, self.terms.halfway, self.grace(&tracked.pod), None))
    }

    fn late_at(&self) -> Option<Timestamp> {
        Some(self.started.plus(self.options.late_after?))
    }

    /// When a pod stops waiting for earlier waves, or to finish. Without a deadline, a wave goes
    /// when the drain is late.
    fn overlap(&self, tracked: &Tracked) -> Option<Timestamp> {
        match self.terms.deadline {
            Some(deadline) => Some(
                timing::last_call(deadline, self.terms.halfway, self.grace(&tracked.pod), None)
                    .minus(timing::OVERLAP),
            ),
            None => self.late_at().filter(|_| !tracked.is_finishing()),
        }
    }

    /// When a terminating pod stops being waited for.
    fn abandoned_at(&self, pod: &Pod) -> Option<Timestamp> {
        let unconfirmed = self.terms.kubelet != Kubelet::Ready
            || pod.phase == PodPhase::Unknown
            || pod.is_finished();
        let off = self.terms.kubelet == Kubelet::Off;
        pod.gone_by.filter(|_| unconfirmed).map(|time| if off { self.started } else { time })
    }

    fn is_awaited(&self, tracked: &Tracked, now: Timestamp) -> bool {
        matches!(tracked.verdict.treatment, Treatment::Evict | Treatment::Await)
            && self.abandoned_at(&tracked.pod).is_none_or(|time| now < time)
    }
}

fn judge(pod: &Pod, returning: bool, terms: DrainTerms, options: &Options) -> Verdict {
    match classify(pod, &options.rules, &terms) {
        verdict @ Verdict { treatment: Treatment::Evict, .. } if returning => {
            Verdict { treatment: Treatment::Skip, reason: Reason::ToleratesCordon, ..verdict }
        }
        verdict if terms.spares => spare(pod, verdict, &options.rules),
        verdict => verdict,
    }
}

fn workload(pod: &Pod) -> Option<(String, Owner)> {
    Some((pod.name.namespace.clone(), pod.controller.clone()?))
}
