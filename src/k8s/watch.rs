//! Lists and watches that outlive any outage.
//!
//! kube's own watcher puts no timeout on a list, waits up to 30 s between tries, and cannot start
//! from a version that another list gave.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use super::{ApiError, Change, Freshness, Page, Scope, Watchable};
use crate::model::Version;
use crate::util::outage::Dependency;
use crate::util::retry::Retry;
use crate::util::task::{Tasks, if_present};

/// Small, because a page is held whole while it is read, and a Node can be 10 KB.
pub const PAGE_SIZE: u32 = 200;
const BUFFERED: usize = 256;
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

/// How long a watch is given to reach the latest version, before a list is made after all.
const CATCH_UP: Duration = Duration::from_secs(6);

/// How often a watch is opened anew. Pings show a dead connection, but not a dead server behind a proxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    /// To hear soon that the server has nothing more to show.
    Briefly,
    /// A deadline depends on it.
    Often,
    /// A thousand nodes may hold such a watch for weeks.
    Seldom,
}

impl Renewal {
    pub(super) const OFTEN: Duration = Duration::from_secs(20);

    fn span(self) -> Duration {
        match self {
            Self::Briefly => Duration::from_secs(2),
            Self::Often => Self::OFTEN,
            Self::Seldom => Duration::from_secs(fastrand::u64(200..290)),
        }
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
    /// All that happened before [`ListWatch::catch_up`] has been shown. If nothing changes, a watch
    /// may never reach the latest version, and then that holds only if there are this many objects.
    CaughtUp(Option<usize>),
}

/// Keeps a view of one kind of object up to date until it is dropped.
pub struct ListWatch<T> {
    seen: mpsc::Receiver<WatchEvent<T>>,
    catch_up: Arc<Notify>,
    _task: Tasks,
}

impl<T: Send + 'static> ListWatch<T> {
    pub fn start(
        source: Arc<dyn Watchable<T>>,
        scope: Scope,
        renewal: Renewal,
        what: &'static str,
    ) -> Self {
        let ((sender, seen), catch_up) = (mpsc::channel(BUFFERED), Arc::new(Notify::new()));
        let asked = catch_up.clone();
        let task = Tasks::of(what, async move {
            let mut retry = Retry::new(source.outages(), what).of(Dependency::API);
            let watch = |version, renewal| {
                Watcher::start(source.clone(), scope.clone(), version, renewal, true, what)
            };
            let mut version = 0;
            loop {
                version = retry.until_ok(|| list(&*source, &scope, version, &sender)).await;
                let (mut watcher, mut goal, mut is_quiet) = (watch(version, renewal), None, false);
                loop {
                    let is_reached = |(latest, ..): &mut (Version, usize, Instant)| {
                        version >= *latest || is_quiet
                    };
                    if let Some((latest, count, _)) = goal.take_if(is_reached) {
                        let _ = sender
                            .send(WatchEvent::CaughtUp((version < latest).then_some(count)))
                            .await;
                        watcher = watch(version, renewal);
                    }
                    let change = tokio::select! {
                        biased;
                        () = asked.notified() => {
                            let one = || source.list(&scope, Freshness::Latest { limit: Some(1) });
                            let Page { version: latest, items, remaining, .. } = retry.until_ok(one).await;
                            if latest < version {
                                break;
                            }
                            goal = Some((latest, items.len() + remaining, Instant::now() + CATCH_UP));
                            is_quiet = false;
                            watcher = watch(version, Renewal::Briefly);
                            continue;
                        }
                        change = watcher.next() => change,
                        () = if_present(goal.map(|(.., time)| sleep_until(time))) => None,
                    };
                    let Some(change) = change else { break };
                    (version, is_quiet) = (change.version(), matches!(change, Change::Bookmark(_)));
                    let seen = match change {
                        Change::Put(object, _) => WatchEvent::Put(object),
                        Change::Removed(object, _) => WatchEvent::Removed(object),
                        Change::Bookmark(_) => continue,
                    };
                    let _ = sender.send(seen).await;
                }
            }
        });
        Self { seen, catch_up, _task: task }
    }

    /// Asks for proof that the view is current: [`WatchEvent::CaughtUp`], or failing that a list.
    pub fn catch_up(&self) {
        self.catch_up.notify_one();
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> WatchEvent<T> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    pub fn poll_next(&mut self, context: &mut Context) -> Poll<WatchEvent<T>> {
        std::task::ready!(self.seen.poll_recv(context)).map_or(Poll::Pending, Poll::Ready)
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
                    // A watch that ends in order has shown all that the server had.
                    let _ = sender.send(Change::Bookmark(version)).await;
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
