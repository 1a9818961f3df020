//! Kubernetes Events, found as users find them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use lab::{
    ApiProxy, Aws, Canned, EVENT_RIGHTS, Instance, Lab, Launcher, NODE_MODE_RIGHTS, VOLUME_RIGHTS,
    eventually, eventually_some, messages,
};

use crate::scene::Scene;

const EMIT: &[&str] = &["EMIT_KUBERNETES_EVENTS"];
const EXTRAS: &str = "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS";

async fn scene() -> Scene {
    let scene = Scene::new().await;
    scene.lab.grant(&scene.account, EVENT_RIGHTS).await;
    scene
}

async fn events(lab: &Lab, namespace: &str, object: &str) -> Vec<Event> {
    let fields = format!("source=aws-node-termination-handler,involvedObject.name={object}");
    let api = Api::<Event>::namespaced(lab.client.clone(), namespace);
    api.list(&ListParams::default().fields(&fields)).await.unwrap().items
}

async fn event(lab: &Lab, namespace: &str, object: &str, reason: &str) -> Event {
    eventually_some(&format!("{object} has a {reason} Event"), async || {
        let events = events(lab, namespace, object).await;
        events.into_iter().find(|event| event.reason.as_deref() == Some(reason))
    })
    .await
}

async fn reasons(lab: &Lab, node: &str) -> Vec<String> {
    events(lab, "default", node).await.into_iter().filter_map(|event| event.reason).collect()
}

fn annotations(event: &Event) -> BTreeMap<&str, &str> {
    event.metadata.annotations.iter().flatten().map(|(key, value)| (&**key, &**value)).collect()
}

#[tokio::test]
async fn a_spot_drain_is_recorded_on_the_node_and_its_pods() {
    let scene = scene().await;
    let (lab, node) = (&scene.lab, &*scene.node.name);
    let pod = scene.pod("web").label("tier", "front").create().await;
    scene.imds.clear("/latest/meta-data/public-ipv4");
    let launcher = scene.lifeboat().enable(EMIT).env(EXTRAS, "team=shop,region=mine");
    let _lifeboat = launcher.start().await;
    scene.imds.polled(lab::paths::SPOT, 3).await;
    scene.distant_spot_notice();

    let drained = event(lab, "default", node, "CordonAndDrain").await;
    assert_eq!(reasons(lab, node).await, ["SpotInterruption", "PreDrain", "CordonAndDrain"]);
    assert_eq!(drained.message.as_deref(), Some("Node successfully cordoned and drained"));
    assert_eq!(drained.source.as_ref().unwrap().host.as_deref(), Some(node));
    let expected = [
        ("account-id", "123456789012"),
        ("availability-zone", "us-east-1a"),
        ("instance-id", &scene.node.instance),
        ("instance-life-cycle", "spot"),
        ("instance-type", "m6i.large"),
        ("local-hostname", "ip-10-0-0-10.ec2.internal"),
        ("local-ipv4", "10.0.0.10"),
        ("public-hostname", "public.invalid"),
        ("public-ipv4", ""),
        ("region", "mine"),
        ("team", "shop"),
    ];
    assert_eq!(annotations(&drained), expected.into());

    let evicted = event(lab, &lab.name, "web", "PodEviction").await;
    assert_eq!(evicted.involved_object.uid.as_deref(), pod["metadata"]["uid"].as_str());
    let found = annotations(&evicted);
    assert_eq!((found["node"], found["tier"], found.get("team")), (node, "front", None));
}

#[tokio::test]
async fn by_default_a_pod_that_last_call_deletes_gets_a_warning_and_no_step_is_recorded() {
    let scene = scene().await;
    scene.held_pod("held").await;
    let lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 30);

    let warning = event(&scene.lab, &scene.lab.name, "held", "LastCall").await;
    assert_eq!(warning.type_.as_deref(), Some("Warning"));
    lifeboat.logged("drained").await;
    lifeboat.signal("TERM");
    lifeboat.exited().await;
    // The lab gives a pod's ReplicaSet the same name.
    let on_workload = event(&scene.lab, &scene.lab.name, "held", "PodCasualty").await;
    assert_eq!(events(&scene.lab, &scene.lab.name, "held").await, [warning, on_workload]);
    assert_eq!(reasons(&scene.lab, &scene.node.name).await, [""; 0]);
}

#[tokio::test]
async fn by_default_an_unreadable_imds_gets_a_warning_but_not_for_a_blip_or_in_a_dry_run() {
    let (scene, blip, dry) = tokio::join!(scene(), scene(), scene());
    let start = async |launcher: Launcher| {
        launcher.env("ENABLE_SCHEDULED_EVENT_DRAINING", "false").start().await
    };
    let daemons = tokio::join!(
        start(scene.lifeboat()),
        start(blip.lifeboat()),
        start(dry.lifeboat().enable(&["DRY_RUN"])),
    );
    for scene in [&dry, &blip, &scene] {
        scene.imds.fail(lab::Fault::Status(500));
    }
    daemons.1.printed("polling IMDS for spot notices is failing").await;
    blip.imds.recover();

    let warning = event(&scene.lab, "default", &scene.node.name, "MonitorError").await;
    assert_eq!(warning.type_.as_deref(), Some("Warning"));
    scene.imds.polled(lab::paths::SPOT, 6).await;
    assert_eq!(scene.account.writes().len(), 1);
    for (quiet, lifeboat) in [(&blip, &daemons.1), (&dry, &daemons.2)] {
        lifeboat.signal("TERM");
        lifeboat.exited().await;
        assert_eq!(reasons(&quiet.lab, &quiet.node.name).await, [""; 0]);
    }
}

#[tokio::test]
async fn without_the_right_to_record_warnings_it_drains_and_says_so_once() {
    let scene = Scene::new().await;
    tokio::join!(scene.held_pod("one"), scene.held_pod("two"));
    let lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 30);

    scene.left_with(&[]).await;
    let tries = || scene.account.requests_to("create", "events").len();
    eventually("both Events are tried", async || tries() >= 2).await;
    lifeboat.signal("TERM");
    assert!(lifeboat.exited().await.success());
    let warnings = lifeboat.lines("could not write a Kubernetes Event");
    assert!(matches!(&warnings[..], [only] if only.mentions("grant create and patch on events")));
}

#[tokio::test]
async fn by_default_queue_mode_records_last_call_and_a_queue_that_it_cannot_read() {
    let (lab, aws) = (Lab::exclusive().await, Aws::start());
    let account = lab.account(&[NODE_MODE_RIGHTS, VOLUME_RIGHTS, EVENT_RIGHTS].concat()).await;
    let node = lab.node_of(&aws.add(Instance::default()), "a", |_| {}).await;
    lab.pod("held").on(&node).create().await;
    lab.unobserved_budget("held", serde_json::json!({"minAvailable": 1000})).await;
    let launcher = Launcher::default().on_queue(&aws.url(), &aws.queue_url()).account(&account);
    let _lifeboat = launcher.env("NODE_NAME", &lab.name).start().await;

    aws.send(messages::capacity_reservation(&node.instance, 30));
    event(&lab, &lab.name, "held", "LastCall").await;
    aws.fail("ReceiveMessage", lab::AwsFault::Deny);
    // Ends the long poll that is open.
    aws.send(messages::test_notification());
    let warning = event(&lab, "default", &lab.name, "MonitorError").await;
    assert!(warning.message.unwrap().contains("'SQS_MONITOR'"));
    assert_eq!(reasons(&lab, &node.name).await, [""; 0]);
}

#[tokio::test]
async fn events_that_hang_hold_up_no_drain_and_are_written_before_the_exit() {
    let scene = scene().await;
    scene.pod("web").create_many(5).await;
    let proxy = ApiProxy::start(&scene.account);
    proxy.delay("/events");
    let launcher = scene.lifeboat().enable(EMIT).env("KUBECONFIG", proxy.kubeconfig());
    let lifeboat = launcher.start().await;
    scene.distant_spot_notice();

    lifeboat.logged("drained").await;
    eventually("an Event is on its way", async || proxy.count("/events") > 0).await;
    assert_eq!(reasons(&scene.lab, &scene.node.name).await, [""; 0]);
    lifeboat.signal("TERM");
    proxy.mend();
    assert!(lifeboat.exited().await.success());
    let written = reasons(&scene.lab, &scene.node.name).await;
    assert_eq!(written, ["SpotInterruption", "PreDrain", "CordonAndDrain"]);
}

#[tokio::test]
async fn a_write_is_retried_through_an_outage_and_dropped_if_refused_with_one_warning_each() {
    let scene = scene().await;
    scene.pod("web").create_many(3).await;
    let proxy = ApiProxy::start(&scene.account);
    let on_pods = format!("{}/events", scene.lab.name);
    proxy.answer("default/events", Canned::Status(503, "ServiceUnavailable"), 2);
    proxy.answer(&on_pods, Canned::Status(403, "Forbidden"), usize::MAX);
    let launcher = scene.lifeboat().enable(EMIT).env("KUBECONFIG", proxy.kubeconfig());
    let lifeboat = launcher.start().await;
    scene.distant_spot_notice();

    eventually("every Event is tried", async || {
        reasons(&scene.lab, &scene.node.name).await.len() == 3 && proxy.count(&on_pods) == 3
    })
    .await;
    assert_eq!(lifeboat.lines("could not write a Kubernetes Event").len(), 2);
}

#[tokio::test]
async fn failed_polls_are_counted_in_one_event_for_each_monitor() {
    let scene = scene().await;
    let launcher = scene.lifeboat().enable(EMIT).env("ENABLE_SCHEDULED_EVENT_DRAINING", "false");
    let lifeboat = launcher.start().await;
    scene.imds.fail(lab::Fault::Status(500));

    let first = event(&scene.lab, "default", &scene.node.name, "MonitorError").await;
    assert!(first.message.unwrap().contains("'SPOT_ITN_MONITOR'"));
    scene.imds.polled(lab::paths::SPOT, 6).await;
    // A repeat waits for half a minute or more, or for the exit.
    lifeboat.signal("TERM");
    lifeboat.exited().await;
    let all = events(&scene.lab, "default", &scene.node.name).await;
    assert!(matches!(&all[..], [only] if only.count > first.count), "{all:?}");
}

#[tokio::test]
async fn only_a_real_run_writes_events_and_needs_the_right_to() {
    let scene = Scene::new().await;
    let real = scene.lifeboat().enable(EMIT).spawn();
    let dry = scene.lifeboat().enable(EMIT).enable(&["DRY_RUN"]).start().await;
    scene.distant_spot_notice();
    dry.printed("would have been cordoned and drained").await;
    dry.signal("TERM");
    assert!(dry.exited().await.success());

    assert_eq!(real.exited().await.code(), Some(1));
    assert!(real.complaints().pop().unwrap().mentions("create events, patch events"));
    assert!(scene.account.requests_to("create", "events").is_empty());
}

#[tokio::test]
async fn queue_mode_records_a_scale_in_with_what_ec2_says_of_the_instance() {
    let (lab, aws) = (Lab::exclusive().await, Aws::start());
    let account = lab.account(&[NODE_MODE_RIGHTS, VOLUME_RIGHTS, EVENT_RIGHTS].concat()).await;
    let node = lab.node_of(&aws.add(Instance::default()), "a", |_| {}).await;
    let launcher = Launcher::default().on_queue(&aws.url(), &aws.queue_url()).account(&account);
    let _lifeboat = launcher.enable(EMIT).env(EXTRAS, "team=shop,region=mine").start().await;
    aws.send(messages::hook(&aws.terminating(&node.instance)));

    event(&lab, "default", &node.name, "PostDrain").await;
    let written = reasons(&lab, &node.name).await;
    assert_eq!(written, ["ASGLifecycle", "PreDrain", "CordonAndDrain", "PostDrain"]);
    let noticed = event(&lab, "default", &node.name, "ASGLifecycle").await;
    assert!(noticed.involved_object.uid.as_ref().is_some_and(|uid| !uid.is_empty()));
    let expected = [
        ("account-id", "123456789012"),
        ("availability-zone", "us-east-1a"),
        ("instance-id", &node.instance),
        ("instance-life-cycle", "spot"),
        ("instance-type", "m5.large"),
        ("local-hostname", &node.name),
        ("local-ipv4", "192.0.2.10"),
        ("public-hostname", "public.invalid"),
        ("public-ipv4", "198.51.100.10"),
        ("region", "us-east-1"),
        ("team", "shop"),
    ];
    assert_eq!(annotations(&noticed), expected.into());
}
