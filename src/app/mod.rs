//! Wires the parts together and runs them until asked to stop.

mod node;
pub mod options;
mod queue;
mod shutdown;

use std::sync::Arc;

use shutdown::Shutdown;
use tracing::warn;

use crate::config::Settings;
use crate::handler::Stopped;
use crate::k8s::access::{AccessError, Permission};
use crate::k8s::{Api, Cluster, ConnectError, DryRun};
use crate::monitor::imds;
use crate::report::Reporter;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Aws(#[from] crate::aws::SetupError),
    #[error("cannot listen for signals: {0}")]
    Signals(std::io::Error),
    #[error("cannot start the metrics and probe servers: {0}")]
    Monitoring(std::io::Error),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Imds(#[from] imds::SetupError),
    #[error(transparent)]
    Report(#[from] crate::report::SetupError),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

pub async fn run(settings: Settings) -> Result<(), Error> {
    let mut shutdown = Shutdown::listen(settings.shutdown_grace_period).map_err(Error::Signals)?;
    let reporter = Reporter::new(&settings)?;
    crate::report::serve(&reporter, &settings).map_err(Error::Monitoring)?;
    let outcome = if settings.queue.enabled {
        queue::run(&settings, &reporter, &mut shutdown).await
    } else {
        node::run(&settings, &reporter, &mut shutdown).await
    };
    tokio::select! {
        () = reporter.flush() => {}
        () = shutdown.requested() => {}
    }
    outcome
}

/// The API server, and the view of it through which all work goes.
async fn connect(
    settings: &Settings,
    reporter: &Reporter,
) -> Result<(Api, Arc<dyn Cluster>), Error> {
    let api =
        Api::connect(settings.kubernetes.host.as_deref().zip(settings.kubernetes.port)).await?;
    api.require(options::needs(settings).permissions()).await?;
    reporter.connected(&api);
    let real = Arc::new(api.clone());
    Ok((api, if settings.dry_run { Arc::new(DryRun::new(real)) } else { real }))
}

/// The out-of-service taint works without this right, from the Node's status alone.
async fn may_watch_attachments(api: &Api, settings: &Settings) -> bool {
    for verb in ["list", "watch"].into_iter().filter(|_| settings.marks.out_of_service_taint) {
        let (group, resource) = ("storage.k8s.io", "volumeattachments");
        let permission = Permission { verb, group, resource, namespace: None, name: None };
        if api.is_allowed(&permission).await == Ok(false) {
            warn!(%permission, "not allowed, so only the Node's status says when volumes detach");
            return false;
        }
    }
    true
}
