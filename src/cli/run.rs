//! `lifeboat run`: loads the settings and starts the daemon.

use std::process::ExitCode;

use super::shared::{block_on, load};
use super::{complain, help, print, refuse};
use crate::config::{self, Loaded, Request};
use crate::report::{Target, logging};

pub fn main(args: &[String]) -> ExitCode {
    match load(args) {
        Ok(Request::Help) => help(),
        Ok(Request::Version) => print(concat!("lifeboat ", env!("CARGO_PKG_VERSION"), "\n")),
        Ok(Request::Check(Loaded { settings, warnings })) => {
            for warning in warnings {
                complain(&format!("warning: {warning}"));
            }
            match Target::all(&settings) {
                Ok(_) => print(&config::effective(&settings)),
                Err(error) => refuse(&config::Error::Settings(error.to_string())),
            }
        }
        Ok(Request::Run(loaded)) => run(loaded),
        Err(error) => refuse(&error),
    }
}

fn run(Loaded { settings, warnings }: Loaded) -> ExitCode {
    let _flush_at_exit = logging::start(&settings.log);
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    let serve = async { crate::app::run(*settings).await.map_err(|error| error.to_string()) };
    match block_on(serve).flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
