//! Paces the calls to Auto Scaling, whose rate limit the whole account shares.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use crate::aws::AwsError;

/// Calls of one sort that are sent together. One that is slow stops counting.
const MAX_PROMPT: usize = 8;
const PROMPT: Duration = Duration::from_millis(500);
/// Slow ones included.
const MAX_OPEN: usize = 128;

/// Between calls, once AWS has throttled one.
const FIRST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Describe,
    Complete,
    /// Yields to the others, since each completion ends a hook's heartbeats.
    Heartbeat,
}

/// Doubles when AWS throttles, and shrinks with each call that it accepts.
#[derive(Default)]
struct Gap {
    span: Duration,
    widened: Option<Instant>,
}

impl Gap {
    fn throttled(&mut self, sent: Instant, now: Instant) {
        // Calls that went out together are one lesson.
        if Some(sent) >= self.widened {
            *self =
                Self { span: (self.span * 2).clamp(FIRST_GAP, LONGEST_GAP), widened: Some(now) };
        }
    }

    fn accepted(&mut self) {
        self.span = if self.span < FIRST_GAP / 10 { Duration::ZERO } else { self.span * 9 / 10 };
    }
}

pub struct Pace {
    gap: parking_lot::Mutex<Gap>,
    /// When the last call went. Calls wait for it in order.
    turn: Mutex<Instant>,
    /// Lets only one heartbeat at a time into that line.
    side_door: Mutex<()>,
    /// By sort.
    prompt: [Semaphore; 3],
    open: [Semaphore; 3],
}

impl Pace {
    pub fn new() -> Self {
        let slots = |count| [(); 3].map(|()| Semaphore::new(count));
        Self {
            gap: Default::default(),
            turn: Mutex::new(Instant::now()),
            side_door: Mutex::default(),
            prompt: slots(MAX_PROMPT),
            open: slots(MAX_OPEN),
        }
    }

    /// Makes the call in its turn, or out of turn once it is `pressing`.
    pub async fn make<T>(
        &self,
        sort: Sort,
        pressing: impl Future<Output = ()>,
        call: impl Future<Output = Result<T, AwsError>>,
    ) -> Result<T, AwsError> {
        let in_turn = async {
            let slot = self.prompt[sort as usize].acquire().await;
            self.wait_for_turn(sort).await;
            slot.ok()
        };
        let prompt = tokio::select! {
            biased;
            slot = in_turn => slot,
            () = pressing => None,
        };
        let _open = self.open[sort as usize].acquire().await;
        let (sent, mut call) = (Instant::now(), pin!(call));
        let early = timeout(PROMPT, &mut call).await;
        drop(prompt);
        let answer = match early {
            Ok(answer) => answer,
            Err(_) => call.await,
        };
        match answer {
            Err(AwsError::Throttled(_)) => self.gap.lock().throttled(sent, Instant::now()),
            Err(AwsError::Failed(_)) => {}
            _ => self.gap.lock().accepted(),
        }
        answer
    }

    async fn wait_for_turn(&self, sort: Sort) {
        let _door = if sort == Sort::Heartbeat { Some(self.side_door.lock().await) } else { None };
        let mut last = self.turn.lock().await;
        let due = *last + self.gap.lock().span;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        *last = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::future::{join, join_all};
    use tokio::time::sleep;

    use super::*;

    /// Makes a call that is pressing after so many milliseconds, and says when it went.
    async fn went(pace: &Pace, sort: Sort, pressing: u64) -> Instant {
        let pressing = sleep(Duration::from_millis(pressing));
        pace.make(sort, pressing, async { Ok(Instant::now()) }).await.unwrap()
    }

    async fn throttled() -> Pace {
        let pace = Pace::new();
        for _ in 0..6 {
            let refusal = async { Err::<(), _>(AwsError::Throttled(String::new())) };
            pace.make(Sort::Complete, pending(), refusal).await.unwrap_err();
        }
        pace
    }

    #[tokio::test(start_paused = true)]
    async fn throttling_slows_the_calls_and_completions_go_first_until_it_passes() {
        let (pace, start) = (throttled().await, Instant::now());
        let five = |sort| join_all([(); 5].map(|()| went(&pace, sort, 60_000)));
        let (heartbeats, completions) = join(five(Sort::Heartbeat), five(Sort::Complete)).await;
        assert!(completions[4] < heartbeats[1] && heartbeats[4] > start + 5 * LONGEST_GAP);
        for _ in 0..10 {
            five(Sort::Complete).await;
        }
        assert_eq!(five(Sort::Heartbeat).await, [Instant::now(); 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_heartbeat_that_is_pressing_goes_out_of_turn() {
        let (pace, start) = (throttled().await, Instant::now());
        let completions = join_all([(); 20].map(|()| went(&pace, Sort::Complete, 60_000)));
        let (_, heartbeat) = join(completions, went(&pace, Sort::Heartbeat, 300)).await;
        assert_eq!(heartbeat - start, Duration::from_millis(300));
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_hang_soon_make_way() {
        let (pace, start) = (Pace::new(), Instant::now());
        let hang = |_| pace.make::<()>(Sort::Complete, pending(), pending());
        tokio::select! {
            biased;
            _ = join_all((0..2 * MAX_PROMPT).map(hang)) => unreachable!(),
            sent = went(&pace, Sort::Complete, 60_000) => assert_eq!(sent - start, 2 * PROMPT),
        }
    }
}
