//! Tests of the loader, from arguments, variables and file to settings.

use std::collections::BTreeSet;
use std::time::Duration;

use super::legacy::LEGACY;
use super::settings::specs;
use super::*;

/// The flags of aws-node-termination-handler, at their defaults but for the node and template.
const NTH_FLAGS: &str = "node-name=n pod-name= pod-namespace= dry-run=false
    kubernetes-service-host= kubernetes-service-port= kube-api-qps=5 kube-api-burst=10 workers=10
    cordon-only=false ignore-daemon-sets=true delete-local-data=true
    pod-termination-grace-period=-1 grace-period=-1 node-termination-grace-period=120
    use-apiserver-cache=false taint-node=false taint-effect=NoSchedule
    enable-out-of-service-taint=false exclude-from-load-balancers=false
    metadata-url=http://169.254.169.254 metadata-tries=3 enable-spot-interruption-draining=true
    enable-scheduled-event-draining=true enable-asg-lifecycle-draining=false
    enable-rebalance-monitoring=false enable-rebalance-draining=false uptime-from-file=
    enable-sqs-termination-draining=false queue-url= aws-region= aws-endpoint=
    check-tag-before-draining=true check-asg-tag-before-draining=true
    managed-tag=aws-node-termination-handler/managed
    managed-asg-tag=aws-node-termination-handler/managed use-provider-id=false
    complete-lifecycle-action-delay-seconds=-1 delete-sqs-msg-if-node-not-found=false
    heartbeat-interval=-1 heartbeat-until=-1 sqs-msg-visibility-timeout-sec=20 webhook-url=
    webhook-headers={\"Content-type\":\"application/json\"} webhook-template=t
    webhook-template-file= webhook-proxy= emit-kubernetes-events=false
    kubernetes-events-extra-annotations= enable-prometheus-server=false
    prometheus-server-port=9092 enable-probes-server=false probes-server-port=8080
    probes-server-endpoint=/healthz log-level=INFO json-logging=false log-format-version=1";

const QUEUE: &str = "ENABLE_SQS_TERMINATION_DRAINING=true AWS_REGION=eu-west-1";

/// Takes a line as a shell would: `NAME=value` words first, then the arguments.
fn request(line: &str, file: &[u8]) -> Result<Request, Error> {
    let mut words = line.split_whitespace().peekable();
    let mut environment = Environment::from([("NODE_NAME".into(), "n".into())]);
    while let Some(word) = words.next_if(|word| word.starts_with(char::is_uppercase)) {
        let (name, value) = word.split_once('=').unwrap();
        environment.insert(name.into(), value.into());
    }
    load(&words.map(String::from).collect::<Vec<_>>(), &environment, |_| Ok(file.into()))
}

fn loaded(line: &str, file: &[u8]) -> Loaded {
    match request(line, file) {
        Ok(Request::Run(loaded)) => loaded,
        other => panic!("{line}: {other:?}"),
    }
}

fn settings(line: &str) -> Settings {
    *loaded(line, b"").settings
}

fn seconds(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count))
}

#[test]
fn every_nth_flag_and_variable_is_taken_and_the_defaults_agree() {
    let flags: Vec<_> = NTH_FLAGS.split_whitespace().collect();
    assert_eq!(flags.len(), 57);
    let mut expected = settings("");
    assert_eq!(expected.kubernetes.qps, None);
    expected.kubernetes.qps = Some(5);
    expected.webhook.template = "t".into();
    // These defaults are safer than NTH's, so giving NTH's changes something.
    (expected.drain.delete_local_data, expected.queue.check_tag) = (Some(true), Some(true));
    expected.queue.heartbeat_interval = Heartbeat::Never;
    assert_eq!(settings(&format!("--{}", flags.join(" --"))), expected);

    let legacy = LEGACY.iter().map(|legacy| (legacy.flag, legacy.variable));
    for (flag, variable) in specs().map(|spec| (spec.flag, spec.variable)).chain(legacy) {
        match flag {
            "pod-namespace" => assert_eq!(variable, "NAMESPACE"),
            "metadata-url" => assert_eq!(variable, "INSTANCE_METADATA_URL"),
            _ => assert_eq!(variable, flag.to_uppercase().replace('-', "_")),
        }
    }
}

#[test]
fn no_flag_is_declared_twice_and_every_alias_has_a_setting() {
    let flags: BTreeSet<_> = specs().map(|s| s.flag).chain(LEGACY.iter().map(|l| l.flag)).collect();
    assert_eq!(flags.len(), specs().count() + LEGACY.len());
    assert_eq!(LEGACY.iter().filter_map(|legacy| legacy.replacement()).count(), 3);
    let help = help();
    assert!(flags.iter().all(|flag| help.contains(&format!("  --{flag} "))));
}

#[test]
fn each_layer_overrides_the_one_before() {
    let workers = |line| loaded(line, b"[drain]\nworkers = 1").settings.drain.workers;
    assert_eq!(workers(""), 10);
    assert_eq!(workers("--config f"), 1);
    assert_eq!(workers("LIFEBOAT_CONFIG=f WORKERS="), 1);
    assert_eq!(workers("LIFEBOAT_CONFIG=f --config="), 10);
    assert_eq!(workers("WORKERS=2 --config f"), 2);
    assert_eq!(workers("WORKERS=2 --workers 3 --config f"), 3);
    assert_eq!(workers("--workers 3 -workers=4 -workers 3 --workers=5"), 5);
    assert_eq!(settings("POD_NAME=p --pod-name=").pod_name, None);
}

#[test]
fn switches_and_numbers_are_spelt_as_in_go() {
    for (words, on) in [("1 t T true True TRUE", true), ("0 f F false False FALSE", false)] {
        for word in words.split(' ') {
            assert_eq!(settings(&format!("DRY_RUN={word}")).dry_run, on);
            assert_eq!(settings(&format!("-dry-run={word}")).dry_run, on);
        }
    }
    for flag in ["0x10", "0X10", "0o20", "020", "0b10000", "+16", "1_6"] {
        assert_eq!(settings(&format!("--workers {flag}")).drain.workers, 16, "{flag}");
    }
    assert_eq!(settings("WORKERS=020").drain.workers, 20);
}

#[test]
fn a_word_that_is_not_a_flag_ends_the_flags_with_a_warning() {
    let Loaded { settings, warnings } = loaded("--dry-run false --cordon-only", b"");
    assert!(settings.dry_run && !settings.drain.cordon_only);
    assert!(warnings[0].contains("--dry-run=false"), "{warnings:?}");
    assert!(warnings[1].contains("--cordon-only"), "{warnings:?}");
    assert!(!loaded("-- --dry-run", b"").settings.dry_run);
}

#[test]
fn an_alias_applies_only_without_its_replacement() {
    for (line, expected) in [
        ("GRACE_PERIOD=1 --config f", 1),
        ("GRACE_PERIOD=1 POD_TERMINATION_GRACE_PERIOD= --grace-period 2", 2),
        ("POD_TERMINATION_GRACE_PERIOD=3 --grace-period 2", 3),
    ] {
        let Loaded { settings, warnings } = loaded(line, b"drain.pod_grace_period = 9");
        assert_eq!(settings.drain.pod_grace_period, seconds(expected), "{line}");
        assert!(warnings[0].contains("deprecated"), "{warnings:?}");
    }
    let queue = settings("CHECK_ASG_TAG_BEFORE_DRAINING=0 MANAGED_ASG_TAG=k").queue;
    assert_eq!((queue.check_tag, queue.managed_tag.as_str()), (Some(false), "k"));
}

#[test]
fn values_get_real_types() {
    let pod = |text| settings(&format!("--pod-termination-grace-period {text}")).drain;
    assert_eq!(pod("-5").pod_grace_period, None);
    assert_eq!(pod("0").pod_grace_period, seconds(0));
    assert_eq!(pod("1h30m").pod_grace_period, seconds(5400));
    assert_eq!(pod("9223372036854775807").pod_grace_period, seconds(i32::MAX as u64));
    assert_eq!(settings("NODE_TERMINATION_GRACE_PERIOD=0").drain.node_grace_period, None);
    assert_eq!(settings("SPOT_POLL_INTERVAL=50ms").imds.spot_poll_interval.as_millis(), 50);
    assert_eq!(settings("LAST_CALL=false").drain.last_call, LastCall::Off);
    assert_eq!(settings("LAST_CALL=True").drain.last_call, LastCall::Urgent);
    assert_eq!(settings("LAST_CALL=hooks").drain.last_call, LastCall::Hooks);
    assert_eq!(settings("LOG_LEVEL=Warn").log.level, LogLevel::Warn);
    assert_eq!(settings("--metadata-url http://[::1]:81").imds.url.as_str(), "http://[::1]:81/");
    let proxy = settings("WEBHOOK_PROXY=tcp://u:p@localhost:3128").webhook.proxy.unwrap();
    assert_eq!(proxy.expose().as_str(), "http://u:p@localhost:3128/");
    let queue = settings(&format!("{QUEUE} HEARTBEAT_INTERVAL=30")).queue;
    assert_eq!(queue.heartbeat_until, seconds(172_800));
    let names = |line, file: &str| loaded(line, file.as_bytes()).settings.queue.hook_names;
    assert_eq!(names("LIFECYCLE_HOOK_NAMES=a,b,", ""), ["a", "b"]);
    assert_eq!(names("--config f", "queue.hook_names = 'a, b'"), ["a", "b"]);
    assert_eq!(names("--config f", "queue.hook_names = ['a', 'b']"), ["a", "b"]);
}

#[test]
fn the_region_comes_from_the_queue_url() {
    for region in
        ["eu-west-1", "ap-southeast-2", "us-gov-west-1", "us-isob-east-1", "eusc-de-east-1"]
    {
        for host in [format!("sqs.{region}.example"), format!("{region}.queue.example")] {
            let line = format!("{QUEUE} AWS_REGION= QUEUE_URL=https://{host}/1/q-us-east-2");
            assert_eq!(settings(&line).queue.region.as_deref(), Some(region));
        }
    }
}

#[test]
fn a_bad_flag_is_a_usage_error_that_names_it() {
    for (line, expected) in [
        ("--dry-rnu", "did you mean --dry-run?"),
        ("---dry-run", "unknown flag"),
        ("--workers", "--workers needs a value"),
        ("--workers=09", "octal"),
        ("--dry-run=", "expected true or false"),
        ("--last-call hoks", "did you mean hooks?"),
        ("--metadata-url ftp://localhost", "http:// or https://"),
        ("--metadata-url localhost:80", "http:// or https://"),
        ("--metadata-url http://fd00::1", "in brackets"),
        ("--metadata-url=", "--metadata-url"),
        ("--dry-run true --check-config", "--check-config would be ignored"),
    ] {
        let error = request(line, b"").unwrap_err();
        assert!(matches!(&error, Error::Usage(text) if text.contains(expected)), "{line}: {error}");
    }
}

#[test]
fn a_bad_variable_or_combination_is_refused_by_name() {
    for (line, expected) in [
        ("NODE_NAME=", "node_name (--node-name, NODE_NAME) is required"),
        ("DRY_RUN=yes --dry-run", "DRY_RUN is \"yes\": expected true or false; did you mean true?"),
        ("WORKERS=0x10", "WORKERS is \"0x10\""),
        ("USE_PROVIDER_ID=maybe", "USE_PROVIDER_ID"),
        ("LOG_LEVEL=warning", "did you mean warn?"),
        ("MAX_EVICTIONS_IN_FLIGHT=0", "from 1 to"),
        ("SPOT_POLL_INTERVAL=0", "10ms to 1h"),
        ("POD_TERMINATION_GRACE_PERIOD=500ms", "whole seconds"),
        ("HEARTBEAT_INTERVAL=30", "needs queue.enabled"),
        ("HEARTBEAT_UNTIL=60", "needs queue.enabled"),
        ("+ HEARTBEAT_INTERVAL=29", "30 to 3600"),
        ("+ HEARTBEAT_INTERVAL=30 HEARTBEAT_UNTIL=172801", "60 to 172800"),
        ("+ HEARTBEAT_INTERVAL=-1 HEARTBEAT_UNTIL=60", "needs queue.heartbeat_interval"),
        ("MAX_ADVISORY_NODES=0%", "from 1 to 100"),
        ("LIFECYCLE_HOOK_NAMES=a;b", "with commas between"),
        ("+ HEARTBEAT_INTERVAL=61 HEARTBEAT_UNTIL=60", "is longer than"),
        ("+ SQS_MSG_VISIBILITY_TIMEOUT_SEC=120", "1 to 119"),
        ("+ AWS_REGION= QUEUE_URL=http://localhost/q", "AWS_REGION"),
        ("EMIT_KUBERNETES_EVENTS=1 KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=a=b=c", "one ="),
    ] {
        let error = request(&line.replace('+', QUEUE), b"").unwrap_err();
        let named = matches!(&error, Error::Settings(text) if text.contains(expected));
        assert!(named, "{line}: {error}");
    }
}

#[test]
fn what_nth_starts_with_is_a_warning_and_the_default() {
    for line in [
        "TAINT_EFFECT=noexecute",
        "WORKERS=0",
        "METADATA_TRIES=-1",
        "PROBES_SERVER_PORT=70000",
        "PROMETHEUS_SERVER_PORT=tcp://127.0.0.1:80",
        "SQS_MSG_VISIBILITY_TIMEOUT_SEC=0",
        "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=a",
        "LOG_LEVEL=loud --log-level info",
        "WEBHOOK_HEADERS=x WEBHOOK_URL=http://localhost",
        "WEBHOOK_PROXY=x WEBHOOK_URL=http://localhost",
    ] {
        let Loaded { settings: got, warnings } = loaded(line, b"");
        assert_eq!(*got, settings(""), "{line}");
        let variable = line.split('=').next().unwrap();
        assert!(matches!(&warnings[..], [only] if only.starts_with(variable)), "{warnings:?}");
    }
}

#[test]
fn a_bad_file_is_refused_with_the_nearest_spelling() {
    for (file, expected) in [
        ("[drain]\nworker = 1", "\"drain.worker\"; did you mean workers under [drain]?"),
        ("cordon_only = true", "did you mean cordon_only under [drain]?"),
        ("taint-node = true", "did you mean taint under [marks]?"),
        ("[log]\ndry_run = true", "dry_run, above the first section"),
        ("[probes]\nenable = true", "enabled under [probes]"),
        ("[drian]", "did you mean [drain]?"),
        ("drain = 1", "write [drain]"),
        ("marks.taint_effect = 'NoExec'", "did you mean NoExecute?"),
        ("drain.workers = 1.5", "whole number"),
        ("drain.workers = [1]", "list"),
        ("'drain.workers' = 1\ndrain.workers = 2", "twice"),
        ("pod_name = 1.10", "needs quotes"),
        ("\ndry_run = ", "line 2"),
        ("dry_run\u{a0}= true", "line 1 has a no-break space"),
    ] {
        let error = request("--config f", file.as_bytes()).unwrap_err();
        let named = matches!(&error, Error::Settings(text) if text.contains(expected));
        assert!(named, "{file}: {error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let plain = "dry_run = true\n[webhook]\ntemplate = '''a\né'''\n";
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let expected = loaded("--config f", plain.as_bytes()).settings;
    assert_eq!(expected.webhook.template, "a\né");
    for file in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(loaded("--config f", &file).settings, expected);
    }
}

#[test]
fn tables_keep_their_keys_as_written() {
    let file = b"webhook.headers = { X-Token = 't' }\n[events.annotations]\n'a.b/C' = 'd=e'";
    let settings = loaded("--config f", file).settings;
    assert_eq!(settings.webhook.headers.expose()["X-Token"], "t");
    assert_eq!(settings.events.annotations["a.b/C"], "d=e");
}

#[test]
fn the_printed_settings_load_back_unchanged() {
    let mut original = settings(&format!(
        "{QUEUE} HEARTBEAT_INTERVAL=1m KUBE_API_QPS=7 KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=a.b=c,d="
    ));
    original.webhook.template_file = Some("'\"\\\n\x7f é".into());
    assert_eq!(*loaded("--config f", effective(&original).as_bytes()).settings, original);
}

#[test]
fn no_secret_is_ever_shown() {
    for (line, file) in [
        ("WEBHOOK_URL=https://localhost/hush WEBHOOK_PROXY=http://u:hush@localhost", ""),
        ("WEBHOOK_HEADERS={\"A\":\"hush\"}", ""),
        ("WEBHOOK_URL=hush WEBHOOK_PROXY=hush WEBHOOK_HEADERS=\"hush\"", ""),
        ("--webhook-ulr=hush", ""),
        ("--webhook-url:https://localhost/hush", ""),
        ("--workers --webhook-url=https://localhost/hush", ""),
        ("--dry-run hush --webhook-url=hush", ""),
        ("--config f", "webhook.url = hush"),
        ("--config f", "webhook.url = 'hush"),
        ("--config f", "webhook.url = 'hush'"),
        ("--config f", "webhook.ulr = 'hush'"),
        ("--config f", "webhook.headers = { A = ['hush'] }"),
    ] {
        let outcome = request(line, file.as_bytes());
        let mut shown = format!("{outcome:?}");
        if let Ok(Request::Run(loaded)) = outcome {
            shown += &effective(&loaded.settings);
        }
        assert!(!shown.contains("hush"), "{shown}");
    }
}

#[test]
fn help_and_version_need_no_valid_settings() {
    for line in ["WORKERS=x -h", "NODE_NAME= -help", "--help --unknown"] {
        assert!(matches!(request(line, b""), Ok(Request::Help)), "{line}");
    }
    assert!(matches!(request("NODE_NAME= --version", b""), Ok(Request::Version)));
    assert!(matches!(request("--check-config", b""), Ok(Request::Check(_))));
}

#[test]
fn notify_targets_get_defaults_and_print_back_unchanged() {
    let file = "[[notify]]\nformat = 'slack'\nurl_env = 'A'\n\
        [[notify]]\nname = 'b'\nformat = 'template'\nurl_file = 'f'\ntemplate_file = 't'\n\
        phases = ['failed']\nkinds = ['scale-in']";
    let settings = loaded("--config f", file.as_bytes()).settings;
    let [first, second] = &settings.notify[..] else { panic!("{:?}", settings.notify) };
    assert_eq!((first.name.as_str(), first.phases.len(), first.kinds.len()), ("slack-1", 4, 6));
    assert_eq!(second.phases, [NotifyPhase::Failed]);
    assert_eq!(second.kinds, [crate::model::Kind::ScaleIn]);
    assert_eq!(loaded("--config f", effective(&settings).as_bytes()).settings, settings);
}

#[test]
fn a_bad_notify_target_is_refused_by_position_and_shows_no_secret() {
    let good = "[[notify]]\nformat = 'slack'\nurl = 'http://localhost/hush'\n";
    for (rest, expected) in [
        ("phase = ['failed']", "number 1: unknown key \"phase\"; did you mean phases?"),
        ("dry_run = true", "dry_run, above the first section"),
        ("phases = ['canceled']", "did you mean cancelled?"),
        ("phases = 'failed'", "takes a list of strings"),
        ("kinds = []", "at least one"),
        ("url_env = 'A'", "exactly one of url, url_file and url_env"),
        ("url_env = 'https://localhost/hush'", "the name of a variable"),
        ("template = 't'", "needs format"),
        ("name = 'webhook'", "is taken"),
        ("proxy = 'hush'", "proxy is not valid"),
        ("headers = { A = \"hush\\n\" }", "headers is not valid"),
        ("[[notify]]\nurl_env = 'A'", "number 2: format is required"),
        ("[[notify]]\nformat = 'slak'", "did you mean slack?"),
        ("[[notify]]\nformat = 'template'\nurl_env = 'A'", "one of template and template_file"),
        ("[[notify]]\nformat = 'teams'\nurl_env = 'A'\nname = 'slack-1'", "is taken"),
        ("[[notfy]]", "did you mean [[notify]]?"),
    ] {
        let error =
            request("--config f", format!("{good}{rest}").as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hush"), "{rest}: {error}");
    }
    assert!(
        request("--config f", b"[notify]").unwrap_err().to_string().contains("write [[notify]]")
    );
    let settings = loaded("--config f", format!("{good}headers.A = 'hush'").as_bytes()).settings;
    assert!(!format!("{settings:?}{}", effective(&settings)).contains("hush"));
}

#[test]
fn rules_fine_durations_and_url_paths_print_back_unchanged() {
    let line = "SHUTDOWN_GRACE_PERIOD=1.0005s INSTANCE_METADATA_URL=http://localhost/a/ --config f";
    let settings = loaded(line, b"[[policy]]\naction = 'drain'").settings;
    assert_eq!(loaded("--config f", effective(&settings).as_bytes()).settings, settings);
}

#[test]
fn a_huge_or_deep_file_is_refused_in_one_short_line() {
    let long = "a".repeat(1_000_000);
    let nested = |depth| format!("dry_run = {}{}", "[".repeat(depth), "]".repeat(depth));
    for (file, cause) in [
        (format!("{long} = 1"), "unknown key"),
        (format!("log.level = '{long}'"), "expected one of debug"),
        (format!("[[pod_rule]]\nselector = '{long}'"), "is not one of key, !key"),
        (format!("[[pod_rule]]\nrule = \"\\n{long}\\u001b\""), "is not one of skip"),
        (nested(80), "cannot be a list"),
        (nested(81), "max recursion depth"),
    ] {
        let error = request("--config f", file.as_bytes()).unwrap_err().to_string();
        assert!(error.len() < 700 && !error.contains(char::is_control), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn counts_durations_and_poll_intervals_end_at_their_limits() {
    for (flag, at, past) in [
        ("max-evictions-in-flight", "1000000", "1000001"),
        ("spot-poll-interval", "10ms", "9ms"),
        ("spot-poll-interval", "1h", "1h1ms"),
    ] {
        assert!(loaded(&format!("--{flag}={at}"), b"").warnings.is_empty());
        let error = request(&format!("--{flag}={past}"), b"").unwrap_err().to_string();
        assert!(error.contains(flag) && error.contains("expected"), "{error}");
    }
    for given in [2_147_483_647_u64, 2_147_483_648] {
        let settings = settings(&format!("SHUTDOWN_GRACE_PERIOD={given}"));
        assert_eq!(settings.shutdown_grace_period.as_secs(), 2_147_483_647);
    }
}
