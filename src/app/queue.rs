//! Runs queue mode, alone or as one of several replicas.

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::{info, warn};

use super::shutdown::Shutdown;
use super::{Error, connect, may_watch_attachments, options};
use crate::aws;
use crate::config::Settings;
use crate::fleet::{Edges, Fleet, Options};
use crate::handler::Driver;
use crate::k8s::Elector;
use crate::report::Reporter;
use crate::util::clock::Clock;

pub async fn run(
    settings: &Settings,
    reporter: &Arc<Reporter>,
    shutdown: &mut Shutdown,
) -> Result<(), Error> {
    let start = async {
        Ok::<_, Error>((
            aws::connect(options::aws(settings)).await?,
            connect(settings, reporter).await?,
        ))
    };
    let (aws, (api, cluster)) = tokio::select! {
        started = start => started?,
        () = shutdown.requested() => return Ok(()),
    };
    info!(
        version = env!("CARGO_PKG_VERSION"),
        region = aws.region,
        dry_run = settings.dry_run,
        "starting in queue mode"
    );
    reporter.started();
    let mut options = options::fleet(settings, aws.region);
    options.handler.may_watch_attachments = may_watch_attachments(&api, settings).await;
    let edges = Edges {
        cluster,
        compute: aws.compute,
        queue: aws.queue,
        listener: reporter.clone(),
        clock: Clock::System,
    };
    if let (Some((namespace, name)), Some(identity)) =
        (options::lease(settings), settings.pod_name.clone())
    {
        return take_turns(
            Elector::new(api, namespace, name, identity),
            edges,
            options,
            reporter,
            shutdown,
        )
        .await;
    }
    reporter.lead();
    let mut fleet = Fleet::new(edges, options);
    shutdown.drive(&mut fleet).await?;
    fleet.stand_down().await;
    Ok(())
}

/// On SIGTERM a leader hands over at once, since its successor resumes from the Nodes' records.
async fn take_turns(
    mut elector: Elector,
    edges: Edges,
    options: Options,
    reporter: &Reporter,
    shutdown: &mut Shutdown,
) -> Result<(), Error> {
    // An API outage costs the Lease, and nobody else can take it. Hooks must not expire meanwhile.
    let mut heartbeats = JoinSet::new();
    loop {
        let mut leader = String::new();
        let standing_by = |holder: &str| {
            heartbeats.abort_all();
            if leader != holder {
                info!(leader = holder, "standing by");
                holder.clone_into(&mut leader);
            }
        };
        tokio::select! {
            () = elector.acquire(standing_by) => info!("leading"),
            () = shutdown.requested() => return Ok(()),
        }
        heartbeats.abort_all();
        reporter.lead();
        let mut fleet = Fleet::new(edges.clone(), options.clone());
        let loss = tokio::select! {
            biased;
            loss = elector.hold() => Some(loss),
            () = shutdown.requested() => None,
            stopped = fleet.run() => return Err(stopped.into()),
        };
        let Some(loss) = loss else {
            info!("asked to stop; handing over");
            drop(fleet.stand_down().await);
            elector.release().await;
            return Ok(());
        };
        warn!(why = %loss, "no longer leading");
        reporter.stand_down();
        heartbeats = fleet.stand_down().await;
    }
}
