//! Runs the real handler, with the queue as its monitor, against an imagined AWS and cluster.
//!
//! A seed decides the [`plan`]. Each machine lives out its [`story`] in the [`cloud`], which
//! Lifeboat reaches through [`aws`]. [`checks`] judges each completion and deletion, and the end.

mod aws;
mod checks;
mod cloud;
mod messages;
mod plan;
mod run;
mod scripted;
mod story;
mod tests;

use super::breach::Breach;

/// Plays a random plan. Returns the breaches, and an account of the run if it is `wordy`.
pub fn play(wordy: bool) -> (Vec<Breach>, Option<String>) {
    let outcome = run::fleet(&plan::Plan::random());
    let aws = &outcome.aws;
    let account = || format!("{:?}\n{:?}\n{}", aws.plan, aws.cloud(), aws.api.world().account());
    (checks::the_end(&outcome), wordy.then(account))
}
