//! Replies that are too large, and calls that are too many.

use futures::future::join_all;
use lab::AwsFault;
use lab::messages::*;

use super::*;

#[tokio::test]
async fn a_reply_of_200_mib_is_refused_without_being_held() {
    let fleet = Fleet::new().await;
    for (declared, name) in [(true, "declared"), (false, "chunked")] {
        let node = fleet.node(name).await;
        for action in ["ReceiveMessage", "DescribeLifecycleHooks"] {
            fleet.aws.fail_next(1, action, AwsFault::Huge { declared });
        }
        let lifeboat = fleet.lifeboat().start().await;
        fleet.aws.continued(&fleet.scale_in(&node.instance).0).await;

        let usage = lifeboat.usage();
        assert!(usage.peak < usage.resident + 48.0, "{usage:?}");
        lifeboat.printed("the reply is over 33554432 bytes").await;
        lifeboat.printed("the reply is over 1048576 bytes").await;
        node.delete().await;
    }
}

#[tokio::test]
async fn a_warning_of_1_mib_is_found_behind_junk_of_that_size() {
    let fleet = Fleet::new().await;
    let node = fleet.busy("web").await;
    let lifeboat = fleet.lifeboat().start().await;
    let before = lifeboat.usage();
    // The first is twice as long in a reply, and the second far larger once parsed.
    let junk = ["\"".repeat(1 << 20), format!("[{}0]", r#"{"a":0},"#.repeat((1 << 17) - 1))];
    let junk: Vec<_> = junk.iter().cycle().take(29).map(|body| fleet.aws.send(body)).collect();
    let mut warning = spot(&node.instance);
    warning["padding"] = json!("");
    warning["padding"] = json!(",".repeat((1 << 20) - warning.to_string().len()));
    fleet.aws.send(warning);

    fleet.drained(&node).await;
    for message in junk {
        assert!(fleet.aws.deleted(message).await < 5);
    }
    let usage = lifeboat.usage();
    assert!(usage.peak < before.resident + 96.0, "{before:?} {usage:?}");
}

#[tokio::test]
async fn auto_scaling_is_called_more_slowly_when_it_throttles_and_no_hook_expires() {
    let fleet = Fleet::new().await;
    fleet.aws.set_hook_timeout(Instance::GROUP, secs(12));
    let names: Vec<_> = (0..40).map(|index| format!("empty{index}")).collect();
    let empty = join_all(names.iter().map(|name| fleet.node(name))).await;
    let slow = fleet.slow("slow").await;
    let _lifeboat = fleet.lifeboat().start().await;
    let (held, _) = fleet.scale_in(&slow.instance);
    fleet.heartbeats(&held, 1).await;

    fleet.aws.limit_auto_scaling(10);
    let hooks: Vec<_> = empty.iter().map(|node| fleet.scale_in(&node.instance).0).collect();
    join_all(hooks.iter().map(|hook| fleet.aws.continued(hook))).await;
    fleet.heartbeats(&held, 1).await;
    let throttled = fleet.aws.calls().iter().filter(|call| call.fault.is_some()).count();
    assert!(throttled < hooks.len(), "{throttled} calls were throttled");
}
