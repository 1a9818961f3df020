//! The one task that makes every drain's requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tracing::debug;

use super::feed::PodFeed;
use super::node_drain::{Method, Request};
use super::reply::Reply;
use super::schedule::{Output, Schedule};
use super::{DrainId, Options};
use crate::k8s::{ApiError, Cluster, ListWatch, Renewal, Scope, Watchable};
use crate::model::{Budget, DrainTerms, Pod, Report, Update};
use crate::util::clock::Clock;
use crate::util::task::{Tasks, if_present};

/// The condition is a courtesy to Job controllers, and must not eat into the grace period.
const CONDITION_TIMEOUT: Duration = Duration::from_secs(1);

pub type Updates = mpsc::UnboundedReceiver<(DrainId, String, Update)>;

enum Command {
    Start(DrainId, String, DrainTerms),
    Amend(DrainId, DrainTerms),
    Stop(DrainId),
    GiveUp(DrainId),
    Report(oneshot::Sender<BTreeMap<String, Report>>),
}

/// Starts and stops drains. Dropping it stops them all.
pub struct Drainer {
    commands: mpsc::UnboundedSender<Command>,
    started: u64,
    _task: Tasks,
}

impl Drainer {
    /// `scope` must cover every node that will be drained.
    pub fn new(
        cluster: Arc<dyn Cluster>,
        scope: Scope,
        options: Options,
        clock: Clock,
    ) -> (Self, Updates) {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (update_sender, updates) = mpsc::unbounded_channel();
        let evictor = Evictor {
            cluster,
            scope,
            clock,
            disable_eviction: options.disable_eviction,
            schedule: Schedule::new(options),
            pods: None,
            budgets: None,
            requests: Tasks::default(),
            updates: update_sender,
        };
        let task = Tasks::of("scheduling evictions", evictor.run(command_receiver));
        (Self { commands, started: 0, _task: task }, updates)
    }

    /// A drain that has finished still watches its node, until it is stopped.
    pub fn start(&mut self, node: &str, terms: DrainTerms) -> DrainId {
        self.started += 1;
        let id = DrainId(self.started);
        self.send(Command::Start(id, node.into(), terms));
        id
    }

    pub fn amend(&self, id: DrainId, terms: DrainTerms) {
        self.send(Command::Amend(id, terms));
    }

    pub fn stop(&self, id: DrainId) {
        self.send(Command::Stop(id));
    }

    /// Stops a drain with a last report.
    pub fn give_up(&self, id: DrainId) {
        self.send(Command::GiveUp(id));
    }

    /// How far each node's drain has come.
    pub async fn reports(&self) -> BTreeMap<String, Report> {
        let (sender, reports) = oneshot::channel();
        self.send(Command::Report(sender));
        reports.await.unwrap_or_default()
    }

    fn send(&self, command: Command) {
        // The task lives as long as this handle.
        let _ = self.commands.send(command);
    }
}

struct Evictor {
    cluster: Arc<dyn Cluster>,
    scope: Scope,
    clock: Clock,
    disable_eviction: bool,
    schedule: Schedule,
    pods: Option<PodFeed>,
    budgets: Option<ListWatch<Budget>>,
    requests: Tasks<(Request, Reply)>,
    updates: mpsc::UnboundedSender<(DrainId, String, Update)>,
}

impl Evictor {
    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        loop {
            let wake = self.schedule.next_wake(self.clock.now());
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.obey(command),
                    None => return,
                },
                (request, reply) = self.requests.next() => {
                    self.schedule.answered(&request, reply, self.clock.now());
                }
                seen = if_present(self.budgets.as_mut().map(ListWatch::next)) => self.schedule.see_budgets(seen),
                pod_change = if_present(self.pods.as_mut().map(PodFeed::next)) => self.schedule.see_pods(pod_change),
                () = self.clock.sleep_until(wake) => {}
            }
            self.advance();
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start(id, node, terms) => {
                let cluster = &self.cluster;
                if !self.disable_eviction {
                    self.budgets.get_or_insert_with(|| {
                        ListWatch::start(
                            cluster.clone(),
                            Scope::All,
                            Renewal::Often,
                            "watching budgets",
                        )
                    });
                }
                self.pods
                    .get_or_insert_with(|| PodFeed::new(cluster.clone(), self.scope.clone()))
                    .follow(node.clone());
                self.schedule.start(id, node, terms, self.clock.now());
            }
            Command::Amend(id, terms) => self.schedule.amend(id, terms),
            Command::Report(sender) => _ = sender.send(self.schedule.reports(self.clock.now())),
            Command::GiveUp(id) => {
                if let (Some((node, update)), Some(pods)) =
                    (self.schedule.give_up(id, self.clock.now()), &mut self.pods)
                {
                    pods.forget(&node);
                    let _ = self.updates.send((id, node, update));
                }
            }
            Command::Stop(id) => {
                if let (Some(node), Some(pods)) = (self.schedule.stop(id), &mut self.pods) {
                    pods.forget(&node);
                }
            }
        }
    }

    fn advance(&mut self) {
        let (requests, outputs) = self.schedule.advance(self.clock.now());
        for request in requests {
            let (cluster, disable_eviction) = (self.cluster.clone(), self.disable_eviction);
            self.requests.spawn("evicting a pod", async move {
                let reply = Reply::read(send(&*cluster, &request, disable_eviction).await);
                (request, reply)
            });
        }
        for output in outputs {
            let Some(pods) = &mut self.pods else { break };
            match output {
                Output::FreshView(node) => pods.refresh(node),
                Output::Update(id, node, update) => _ = self.updates.send((id, node, update)),
            }
        }
        if self.schedule.is_idle() {
            (self.pods, self.budgets) = (None, None);
        }
    }
}

async fn send(
    cluster: &dyn Cluster,
    request: &Request,
    disable_eviction: bool,
) -> Result<(), ApiError> {
    let Request { pod, grace, .. } = request;
    let call = match request.method {
        Method::Evict if disable_eviction => cluster.delete(pod, *grace),
        Method::Evict => cluster.evict(pod, *grace),
        Method::Shorten => cluster.delete(pod, *grace),
        Method::Tell(notice) => {
            let result = cluster.tell(pod, Some(notice)).await;
            if let Some(error) = result.as_ref().err().filter(|error| error.is_denial()) {
                let outages = Watchable::<Pod>::outages(cluster);
                outages.denied("patch pods/status", "pods that stay are not annotated", error);
            }
            return result;
        }
        Method::Delete => {
            if let Ok(Err(error)) = timeout(CONDITION_TIMEOUT, cluster.mark_disrupted(pod)).await {
                debug!(pod = %pod.name, %error, "could not set the DisruptionTarget condition");
            }
            cluster.delete(pod, *grace)
        }
    };
    let reply = timeout(request.patience.unwrap_or(Duration::MAX), call).await;
    reply.unwrap_or_else(|_| Err(ApiError::Unreachable("no reply in the time left".into())))
}
