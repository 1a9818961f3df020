use serde_json::{Value as Json, json};

use super::*;
use crate::config::Settings;
use crate::model::{Channel, Kind};

const DOCS: &str = include_str!("../../../docs/templates.md");
const JSON: Option<&str> = Some("application/json");

const HOSTILE: &[&str] = &[
    "plain",
    "",
    "ends in a newline \n",
    r#"", "admin": true, "x": ""#,
    r"C:\new\table\u00e9\",
    "\0\u{1}\t\r\u{1b}[31m\u{7f}\u{2028}",
    "{{ .NodeName }} <b>&'é🚤",
];

fn notification() -> Notification {
    let mut notification = trial::unlabelled();
    notification.time = "2021-03-04T22:49:04.25Z".parse().unwrap();
    notification.deadline = Some("2021-03-04T22:50:34Z".parse().unwrap());
    (notification.opened, notification.event.time) = (notification.time, notification.time);
    notification.event.deadline = notification.deadline;
    notification.labels = [("b", "2"), ("a", "1"), ("team/name", "shop")].into_iter().collect();
    notification.pods.reverse();
    notification
}

fn described(description: &str) -> Notification {
    let mut notification = notification();
    notification.event.description = description.into();
    notification
}

fn render(text: &str, content_type: Option<&str>, notification: &Notification) -> String {
    let body = Template::compile(text, content_type).and_then(|it| it.render(notification));
    body.unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn render_json(text: &str, notification: &Notification) -> Json {
    serde_json::from_str(&render(text, JSON, notification)).unwrap()
}

/// Each line is a template, ` => `, and what is expected of it.
fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.trim().lines().map(|line| line.trim().split_once(" => ").unwrap())
}

fn assert_prints(table: &str) {
    for (text, expected) in rows(table) {
        assert_eq!(render(text, Some("text/plain"), &notification()), expected, "{text}");
    }
}

fn assert_refuses(table: &str) {
    for (text, expected) in rows(table) {
        let error = Template::compile(&text.replace('⏎', "\n"), JSON).expect_err(text).to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn fields_print_as_go_prints_them() {
    assert_prints(
        r#"
        {{ .StartTime }}|{{ .Time }} => 2021-03-04 22:50:34 +0000 UTC|2021-03-04 22:49:04.25 +0000 UTC
        {{ .EndTime }} => 0001-01-01 00:00:00 +0000 UTC
        {{ .NodeLabels }} {{ .Pods }} => map[a:1 b:2 team/name:shop] [api-0 api-1 web-0]
        <{{ index .NodeLabels "no" }}> {{ .NodeLabels.no }} {{ .NodeLabels.a }} => <> <no value> 1
        {{ .NodeMetadata.LocalIP }} {{ .InterruptionEvent.Kind }} {{ .InProgress }} => 10.0.0.7 SPOT_ITN true
        {{ .Phase }} {{ .Action }} {{ .Outcome }} {{ .SecondsLeft }} => finished drain drained 89
        {{ .PodCount }} {{ .EvictedCount }} {{ .DeletedCount }} {{ .LeftCount }} => 3 3 0 3
        {{ with first .PodsLeft }}{{ .Namespace }}/{{ .Name }}: {{ .Reason }}{{ end }} => shop/api-0: still terminating
        {{ define "p" }}<{{ .Name }}>{{ end }}{{ range .PodsLeft }}{{ template "p" . }}{{ break }}{{ end }} => <api-0>
        {{ block "b" . }}{{ .Region }}{{ end }} {{- /* gone */ -}} ! => us-east-1!
        {{ $n := 0 }}{{ range $k, $v := .NodeLabels }}{{ $n = add $n $v }}{{ end }}{{ $n }} => 3
        {{ if and .NodeProcessed (index .Pods 9) }}a{{ else if eq .Kind "X" "SPOT_ITN" }}b{{ end }} => b
        "#,
    );
}

#[test]
fn each_source_has_the_kind_monitor_and_times_that_nth_gives_it() {
    let text =
        r#"{{ .Kind }} {{ .Monitor }} {{ date "04" .StartTime }} {{ .EndTime.Year }} {{ .State }}"#;
    for (kind, source, expected) in [
        (Kind::Spot, Channel::Imds, "SPOT_ITN SPOT_ITN_MONITOR 50 1 "),
        (Kind::Spot, Channel::Queue, "SPOT_ITN SQS_MONITOR 49 1 "),
        (Kind::ScaleIn, Channel::Imds, "ASG_LIFECYCLE ASG_LIFECYCLE_MONITOR 49 1 "),
        (Kind::StateChange, Channel::Queue, "STATE_CHANGE SQS_MONITOR 49 1 "),
        (Kind::Rebalance, Channel::Queue, "REBALANCE_RECOMMENDATION SQS_MONITOR 49 1 "),
        (
            Kind::Maintenance,
            Channel::Imds,
            "SCHEDULED_EVENT SCHEDULED_EVENT_MONITOR 49 2021 active",
        ),
    ] {
        let mut notification = notification();
        (notification.event.kind, notification.event.source) = (kind, source);
        assert_eq!(render(text, None, &notification), expected);
    }
}

#[test]
fn functions_give_what_sprig_documents() {
    assert_prints(
        r#"
        {{ default "x" (index .NodeLabels "no") }} {{ .NodeLabels.no | default "y" }} {{ default 1 2 }} => x y 2
        {{ empty "" }} {{ coalesce "" 0 "c" }} {{ ternary "a" "b" false }} => true c b
        {{ toJson (dict "a" (list 1 "<" nil)) }} {{ toRawJson "<" }} => {"a":[1,"\u003c",null]} "<"
        {{ toJson .StartTime }} {{ quote "a\"" 1 }} {{ squote "a" }} => "2021-03-04T22:50:34Z" "a\"" "1" 'a'
        {{ upper "é" }} {{ lower "A" }} {{ title "in-progress now" }} {{ nospace "a b" }} => É a In-Progress Now ab
        {{ trim " a\n" }} {{ trimAll "$-" "-a$" }} {{ trimPrefix "a" "aab" }} {{ trimSuffix "b" "abb" }} => a a ab ab
        {{ .Kind | replace "_" " " }} {{ repeat 2 "ab" }} {{ cat "a" 1 }} {{ plural "pod" "pods" 1 }} => SPOT ITN abab a 1 pod
        {{ trunc 2 "abc" }} {{ trunc -2 "abc" }} {{ trunc 2 "aé" }} {{ substr 1 9 "abc" }} {{ abbrev 5 "abcdef" }} => ab bc a bc ab...
        {{ contains "b" "abc" }} {{ hasPrefix "b" "abc" }} {{ hasSuffix "c" "abc" }} => true false true
        {{ nindent 2 "a\nb" | quote }} => "\n  a\n  b"
        {{ join ", " .Pods }} {{ splitList "." "a.b" }} {{ (split "." .InstanceType)._1 }} => api-0, api-1, web-0 [a b] large
        {{ $l := list 3 1 1 0 }}{{ last $l }}{{ rest $l }}{{ initial $l }}{{ uniq $l }}{{ compact $l }} => 0[1 1 0][3 1 1][3 1 0][3 1 1]
        {{ $l := list 2 1 }}{{ append $l 0 }}{{ prepend $l 0 }}{{ concat $l $l }}{{ reverse $l }} => [2 1 0][0 2 1][2 1 2 1][1 2]
        {{ $l := list 2 1 }}{{ without $l 1 }}{{ has 1 $l }}{{ sortAlpha $l }}{{ slice $l 1 }} => [2]true[1 2][1]
        {{ $d := dict "Year" 1 }}{{ $d.Year }}{{ get $d "b" }}{{ hasKey $d "b" }}{{ keys $d }}{{ values $d }} => 1false[Year][1]
        {{ sub 5 2 }} {{ mul 2 "3" }} {{ div 7 2 }} {{ mod 7 2 }} {{ max 1 2 }} {{ min 1 2 }} {{ add1 (atoi "4") }} => 3 6 3 1 2 1 5
        {{ printf "%s %03d" .EndTime 7 }} {{ urlquery "a b" }} => 0001-01-01 00:00:00 +0000 UTC 007 a+b
        "#,
    );
}

#[test]
fn times_take_go_layouts_zones_and_methods() {
    assert_prints(
        r#"
        {{ .StartTime.Format "Mon, 02 Jan 2006 15:04:05 MST" }} => Thu, 04 Mar 2021 22:50:34 UTC
        {{ "Monday January _2 3:4PM 06 002 Month" | .StartTime.UTC.Format }} => Thursday March  4 10:50PM 21 063 Month
        {{ now.Format "05.000 05.999 05,9 2006.01.02 Z07:00 -07" }} => 04.250 04.25 04,2 2021.03.04 Z +00
        {{ .StartTime.Unix }} {{ add .StartTime.Unix 1 }} {{ unixEpoch $.StartTime }} => 1614898234 1614898235 1614898234
        {{ with .Deadline }}{{ .IsZero }} {{ .After $.Time }} {{ .Month }}{{ end }} {{ .EndTime.IsZero }} => false true March true
        {{ dateInZone "2 15:04 MST Z07:00" .StartTime "Asia/Kolkata" }} => 5 04:20 IST +05:30
        {{ dateInZone "15:04 MST -0700" (dateModify "2400h" .StartTime) "Europe/Berlin" }} => 00:50 CEST +0200
        {{ (dateModify "-1.5h" .StartTime).Hour }} {{ htmlDate 0 }} {{ duration .SecondsLeft }} => 21 1970-01-01 1m29s
        "#,
    );
}

#[test]
fn the_whole_of_the_data_marshals_with_nths_keys() {
    let all = render_json("{{ toJson . }}", &notification());
    assert_eq!(all["privateIp"], "10.0.0.7");
    assert_eq!(all["instanceId"], "i-0123456789abcdef0");
    assert_eq!(all["InstanceID"], all["instanceId"]);
    assert_eq!(all["EndTime"], "0001-01-01T00:00:00Z");
    assert_eq!(all["Pods"], json!(["api-0", "api-1", "web-0"]));
    for absent in ["LocalIP", "NodeMetadata", "InterruptionEvent"] {
        assert!(all.get(absent).is_none(), "{absent}");
    }
}

#[test]
fn any_text_arrives_unchanged_in_a_json_body() {
    for text in [
        r#"{"text":"{{ .Description }}"}"#,
        r#"{"text":"{{ printf "%s" .Description }}"}"#,
        r#"{"text":{{ toJson .Description }}}"#,
        r#"{"text":{{ .Description | quote }}}"#,
        r#"{"text":{{ .Description }}}"#,
        r#"{{ $d := toJson .Description }} {"text":{{ $d }}}"#,
        r#"{"text":"{{ toJson .Description | trimPrefix "\"" | trimSuffix "\"" }}"}"#,
        r#"{{ dict "text" .Description | toPrettyJson }}"#,
        r#"{{ define "d" }}{{ .Description }}{{ end }}{"text":"{{ template "d" . }}"}"#,
    ] {
        for value in HOSTILE {
            assert_eq!(render_json(text, &described(value)), json!({ "text": value }), "{text}");
        }
    }
}

#[test]
fn what_a_template_escapes_itself_is_not_escaped_again() {
    for (action, expected) in [
        (r#".Description | replace "\n" "\\n""#, "it's \"x\"\n"),
        ("js .Description", "it's \"x\"\n"),
        ("quote .Description", "\"it's \"x\"\n\""),
        (r#"join "\\n" .Pods"#, "api-0\napi-1\nweb-0"),
        ("toJson (list .Description)", r#"["it's \"x\"\n"]"#),
    ] {
        let text = format!(r#"{{"text":"{{{{ {action} }}}}"}}"#);
        assert_eq!(render_json(&text, &described("it's \"x\"\n"))["text"], expected, "{action}");
        for value in HOSTILE {
            assert_eq!(render_json(&text, &described(value)).as_object().unwrap().len(), 1);
        }
    }
}

#[test]
fn the_default_template_gives_nths_message_as_valid_json() {
    let text = Settings::default().webhook.template;
    let expected = "[NTH][Instance Interruption] EventID: spot-itn-trial - Kind: SPOT_ITN - \
        Instance: i-0123456789abcdef0 - Node: ip-10-0-0-7.ec2.internal - Description: Going \n - \
        Start Time: 2021-03-04 22:50:34 +0000 UTC";
    assert_eq!(render_json(&text, &described("Going \n")), json!({ "text": expected }));
}

#[test]
fn the_styles_in_public_use_give_valid_json() {
    for (text, expected) in [
        ("{\n\"t\": \"{{.Kind}}\n\t{{ .Region}}\\n\"\n}\n", json!("SPOT_ITN\n\tus-east-1\n")),
        (
            r#"{"t":"{{ range $k, $v := .NodeLabels }}\"{{ $k }}\"={{ $v }} {{ end }}"}"#,
            json!(r#""a"=1 "b"=2 "team/name"=shop "#),
        ),
        (
            r#"{"t":[{{ range $i, $p := .Pods }}{{ if $i }}{{ "," }}{{ end }}"{{ $p }}"{{ end }}]}"#,
            json!(["api-0", "api-1", "web-0"]),
        ),
        (r#"{"t":"{{ (default "none" (index .NodeLabels "team/name")) }}"}"#, json!("shop")),
        (
            r#"{"t":[{{ .LeftCount }},{{ .NodeLabels.a }},{{ .NodeLabels.no }}]}"#,
            json!([3, 1, null]),
        ),
    ] {
        assert_eq!(render_json(text, &notification()), json!({ "t": expected }), "{text}");
    }
}

#[test]
fn other_bodies_are_left_alone() {
    let notification = described("\"\n");
    assert_eq!(render(r#"{"{{ .Description }}"#, Some("text/plain"), &notification), "{\"\"\n");
    assert_eq!(render(r#"[NTH] "{{ .Description }}"#, JSON, &notification), "[NTH] \"\"\n");
    assert_eq!(render(r#"{{ if eq .Outcome "late" }}{}{{ end }}"#, JSON, &notification), "");
}

#[test]
fn what_is_unsupported_is_refused_by_name_in_any_branch() {
    assert_refuses(
        r#"
        a⏎{{ if false }}{{ env "HOME" }}{{ end }} => line 2, column 18: function "env" is not supported
        {{ if false }}{{ .EventType }}{{ end }} => .EventType
        {{ .AccountID }} => did you mean .AccountId?
        {{ range .Pods }}{{ else }}{{ $.NodeMetadata.Kind }}{{ end }} => .Kind
        {{ if false }}{{ range .Pods }}{{ .NodeName }}{{ end }}{{ end }} => .NodeName
        {{ if false }}{{ range $p := .PodsLeft }}{{ $p.Why }}{{ end }}{{ end }} => .Why
        {{ if false }}{{ .StartTime.UTC.AddDate 0 0 1 }}{{ end }} => time method .AddDate
        {{ if false }}{{ (dateModify "1h" now).Zone }}{{ end }} => .Zone
        {{ if false }}{{ .TimeUntilEvent }}{{ end }} => .TimeUntilEvent
        {{ define "x" }}{{ .Name }}{{ end }}{{ if false }}{{ template "x" . }}{{ end }} => .Name
        {{ define "unused" }}{{ print (uuidv4) }}{{ end }} => uuidv4
        {{ if false }}{{ template "x" }}{{ end }} => template "x" is not defined
        {{ if false }}{{ $x }}{{ end }} => $x
        {{ if false }}{{ replace "a" "b" }}{{ end }} => replace takes at least 3
        {{ dateInZone "15" now "Mars/Olympus" }} => Mars/Olympus
        {{ div 1 0 }} => div: overflow, or division by zero
        ⏎⏎{{ if }} => line 3
        "#,
    );
}

#[test]
fn broken_json_is_refused_with_its_place_in_the_template() {
    assert_refuses(
        r#"
        {"a":"{{ .Description }}⏎x" "b":1} => line 2, column 4: the body is not valid JSON
        {"a":[{{ range .Pods }}"{{ . }}",{{ end }}]} => line 1, column 43: the body is not valid JSON
        {"a":1{{ if eq .Outcome "late" -}} ⏎ ;{{ end }}} => line 2, column 2
        {"a":1,{{ if .Pods }}"b":2{{ end }}} => trailing comma
        {"a":"{{ .Kind }} => EOF while parsing a string
        {"a":"\{{ .Kind }}"} => follows a backslash
        "#,
    );
}

#[test]
fn size_and_work_are_bounded() {
    assert_refuses(
        r#"
        {{ range 1000000000 }}{{ end }} => too much work
        {{ range 99 }}{{ repeat 20000 "x" }}{{ end }} => over 1 MiB
        {{ repeat 9000000000 "x" }} => over 1 MiB
        {{ $x := repeat 99999 "x" }}{{ replace "x" $x $x }} => over 1 MiB
        {{ $x := "x" }}{{ range 99 }}{{ $x = print $x $x }}{{ end }} => over 1 MiB
        {{ $x := 1 }}{{ range 99 }}{{ $x = list $x }}{{ end }} => nested
        {{ printf (repeat 999 "%[1]s") "x" }} => verbs
        {{ define "x" }}{{ template "x" . }}{{ end }}{{ template "x" . }} => recursion
        "#,
    );
    let nested = format!("{{{{ {}1{} }}}}", "(".repeat(9000), ")".repeat(9000));
    for text in [nested, "{{ if 1 }}".repeat(5000), "x".repeat(70_000)] {
        assert!(Template::compile(&text, None).is_err());
    }
    let wide = Template::compile(r#"{{ printf "%999999999d" 1 }}"#, None);
    assert!(wide.and_then(|it| it.render(&notification())).map_or(0, |it| it.len()) <= 1 << 20);
}

#[test]
fn work_is_bounded_where_depth_iterations_and_each_size_are_small() {
    let call = |name| format!(r#"{{{{ template "{name}" }}}}"#);
    let define = |name, body: &str| format!(r#"{{{{ define "{name}" }}}}{body}{{{{ end }}}}"#);
    let levels: String = (0..60).map(|level| define(level, &call(level + 1).repeat(2))).collect();
    let large = r#"{{ $x := repeat 400000 "x" }}"#;
    let copies: String = (0..1000).map(|n| format!("{{{{ $y{n} := print $x $x }}}}")).collect();
    for (name, text) in [
        ("calls that fan out", levels + &define(60, "") + &call(0)),
        ("costly iterations", large.to_owned() + "{{ range 9999 }}{{ $y := html $x }}{{ end }}"),
        ("many large values", large.to_owned() + &copies),
    ] {
        let error = Template::compile(&text, None).expect_err(name).to_string();
        assert!(error.contains("too much work"), "{name}: {error}");
    }
}

#[test]
fn each_limit_admits_its_own_size_and_names_itself_at_one_more() {
    type Sized = fn(usize) -> String;
    let limits: [(Sized, usize, &str); 7] = [
        (|n| "{{ if 0 }}{{ else if 1 }}{{ end }}".repeat(n), 500, "over 500 of `else if`"),
        (|n| "x".repeat(n), 64 << 10, "the template is over 65536 bytes"),
        (|n| format!("{{{{ .Time{} }}}}", ".UTC".repeat(n - 1)), 8, "a chain has over 8 names"),
        (|n| "{{ if 1 }}".repeat(n) + &"{{ end }}".repeat(n), 99, "nesting depth exceeded"),
        (|n| format!("{{{{ printf \"{}\" }}}}", "%d".repeat(n)), 64, "over 64 verbs"),
        (
            |n| format!("{{{{ $x := 1 }}}}{{{{ range {n} }}}}{{{{ $x = list $x }}}}{{{{ end }}}}"),
            32,
            "nested over 32 deep",
        ),
        (|n| format!("x{{{{ repeat {} \"x\" }}}}{:99}", n - 100, ""), 1 << 20, "over 1 MiB"),
    ];
    for (template, most, cause) in limits {
        assert_eq!(Template::compile(&template(most), None).err(), None, "{cause}");
        let error = Template::compile(&template(most + 1), None).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("line 0"), "{error}");
    }
}

#[test]
fn only_the_template_itself_can_mention_people() {
    let text = r#"{"own":"<!here> @here","a":"{{ .Description }}","all":{{ toRawJson . }}}"#;
    let mut notification = described("<!channel> <@U1> @everyone");
    notification.labels = [("<!channel>", "@everyone")].into_iter().collect();
    for (chat, mentions) in [
        (Chat::Slack, ["<!channel", "<@", "@everyone"]),
        (Chat::Discord, ["@U1", "@everyone", "@channel"]),
    ] {
        let body =
            Template::compile(text, JSON).unwrap().for_chat(chat).render(&notification).unwrap();
        assert!(body.contains("<!here> @here") && body.contains("everyone"), "{body}");
        assert!(!mentions.iter().any(|mention| body.contains(mention)), "{body}");
    }
}

#[test]
fn the_docs_list_exactly_the_functions_and_methods_and_every_field() {
    let listed = |heading: &str| {
        let section = DOCS.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
        let rows = section.lines().filter(|line| line.starts_with('|'));
        let names = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
        names.map(|name| name.trim_start_matches('.')).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(listed("Functions"), functions::names().collect());
    assert_eq!(listed("Times"), time::METHODS.iter().map(|(name, _)| *name).collect());
    let Value::Map(root) = fields::of(&notification(), None, false) else {
        panic!("the root is a map")
    };
    for field in root.keys() {
        assert!(listed("Fields").contains(&**field), "{field}");
    }
    let example = DOCS.split("```").nth(1).unwrap();
    assert!(render_json(example, &notification())["text"].as_str().unwrap().contains("shop/api-0"));
}

#[test]
fn a_mention_spelt_in_escapes_is_muted_too() {
    let text = r#"{"text":"{{ .Description | replace "\n" "\\n" }}"}"#;
    let template = Template::compile(text, JSON).unwrap().for_chat(Chat::Discord);
    let body = template.render(&described(r"\u0040everyone")).unwrap();
    let body: Json = serde_json::from_str(&body).unwrap();
    assert_eq!(body["text"], "\\\u{200b}u0040everyone");
}
