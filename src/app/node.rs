//! Runs node mode.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::shutdown::Shutdown;
use super::{Error, connect, may_watch_attachments, options};
use crate::config::Settings;
use crate::k8s::Cluster;
use crate::model::Node;
use crate::monitor::imds;
use crate::node_mode::NodeMode;
use crate::report::Reporter;
use crate::util::clock::{Clock, Saturating};
use crate::util::outage::{Dependency, Outage};
use crate::util::retry::Backoff;

pub async fn run(
    settings: &Settings,
    reporter: &Arc<Reporter>,
    shutdown: &mut Shutdown,
) -> Result<(), Error> {
    let monitor = imds::Monitor::new(options::imds(settings), Clock::System)?;
    let (sender, signals) = mpsc::channel(16);
    let start = async {
        let (api, cluster) = connect(settings, reporter).await?;
        let mut options =
            options::handler(settings, booted_at(settings.imds.uptime_file.as_deref()));
        options.may_watch_attachments = may_watch_attachments(&api, settings).await;
        let name = settings.node_name.clone();
        let node = own_node(&*cluster, &name).await;
        let mut mode =
            NodeMode::new(cluster, reporter.clone(), Clock::System, options, name, signals);
        node.into_iter().for_each(|node| mode.resume(node));
        Ok::<_, Error>(mode)
    };
    let mut mode = tokio::select! {
        mode = start => mode?,
        () = shutdown.requested() => return Ok(()),
    };
    reporter.started();
    reporter.lead();
    info!(
        node = settings.node_name,
        version = env!("CARGO_PKG_VERSION"),
        dry_run = settings.dry_run,
        "watching for interruptions"
    );
    tokio::spawn(monitor.run(sender));
    Ok(shutdown.drive(&mut mode).await?)
}

/// Waits out an outage, because the Node may hold a case to resume.
async fn own_node(cluster: &dyn Cluster, name: &str) -> Option<Node> {
    let (mut backoff, mut outage) =
        (Backoff::default(), Outage::new("reading the Node").of(Dependency::Api));
    loop {
        match cluster.get_node(name).await {
            Ok(node) => {
                outage.recovered();
                return Some(node);
            }
            Err(error) if error.is_not_found() => {
                warn!(node = name, "there is no such Node; check NODE_NAME");
                return None;
            }
            Err(error) => outage.failed(&error, Timestamp::now()),
        }
        tokio::time::sleep(backoff.fail()).await;
    }
}

/// A container's `/proc/uptime` is the machine's, so no host path is needed.
fn booted_at(uptime_file: Option<&Path>) -> Option<Timestamp> {
    let path = uptime_file.unwrap_or(Path::new("/proc/uptime"));
    let seconds = |text: String| {
        Duration::try_from_secs_f64(text.split_whitespace().next()?.parse().ok()?).ok()
    };
    let uptime = std::fs::read_to_string(path).ok().and_then(seconds);
    if uptime.is_none() {
        warn!(file = %path.display(), "cannot read the uptime, so a node that NTH cordoned for a reboot stays cordoned");
    }
    Some(Timestamp::now().minus(uptime?))
}
