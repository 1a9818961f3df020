//! A queue in memory that hides, redelivers and refuses as SQS does.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use crate::aws::{AwsError, MAX_BATCH, Message, Queue, Rejection};
use crate::util::clock::at;

const LATENCY: Duration = Duration::from_millis(10);

pub struct Stored {
    pub message: Message,
    pub visible: Instant,
}

#[derive(Default)]
pub struct State {
    /// All its messages are then in one group.
    pub is_fifo: bool,
    pub stored: Vec<Stored>,
    /// Each call's name and the size of its batch.
    pub calls: Vec<(&'static str, usize)>,
    pub refusals: Vec<(&'static str, AwsError)>,
    /// So many entries fail through no fault of the sender.
    pub entry_faults: usize,
    pub is_hung: bool,
    /// For the answer to the next receive, after it has taken its messages.
    pub delay: Duration,
}

#[derive(Default)]
pub struct FakeQueue(Mutex<State>);

impl FakeQueue {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn send(&self, id: &str, body: &str) {
        let (id, body, receipt) = (id.into(), body.into(), String::new());
        let message = Message { id, receipt, body, receives: 0, sent: Some(at(-7)) };
        self.state().stored.push(Stored { message, visible: Instant::now() });
    }

    pub fn batches(&self, name: &str) -> Vec<usize> {
        self.state().calls.iter().filter(|call| call.0 == name).map(|call| call.1).collect()
    }

    async fn call(&self, name: &'static str, size: usize) -> Result<(), AwsError> {
        self.state().calls.push((name, size));
        sleep(LATENCY).await;
        if self.state().is_hung {
            std::future::pending::<()>().await;
        }
        let refusal = self.state().refusals.iter().find(|refusal| refusal.0 == name).cloned();
        refusal.map_or(Ok(()), |refusal| Err(refusal.1))
    }

    fn take(&self, hide: Duration) -> Vec<Message> {
        let (mut state, now) = (self.state(), Instant::now());
        if state.is_fifo && state.stored.iter().any(|stored| stored.visible > now) {
            return Vec::new();
        }
        let deliver = |Stored { message, visible }: &mut Stored| {
            *visible = now + hide;
            message.receives += 1;
            message.receipt = format!("{}#{}", message.id, message.receives);
            message.clone()
        };
        let visible = state.stored.iter_mut().filter(|stored| stored.visible <= now);
        visible.take(MAX_BATCH).map(deliver).collect()
    }

    /// A stale receipt succeeds and changes nothing.
    fn each(&self, receipts: &[String], act: impl Fn(&mut Vec<Stored>, usize)) -> Vec<Rejection> {
        assert!((1..=MAX_BATCH).contains(&receipts.len()));
        let (mut state, mut rejections) = (self.state(), Vec::new());
        for (index, receipt) in receipts.iter().enumerate() {
            let place = state.stored.iter().position(|stored| stored.message.receipt == *receipt);
            if state.entry_faults > 0 {
                state.entry_faults -= 1;
                let error = AwsError::Failed("InternalError".into());
                rejections.push(Rejection { index, error, is_final: false });
            } else if let Some(place) = place {
                act(&mut state.stored, place);
            }
        }
        rejections
    }
}

#[async_trait]
impl Queue for FakeQueue {
    fn is_fifo(&self) -> bool {
        self.state().is_fifo
    }

    async fn receive(&self, wait: Duration, hide: Duration) -> Result<Vec<Message>, AwsError> {
        let end = Instant::now() + wait;
        let delay = std::mem::take(&mut self.state().delay);
        self.call("receive", 0).await?;
        loop {
            let messages = self.take(hide);
            if !messages.is_empty() || Instant::now() >= end {
                sleep(delay).await;
                return Ok(messages);
            }
            sleep(LATENCY).await;
        }
    }

    fn reconnect(&self) {
        self.state().calls.push(("reconnect", 0));
    }

    async fn delete(&self, receipts: &[String]) -> Result<Vec<Rejection>, AwsError> {
        self.call("delete", receipts.len()).await?;
        Ok(self.each(receipts, |stored, place| drop(stored.remove(place))))
    }

    async fn hide(&self, receipts: &[String], span: Duration) -> Result<Vec<Rejection>, AwsError> {
        self.call("hide", receipts.len()).await?;
        Ok(self.each(receipts, |stored, place| stored[place].visible = Instant::now() + span))
    }
}
