//! Calls that run side by side, as many as a [`RequestLimit`] allows.

use super::ApiError;
use crate::util::clock::Clock;
use crate::util::request_limit::{Answer, RequestLimit, Ticket};
use crate::util::retry::Failure;
use crate::util::task::Tasks;

/// Each call has a `C` that says what it was for, and gives a `T`.
pub struct InFlight<C, T> {
    clock: Clock,
    limit: RequestLimit,
    calls: Tasks<(Ticket, C, Result<T, ApiError>)>,
}

impl<C: Send + 'static, T: Send + 'static> InFlight<C, T> {
    pub fn new(limit: RequestLimit, clock: Clock) -> Self {
        Self { clock, limit, calls: Tasks::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.len() == 0
    }

    pub fn has_room(&mut self) -> bool {
        self.limit.has_room(self.clock.now())
    }

    pub fn spawn(
        &mut self,
        what: &'static str,
        context: C,
        call: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) {
        let ticket = self.limit.send(self.clock.now());
        self.calls.spawn(what, async move { (ticket, context, call.await) });
    }

    /// The next answer, or nothing if more calls `wait` and time has made room. Safe to cancel.
    pub async fn next(&mut self, wait: bool) -> Option<(C, Result<T, ApiError>)> {
        let (ticket, context, result) = tokio::select! {
            biased;
            answered = self.calls.next() => answered,
            () = self.clock.sleep_until(self.limit.next_room().filter(|_| wait)) => return None,
        };
        let answer = match &result {
            Err(error) if error.is_overload() => Answer::Overloaded(error.retry_after()),
            Err(error) if error.code().is_none_or(|code| code >= 500) => Answer::Failed,
            _ => Answer::Served,
        };
        self.limit.answered(ticket, answer, self.clock.now());
        Some((context, result))
    }
}
