//! The first signal lets work in flight finish, and the second does not wait.

use std::time::Duration;

use tracing::{info, warn};

use crate::handler::Handler;
use crate::util::interrupt::Interrupt;

pub struct Shutdown {
    interrupt: Interrupt,
    grace: Duration,
}

impl Shutdown {
    pub fn listen(grace: Duration) -> Result<Self, String> {
        Ok(Self { interrupt: Interrupt::listen()?, grace })
    }

    pub async fn requested(&mut self) {
        self.interrupt.received().await;
    }

    /// Keeps the handler going until the process should exit.
    pub async fn drive(&mut self, handler: &mut Handler) {
        tokio::select! {
            biased;
            () = self.requested() => {}
            never = handler.run() => never,
        }
        let grace = self.grace;
        if handler.is_working() {
            info!(seconds = grace.as_secs(), "asked to stop; letting the drain go on first");
        }
        tokio::select! {
            biased;
            () = tokio::time::sleep(grace) => {}
            () = self.requested() => {}
            () = async { while handler.is_working() { handler.turn().await } } => {}
        }
        if handler.is_working() {
            warn!("stopping mid-drain; the next start resumes it from the Node's record");
        } else {
            info!("stopping");
        }
    }
}
