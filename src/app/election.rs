//! Runs the handler as one of several replicas.

use tracing::{info, warn};

use super::shutdown::Shutdown;
use crate::handler::{Handler, Setup};
use crate::k8s::{Election, Role};
use crate::report::Reporter;
use crate::util::task::Tasks;

/// On SIGTERM a leader hands over at once, since its successor resumes from the Nodes' records.
pub async fn take_turns(
    mut election: Election,
    setup: Setup,
    reporter: &Reporter,
    shutdown: &mut Shutdown,
) {
    // An API outage costs the Lease, and nobody else can take it. Hooks must not expire meanwhile.
    let mut heartbeats = None::<Tasks>;
    loop {
        let role = tokio::select! {
            role = election.next() => role,
            () = shutdown.requested() => return,
        };
        match role {
            Role::Leading => info!("leading"),
            Role::StandingBy(leader) => {
                info!(leader, "standing by");
                heartbeats = None;
                continue;
            }
            Role::Lost(_) => continue,
        }
        super::clock::check(&setup).await;
        drop(heartbeats);
        reporter.lead();
        let mut handler = Handler::new(setup.clone());
        let loss = tokio::select! {
            biased;
            Role::Lost(loss) = election.next() => Some(loss),
            () = shutdown.requested() => None,
            never = handler.run() => never,
        };
        let Some(loss) = loss else {
            info!("asked to stop; handing over");
            drop(handler.stand_down().await);
            return election.resign().await;
        };
        warn!(why = %loss, "no longer leading");
        reporter.stand_down();
        heartbeats = Some(handler.stand_down().await);
    }
}
