//! The lab itself, where the other tests would not notice a fault in it.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::DeleteParams;
use lab::{Lab, Process, Wire, eventually, eventually_some, holds_for, scratch_dir, secs};
use serde_json::json;

#[tokio::test]
async fn a_kubelet_bounds_a_stop_by_its_grace_period_and_does_nothing_while_paused() {
    let lab = Lab::shared().await;
    let node = lab.node("a").await;
    let pod = lab.pod("slow").on(&node).grace(1).lingers().create().await;

    lab.kubelets.pause(&node);
    lab.delete(&pod).await;
    assert_eq!(lab.kubelets.told_to_stop("slow").await.grace, 1);
    holds_for(secs(2), "the pod stays", async || lab.kubelets.remaining_on(&node) == ["slow"])
        .await;
    lab.kubelets.resume(&node);
    lab.kubelets.gone("slow").await;
}

#[tokio::test]
async fn a_kubelet_reports_how_a_pod_ended_before_it_removes_it() {
    let lab = Lab::shared().await;
    let node = lab.node("a").await;
    for (name, code, needs, phase) in
        [("clean", 0, 0, "Succeeded"), ("failing", 1, 0, "Failed"), ("killed", 0, 60, "Failed")]
    {
        let pod = lab.pod(name).on(&node).grace(1).stops_after(secs(needs)).exits_with(code);
        lab.delete(&pod.create().await).await;
        lab.kubelets.gone(name).await;
        assert_eq!(lab.kubelets.pod(name).ended.unwrap().0, phase);
    }
}

#[tokio::test]
async fn a_kubelet_keeps_to_the_first_grace_period() {
    let lab = Lab::shared().await;
    let node = lab.node("a").await;
    let pod = lab.pod("slow").on(&node).grace(3600).lingers().create().await;
    lab.delete(&pod).await;
    let stop = lab.kubelets.told_to_stop("slow").await;

    lab.api_for(&pod).delete("slow", &DeleteParams::default().grace_period(1)).await.unwrap();
    let is_due = async || lab.kubelets.pod("slow").due_at < Some(stop.at + secs(600));
    eventually("the pod is due sooner", is_due).await;
    holds_for(secs(2), "the pod stays", async || lab.kubelets.remaining_on(&node) == ["slow"])
        .await;
}

#[tokio::test]
async fn a_deployment_stays_on_the_nodes_of_its_own_lab() {
    let (lab, other) = tokio::join!(Lab::shared(), Lab::shared());
    let (node, _) = tokio::join!(lab.node("a"), other.node("a"));
    lab.pod("web").deploy(4).await;
    let budget = lab.budget("web", json!({"maxUnavailable": 1})).await;

    assert_eq!(lab.refresh(&budget).await["status"]["disruptionsAllowed"], 1);
    assert_eq!(lab.kubelets.remaining_on(&node).len(), 4);
}

/// The test runs itself a second time, as the process to be ended.
#[tokio::test]
async fn no_child_or_file_outlives_its_process() {
    const VICTIM: &str = "LAB_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let dir = scratch_dir("victim");
        let child = Process::spawn(Command::new("sleep").arg("600"), &dir.join("log"));
        println!("\nleaves {} {} behind", child.id(), dir.display());
        return tokio::time::sleep(secs(600)).await;
    }

    for signal in ["TERM", "KILL"] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["no_child_or_file_outlives_its_process", "--nocapture"]).env(VICTIM, "1");
        let victim = Process::spawn(&mut command, &scratch_dir("parent").join("log"));
        let (child, dir) = eventually_some("the victim has a child", async || {
            let output = victim.output();
            let (child, dir) =
                output.split_once("leaves ")?.1.split_once(" behind")?.0.split_once(' ')?;
            Some((child.to_owned(), dir.to_owned()))
        })
        .await;
        // A process that has ended has no command line, even before it is reaped.
        let runs =
            || std::fs::read(format!("/proc/{child}/cmdline")).is_ok_and(|line| !line.is_empty());
        eventually("the child runs", async || runs()).await;

        victim.signal(signal);
        eventually("all is swept away", async || !runs() && !Path::new(&dir).exists()).await;
    }
}

#[tokio::test]
async fn a_wire_delays_without_queueing_and_throttles_by_the_byte() {
    let lab = Lab::shared().await;
    let node = lab.node("a").await;
    lab.pod("big").on(&node).annotation("padding", &"x".repeat(250_000)).create().await;
    let wire = Wire::start(&lab.account(&[("", "pods", "get")]).await);
    let pods = Api::<Pod>::namespaced(wire.client().await, &lab.name);
    let time_to_read = async || {
        let start = Instant::now();
        pods.get("big").await.unwrap();
        start.elapsed()
    };
    time_to_read().await;

    // The reply is at least 16 chunks, which one after another would take 16 s.
    wire.delay(secs(2));
    let delayed = time_to_read().await;
    assert!((secs(2)..secs(12)).contains(&delayed), "{delayed:?}");
    wire.mend();
    wire.throttle(125_000);
    assert!(time_to_read().await >= secs(2));
}
