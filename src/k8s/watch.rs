//! Lists and watches that outlive any outage.
//!
//! kube's own watcher puts no timeout on a list, waits up to 30 s between tries, and cannot start
//! from a version that another list gave.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::{ApiError, Change, Freshness, Scope, Watchable};
use crate::model::Version;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;
use crate::util::task::{Tasks, if_present};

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
    /// A list is about to be asked for. Objects that it does not bring by [`WatchEvent::Listed`] are gone.
    Listing,
    /// Versions have gone back, as when etcd is restored.
    Rewound,
    Put(T),
    Removed(T),
    Listed,
}

/// Keeps a view of one kind of object up to date until it is dropped.
pub struct ListWatch<T> {
    seen: mpsc::Receiver<WatchEvent<T>>,
    _task: Tasks,
}

impl<T: Send + 'static> ListWatch<T> {
    pub fn start(
        source: Arc<dyn Watchable<T>>,
        scope: Scope,
        renewal: Renewal,
        what: &'static str,
    ) -> Self {
        let (sender, seen) = mpsc::channel(BUFFERED);
        let task = Tasks::of(what, async move {
            let mut retry = Retry::new(source.outages(), what).of(Dependency::API);
            let mut version = 0;
            loop {
                version = retry.until_ok(|| list(&*source, &scope, version, &sender)).await;
                let mut watcher =
                    Watcher::start(source.clone(), scope.clone(), version, renewal, true, what);
                while let Some(change) = watcher.next().await {
                    version = change.version();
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

    /// Safe to cancel.
    pub async fn next(&mut self) -> WatchEvent<T> {
        if_present(self.seen.recv().await.map(std::future::ready)).await
    }
}

async fn list<T>(
    source: &dyn Watchable<T>,
    scope: &Scope,
    known: Version,
    sender: &mpsc::Sender<WatchEvent<T>>,
) -> Result<Version, ApiError> {
    let _ = sender.send(WatchEvent::Listing).await;
    let mut page = source.list(scope, Freshness::Latest { limit: Some(PAGE_SIZE) }).await?;
    if page.version < known {
        let _ = sender.send(WatchEvent::Rewound).await;
    }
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
    _task: Tasks,
}

impl<T: Send + 'static> Watcher<T> {
    /// An API server takes a watch from a version that it has not reached, and says nothing. So
    /// after a failure, one that `checks_version` first asks for the latest. For pods that is too dear.
    pub fn start(
        source: Arc<dyn Watchable<T>>,
        scope: Scope,
        mut version: Version,
        renewal: Renewal,
        checks_version: bool,
        what: &'static str,
    ) -> Self {
        let (sender, changes) = mpsc::channel(BUFFERED);
        let task = Tasks::of(what, async move {
            let mut retry = Retry::new(source.outages(), what).of(Dependency::API);
            loop {
                let earliest_next = Instant::now() + SHORTEST_WATCH;
                let watch = async {
                    if checks_version && retry.is_failing() {
                        let latest = source.list(&scope, Freshness::Latest { limit: Some(1) });
                        if latest.await?.version < version {
                            return Ok(false);
                        }
                    }
                    let mut changes = source.watch(&scope, version, renewal.span()).await?;
                    retry.succeeded();
                    while let Some(change) = changes.next().await {
                        let change = change?;
                        version = change.version();
                        let _ = sender.send(change).await;
                    }
                    Ok::<_, ApiError>(true)
                };
                match watch.await {
                    Ok(false) => return,
                    // Too old, or too new, or stuck on one unreadable event.
                    Err(error)
                        if matches!(error.code(), Some(410 | 504))
                            || matches!(error, ApiError::Unreadable(_)) =>
                    {
                        return sleep_until(earliest_next).await;
                    }
                    Err(error) => sleep(retry.failed(&error)).await,
                    Ok(true) => {}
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
