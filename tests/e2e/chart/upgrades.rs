//! From a release of NTH, and back.

use super::*;

const EARLIER_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/chart/earlier");

/// The flag that chooses how Helm 4 applies objects. Helm 3 has only the client side.
async fn applying(server_side: &str) -> Option<String> {
    let version = Helm::offline("none").run(&["version", "--short"], &Value::Null).await.unwrap();
    (!version.starts_with("v3")).then(|| format!("--server-side={server_side}"))
}

async fn upgrade_and_roll_back(queue: bool, installed: &str, upgraded: &str) {
    let lab = Lab::shared().await;
    linux_node(&lab, "a").await;
    let release = Release::new(&lab, "spot");
    // Under NTH this repeats a variable, which only the client side can apply.
    let name = if installed == "true" { "TAINT_EFFECT" } else { "TAINT_NODE" };
    let extra = json!({"name": name, "value": "true"});
    let values = json!({
        "enableSqsTerminationDraining": queue,
        "queueURL": "http://127.0.0.1:1/1/queue",
        "extraEnv": [extra],
    });
    let flag = applying(installed).await;
    release.try_apply(NTH_CHART, &values, flag.as_deref().as_slice()).await.unwrap();
    release.rolled_out().await;
    let (before, accounts) = (release.workload().await, release.list("v1", "ServiceAccount").await);

    let (flag, image) = (applying(upgraded).await, format!("--set=image.repository={REPOSITORY}"));
    let flags = [&[&*image], flag.as_deref().as_slice()].concat();
    release.try_apply(CHART, &values, &flags).await.unwrap();
    let pods = release.rolled_out().await;
    assert_eq!(pods.len(), if queue { 2 } else { 1 });
    for pod in &pods {
        let [container] = &pod["spec"]["containers"].as_array().unwrap()[..] else {
            panic!("{pod}")
        };
        assert_eq!(container["image"], format!("{REPOSITORY}:v{}", env!("CARGO_PKG_VERSION")));
        assert_eq!(
            items(&container["env"]).filter(|it| it["name"] == name).collect::<Vec<_>>(),
            [&extra]
        );
        assert_eq!(pod["spec"]["serviceAccountName"], accounts[0]["metadata"]["name"]);
        assert_eq!(pod["metadata"]["labels"]["k8s-app"], NTH);
        assert!(pod["spec"]["volumes"].is_null(), "{pod}");
    }
    assert_eq!(release.workload().await["metadata"]["uid"], before["metadata"]["uid"]);
    let [account] = release.list("v1", "ServiceAccount").await.try_into().unwrap();
    assert_eq!(account["metadata"]["uid"], accounts[0]["metadata"]["uid"]);

    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": before["metadata"]["name"]},
    });
    let serves_nth = async || lab.refresh(&role).await["rules"].to_string().contains("daemonsets");
    assert!(serves_nth().await, "NTH's pods lost their verbs before they were replaced");
    release.try_apply(CHART, &values, &flags).await.unwrap();
    assert!(!serves_nth().await, "the next upgrade kept NTH's verbs");

    lab.helm().run(&["rollback", &release.name, "1"], &Value::Null).await.unwrap();
    assert_eq!(release.rolled_out().await.len(), 1);
    assert_eq!(release.workload().await["spec"], before["spec"]);
}

#[tokio::test]
async fn a_daemonset_of_nth_is_upgraded_in_place_and_rolled_back() {
    upgrade_and_roll_back(false, "false", "auto").await;
}

#[tokio::test]
async fn a_deployment_of_nth_is_upgraded_in_place_and_rolled_back() {
    upgrade_and_roll_back(true, "false", "auto").await;
}

#[tokio::test]
async fn server_side_apply_takes_over_a_release_that_the_client_side_made() {
    tokio::join!(
        upgrade_and_roll_back(false, "false", "true"),
        upgrade_and_roll_back(true, "false", "true")
    );
}

#[tokio::test]
async fn a_release_that_the_server_side_made_is_upgraded_and_rolled_back() {
    upgrade_and_roll_back(true, "true", "auto").await;
}

#[tokio::test]
async fn pods_of_nth_keep_their_verbs_through_a_second_upgrade_while_the_first_is_stuck() {
    let lab = Lab::shared().await;
    linux_node(&lab, "a").await;
    let release = Release::new(&lab, "spot");
    release
        .try_apply(NTH_CHART, &json!({"enableSqsTerminationDraining": true}), &[])
        .await
        .unwrap();
    release.rolled_out().await;
    let stuck = queue_mode(json!({"replicas": 1, "nodeSelector": {"lab/name": "nowhere"}}));
    release.apply(&stuck).await;
    eventually("a new pod waits beside NTH's", async || {
        release.workload().await["status"]["replicas"] == 2
    })
    .await;
    release.apply(&stuck).await;
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": release.workload().await["metadata"]["name"]},
    });
    assert!(lab.refresh(&role).await["rules"].to_string().contains("daemonsets"));
}

#[tokio::test]
async fn an_earlier_release_leaves_neither_its_defaults_nor_its_secrets_in_the_pods() {
    let upgrade = async |server_side| {
        let lab = Lab::shared().await;
        let release = Release::new(&lab, "lifeboat");
        let config = json!({"webhook": {"proxy": "http://me:hush@127.0.0.1:1"}});
        let values = node_mode(json!({"webhookURL": "http://127.0.0.1:1/hush", "config": config}));
        let flag = applying(server_side).await;
        release.try_apply(EARLIER_CHART, &values, flag.as_deref().as_slice()).await.unwrap();

        let error = release.try_apply(CHART, &json!({}), &["--reuse-values"]).await.unwrap_err();
        assert!(error.contains("--reset-then-reuse-values"), "{error}");
        for flag in ["--reset-then-reuse-values", "--reuse-values"] {
            release.try_apply(CHART, &json!({}), &[flag]).await.unwrap();
            let workload = release.workload().await.to_string();
            assert!(workload.contains("WEBHOOK_URL"), "{workload}");
            assert!(
                !workload.contains("hush") && !workload.contains("DELETE_LOCAL_DATA"),
                "{workload}"
            );
            assert_eq!(
                release
                    .list("v1", "ConfigMap")
                    .await
                    .iter()
                    .find(|it| it.to_string().contains("hush")),
                None
            );
        }
    };
    tokio::join!(upgrade("false"), upgrade("true"));
}

#[tokio::test]
async fn values_that_would_leave_nothing_running_fail_with_the_remedy_and_change_nothing() {
    let lab = Lab::shared().await;
    let release = Release::new(&lab, "spot");
    release.try_apply(NTH_CHART, &json!({}), &[]).await.unwrap();
    let before = release.workload().await;
    let image = |repository: &str, tag| json!({"image": {"repository": repository, "tag": tag}});
    let config = |config| json!({"config": config});
    for (values, remedy) in [
        (image("", ""), "--set image.repository="),
        (image(&format!("mirror.invalid/aws-ec2/{NTH}"), ""), "--set image.repository="),
        (image(REPOSITORY, "v1.25.1"), "--set image.tag=v"),
        (json!({"targetNodeOs": "linux windows"}), "use queue mode"),
        (json!({"rbac": {"create": "false"}}), "rbac.grantedElsewhere=true"),
        (json!({"enableSqsTerminationDraining": true}), "Set queueURL"),
        (json!({"dryRun": "maybe"}), "dryRun"),
        (config(json!({"drain": {"max_per_zon": 1}})), "max_per_zon"),
        (config(json!({"notify": [{"format": "slack"}]})), "url_secret"),
        (config(json!({"probes": {"port": 1}})), "set probes.httpGet.port"),
        (
            with(json!({"taintNode": true}), config(json!({"marks": {"taint": false}}))),
            "taintNode and config.marks.taint",
        ),
        (
            with(
                json!({"terminationGracePeriodSeconds": 60}),
                config(json!({"shutdown_grace_period": 60})),
            ),
            "Raise it",
        ),
    ] {
        let error = release.try_apply(CHART, &node_mode(values.clone()), &[]).await.unwrap_err();
        assert!(error.contains(remedy), "{values}: {error}");
    }
    for values in [node_mode(json!({})), queue_mode(json!({"enablePrometheusServer": true}))] {
        let error = release.try_apply(CHART, &values, &["--reuse-values"]).await.unwrap_err();
        assert!(error.contains("--reset-then-reuse-values"), "{error}");
    }
    let after = release.workload().await;
    assert_eq!((&after["spec"], &after["metadata"]["generation"]), (&before["spec"], &json!(1)));
    assert_eq!(
        release.list("v1", "Secret").await.len(),
        1,
        "Helm keeps a Secret for each revision"
    );

    let remedied = node_mode(json!({"rbac": {"create": false, "grantedElsewhere": true}}));
    release.try_apply(CHART, &remedied, &["--reset-then-reuse-values"]).await.unwrap();
    assert_eq!(release.workload().await["metadata"]["generation"], 2);
}
