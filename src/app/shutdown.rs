//! The first signal lets work in flight finish, and the second does not wait.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{info, warn};

use crate::handler::Handler;

pub struct Shutdown {
    terminate: Signal,
    interrupt: Signal,
    grace: Duration,
}

impl Shutdown {
    pub fn listen(grace: Duration) -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            grace,
        })
    }

    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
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
