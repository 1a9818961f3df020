//! Compares the machine's clock with AWS's before a handler resumes cases and judges their deadlines.

use std::time::Duration;

use crate::handler::{NodeScope, Setup};

/// A warning may be waiting.
const LIMIT: Duration = Duration::from_secs(1);

/// Any reply has a date, even a refusal. EC2 is asked, because a poll would take messages.
pub async fn check(setup: &Setup) {
    // With no case to resume, the monitor's own first requests come soon enough.
    if matches!(&setup.scope, NodeScope::Own { node, .. } if node.iter().all(|it| it.record.is_none()))
    {
        return;
    }
    let ask = async || {
        if let Some((compute, _)) = &setup.intake {
            let _ = compute.describe(&[crate::aws::NO_INSTANCE.into()]).await;
        }
        for monitor in &setup.monitors {
            monitor.ask_the_time(setup.process.clock).await;
        }
    };
    let compare = async {
        ask().await;
        if setup.process.clock.is_in_doubt() {
            ask().await;
        }
    };
    let _ = tokio::time::timeout(LIMIT, compare).await;
}
