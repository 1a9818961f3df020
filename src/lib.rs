//! Lifeboat gets Kubernetes pods off an EC2 node before the machine goes away.
//!
//! The product is the `lifeboat` binary; the library has no other interface.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod app;
mod aws;
mod cli;
mod config;
mod drain;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod handler;
mod k8s;
mod model;
mod monitor;
mod report;
#[cfg(test)]
mod sim;
mod steps;
mod store;
mod util;

pub use cli::main;
#[cfg(fuzzing)]
pub use fuzz::fuzz;
