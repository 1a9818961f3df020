//! Waits for a drained node's volumes to detach.
//!
//! If the machine goes first, its pods wait six minutes elsewhere for a forced detach.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::k8s::{Cluster, ListWatch, Scope, WatchEvent};
use crate::model::{Attachment, Claim};
use crate::util::retry::Backoff;

#[derive(Default)]
struct View {
    listed: bool,
    by_name: HashMap<String, Attachment>,
}

#[derive(Default)]
struct Shared {
    view: Mutex<View>,
    /// Wakes the hooks in the order in which they came, which a `watch` channel does not.
    changed: Notify,
}

impl Shared {
    fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One watch of the cluster's attachments, for as long as any hook holds it.
pub struct Volumes {
    cluster: Arc<dyn Cluster>,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

impl Volumes {
    /// The watch that is running, or a new one.
    pub fn share(running: &mut Weak<Self>, cluster: &Arc<dyn Cluster>) -> Arc<Self> {
        let volumes = running.upgrade().unwrap_or_else(|| Arc::new(Self::watch(cluster.clone())));
        *running = Arc::downgrade(&volumes);
        volumes
    }

    fn watch(cluster: Arc<dyn Cluster>) -> Self {
        let shared = Arc::<Shared>::default();
        let (writer, source) = (shared.clone(), cluster.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            let what = "watching volume attachments";
            let mut follower = Some(ListWatch::<Attachment>::start(source, Scope::All, what));
            loop {
                let seen = ListWatch::next(&mut follower).await;
                let mut view = writer.view();
                match seen {
                    WatchEvent::Listing => *view = View::default(),
                    WatchEvent::Put(attachment) => {
                        drop(view.by_name.insert(attachment.name.clone(), attachment))
                    }
                    WatchEvent::Removed(attachment) => drop(view.by_name.remove(&attachment.name)),
                    WatchEvent::Listed => view.listed = true,
                }
                writer.changed.notify_waiters();
            }
        });
        Self { cluster, shared, _task: task }
    }

    /// `staying` are the claims of the pods that remain on the node, whose volumes never detach.
    pub async fn detached(&self, node: &str, staying: &[Claim]) {
        let mut in_use = Vec::new();
        for claim in staying {
            in_use.extend(self.volume_of(claim).await);
        }
        let is_awaited = |attachment: &Attachment| {
            attachment.node == node && !in_use.contains(&attachment.volume)
        };
        let is_clear = |view: &View| view.listed && !view.by_name.values().any(is_awaited);
        loop {
            let changed = self.shared.changed.notified();
            if is_clear(&self.shared.view()) {
                return;
            }
            changed.await;
        }
    }

    async fn volume_of(&self, claim: &Claim) -> Option<String> {
        let mut backoff = Backoff::default();
        loop {
            match self.cluster.volume_of(claim).await {
                Ok(volume) => return volume,
                Err(error) if error.is_not_found() => return None,
                Err(_) => tokio::time::sleep(backoff.fail()).await,
            }
        }
    }
}
