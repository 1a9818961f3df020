//! Lists and watches that outlive any outage.
//!
//! kube's own watcher puts no timeout on a list, waits up to 30 s between tries, and cannot start
//! from a version that another list gave.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::{ApiError, Change, Freshness, Scope, Watchable};
use crate::model::Version;
use crate::util::outage::{Dependency, Outage};
use crate::util::retry::Backoff;

/// Small, because a page is held whole while it is read, and a Node can be 10 KB.
const PAGE_SIZE: u32 = 200;
const BUFFERED: usize = 256;
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

/// How often a watch is opened anew. Only then is a connection that died silently noticed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    /// A deadline depends on it.
    Often,
    /// A thousand nodes may hold such a watch for weeks.
    Seldom,
}

impl Renewal {
    fn span(self) -> Duration {
        Duration::from_secs(match self {
            Self::Often => 20,
            Self::Seldom => fastrand::u64(200..290),
        })
    }
}

#[derive(Debug)]
pub enum WatchEvent<T> {
    /// A list begins. Objects that it does not bring by [`WatchEvent::Listed`] are gone.
    Listing,
    Put(T),
    Removed(T),
    Listed,
}

/// Keeps a view of one kind of object up to date until it is dropped.
pub struct ListWatch<T> {
    seen: mpsc::Receiver<WatchEvent<T>>,
    _task: JoinSet<()>,
}

impl<T: Send + 'static> ListWatch<T> {
    pub fn start(source: Arc<dyn Watchable<T>>, scope: Scope, what: &'static str) -> Self {
        Self::renewed(Renewal::Often, source, scope, what)
    }

    pub fn renewed(
        renewal: Renewal,
        source: Arc<dyn Watchable<T>>,
        scope: Scope,
        what: &'static str,
    ) -> Self {
        let (sender, seen) = mpsc::channel(BUFFERED);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut retry = Retry::new(what);
            while !sender.is_closed() {
                let version = match list(&*source, &scope, &sender).await {
                    Ok(version) => version,
                    Err(error) => {
                        retry.after(&error).await;
                        continue;
                    }
                };
                retry.succeeded();
                let mut watcher =
                    Watcher::start(source.clone(), scope.clone(), version, renewal, what);
                while let Some(change) = watcher.next().await {
                    let seen = match change {
                        Change::Put(object, _) => WatchEvent::Put(object),
                        Change::Removed(object, _) => WatchEvent::Removed(object),
                        Change::Bookmark(_) => continue,
                    };
                    let _ = sender.send(seen).await;
                }
            }
        });
        Self { seen, _task: task }
    }

    /// Waits for ever on a follower that is not running. Safe to cancel.
    pub async fn next(follower: &mut Option<Self>) -> WatchEvent<T> {
        if let Some(follower) = follower
            && let Some(seen) = follower.seen.recv().await
        {
            return seen;
        }
        std::future::pending().await
    }
}

async fn list<T>(
    source: &dyn Watchable<T>,
    scope: &Scope,
    sender: &mpsc::Sender<WatchEvent<T>>,
) -> Result<Version, ApiError> {
    let mut page = source.list(scope, Freshness::Latest { limit: Some(PAGE_SIZE) }).await?;
    let _ = sender.send(WatchEvent::Listing).await;
    loop {
        for object in page.items {
            let _ = sender.send(WatchEvent::Put(object)).await;
        }
        let Some(token) = page.next else {
            let _ = sender.send(WatchEvent::Listed).await;
            return Ok(page.version);
        };
        page = source.list(scope, Freshness::Continued { limit: PAGE_SIZE, token }).await?;
    }
}

/// Every change after a version, across as many connections as it takes, until it is dropped.
pub struct Watcher<T> {
    changes: mpsc::Receiver<Change<T>>,
    _task: JoinSet<()>,
}

impl<T: Send + 'static> Watcher<T> {
    pub fn start(
        source: Arc<dyn Watchable<T>>,
        scope: Scope,
        mut version: Version,
        renewal: Renewal,
        what: &'static str,
    ) -> Self {
        let (sender, changes) = mpsc::channel(BUFFERED);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut retry = Retry::new(what);
            loop {
                let earliest_next = Instant::now() + SHORTEST_WATCH;
                let watch = async {
                    let mut changes = source.watch(&scope, version, renewal.span()).await?;
                    retry.succeeded();
                    while let Some(change) = changes.next().await {
                        let change = change?;
                        version = change.version();
                        let _ = sender.send(change).await;
                    }
                    Ok::<_, ApiError>(())
                };
                match watch.await {
                    // Too old, or too new for a restored etcd, or stuck on one unreadable event.
                    Err(error)
                        if matches!(error.code(), Some(410 | 504))
                            || matches!(error, ApiError::Unreadable(_)) =>
                    {
                        return sleep_until(earliest_next).await;
                    }
                    Err(error) => retry.after(&error).await,
                    Ok(()) => {}
                }
                sleep_until(earliest_next).await;
            }
        });
        Self { changes, _task: task }
    }

    /// `None` means that changes were lost, and the caller must list again. Safe to cancel.
    pub async fn next(&mut self) -> Option<Change<T>> {
        self.changes.recv().await
    }
}

struct Retry {
    backoff: Backoff,
    outage: Outage,
}

impl Retry {
    fn new(what: &'static str) -> Self {
        Self { backoff: Backoff::default(), outage: Outage::new(what).of(Dependency::Api) }
    }

    async fn after(&mut self, error: &ApiError) {
        self.outage.failed(error, Timestamp::now());
        sleep(self.backoff.fail()).await;
    }

    fn succeeded(&mut self) {
        self.backoff.reset();
        self.outage.recovered();
    }
}
