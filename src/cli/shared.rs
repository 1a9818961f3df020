//! What the commands have in common.

use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::config::{Config, KubeConfigOptions, Kubeconfig};

use crate::config::{self, Environment, Loaded, Request};
use crate::k8s::{Api, ConnectError, without_secrets};
use crate::util::outage::Outages;
use crate::util::task;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// Finds the credentials. Nothing is sent yet.
    pub async fn connect(&self) -> Result<Api, String> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let unusable = |error: kube::config::KubeconfigError| {
            let why = format!("the kubeconfig is unusable: {}", without_secrets(&error));
            ConnectError::Client(why).to_string()
        };
        let api = if self.kubeconfig.is_none() && self.context.is_none() {
            Api::connect(None, Outages::default()).await
        } else {
            let file =
                self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
            let config = Config::from_custom_kubeconfig(file.map_err(unusable)?, &options).await;
            Api::new(config.map_err(unusable)?, Outages::default())
        };
        api.map_err(|error| error.to_string())
    }
}

/// The values of `--output`.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
pub enum Output {
    #[default]
    Text,
    Json,
}

/// Reads a flag as the settings read a duration.
pub fn duration(text: &str) -> Result<Duration, String> {
    config::duration(text).map_err(|problem| problem.message)
}

/// Reads `--deadline`.
pub fn deadline(text: &str) -> Result<Duration, String> {
    let deadline = duration(text)?;
    if deadline.as_secs() == 0 { Err("must be at least 1s".into()) } else { Ok(deadline) }
}

/// Runs `work` on a runtime of one thread, with TLS ready for use, unless a task dies first.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T, String> {
    // This fails only if a provider is already installed, which serves as well.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot start the runtime: {error}"))?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            output = work => Ok(output),
            death = task::died() => Err(death.to_string()),
        }
    });
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    outcome
}

/// Reads the flags of `run`, with this process's variables and the file that either names.
pub fn load(flags: &[String]) -> Result<Request, config::Error> {
    // Lossy, because `std::env::vars` panics if any variable, even another program's, is not UTF-8.
    let environment: Environment = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .collect();
    config::load(flags, &environment, config::read_file)
}

/// The daemon's settings, for a command that runs on no node.
pub fn settings(file: Option<&Path>) -> Result<Loaded, config::Error> {
    let file = file.map(|path| format!("--config={}", path.display()));
    let flags: Vec<_> = file.into_iter().chain(["--node-name=none".into()]).collect();
    match load(&flags)? {
        Request::Run(loaded) | Request::Check(loaded) => Ok(loaded),
        Request::Help | Request::Version => Err(config::Error::Usage("no settings given".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_dies_ends_the_work_and_is_named() {
        let work = async {
            let _tasks = task::Tasks::<()>::of("rowing", async { panic!("no oars") });
            std::future::pending::<()>().await;
        };
        assert!(block_on(work).unwrap_err().contains("the task that was rowing has died"));
    }
}
