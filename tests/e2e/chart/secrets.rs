//! Secrets stay in the chart's Secret, and still reach the binary.

use lab::{Dialect, Imds, Receiver};

use super::*;

/// A variable as the kubelet gives it: from the Secret, or with the earlier ones expanded in it.
fn resolved(chart: &Rendered, name: &str) -> String {
    let mut known = vec![("NODE_NAME", "worker".to_owned())];
    for variable in items(&chart.container()["env"]) {
        let text = match variable["valueFrom"]["secretKeyRef"]["key"].as_str() {
            Some(key) => decoded(&chart.the("Secret")["data"][key]),
            None => known.iter().fold(
                variable["value"].as_str().unwrap_or_default().to_owned(),
                |text, (name, value)| text.replace(&format!("$({name})"), value),
            ),
        };
        known.push((variable["name"].as_str().unwrap(), text));
    }
    known.into_iter().find(|(known, _)| *known == name).unwrap().1
}

fn assert_hushed(chart: &Rendered) {
    for object in chart.0.iter().filter(|object| object["kind"] != "Secret") {
        assert!(!object.to_string().contains("hush"), "{object}");
    }
}

#[tokio::test]
async fn a_secret_variable_comes_from_the_secret_whether_a_value_or_extra_env_gives_it() {
    let rows = [
        ("webhookURL", "WEBHOOK_URL", "http://127.0.0.1:2/hush/$(NODE_NAME)?hush"),
        ("webhookHeaders", "WEBHOOK_HEADERS", r#"{"X-Api-Key":"hush"}"#),
        ("webhookProxy", "WEBHOOK_PROXY", "tcp://me:hush@127.0.0.1:3"),
        (
            "webhookTemplate",
            "WEBHOOK_TEMPLATE",
            "{\"routing_key\": \"hush\",\n \"é\": \"{{ .Kind }}\"}\n",
        ),
        ("awsAccessKeyID", "AWS_ACCESS_KEY_ID", "hush-id"),
        ("awsSecretAccessKey", "AWS_SECRET_ACCESS_KEY", "hush-key"),
    ];
    let values: Value = rows.iter().map(|row| (row.0, row.2)).collect();
    let mut extra: Vec<_> = rows.iter().map(|row| json!({"name": row.1, "value": row.2})).collect();
    extra.extend(["AWS_SESSION_TOKEN", "CHAT"].map(|name| json!({"name": name, "value": "hush"})));
    let config = json!({"notify": [{"format": "slack", "url_env": "CHAT"}]});
    for values in [values, json!({"extraEnv": extra, "config": config})] {
        let chart = Rendered::of(queue_mode(values)).await;
        assert_hushed(&chart);
        for (_, name, value) in rows {
            assert_eq!(resolved(&chart, name), value.replace("$(NODE_NAME)", "worker"));
        }
    }
}

#[tokio::test]
async fn no_secret_in_config_is_in_another_object() {
    let secrets = json!({
        "url": "http://127.0.0.1:2/hush",
        "headers": {"X-Api-Key": "hush"},
        "proxy": "http://me:hush@127.0.0.1:3",
        "template": "hush",
    });
    let target = with(secrets.clone(), json!({"format": "template"}));
    let values = json!({"config": {"webhook": secrets, "notify": [target]}});
    for values in [node_mode(values.clone()), queue_mode(values)] {
        let chart = Rendered::of(values).await;
        assert_hushed(&chart);
        assert_eq!(
            decoded(&chart.the("Secret")["data"]["lifeboat.toml"]).matches("hush").count(),
            8
        );
    }
}

#[tokio::test]
async fn a_changed_secret_rolls_the_pods_and_reaches_the_receivers() {
    let lab = Lab::shared().await;
    let node = linux_node(&lab, "a").await;
    let imds = Imds::start(&node.instance).await;
    let (webhook, target) = (Receiver::start(Dialect::Json), Receiver::start(Dialect::Json));
    let release = Release::new(&lab, "lifeboat");
    let pod_with = async |webhook_key: &str, target_key: &str| {
        let notify = json!({
            "format": "template",
            "url": target.url(),
            "headers": {"X-Api-Key": target_key},
            "template": "{}",
        });
        let values = node_mode(json!({
            "instanceMetadataURL": imds.url(),
            "jsonLogging": true,
            "webhookURL": webhook.url(),
            "webhookHeaders": {"Content-type": "application/json", "X-Api-Key": webhook_key},
            "webhookTemplate": r#"{"routing_key":"hush"}"#,
            "config": {"notify": [notify]},
        }));
        release.apply(&values).await;
        let [pod] = release.rolled_out().await.try_into().unwrap();
        assert!(!pod.to_string().contains("hush"), "{pod}");
        pod
    };
    let uid = |pod: &Value| pod["metadata"]["uid"].clone();
    let first = pod_with("hush-1", "hush-1").await;
    assert_eq!(uid(&pod_with("hush-1", "hush-1").await), uid(&first));
    let second = pod_with("hush-2", "hush-1").await;
    assert_ne!(uid(&second), uid(&first));
    let third = pod_with("hush-2", "hush-3").await;
    assert_ne!(uid(&third), uid(&second));

    let account = lab.account_of(&third).await;
    let _lifeboat = release.lifeboat(&third, &account).await.start().await;
    imds.spot("terminate", 120);
    let post = &webhook.received(1).await[0];
    assert_eq!(post.headers["x-api-key"], "hush-2");
    assert_eq!(post.json(), json!({"routing_key": "hush"}));
    assert_eq!(target.received(1).await[0].headers["x-api-key"], "hush-3");
}
