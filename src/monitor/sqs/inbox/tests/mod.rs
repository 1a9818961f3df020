mod fake;

use std::sync::Mutex;

use tokio::time::{Instant, timeout_at};

use self::fake::FakeQueue;
use super::*;
use crate::aws::AwsError;
use crate::model::{Listener, Progress, Reading, Subject};
use crate::monitor::sqs::example;
use crate::monitor::{Disposal, Receipt, Running};
use crate::report::Log;
use crate::util::captured_log::CapturedLog;
use crate::util::clock::{Clock, at};

const VISIBILITY: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Heard(Mutex<Vec<(Option<Duration>, Reading)>>);

impl Listener for Heard {
    fn hear(&self, subject: Subject<'_>, progress: &Progress) {
        Log { remark_on_daemon_sets: false, dry_run: false }.hear(subject, progress);
        if let Progress::Message { age, reading, .. } = progress {
            self.0.lock().unwrap().push((*age, reading.clone()));
        }
    }
}

struct Scene {
    queue: Arc<FakeQueue>,
    heard: Arc<Heard>,
    inbox: Running,
    receipts: Vec<Receipt>,
    log: CapturedLog,
}

impl Scene {
    /// With so many spot warnings waiting, whose ids count from 0.
    fn new(warnings: usize) -> Self {
        Self::on(FakeQueue::default(), warnings)
    }

    fn on(queue: FakeQueue, warnings: usize) -> Self {
        let (queue, heard) = (Arc::new(queue), Arc::new(Heard::default()));
        (0..warnings).for_each(|id| queue.send(&id.to_string(), &example("ec2-spot-terminate")));
        let options = Options { visibility_timeout: VISIBILITY, region: "us-east-1".into() };
        let (clock, listener) = (Clock::starting_at(at(0)), heard.clone());
        let process = Process { clock, listener, outages: Default::default() };
        let inbox = Running::start(&[Arc::new(Sqs { queue: queue.clone(), options })], &process);
        Self { queue, heard, inbox, receipts: Vec::new(), log: CapturedLog::start() }
    }

    /// What arrives in so many seconds: ids, with a burst in brackets.
    async fn watch(&mut self, seconds: f64) -> String {
        let (end, mut seen) = (Instant::now() + Duration::from_secs_f64(seconds), Vec::new());
        while let Ok(arrival) = timeout_at(end, self.inbox.next()).await {
            seen.push(match arrival {
                Delivery::Instances(receipt, _) => self.receipts.push_mut(receipt).id.to_string(),
                Delivery::Node(..) => unreachable!(),
                Delivery::Busy(delivering) => if delivering { "[" } else { "]" }.into(),
            });
        }
        seen.join(" ")
    }

    fn settle(&self, id: impl ToString, disposal: Disposal) {
        self.receipts.iter().find(|it| *it.id == id.to_string()).unwrap().settle(disposal);
    }

    fn refuse(&self, call: &'static str, error: fn(String) -> AwsError) {
        self.queue.state().refusals.push((call, error("refused".into())));
    }

    /// How often each message that is still in the queue has been received.
    fn receives(&self) -> Vec<u32> {
        self.queue.state().stored.iter().map(|stored| stored.message.receives).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_arrives_as_one_burst_without_a_pause() {
    let mut scene = Scene::new(200);
    let ids: Vec<_> = (0..200).map(|id| id.to_string()).collect();
    assert_eq!(scene.watch(0.07).await, format!("[ {}", ids.join(" ")));
    assert_eq!(scene.watch(0.09).await, "");
    scene.queue.send("straggler", &example("ec2-rebalance"));
    assert_eq!(scene.watch(0.2).await, "straggler ]");
    scene.queue.send("later", &example("ec2-rebalance"));
    assert_eq!(scene.watch(0.2).await, "[ later ]");
}

#[tokio::test(start_paused = true)]
async fn an_idle_inbox_makes_only_long_polls() {
    let mut scene = Scene::new(0);
    assert_eq!(scene.watch(59.0).await, "");
    assert_eq!(scene.queue.state().calls, [("receive", 0); 12]);
}

#[tokio::test(start_paused = true)]
async fn an_overdue_poll_is_replaced_on_a_new_connection_and_its_messages_are_still_taken() {
    let mut scene = Scene::new(1);
    scene.queue.state().delay = Duration::from_secs(30);
    scene.watch(1.0).await;
    // Only the late answer can bring it now.
    scene.queue.state().stored.clear();
    scene.queue.send("next", &example("ec2-rebalance"));
    assert_eq!(scene.watch(8.0).await, "[ next ]");
    assert_eq!(scene.watch(22.0).await, "[ 0 ]");
    assert_eq!((scene.queue.batches("reconnect").len(), scene.log.count("WARN")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn held_messages_stay_hidden_and_are_deleted_in_batches() {
    let mut scene = Scene::new(25);
    scene.watch(705.0).await;
    assert_eq!(scene.receives(), [1; 25]);
    // The long poll's ten are extended at once.
    assert_eq!(scene.queue.batches("hide"), [vec![10], [10, 10, 5].repeat(70)].concat());
    (0..25).for_each(|id| scene.settle(id, Disposal::Delete));
    scene.watch(60.0).await;
    assert_eq!(scene.queue.batches("delete"), [10, 10, 5]);
    assert_eq!((scene.receives(), scene.queue.batches("hide").len()), (vec![], 211));
}

#[tokio::test(start_paused = true)]
async fn a_failed_extension_is_repeated_in_time() {
    let mut scene = Scene::new(2);
    scene.watch(1.0).await;
    scene.refuse("hide", AwsError::Failed);
    scene.watch(11.0).await;
    scene.queue.state().refusals.clear();
    scene.queue.state().entry_faults = 1;
    scene.watch(60.0).await;
    assert_eq!(scene.receives(), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn refused_extensions_are_one_warning_and_the_latest_receipt_deletes() {
    let mut scene = Scene::new(1);
    scene.refuse("hide", AwsError::Denied);
    assert_eq!(scene.watch(690.0).await, "[ 0 ]");
    // Once each visibility timeout, and twice before the refusal is heeded.
    assert_eq!((scene.receives(), scene.queue.batches("hide").len()), (vec![35 + 2], 3));
    assert_eq!(scene.log.count("WARN"), 1);
    scene.settle(0, Disposal::Delete);
    scene.watch(0.1).await;
    assert!(scene.receives().is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_the_failed_part_of_a_delete_is_repeated() {
    let mut scene = Scene::new(5);
    scene.watch(1.0).await;
    scene.queue.state().entry_faults = 2;
    (0..5).for_each(|id| scene.settle(id, Disposal::Delete));
    scene.watch(1.0).await;
    assert_eq!((scene.queue.batches("delete"), scene.receives()), (vec![5, 2], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_finished_message_is_not_news_again_however_it_returns() {
    let mut scene = Scene::new(1);
    scene.refuse("delete", AwsError::Failed);
    scene.watch(1.0).await;
    scene.settle(0, Disposal::Delete);
    assert_eq!(scene.watch(50.0).await, "");
    scene.queue.state().refusals.clear();
    assert_eq!(scene.watch(5.0).await, "");
    assert!(scene.receives().is_empty());
    assert_eq!(scene.log.count("deleting messages is failing"), 1);
    scene.queue.send("0", &example("ec2-spot-terminate"));
    assert_eq!(scene.watch(1.0).await, "");
    assert!(scene.receives().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_left_arrives_again() {
    let mut scene = Scene::new(1);
    scene.watch(1.0).await;
    scene.settle(0, Disposal::Leave);
    assert_eq!(scene.watch(18.0).await, "");
    assert_eq!(scene.watch(2.0).await, "[ 0 ]");
}

#[tokio::test(start_paused = true)]
async fn messages_of_no_use_do_not_disturb_the_others() {
    let mut scene = Scene::new(1);
    scene.queue.send("garbled", "{");
    scene.queue.send("test", &example("sns-test-notification"));
    scene.queue.send("subscription", &example("sns-subscription-confirmation"));
    assert_eq!(scene.watch(99.0).await, "[ 0 ]");
    assert_eq!(scene.receives(), [1, 5]);
    assert_eq!(
        scene.log.count("leaving an unreadable message in the queue message_id=\"garbled"),
        5
    );
    scene.watch(2.0).await;
    assert_eq!(scene.receives(), [1]);
    assert_eq!(scene.log.count("deleting an unreadable message"), 1);
    assert_eq!((scene.log.count("awaits confirmation"), scene.log.count("https")), (1, 0));
    let counted = (Some(Duration::from_millis(7010)), Reading::NoConcern("test notification"));
    assert!(scene.heard.0.lock().unwrap().contains(&counted));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_one_warning_and_its_end_is_noticed_within_five_seconds() {
    let mut scene = Scene::new(1);
    scene.refuse("receive", AwsError::Failed);
    assert_eq!(scene.watch(50.0).await, "");
    assert!(scene.queue.batches("receive").len() < 130);
    scene.queue.state().refusals.clear();
    assert_eq!(scene.watch(5.0).await, "[ 0 ]");
    assert_eq!((scene.log.count("is failing"), scene.log.count("works again")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_held_hook_keeps_a_fifo_warning_waiting_two_seconds_at_most() {
    let queue = FakeQueue::default();
    queue.state().is_fifo = true;
    queue.send("hook", &example("asg-terminate"));
    let mut scene = Scene::on(queue, 0);
    assert_eq!(scene.watch(30.5).await, "[ hook ]");
    scene.queue.send("spot", &example("ec2-spot-terminate"));
    assert_eq!(scene.watch(2.0).await, "[ spot ]");
    scene.settle("spot", Disposal::Delete);
    scene.settle("hook", Disposal::Leave);
    assert_eq!(scene.watch(19.0).await, "");
    assert_eq!((scene.watch(4.0).await.as_str(), scene.receives().len()), ("[ hook ]", 1));
}

#[tokio::test(start_paused = true)]
async fn closing_deletes_what_is_finished_and_releases_the_rest() {
    let mut scene = Scene::new(30);
    scene.watch(1.0).await;
    (0..15).for_each(|id| scene.settle(id, Disposal::Delete));
    scene.inbox.close().await;
    let stored = &scene.queue.state().stored;
    assert_eq!(stored.len(), 15);
    assert!(stored.iter().all(|stored| stored.visible <= Instant::now()));
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_for_a_queue_that_hangs() {
    let mut scene = Scene::new(1);
    scene.watch(1.0).await;
    scene.queue.state().is_hung = true;
    let start = Instant::now();
    scene.inbox.close().await;
    assert!(start.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_inbox_makes_no_call_and_its_messages_return_in_time() {
    let mut scene = Scene::new(1);
    scene.watch(30.5).await;
    drop(scene.inbox);
    scene.queue.state().calls.clear();
    tokio::time::sleep(VISIBILITY).await;
    let state = scene.queue.state();
    assert!(state.calls.is_empty() && state.stored[0].visible <= Instant::now());
}
