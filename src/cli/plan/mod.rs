//! `lifeboat plan`: says what a drain would do, and changes nothing.

mod json;
mod read;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::shared::{self, ClusterArgs, Output, block_on};
use super::{complain, fail, print, refuse};
use crate::app::options;
use crate::config::{LastCall, Settings};
use crate::drain::plan::{self, Options, Plan, RiskKind};
use crate::util::clock::Clock;
use read::{Reading, Target};

/// Apart from 1 and 2, so that a script can tell a risk from a plan that was never made.
const AT_RISK: u8 = 3;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true),
    after_help = "\
Examples:
  lifeboat plan ip-10-0-1-17.ec2.internal
  lifeboat plan -l karpenter.sh/capacity-type=spot --config lifeboat.toml
  lifeboat plan --all --check --ignore-risk single-replica

It needs only to list nodes, pods and poddisruptionbudgets.

Exit codes: 0 the plan was made, 1 it could not be, 2 bad usage, 3 --check found a risk."
)]
pub struct Args {
    /// The nodes to judge, each as if it were the only one to go
    #[arg(value_name = "NODE", group = "target")]
    nodes: Vec<String>,
    /// Judge the nodes that match this label selector
    #[arg(short = 'l', long, group = "target")]
    selector: Option<String>,
    /// Judge every node, and rank the nodes and workloads at risk
    #[arg(long, group = "target")]
    all: bool,
    /// With --all, also print each node's pods
    #[arg(long)]
    pods: bool,
    /// The time that a node has to get out, such as 90s or 5m
    #[arg(long, value_name = "DURATION", default_value = "120s", value_parser = deadline)]
    deadline: Duration,
    /// Exit with 3 if any node is at risk
    #[arg(long)]
    check: bool,
    /// Leave out these kinds of risk, separated by commas
    #[arg(long, value_name = "RISK", value_delimiter = ',')]
    ignore_risk: Vec<RiskKind>,
    /// Judge by the daemon's settings file [default: $LIFEBOAT_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl ValueEnum for RiskKind {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.code()))
    }
}

fn deadline(text: &str) -> Result<Duration, String> {
    let deadline = shared::duration(text)?;
    if deadline.as_secs() == 0 { Err("must be at least 1s".into()) } else { Ok(deadline) }
}

/// A plan, with what its reader needs in order to weigh it.
struct Estimate<'a> {
    plan: Plan<'a>,
    options: &'a Options,
    config: Option<String>,
    warnings: Vec<String>,
}

pub fn main(args: &Args) -> ExitCode {
    let loaded = match shared::settings(args.config.as_deref()) {
        Ok(loaded) => loaded,
        Err(error) => return refuse(&error),
    };
    for warning in &loaded.warnings {
        complain(&format!("warning: {warning}"));
    }
    let reading = block_on(async {
        let api = args.cluster.connect().await.map_err(|error| error.to_string())?;
        read::read(&api, args.target()).await
    });
    let Reading { snapshot, mut warnings } = match reading.flatten() {
        Ok(reading) => reading,
        Err(error) => return fail(error),
    };
    if loaded.settings.drain.cordon_only {
        warnings
            .push("CORDON_ONLY is set, so the daemon drains only where a policy says to".into());
    }
    let options = args.options(&loaded.settings);
    let plan = plan::plan(&snapshot, &options, Clock::System.now());
    let estimate = Estimate { plan, options: &options, config: args.settings_file(), warnings };
    let printed = match args.output {
        Output::Text => print(&text::render(&estimate, !args.all || args.pods, args.all)),
        Output::Json => json::render(&estimate).map_or_else(fail, |json| print(&json)),
    };
    let at_risk = args.check && estimate.plan.is_at_risk();
    if at_risk && printed == ExitCode::SUCCESS { AT_RISK.into() } else { printed }
}

impl Args {
    fn target(&self) -> Target<'_> {
        match &self.selector {
            Some(selector) => Target::Selected(selector),
            None if self.all => Target::All,
            None => Target::Named(&self.nodes),
        }
    }

    fn options(&self, settings: &Settings) -> Options {
        let drain = options::drain(settings);
        Options {
            rules: drain.rules,
            grace: drain.grace,
            deadline: self.deadline,
            last_call: settings.drain.last_call != LastCall::Off,
            ignored: self.ignore_risk.clone(),
        }
    }

    fn settings_file(&self) -> Option<String> {
        let path =
            self.config.clone().or_else(|| Some(std::env::var_os("LIFEBOAT_CONFIG")?.into()));
        path.map(|path| path.display().to_string()).filter(|path| !path.is_empty())
    }
}
