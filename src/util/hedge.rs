//! Waiting for a reply that is late. Its server may be slow or its connection dead, and nothing
//! shows which, so the request stays open while a copy goes out on a new connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::retry::Retry;

/// The first, for a slow server; the second, in case the first connection is dead too; and the
/// latest, to notice a recovery.
const MOST_OPEN: usize = 3;

/// Copies of one request that are under way.
pub struct Attempts<F>(Vec<Pin<Box<F>>>);

impl<F> Default for Attempts<F> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, E, F: Future<Output = Result<T, E>>> Attempts<F> {
    pub fn push(&mut self, attempt: F) {
        self.0.truncate(MOST_OPEN - 1);
        self.0.push(Box::pin(attempt));
    }

    /// The outcome of the next to end, or never. Safe to cancel.
    pub async fn next(&mut self) -> Result<T, E> {
        poll_fn(|context| {
            for index in 0..self.0.len() {
                if let Poll::Ready(outcome) = self.0[index].as_mut().poll(context) {
                    self.0.remove(index);
                    return Poll::Ready(outcome);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// The first success, or the last failure. Safe to cancel.
    pub async fn outcome(&mut self) -> Result<T, E> {
        loop {
            let outcome = self.next().await;
            if outcome.is_ok() || self.0.is_empty() {
                return outcome;
            }
        }
    }
}

/// An HTTP client that is replaced, with all its idle connections, when one of them is silent.
pub struct Pool<C> {
    current: Mutex<Arc<C>>,
    make: Box<dyn Fn() -> Option<C> + Send + Sync>,
}

impl<C> Pool<C> {
    pub fn new(first: C, make: impl Fn() -> Option<C> + Send + Sync + 'static) -> Self {
        Self { current: Mutex::new(Arc::new(first)), make: Box::new(make) }
    }

    pub fn client(&self) -> Arc<C> {
        self.current.lock().clone()
    }

    /// Requests that are under way keep their connections.
    pub fn reconnect(&self) {
        if let Some(client) = (self.make)() {
            *self.current.lock() = Arc::new(client);
        }
    }

    /// Sends another copy after each `gap` with no reply. The caller sets the time limit.
    pub async fn hedge<T, E, F>(&self, gap: Duration, send: impl Fn(Arc<C>) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut attempts = Attempts::default();
        loop {
            let client = self.client();
            attempts.push(send(client.clone()));
            if let Ok(outcome) = timeout(gap, attempts.outcome()).await {
                return outcome;
            }
            if Arc::ptr_eq(&client, &self.client()) {
                self.reconnect();
            }
        }
    }
}

/// Reports a failure if `service` has not answered `after` so long, and goes on waiting.
pub async fn report_if_late<T>(
    retry: &mut Retry,
    service: &str,
    after: Duration,
    call: impl Future<Output = T>,
) -> T {
    let mut call = pin!(call);
    if let Ok(answer) = timeout(after, &mut call).await {
        return answer;
    }
    retry.failed(&unanswered(service, after));
    call.await
}

pub fn unanswered(service: &str, after: Duration) -> String {
    format!("{service} did not answer within {after:?}")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_first_answer_wins_and_each_copy_has_a_new_client() {
        const NEVER: (u64, bool) = (1000, true);
        // For each client, the seconds that it takes and whether it succeeds.
        for (clients, winner, seconds) in [
            (&[(1, false)][..], Err(0), 1),
            (&[(20, true); 5], Ok(0), 20),
            (&[NEVER, (1, true)], Ok(1), 6),
            (&[(8, true), (0, false)], Ok(0), 8),
            (&[NEVER, (12, true), NEVER, NEVER], Ok(1), 17),
            (&[NEVER, NEVER, NEVER, NEVER, (0, true)], Ok(4), 20),
        ] {
            let (made, start) = (AtomicUsize::new(1), Instant::now());
            let pool = Pool::new(0, move || Some(made.fetch_add(1, Ordering::Relaxed)));
            let send = async |client: Arc<usize>| {
                let (seconds, succeeds) = clients[*client];
                sleep(Duration::from_secs(seconds)).await;
                if succeeds { Ok(*client) } else { Err(*client) }
            };
            let outcome = pool.hedge(Duration::from_secs(5), send).await;
            assert_eq!((outcome, start.elapsed().as_secs()), (winner, seconds), "{clients:?}");
        }
    }
}
