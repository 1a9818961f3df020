//! The settings, faults and cast of one run. Times are in seconds from its start.

use std::time::Duration;

use crate::handler;
use crate::handler::hooks::owner::HookOwner;
use crate::handler::hooks::{self, Heartbeats};
use crate::handler::intake::{self, ManagedTag};
use crate::model::{NodeLimit, Strength};
use crate::sim::faults::{Faults, Fuse};
use crate::sim::scenario::{Scenario, one_in, pick};
use crate::sim::wishes::{self, Wishes};
use crate::store::policy::Policy;

pub const TAG: &str = "aws-node-termination-handler/managed";
pub const TERMINATE_HOOK: &str = "lifeboat-terminate";
pub const LAUNCH_HOOK: &str = "lifeboat-launch";
/// Another program's, which only EventBridge tells of.
pub const BACKUP_HOOK: &str = "backup";
const CALM_AT: i64 = 90;
/// Long enough for any story to end, although each restart begins a held hook's heartbeats anew.
const LONGEST_STORY: i64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Story {
    /// Nothing happens to it. One in each run shows Lifeboat which group is the cluster's.
    Bystander,
    /// A spot or capacity warning, with any of the signals that come around one.
    Reclaimed,
    ScaledIn,
    /// Somebody deletes its Node, before the hook or in the middle of the drain.
    Deleted,
    /// A budget holds a pod until the hook expires.
    Stuck,
    /// It goes into a warm pool, and returns.
    Pooled,
    /// It hibernates and returns, in the same boot.
    Hibernated,
    Maintained,
    /// It gets a rebalance recommendation, and stays.
    Advised,
    Launched,
    /// It is scaled in before it has a Node, and may register just afterwards.
    Unjoined,
    /// Another cluster's, with the same tag key.
    Foreign,
    Untagged,
}

const STORIES: [Story; 15] = {
    use Story::*;
    [
        Reclaimed, Reclaimed, ScaledIn, ScaledIn, ScaledIn, Deleted, Stuck, Pooled, Hibernated,
        Maintained, Advised, Launched, Unjoined, Foreign, Untagged,
    ]
};

#[derive(Clone, Copy, Debug)]
pub struct Restart {
    pub millisecond: u64,
    /// A change of leader, not a crash.
    pub stands_down: bool,
    pub gap: Duration,
    /// Or for this long it has yet to notice that the next leads.
    pub overlap: Duration,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub handler: handler::Options,
    pub hooks: hooks::Options,
    pub intake: intake::Options,
    pub completion_delay: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub options: Options,
    pub wishes: Wishes,
    pub api_faults: Faults,
    pub aws_faults: Faults,
    /// IAM allows only what NTH documents.
    pub least_policy: bool,
    /// When each begins.
    pub stories: Vec<(i64, Story)>,
    pub restarts: Vec<Restart>,
    /// For each process in turn, the step at which it is killed.
    pub fuses: Vec<u32>,
    /// By then the stories must be over, and the queue empty.
    pub end: i64,
    /// How long Lifeboat then has to come to rest.
    pub aftermath: Duration,
}

impl Plan {
    pub fn quiet() -> Self {
        let mut handler = Scenario::quiet(0).options;
        handler.adopt_booted_at = None;
        let seconds = Duration::from_secs;
        let options = Options {
            handler,
            hooks: hooks::Options {
                heartbeats: Some(Heartbeats {
                    interval: Some(seconds(30)),
                    until: Some(seconds(600)),
                }),
                owner: HookOwner::default(),
            },
            intake: intake::Options {
                managed_tag: ManagedTag(TAG.into()),
                check_tag: true,
                urgent_needs_tag: false,
                node_wait: seconds(30),
                delete_unproven: false,
                takes_census: false,
            },
            completion_delay: None,
        };
        Self {
            options,
            api_faults: Faults::default(),
            aws_faults: Faults::default(),
            least_policy: false,
            stories: vec![(0, Story::Bystander)],
            restarts: Vec::new(),
            wishes: Wishes::default(),
            fuses: Vec::new(),
            end: LONGEST_STORY,
            aftermath: seconds(70),
        }
    }

    /// A few machines, with everything going wrong at once.
    pub fn random() -> Self {
        let mut this = Self::quiet();
        (this.api_faults, this.aws_faults) = (Faults::random(CALM_AT), Faults::random(CALM_AT));
        this.api_faults.lasting.latency = Duration::from_millis(pick(&[0, 0, 300]));
        this.api_faults.lasting.eviction_delay = Duration::from_secs(pick(&[0, 0, 0, 10]));
        this.api_faults.lasting.skew = pick(&[0, 0, 0, -300, 300]);
        this.least_policy = one_in(3);
        this.options.intake.delete_unproven = one_in(3);
        this.options.hooks.heartbeats.take_if(|_| one_in(3));
        this.options.completion_delay = one_in(4).then_some(Duration::from_secs(5));
        let keeps_hooks_alive = this.keeps_hooks_alive();
        let handler = &mut this.options.handler;
        handler.limits.workers = pick(&[1, 2, 10]);
        handler.drain.late_after.take_if(|_| one_in(2));
        handler.limits.per_group = one_in(6).then_some(2);
        handler.limits.per_zone = one_in(6).then_some(1);
        handler.limits.advisory_nodes = one_in(4).then_some(NodeLimit::Percent(10));
        handler.marks = wishes::random_marks();
        this.wishes = Wishes::random();
        let for_hooks = !keeps_hooks_alive && one_in(3);
        let last_call_from = Some(if for_hooks { Strength::Ending } else { Strength::Urgent });
        handler.policy = Policy { last_call_from, ..this.wishes.policy() };
        this.fuses = Fuse::random_lengths(600);
        // A held drain keeps its place in its group and zone, and its turn until it is late.
        let can_be_stuck = handler.drain.late_after.is_some()
            && handler.limits.per_group.or(handler.limits.per_zone).is_none();
        for _ in 0..fastrand::u8(3..10) {
            let story = Some(pick(&STORIES)).filter(|story| can_be_stuck || *story != Story::Stuck);
            this.stories.push((pick(&[5, 5, 6, 20, 45]), story.unwrap_or(Story::ScaledIn)));
        }
        for _ in 0..fastrand::u8(..5) {
            let just_after_a_signal =
                pick(&this.stories).0.unsigned_abs() * 1000 + fastrand::u64(..1500);
            this.restarts.push(Restart {
                millisecond: pick(&[just_after_a_signal, fastrand::u64(..80_000)]),
                stands_down: one_in(3),
                gap: Duration::from_secs(pick(&[0, 1, 10])),
                overlap: Duration::from_secs(pick(&[0, 0, 0, 2, 9])),
            });
        }
        this.restarts.sort_by_key(|restart| restart.millisecond);
        this
    }

    /// One process sees many machines come and go, and then has hours in which to forget them.
    pub fn long(machines: i64) -> Self {
        let mut this = Self::quiet();
        let faults = Faults { rate: 0.05, calm_at: 5 * machines, ..Faults::default() };
        (this.api_faults, this.aws_faults) = (faults.clone(), faults);
        this.options.handler.limits.workers = 100;
        this.stories.extend((0..machines).map(|index| (5 + 5 * index, pick(&STORIES))));
        (this.end, this.aftermath) = (this.end + 5 * machines, Duration::from_secs(4 * 3600));
        this
    }

    pub fn has_two_leaders(&self) -> bool {
        self.restarts.iter().any(|it| !it.overlap.is_zero())
    }

    pub fn keeps_hooks_alive(&self) -> bool {
        self.options.hooks.heartbeats.is_some() && !self.least_policy
    }

    /// Too short for a held drain if there are heartbeats, and long enough if there are none.
    pub fn hook_timeout(&self) -> Duration {
        Duration::from_secs(if self.keeps_hooks_alive() { 150 } else { 700 })
    }
}
