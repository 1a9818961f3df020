//! NTH's webhook and the notify targets, against strict receivers.

use lab::{
    Dialect, Https, Launcher, Maintenance, Mishap, Page, Receiver, Tunnel, URL_SECRET, eventually,
    paths, scratch_dir, secs,
};
use serde_json::json;

use crate::scene::Scene;

/// A `[[notify]]` table for a receiver.
pub fn target(format: &str, receiver: &Receiver, more: &str) -> String {
    format!("[[notify]]\nformat = \"{format}\"\nurl = \"{}\"\n{more}\n", receiver.url())
}

pub fn file(text: &str) -> String {
    let path = scratch_dir("settings").join("file");
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

pub fn with_settings(launcher: Launcher, toml: &str) -> Launcher {
    launcher.args(&["--config", &file(toml)])
}

pub fn types(receiver: &Receiver) -> Vec<String> {
    receiver
        .posts()
        .iter()
        .map(|post| post.json()["type"].as_str().unwrap().replace("lifeboat.case.", ""))
        .collect()
}

#[tokio::test]
async fn nths_default_webhook_is_valid_json_and_is_posted_once_for_a_standing_signal() {
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
    scene.pod("web").create().await;
    receiver.fail_next(1, Mishap::Status(503));
    let launcher = scene.lifeboat().env("WEBHOOK_URL", receiver.url());
    let _lifeboat = launcher.enable(&["ENABLE_ASG_LIFECYCLE_DRAINING"]).start().await;
    scene.imds.target_state("Terminated");

    let text = receiver.received(1).await[0].json()["text"].as_str().unwrap().to_owned();
    assert!(scene.kubelet().remaining_on(&scene.node).is_empty());
    let expected = format!(
        "Kind: ASG_LIFECYCLE - Instance: {} - Node: {} - ",
        scene.node.instance, scene.node.name
    );
    assert!(
        text.starts_with("[NTH][Instance Interruption] EventID: ") && text.contains(&expected),
        "{text}"
    );
    scene.imds.polled(paths::TARGET_STATE, 3).await;
    assert_eq!(receiver.posts().len(), 1);
}

#[tokio::test]
async fn a_template_file_gets_its_fields_headers_and_a_second_post_when_the_action_changes() {
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
    tokio::join!(scene.pod("b").create(), scene.pod("a").create());
    let template = r#"{"kind":"{{ .Kind }}","pods":"{{ .Pods }}","list":{{ toJson .Pods }},"outcome":"{{ .Outcome }}",
        "account":"{{ .AccountId }}","pool":"{{ index .NodeLabels "absent" | default "none" | upper }}"}"#;
    let _lifeboat = scene
        .lifeboat()
        .env("WEBHOOK_URL", receiver.url())
        .env("WEBHOOK_TEMPLATE_FILE", file(template))
        .env("WEBHOOK_HEADERS", r#"{"Content-type":"application/json","X-Team":"platform"}"#)
        .enable(&["ENABLE_REBALANCE_MONITORING"])
        .start()
        .await;
    scene.imds.rebalance();
    assert_eq!(receiver.received(1).await[0].json()["outcome"], "cordoned");

    scene.distant_spot_notice();
    let post = &receiver.received(2).await[1];
    let expected = json!({
        "kind": "SPOT_ITN", "pods": "[a b]", "list": ["a", "b"], "outcome": "drained", "account": "123456789012", "pool": "NONE",
    });
    assert_eq!((post.json(), post.headers["x-team"].to_str().unwrap()), (expected, "platform"));
}

#[tokio::test]
async fn the_webhook_goes_through_a_tcp_or_a_socks_proxy() {
    // Nothing listens at this URL, so only a proxy can deliver it.
    const URL: &str = "http://127.0.0.1:1/hook";
    for socks in [false, true] {
        let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
        let relay = Tunnel::before(receiver.address()).await;
        let proxy = if socks {
            format!("socks5://{}", relay.address)
        } else {
            format!("tcp://{}", receiver.address())
        };
        let _lifeboat =
            scene.lifeboat().env("WEBHOOK_URL", URL).env("WEBHOOK_PROXY", proxy).start().await;
        scene.distant_spot_notice();
        assert_eq!(
            receiver.received(1).await[0].uri.to_string(),
            if socks { "/hook" } else { URL }
        );
    }
}

#[tokio::test]
async fn https_needs_a_trusted_certificate() {
    let (scene, stranger) = tokio::join!(Scene::new(), Scene::new());
    let receiver = Receiver::start(Dialect::Json);
    let secure = Https::before(&receiver, &scene.lab);
    let once = "phases = [\"finished\"]\ntemplate = '[\"{{ .NodeName }}\"]'";
    let over_https =
        format!("[[notify]]\nformat = \"template\"\nurl = \"{}\"\n{once}\n", secure.url);
    let trusting = with_settings(scene.lifeboat(), &over_https).env("SSL_CERT_FILE", &secure.roots);
    let wary = with_settings(stranger.lifeboat(), &over_https);
    let (_trusting, wary) = tokio::join!(trusting.start(), wary.start());
    scene.distant_spot_notice();
    stranger.distant_spot_notice();

    let cause = wary.logged("cannot notify; retrying").await.field("cause");
    assert!(cause.contains("invalid peer certificate"), "{cause}");
    let posts = receiver.received(1).await;
    assert_eq!(Vec::from_iter(posts.iter().map(|post| post.json())), [json!([scene.node.name])]);
}

#[tokio::test]
async fn only_a_307_or_308_within_the_origin_is_followed_and_any_other_redirect_is_a_failure() {
    let elsewhere = Receiver::start(Dialect::Json);
    let (near, far) = ("/moved/secret-in-a-location", elsewhere.url());
    // The status, where to, how often, then the requests that arrive and the result.
    let cases = [
        (307, near, 1, 2, "sent"),
        (308, near, 5, 6, "sent"),
        (308, near, 100, 6, "refused"),
        (301, near, 1, 1, "refused"),
        (303, near, 1, 1, "refused"),
        (302, &far, 1, 1, "refused"),
        (307, &far, 1, 1, "refused"),
    ];
    let check = async |(status, to, times, requests, result): (u16, &str, _, _, _)| {
        let (scene, receivers) = (Scene::new().await, [Dialect::Json; 2].map(Receiver::start));
        for receiver in &receivers {
            receiver.fail_next(times, Mishap::Redirect(status, to.into()));
        }
        let more = "name = 'listed'\nphases = ['finished']\nheaders = { X-Api-Key = 'k' }";
        let lifeboat = with_settings(scene.lifeboat(), &target("slack", &receivers[0], more))
            .env("WEBHOOK_URL", receivers[1].url())
            .env("WEBHOOK_HEADERS", r#"{"Content-Type":"application/json","X-Api-Key":"k"}"#)
            .enable(&["ENABLE_PROMETHEUS_SERVER"])
            .env("PROMETHEUS_SERVER_PORT", "0")
            .start()
            .await;
        let address = lifeboat.logged("listening").await.field("address");
        scene.distant_spot_notice();

        for (name, receiver) in ["listed", "webhook"].into_iter().zip(&receivers) {
            let counted = format!(r#"webhooks_total{{result="{result}",target="{name}"}} 1"#);
            eventually(&format!("{status} to {to} gives {counted}"), async || {
                let page = Page::get(&format!("http://{address}/metrics")).await;
                page.is_some_and(|page| page.body.contains(&counted))
            })
            .await;
            let seen = receiver.requests();
            assert_eq!(seen.len(), requests, "{status} to {to}");
            assert!(
                seen.iter().all(|it| it.text == seen[0].text && it.headers["x-api-key"] == "k")
            );
        }
        lifeboat.signal("TERM");
        lifeboat.exited().await;
        let refusals = lifeboat.lines("a notification was refused");
        assert_eq!(refusals.len(), if result == "sent" { 0 } else { 2 }, "{status} to {to}");
        assert!(refusals.iter().all(|line| line.field("status") == status.to_string()));
        assert!(!lifeboat.output().contains("secret-in-"));
    };
    futures::future::join_all(cases.map(check)).await;
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_key_in_a_template_is_never_printed() {
    const KEY: &str = "R0UT1NGK3Y0123456789ABCDEF012345";
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
    let with = |template: &str| {
        let listed = format!("phases = ['finished']\ntemplate = '{template}'");
        with_settings(scene.lifeboat(), &target("template", &receiver, &listed))
            .env("WEBHOOK_URL", receiver.url())
            .env("WEBHOOK_TEMPLATE", template)
            .env("LOG_LEVEL", "debug")
    };
    let good = format!(r#"{{"routing_key":"{KEY}","node":"{{{{ .NodeName }}}}"}}"#);
    for (template, is_valid, expected) in [
        (good.clone(), true, "template = \"<hidden>\""),
        (format!(r#"{{{{ if 1 }}}}{{{{ end "{KEY}" }}}}"#), false, "line 1"),
        (format!("{{{{ print {KEY} }}}}"), false, "needs quotes"),
        (format!(r#"{{"routing_key":{KEY}}}"#), false, "not valid JSON"),
    ] {
        let check = with(&template).args(&["--check-config"]).spawn();
        let (succeeded, output) = (check.exited().await.success(), check.output());
        assert!(succeeded == is_valid && output.contains(expected), "{output}");
        assert!(!output.contains(KEY), "{output}");
    }

    receiver.fail_next(2, Mishap::Status(400));
    let lifeboat = with(&good).start().await;
    scene.distant_spot_notice();
    let refusals = || lifeboat.lines("a notification was refused");
    eventually("both posts are refused", async || refusals().len() == 2).await;
    for line in refusals() {
        assert!(line.field("reason").contains(r#""routing_key":"***""#), "{line:?}");
    }
    assert!(!lifeboat.output().contains(KEY));
}

#[tokio::test]
async fn a_chat_is_not_told_that_a_pod_got_out_when_last_call_deleted_it() {
    let (scene, chat) = (Scene::new().await, Receiver::start(Dialect::Slack));
    scene.held_pod("held").await;
    let settings = target("slack", &chat, "phases = ['finished']");
    let _lifeboat = with_settings(scene.lifeboat(), &settings).start().await;
    scene.imds.spot("terminate", 30);

    let text = &chat.received(1).await[0].text;
    assert!(text.contains("1 deleted at last call") && !text.contains("got out"), "{text}");
}

#[tokio::test]
async fn a_template_that_cannot_work_is_refused_at_start_up_by_name() {
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::Json));
    for (template, name) in
        [("{{ getHostByName .NodeName }}", "getHostByName"), ("{{ .EventType }}", "EventType")]
    {
        let lifeboat = scene
            .lifeboat()
            .env("WEBHOOK_URL", receiver.url())
            .env("WEBHOOK_TEMPLATE", template)
            .spawn();
        assert_eq!(lifeboat.exited().await.code(), Some(1));
        lifeboat.printed(name).await;
    }
}

#[tokio::test]
async fn a_stuck_drain_is_told_of_at_once_and_again_before_the_deadline() {
    let scene = Scene::new().await;
    let [nth, events] = [Dialect::Json, Dialect::CloudEvents].map(Receiver::start);
    let budget = scene.held_pod("held").await;
    events.fail_next(1, Mishap::RetryAfter(2));
    let launcher = with_settings(scene.lifeboat(), &target("cloudevents", &events, ""));
    let template = r#"{"outcome":"{{ .Outcome }}","left":"{{ .PodsLeft }}"}"#;
    let _lifeboat = launcher
        .env("WEBHOOK_URL", nth.url())
        .env("WEBHOOK_TEMPLATE", template)
        .env("LAST_CALL", "off")
        .start()
        .await;
    scene.imds.spot("terminate", 18);

    let summary = nth.received(1).await[0].json();
    assert!(
        summary["outcome"] == "late" && summary["left"].as_str().unwrap().contains("held"),
        "{summary}"
    );
    assert_eq!(events.received(2).await[1].json()["data"]["pods"]["remaining"][0]["name"], "held");
    let tries = events.requests();
    assert!(tries[1].at - tries[0].at >= secs(2) && tries[1].json()["id"] == tries[0].json()["id"]);

    scene.lab.delete(&budget).await;
    events.received(3).await;
    assert_eq!(
        (types(&events), nth.posts().len()),
        (["noticed", "failed", "finished"].map(String::from).to_vec(), 1)
    );
}

#[tokio::test]
async fn every_format_is_accepted_whatever_the_description_holds() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let [slack, teams, discord, events, custom, spot_only] = [
        Dialect::Slack,
        Dialect::Teams,
        Dialect::Discord,
        Dialect::CloudEvents,
        Dialect::Json,
        Dialect::Json,
    ]
    .map(Receiver::start);
    let settings = [
        "[[notify]]\nformat = \"slack\"\nurl_env = \"SLACK_URL\"\n".into(),
        format!(
            "[[notify]]\nformat = \"teams\"\nurl_file = \"{}\"\n",
            file(&format!("{}\n", teams.url()))
        ),
        target("discord", &discord, ""),
        target("cloudevents", &events, ""),
        target(
            "template",
            &custom,
            "phases = [\"finished\"]\ntemplate = '{\"why\":\"{{ .Description }}\"}'",
        ),
        target("slack", &spot_only, "kinds = [\"spot\"]"),
    ];
    let _lifeboat = with_settings(scene.lifeboat(), &settings.concat())
        .env("SLACK_URL", slack.url())
        .start()
        .await;
    let hostile = "\"quoted\"\n<!channel> <@U1> @everyone <at>all</at> \\ & more";
    let listed = |state: &str| {
        let event = json!({
            "EventId": "instance-event-0123456789abcdef1", "Code": "system-reboot", "State": state,
            "NotBefore": "1 Jan 2099 09:00:00 GMT", "Description": hostile,
        });
        scene.imds.set(paths::SCHEDULED, json!([event]).to_string());
    };
    listed("active");
    assert!(custom.received(1).await[0].json()["why"].as_str().unwrap().contains(hostile));
    for chat in [&slack, &teams, &discord] {
        let says_drained =
            async || chat.posts().iter().any(|post| post.text.to_lowercase().contains("drained"));
        eventually("the chat hears of the drain", says_drained).await;
    }
    listed("canceled");
    for chat in [&slack, &teams, &discord] {
        let says_cancelled =
            async || chat.posts().iter().any(|post| post.text.contains("no longer interrupted"));
        eventually("the chat hears of the cancellation", says_cancelled).await;
        assert!(
            chat.posts().iter().all(|post| post.text.replace('\\', "").contains(&scene.node.name))
        );
    }
    events.received(3).await;
    assert_eq!(types(&events), ["noticed", "finished", "cancelled"]);
    assert_eq!((custom.posts().len(), spot_only.requests().len()), (1, 0));
}

#[tokio::test]
async fn a_dead_slow_or_refusing_receiver_changes_nothing_and_leaks_no_secret() {
    let scene = Scene::new().await;
    scene.pod("web").create().await;
    let [slow, refusing, healthy] = [Dialect::CloudEvents; 3].map(Receiver::start);
    slow.fail_next(100, Mishap::Hang);
    refusing.fail_next(100, Mishap::Status(403));
    let dead = format!("http://127.0.0.1:1/hooks/{URL_SECRET}");
    let settings = [
        target("cloudevents", &slow, ""),
        target(
            "cloudevents",
            &refusing,
            "headers = { Authorization = \"Bearer secret-in-a-header\" }",
        ),
        format!("[[notify]]\nformat = \"slack\"\nurl = \"{dead}\"\n"),
        target("cloudevents", &healthy, ""),
    ];
    let lifeboat = with_settings(scene.lifeboat(), &settings.concat())
        .env("WEBHOOK_URL", &dead)
        .env("WEBHOOK_PROXY", "http://user:secret-in-a-login@127.0.0.1:1")
        .env("LOG_LEVEL", "debug")
        .start()
        .await;
    scene.distant_spot_notice();

    scene.phase("drained").await;
    healthy.received(2).await;
    eventually("both posts are refused", async || refusing.requests().len() == 2).await;
    assert_eq!(scene.account.evictions_of("web"), [201]);
    lifeboat.signal("TERM");
    assert!(lifeboat.exited().await.success());
    assert_eq!(refusing.requests().len(), 2);
    assert_eq!(lifeboat.complaints().iter().filter(|line| line.mentions("403")).count(), 1);
    assert!(!lifeboat.output().contains("secret-in-"), "{}", lifeboat.output());
}

#[tokio::test]
async fn what_is_pending_at_sigterm_is_still_sent() {
    let (scene, receiver) = (Scene::new().await, Receiver::start(Dialect::CloudEvents));
    scene.pod("web").lingers().create().await;
    let settings = target("cloudevents", &receiver, "phases = [\"finished\"]");
    let lifeboat = with_settings(scene.lifeboat(), &settings).start().await;
    receiver.fail_next(1, Mishap::RetryAfter(1));
    scene.imds.schedule(&[&Maintenance::new("system-reboot")]);
    scene.kubelet().told_to_stop("web").await;

    lifeboat.signal("TERM");
    lifeboat.printed("asked to stop").await;
    scene.kubelet().finish("web").await;
    assert!(lifeboat.exited().await.success());
    assert_eq!(types(&receiver), ["finished"]);
}
