//! What a pod's annotation, `[[pod_rule]]` and the two taint settings do to a drain.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use lab::{Dialect, Lab, Maintenance, Receiver, holds_for, secs};
use serde_json::json;

use crate::scene::{Scene, admit_only};
use crate::webhooks::with_settings;

pub const RULE: &str = "lifeboat/drain";

/// Ends a pod as a Job's does: its object stays.
pub async fn succeed(lab: &Lab, pod: &str) {
    let patch = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    let pods = Api::<Pod>::namespaced(lab.client.clone(), &lab.name);
    pods.patch_status(pod, &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn a_pod_is_skipped_by_its_annotation_the_first_rule_or_its_toleration_even_at_last_call() {
    let scene = Scene::new().await;
    let tolerating = |key| json!([{"key": key, "operator": "Exists"}]);
    let pods = [
        scene.pod("annotated").annotation(RULE, "skip"),
        scene.pod("selected").label("tier", "cache"),
        scene.pod("tolerating").spec("tolerations", tolerating("example.com/stay")),
        scene.pod("overriding").label("tier", "cache").annotation(RULE, "last"),
        scene.pod("earlier").label("tier", "cache"),
        scene.pod("other-taint").spec("tolerations", tolerating("example.com/other")),
        scene.pod("web"),
    ];
    futures::future::join_all(pods.map(lab::PodBuilder::create)).await;
    let rules = format!(
        r#"pod_rule = [
            {{ namespace = "elsewhere", rule = "skip" }},
            {{ selector = "app=earlier", rule = "evict-only" }},
            {{ namespace = "{}", selector = "tier in (cache)", rule = "skip" }},
        ]"#,
        scene.lab.name
    );
    let launcher = with_settings(scene.lifeboat(), &rules);
    let lifeboat = launcher.env("SKIP_PODS_TOLERATING", "example.com/stay").start().await;

    scene.imds.spot("terminate", 30);
    lifeboat.logged("drained").await;
    let skipped = ["annotated", "selected", "tolerating"];
    scene.left_with(&skipped).await;
    assert!(skipped.iter().all(|pod| scene.kubelet().is_serving(pod)));
}

#[tokio::test]
async fn a_toleration_skips_its_pod_whatever_its_effect() {
    let scene = Scene::new().await;
    let tolerating = |name, key, effect| {
        let tolerations = json!([{"key": key, "operator": "Exists", "effect": effect}]);
        scene.pod(name).spec("tolerations", tolerations).create()
    };
    tokio::join!(
        tolerating("no-execute", "example.com/stay", "NoExecute"),
        tolerating("no-schedule", "example.com/stay", "NoSchedule"),
        tolerating("other-taint", "example.com/other", "NoExecute"),
    );
    let lifeboat = scene.lifeboat().env("SKIP_PODS_TOLERATING", "example.com/stay").start().await;

    scene.distant_spot_notice();
    lifeboat.logged("drained").await;
    scene.kubelet().gone("other-taint").await;
    tokio::join!(scene.keeps_serving("no-execute"), scene.keeps_serving("no-schedule"));
}

#[tokio::test]
async fn with_no_deadline_a_job_is_waited_for_until_it_finishes_however_late_that_is() {
    let scene = Scene::new().await;
    let job = scene.pod("job").owned_by("Job").annotation(RULE, "wait");
    tokio::join!(job.create(), scene.pod("web").create());
    let launcher = scene.lifeboat().enable(&["ENABLE_REBALANCE_DRAINING"]);
    let lifeboat = launcher.env("NODE_TERMINATION_GRACE_PERIOD", "2").start().await;

    scene.imds.rebalance();
    scene.left_with(&["job"]).await;
    lifeboat.logged("the drain is late").await;
    scene.keeps_serving("job").await;
    assert!(lifeboat.lines("drained").is_empty());

    succeed(&scene.lab, "job").await;
    lifeboat.logged("drained").await;
}

#[tokio::test]
async fn a_job_that_has_not_finished_is_evicted_ten_seconds_before_its_last_call() {
    let scene = Scene::new().await;
    scene.pod("job").owned_by("Job").annotation(RULE, "wait").grace(20).create().await;
    let _lifeboat = scene.lifeboat().start().await;

    let deadline = scene.imds.spot("terminate", 42);
    let stop = scene.kubelet().told_to_stop("job").await;
    assert!(stop.at >= deadline - SignedDuration::from_secs(20 + 5 + 10), "{stop:?}, {deadline}");
    assert_eq!((stop.grace, stop.disruption.as_deref()), (20, Some("EvictionByEvictionAPI")));
}

#[tokio::test]
async fn a_pod_marked_last_goes_after_ordinary_pods_and_before_critical_ones() {
    let scene = Scene::new().await;
    tokio::join!(
        scene.pod("web").grace(300).lingers().create(),
        scene.pod("proxy").annotation(RULE, "last").grace(300).lingers().create(),
        scene.pod("dns").critical().create(),
    );
    let _lifeboat = scene.lifeboat().start().await;
    scene.distant_spot_notice();

    for (going, waiting) in [("web", &["proxy", "dns"][..]), ("proxy", &["dns"])] {
        scene.kubelet().told_to_stop(going).await;
        let serve = async || waiting.iter().all(|pod| scene.kubelet().is_serving(pod));
        holds_for(secs(2), "the later waves serve", serve).await;
        scene.kubelet().finish(going).await;
    }
    scene.left_with(&[]).await;
}

#[tokio::test]
async fn an_evict_only_pod_gets_no_last_call_and_keeps_its_whole_grace_period() {
    let scene = Scene::new().await;
    tokio::join!(
        scene.pod("member").label("app", "held").annotation(RULE, "last, evict-only").create(),
        scene.pod("ordinary").label("app", "held").create(),
        scene.pod("slow").annotation(RULE, "evict-only").grace(3600).create(),
    );
    let budget = scene.lab.hold("held").await;
    let _lifeboat = scene.lifeboat().start().await;
    scene.imds.spot("terminate", 37);

    assert_eq!(scene.kubelet().told_to_stop("slow").await.grace, 3600);
    scene.left_with(&["member"]).await;
    scene.keeps_serving("member").await;
    scene.lab.delete(&budget).await;
    assert_eq!(scene.kubelet().told_to_stop("member").await.grace, 30);
}

#[tokio::test]
async fn a_taint_stands_in_for_the_cordon_and_comes_off_with_the_case() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let before = scene.node.view().await;
    let _lifeboat = scene.lifeboat().env("CORDON_TAINT", "example.com/leaving=soon").start().await;
    let reboot = Maintenance::new("system-reboot");
    scene.imds.schedule(&[&reboot]);

    let node = scene.phase("drained").await;
    scene.left_with(&[]).await;
    assert_eq!((node.cordoned, &*node.taints["example.com/leaving"]), (false, "soon:NoSchedule"));
    scene.imds.cancel(&reboot);
    scene.returns_to(&before).await;
}

#[tokio::test]
async fn a_taint_that_stands_in_for_the_cordon_is_reported_as_a_cordon() {
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
    let _lifeboat = scene
        .lifeboat()
        .enable(&["CORDON_ONLY"])
        .env("CORDON_TAINT", "example.com/leaving")
        .env("WEBHOOK_URL", receiver.url())
        .env("WEBHOOK_TEMPLATE", r#"["{{ .Outcome }}"]"#)
        .start()
        .await;

    scene.distant_spot_notice();
    assert_eq!(receiver.received(1).await[0].json(), json!(["cordoned"]));
    assert!(!scene.node.view().await.cordoned);
}

#[tokio::test]
async fn a_real_cordon_is_used_when_admission_refuses_the_taint_that_stands_in_for_it() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let tainted = json!({"spec": {"taints": [{"key": "any", "effect": "NoSchedule"}]}});
    admit_only(&scene.lab, &scene.node, "!has(object.spec.taints)", tainted).await;
    let _lifeboat = scene.lifeboat().env("CORDON_TAINT", "example.com/leaving").start().await;

    scene.distant_spot_notice();
    scene.left_with(&[]).await;
    assert!(scene.node.view().await.cordoned);
}
