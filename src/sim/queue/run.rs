//! Plays a plan to the real code.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::aws::Aws;
use super::plan::Plan;
use super::story::{Life, until};
use crate::fleet::{Edges, Fleet};
use crate::handler::Driver;
use crate::sim::run::{paused, start_world};
use crate::sim::scenario::Scenario;
use crate::util::clock::{Saturating, at};

/// The cloud, the cluster and the last process, as a run left them.
pub struct Outcome {
    pub aws: Aws,
    pub is_working: bool,
    pub sizes: Vec<(&'static str, usize)>,
    pub unfinished_stories: usize,
}

fn start(aws: &Aws) -> Fleet {
    let (api, cloud, clock) = (Arc::new(aws.api.clone()), Arc::new(aws.clone()), aws.clock);
    aws.api.world().trail.starts.push(clock.now());
    let edges =
        Edges { cluster: api.clone(), compute: cloud.clone(), queue: cloud, listener: api, clock };
    Fleet::new(edges, aws.plan.options.clone())
}

/// Runs one process after another, and returns the one that is running when it is `over`.
pub async fn lead(aws: &Aws, over: impl Future<Output = ()>) -> Fleet {
    let (plan, clock, fuse) = (&aws.plan, aws.clock, &aws.api.fuse);
    let (mut restarts, mut fuses) = (plan.restarts.iter().peekable(), plan.fuses.iter().copied());
    let mut over = std::pin::pin!(over);
    loop {
        fuse.light(fuses.next());
        let mut fleet = start(aws);
        let next = restarts.peek().map(|it| at(0).plus(Duration::from_millis(it.millisecond)));
        let restart = tokio::select! {
            biased;
            () = fuse.blown() => continue,
            () = clock.sleep_until(next) => restarts.next().unwrap(),
            () = &mut over => return fleet,
            stopped = fleet.run() => panic!("{stopped}"),
        };
        let _heartbeats = if restart.stands_down {
            Some(fleet.stand_down().await)
        } else {
            drop(fleet);
            None
        };
        sleep(restart.gap).await;
    }
}

pub fn fleet(plan: &Plan) -> Outcome {
    paused(async {
        let (api, clock) =
            start_world(&Scenario { faults: plan.api_faults.clone(), ..Scenario::quiet(0) });
        let aws = Aws::new(api, clock, plan.clone());
        let live = |(index, &(start, story))| Life::new(aws.clone(), index, story).live(start);
        let mut lives: JoinSet<()> = plan.stories.iter().enumerate().map(live).collect();
        let stories = async {
            while let Some(life) = lives.join_next().await {
                life.unwrap();
            }
            until(|| aws.cloud().queue.is_empty()).await;
        };
        let over = async {
            let _ = timeout(at(0).left_until(at(plan.end)), stories).await;
            aws.api.fuse.light(None);
            sleep(plan.aftermath).await;
        };
        let fleet = lead(&aws, over).await;
        Outcome {
            aws,
            is_working: fleet.is_working(),
            sizes: fleet.sizes(),
            unfinished_stories: lives.len(),
        }
    })
}
