//! Node mode on a slow, far or faulty cluster. `queue::faulty` has queue mode.
//!
//! The limits on time leave room for a busy machine. The benchmarks measure speed.

mod admission;
mod connections;
mod fairness;
mod last_call;
pub mod reads;
mod replies;
mod writers;

use std::time::Duration;

use jiff::Timestamp;
use lab::{Lab, PodLife, eventually_some, secs};

/// Lifeboat should be going again within 15 s of a fault.
pub const RECOVERY: Duration = secs(25);

/// Fails unless `work` ends in time. `what` is what should have happened.
pub async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| panic!("it took over {limit:?} until {what}"))
}

/// Checks that every pod whose name has this prefix is told to stop by `limit`.
pub async fn told_by(lab: &Lab, prefix: &str, limit: Timestamp) -> Vec<PodLife> {
    let pods = eventually_some("the pods are told to stop", async || {
        let mut pods = lab.kubelets.pods();
        pods.retain(|pod| pod.name.starts_with(prefix));
        (pods.iter().all(|pod| pod.stop.is_some()) || Timestamp::now() > limit).then_some(pods)
    })
    .await;
    assert!(!pods.is_empty(), "no pod's name starts with {prefix}");
    let late = pods.iter().filter(|pod| pod.stop.as_ref().is_none_or(|stop| stop.at > limit));
    let late = late.count();
    assert!(late == 0, "{late} of {} pods were not told to stop in time", pods.len());
    pods
}

/// The same, counted from now.
pub async fn told_within(lab: &Lab, prefix: &str, limit: Duration) {
    told_by(lab, prefix, Timestamp::now() + limit).await;
}

/// Checks that those pods are told to stop before the deadline, with their whole grace period.
pub async fn given_grace(lab: &Lab, prefix: &str, grace: u64, deadline: Timestamp) {
    let pods = told_by(lab, prefix, deadline).await;
    let given = pods.iter().filter_map(|pod| Some(pod.stop.as_ref()?.grace.unsigned_abs()));
    let short: Vec<_> = given.filter(|given| *given < grace).collect();
    assert!(
        short.is_empty(),
        "{} of {} pods got under {grace} s: {short:?}",
        short.len(),
        pods.len()
    );
}
