//! What receivers hear from queue mode.

use lab::messages::{rebalance, spot, state_change};
use lab::{Dialect, Instance, Receiver, eventually, secs};
use serde_json::json;

use super::Fleet;
use crate::outcomes::fates;
use crate::webhooks::{target, types, with_settings};

#[tokio::test]
async fn four_signals_give_a_notice_for_each_that_is_stronger_and_one_end_about_the_dying_instance()
{
    let fleet = Fleet::new().await;
    let [nth, events] = [Dialect::Json, Dialect::CloudEvents].map(Receiver::start);
    let elsewhere = Instance { zone: "us-east-1f", ..Instance::default() }.in_group("batch");
    let node = fleet.node_of(elsewhere, "web").await;
    fleet.lab.pod("web").on(&node).grace(600).lingers().create().await;
    let template = r#"["{{ .InstanceID }}","{{ .InstanceType }}","{{ .AvailabilityZone }}","{{ .Region }}",
        "{{ .AccountId }}","{{ .LocalIP }}","{{ .AutoScalingGroupName }}","{{ .ProviderID }}","{{ .Pods }}"]"#;
    let launcher = with_settings(fleet.lifeboat(), &target("cloudevents", &events, ""));
    let _lifeboat =
        launcher.env("WEBHOOK_URL", nth.url()).env("WEBHOOK_TEMPLATE", template).start().await;

    fleet.aws.send(rebalance(&node.instance));
    fleet.kubelet().told_to_stop("web").await;
    fleet.aws.send(spot(&node.instance));
    let (hook, _) = fleet.scale_in(&node.instance);
    fleet.kubelet().finish("web").await;
    fleet.aws.continued(&hook).await;
    fleet.aws.send(state_change(&node.instance, "shutting-down"));
    fleet.aws.emptied().await;

    events.received(3).await;
    let fields = nth.received(1).await[0].json();
    assert_eq!(
        (types(&events), nth.posts().len()),
        (vec!["noticed".to_owned(), "noticed".into(), "finished".into()], 1)
    );
    let expected = json!([
        node.instance,
        "m5.large",
        "us-east-1f",
        "us-east-1",
        "123456789012",
        "192.0.2.10",
        "batch",
        format!("aws:///us-east-1a/{}", node.instance),
        "[web]",
    ]);
    assert_eq!(fields, expected);
}

#[tokio::test]
async fn a_storm_is_a_few_digests_in_chat_and_one_event_each_for_a_machine() {
    const NODES: usize = 200;
    let fleet = Fleet::new().await;
    let [slack, teams, discord, events] =
        [Dialect::Slack, Dialect::Teams, Dialect::Discord, Dialect::CloudEvents]
            .map(Receiver::start);
    let nodes = fleet.nodes("spot", NODES).await;
    let settings = [
        target("slack", &slack, ""),
        target("teams", &teams, ""),
        target("discord", &discord, ""),
        target("cloudevents", &events, "phases = [\"finished\"]"),
    ];
    let lifeboat = with_settings(fleet.lifeboat(), &settings.concat()).start().await;
    for node in &nodes {
        fleet.aws.send(spot(&node.instance));
    }

    let mut subjects: Vec<_> = events
        .received(NODES)
        .await
        .iter()
        .map(|post| post.json()["subject"].to_string())
        .collect();
    subjects.sort();
    subjects.dedup();
    assert_eq!((subjects.len(), events.posts().len()), (NODES, NODES));
    eventually("each chat hears", async || {
        [&slack, &teams, &discord].iter().all(|chat| !chat.posts().is_empty())
    })
    .await;
    lifeboat.signal("TERM");
    lifeboat.exited().await;
    for chat in [&slack, &teams, &discord] {
        assert!(chat.posts().len() <= 20, "{} messages", chat.posts().len());
    }
}

#[tokio::test]
async fn a_page_is_followed_by_the_record_when_the_hook_expires() {
    let (fleet, pager) = (Fleet::new().await, Receiver::start(Dialect::CloudEvents));
    let node = fleet.busy_of(Instance::default().in_group("batch"), "db").await;
    fleet.hold("db").await;
    let settings = target("cloudevents", &pager, "phases = ['failed']");
    fleet.aws.set_hook_timeout("batch", secs(6));
    let launcher = with_settings(fleet.lifeboat(), &settings).env("HEARTBEAT_INTERVAL", "-1");
    let lifeboat = launcher.env("LAST_CALL", "urgent").start().await;
    fleet.scale_in(&node.instance);

    assert_eq!(pager.received(1).await[0].json()["data"]["outcome"], "late");
    let end = pager.received(2).await[1].json()["data"].clone();
    assert_eq!(end["outcome"], "incomplete");
    assert!(end["record"] == true && end["outcomes"][0]["casualty"] == true, "{end}");
    assert_eq!(lifeboat.logged("interruption record").await.field("group"), "batch");
}

#[tokio::test]
async fn a_node_that_is_deleted_during_its_drain_still_gets_its_record() {
    let (fleet, pager) = (Fleet::new().await, Receiver::start(Dialect::CloudEvents));
    let (node, _) = tokio::join!(fleet.busy("db"), fleet.hold("db"));
    fleet.lab.pod("web").on(&node).create().await;
    let settings = target("cloudevents", &pager, "phases = ['failed']");
    let lifeboat = with_settings(fleet.lifeboat(), &settings).start().await;
    fleet.scale_in(&node.instance);
    tokio::join!(fleet.held("db"), fleet.kubelet().gone("web"));
    node.delete().await;

    let end = pager.received(1).await[0].json()["data"].clone();
    assert_eq!(fates(&end["outcomes"]), ["db left", "web evicted"]);
    let line = lifeboat.logged("interruption record").await;
    assert_eq!([line.field("outcome"), line.field("casualties")], ["incomplete", "1"]);
}
