//! Simulated kubelets: they report pods as started and stopped, and remember what each was told.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use crate::{TestNode, eventually_some};

// Annotations through which a pod tells its kubelet how to behave. Times are in milliseconds.
pub(crate) const READY_AFTER: &str = "lab/ready-after";
pub(crate) const STOP_AFTER: &str = "lab/stop-after";
pub(crate) const PHASE: &str = "lab/phase";
pub(crate) const EXIT_CODE: &str = "lab/exit-code";

const RETRY: Duration = Duration::from_millis(200);
/// Each request in flight is a connection, and a fleet can have thousands of pods stop at once.
const IN_FLIGHT: usize = 16;

/// What became of one pod.
#[derive(Clone, Debug)]
pub struct PodLife {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// The Node that it was bound to.
    pub node: String,
    /// When its kubelet first saw it.
    pub bound_at: Timestamp,
    /// When it was seen to have left `Pending`.
    pub started_at: Option<Timestamp>,
    /// How it was first told to stop.
    pub stop: Option<Stop>,
    /// Its `deletionTimestamp`, as the last delete that gave it any grace left it.
    pub due_at: Option<Timestamp>,
    /// Its phase, once that is `Succeeded` or `Failed`, and when that was seen.
    pub ended: Option<(String, Timestamp)>,
    /// When it was seen to be gone.
    pub gone_at: Option<Timestamp>,
}

/// A pod's SIGTERM.
#[derive(Clone, Debug)]
pub struct Stop {
    /// When its kubelet heard.
    pub at: Timestamp,
    /// The seconds that it was given.
    pub grace: i64,
    /// The reason in its `DisruptionTarget` condition, if it had one by then.
    pub disruption: Option<String>,
}

/// The kubelets of one lab's Nodes. They share one watch.
pub struct Kubelets {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    client: Client,
    /// By uid.
    pods: Mutex<HashMap<String, PodLife>>,
    paused: watch::Sender<HashSet<String>>,
    slots: Semaphore,
}

impl Kubelets {
    pub(crate) fn start(client: Client, selector: String) -> Self {
        let shared = Arc::new(Shared {
            client,
            pods: Mutex::default(),
            paused: watch::Sender::default(),
            slots: Semaphore::new(IN_FLIGHT),
        });
        let task = tokio::spawn(shared.clone().run(selector));
        Self { shared, task }
    }

    /// Every pod that was ever bound, oldest first.
    pub fn pods(&self) -> Vec<PodLife> {
        self.select(|_| true)
    }

    /// Those of one Node.
    pub fn pods_on(&self, node: &TestNode) -> Vec<PodLife> {
        self.select(|pod| pod.node == node.name)
    }

    fn select(&self, is_wanted: impl Fn(&&PodLife) -> bool) -> Vec<PodLife> {
        let all = self.shared.pods.lock().unwrap();
        let mut pods: Vec<_> = all.values().filter(is_wanted).cloned().collect();
        pods.sort_by_key(|pod| pod.bound_at);
        pods
    }

    /// The latest pod of this name.
    pub fn pod(&self, name: &str) -> PodLife {
        let latest = self.select(|pod| pod.name == name).pop();
        latest.unwrap_or_else(|| panic!("no kubelet has seen a pod named {name}"))
    }

    /// The sorted names of the pods on a Node that are not gone.
    pub fn remaining_on(&self, node: &TestNode) -> Vec<String> {
        let pods = self.pods_on(node).into_iter().filter(|pod| pod.gone_at.is_none());
        let mut names: Vec<_> = pods.map(|pod| pod.name).collect();
        names.sort();
        names
    }

    /// Whether this pod is still there and has not been told to stop.
    pub fn is_serving(&self, name: &str) -> bool {
        let pod = self.pod(name);
        pod.stop.is_none() && pod.gone_at.is_none()
    }

    /// Waits until this pod is told to stop.
    pub async fn told_to_stop(&self, name: &str) -> Stop {
        eventually_some(&format!("{name} is told to stop"), async || self.pod(name).stop).await
    }

    /// Waits until this pod is gone, and says when that was.
    pub async fn gone(&self, name: &str) -> Timestamp {
        eventually_some(&format!("{name} is gone"), async || self.pod(name).gone_at).await
    }

    /// Ends a pod now, however long it meant to linger.
    pub async fn finish(&self, name: &str) {
        self.shared.remove(&self.pod(name)).await;
    }

    /// Makes a Node's kubelet do nothing, like that of a dead machine. It still takes notes.
    pub fn pause(&self, node: &TestNode) {
        self.shared.paused.send_if_modified(|paused| paused.insert(node.name.clone()));
    }

    /// Lets a paused kubelet catch up.
    pub fn resume(&self, node: &TestNode) {
        self.shared.paused.send_if_modified(|paused| paused.remove(&node.name));
    }

    pub(crate) fn has_started(&self, uid: &str) -> bool {
        self.shared.pods.lock().unwrap().get(uid).is_some_and(|pod| pod.started_at.is_some())
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    async fn run(self: Arc<Self>, selector: String) {
        let mut chores = JoinSet::new();
        loop {
            // Whatever broke the watch, a fresh list mends it.
            let _ = self.follow(&selector, &mut chores).await;
            sleep(RETRY).await;
        }
    }

    async fn follow(
        self: &Arc<Self>,
        selector: &str,
        chores: &mut JoinSet<()>,
    ) -> kube::Result<()> {
        let api = Api::<Pod>::all(self.client.clone());
        let list = api.list(&ListParams::default().labels(selector)).await?;
        let listed: HashSet<_> = list.iter().filter_map(Pod::uid).collect();
        for pod in self.pods.lock().unwrap().values_mut().filter(|pod| !listed.contains(&pod.uid)) {
            pod.gone_at.get_or_insert_with(Timestamp::now);
        }
        for pod in &list {
            self.observe(pod, chores);
        }

        let version = list.metadata.resource_version.unwrap_or_default();
        let mut events =
            api.watch(&WatchParams::default().labels(selector), &version).await?.boxed();
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => self.observe(&pod, chores),
                WatchEvent::Deleted(pod) => {
                    if let Some(life) =
                        self.pods.lock().unwrap().get_mut(&pod.uid().unwrap_or_default())
                    {
                        life.gone_at = Some(Timestamp::now());
                    }
                }
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(_) => break,
            }
            while chores.try_join_next().is_some() {}
        }
        Ok(())
    }

    fn observe(self: &Arc<Self>, pod: &Pod, chores: &mut JoinSet<()>) {
        let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) else {
            return;
        };
        let now = Timestamp::now();
        let uid = pod.uid().unwrap_or_default();
        let mut pods = self.pods.lock().unwrap();
        let life = pods.entry(uid.clone()).or_insert_with(|| {
            let life = PodLife {
                namespace: pod.namespace().unwrap_or_default(),
                name: pod.name_any(),
                uid,
                node,
                bound_at: now,
                started_at: None,
                stop: None,
                due_at: None,
                ended: None,
                gone_at: None,
            };
            let phase = pod.annotations().get(PHASE).map_or("Running", String::as_str).to_owned();
            chores.spawn(self.clone().start(life.clone(), delay(pod, READY_AFTER), phase));
            life
        });

        let status = pod.status.clone().unwrap_or_default();
        if let Some(phase) = status.phase.filter(|phase| phase != "Pending") {
            life.started_at.get_or_insert(now);
            if ["Succeeded", "Failed"].contains(&phase.as_str()) {
                life.ended.get_or_insert((phase, now));
            }
        }
        if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
            let mut conditions = status.conditions.into_iter().flatten();
            let disruption =
                conditions.find(|c| c.type_ == "DisruptionTarget" && c.status == "True");
            let disruption = disruption.map(|condition| condition.reason.unwrap_or_default());
            let first = life.stop.is_none();
            life.stop.get_or_insert(Stop { at: now, grace, disruption });
            if grace > 0 {
                let due = pod.metadata.deletion_timestamp.as_ref();
                life.due_at = due.and_then(|time| Timestamp::from_second(time.0.as_second()).ok());
            }
            // A real kubelet keeps to the first grace period, even if a second delete shortens it.
            if grace > 0 && first {
                let (needs, grace) =
                    (delay(pod, STOP_AFTER), Duration::from_secs(grace.unsigned_abs()));
                let phase = pod
                    .annotations()
                    .get(EXIT_CODE)
                    .map(|code| if code == "0" && needs <= grace { "Succeeded" } else { "Failed" });
                chores.spawn(self.clone().stop(life.clone(), needs.min(grace), phase));
            }
        }
    }

    async fn start(self: Arc<Self>, pod: PodLife, after: Duration, phase: String) {
        self.wait(&pod, after).await;
        self.report(&pod, &phase).await;
    }

    async fn report(&self, pod: &PodLife, phase: &str) {
        let ready = if phase == "Running" { "True" } else { "False" };
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": pod.uid},
            "status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]},
        }));
        let (api, params) = (self.api(pod), PatchParams::default());
        self.insist(|| api.patch_status(&pod.name, &params, &patch)).await;
    }

    async fn stop(self: Arc<Self>, pod: PodLife, after: Duration, phase: Option<&str>) {
        self.wait(&pod, after).await;
        if let Some(phase) = phase {
            self.report(&pod, phase).await;
        }
        self.remove(&pod).await;
    }

    async fn remove(&self, pod: &PodLife) {
        let this_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let (api, params) =
            (self.api(pod), DeleteParams::default().grace_period(0).preconditions(this_pod));
        self.insist(|| api.delete(&pod.name, &params)).await;
    }

    async fn wait(&self, pod: &PodLife, delay: Duration) {
        sleep(delay).await;
        let _ = self.paused.subscribe().wait_for(|paused| !paused.contains(&pod.node)).await;
    }

    /// Repeats a request until it succeeds, or its pod is gone or replaced.
    async fn insist<T, F: Future<Output = kube::Result<T>>>(&self, request: impl Fn() -> F) {
        let _slot = self.slots.acquire().await;
        loop {
            match request().await {
                Ok(_) => return,
                Err(kube::Error::Api(status)) if [404, 409, 422].contains(&status.code) => return,
                Err(_) => {}
            }
            sleep(RETRY).await;
        }
    }

    fn api(&self, pod: &PodLife) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace)
    }
}

fn delay(pod: &Pod, annotation: &str) -> Duration {
    let millis = pod.annotations().get(annotation).and_then(|millis| millis.parse().ok());
    Duration::from_millis(millis.unwrap_or(0))
}
