//! Ctrl-C and SIGTERM, kept until they are asked for.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupt([Signal; 2]);

impl Interrupt {
    pub fn listen() -> Result<Self, String> {
        let on = |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
        Ok(Self([on(SignalKind::interrupt())?, on(SignalKind::terminate())?]))
    }

    /// Safe to cancel.
    pub async fn received(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
