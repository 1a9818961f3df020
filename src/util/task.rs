//! Every task is started here, so that one which dies ends the process and never looks quiet.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

static DEATH: LazyLock<watch::Sender<Option<Died>>> = LazyLock::new(watch::Sender::default);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the task that was {0} has died, which is a bug in Lifeboat")]
pub struct Died(&'static str);

/// Waits until any task of this process has died.
pub async fn died() -> Died {
    match DEATH.subscribe().wait_for(Option::is_some).await.map(|death| *death) {
        Ok(Some(death)) => death,
        _ => pending().await,
    }
}

/// `what` names the activity, as in "watching pods".
pub async fn supervise<T>(what: &'static str, task: impl Future<Output = T>) -> T {
    if let Ok(output) = AssertUnwindSafe(task).catch_unwind().await {
        return output;
    }
    DEATH.send_modify(|death| _ = death.get_or_insert(Died(what)));
    pending().await
}

/// For a task that lasts as long as the process, or is aborted by hand.
pub fn spawn(what: &'static str, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    tokio::spawn(supervise(what, task)).abort_handle()
}

/// For a task that must not wait for the others, however busy they are.
pub fn spawn_on_thread(
    what: &'static str,
    task: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new().spawn(move || runtime.block_on(supervise(what, task))).map(drop)
}

/// Tasks that are aborted when this is dropped.
pub struct Tasks<T = ()>(JoinSet<T>);

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: Send + 'static> Tasks<T> {
    pub fn of(what: &'static str, task: impl Future<Output = T> + Send + 'static) -> Self {
        let mut tasks = Self::default();
        tasks.spawn(what, task);
        tasks
    }

    pub fn spawn(
        &mut self,
        what: &'static str,
        task: impl Future<Output = T> + Send + 'static,
    ) -> AbortHandle {
        self.0.spawn(supervise(what, task))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The output of the next to finish, or never. Safe to cancel.
    pub async fn next(&mut self) -> T {
        while let Some(ended) = self.0.join_next().await {
            if let Ok(output) = ended {
                return output;
            }
        }
        pending().await
    }

    pub async fn finish(&mut self) {
        while self.0.join_next().await.is_some() {}
    }
}

/// The work of a part that may be absent, which then never has any.
pub async fn if_present<F: Future>(work: Option<F>) -> F::Output {
    match work {
        Some(work) => work.await,
        None => pending().await,
    }
}
