//! Every array of tables, declared once. Keys are released names.
//!
//! A row is `field: Type = default, parser, "example";`. A new list also needs its field named
//! between the brackets in [`super::settings`].

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use super::list::{Key, List, lists};
use super::parse::{self, Problem};
use super::table::Value;
use super::types::{NotifyFormat, NotifyPhase, Pairs, Secret, every};
use crate::model::{Action, Handling, Kind, Selector};

/// The name of NTH's webhook in logs and metrics.
pub const WEBHOOK_NAME: &str = "webhook";

lists! {
    /// What to do about each signal. The first rule that matches wins; with no match, the settings
    /// above decide. See docs/policy.md.
    policy: PolicySettings, complete_policy {
        /// Any of `spot`, `capacity-reservation`, `state-change`, `scale-in`, `maintenance` and
        /// `rebalance`. The default is all.
        kinds: Vec<Kind> = every(), parse::choices, "[\"maintenance\"]";
        /// Maintenance codes, in any case. `*` stands for any text. The default is any event.
        codes: Vec<String> = Vec::new(), parse::words, "[\"*reboot*\"]";
        /// The Nodes that it applies to, as for `kubectl --selector`. The default is all.
        node_selector: Selector = Selector::default(), parse::from_str, "\"pool=web\"";
        /// `ignore`, `notify`, `taint`, `cordon` or `drain`. Required.
        action: Option<Action> = None, |text| parse::choice(text).map(Some), "\"drain\"";
        /// For maintenance: how long before its window the action begins. The default is at once.
        lead_time: Option<Duration> = None, |text| parse::positive(text).map(Some), "\"1h\"";
        /// For rebalance: how long after the recommendation its marks come off. The default is 1h.
        expire_after: Option<Duration> = None, |text| parse::positive(text).map(Some), "\"30m\"";
    }

    /// How to drain the pods that have no `lifeboat/drain` annotation. The first rule that matches
    /// wins. See docs/policy.md.
    pod_rule: PodRuleSettings, complete_pod_rule {
        /// The pods' namespace. The default is all.
        namespace: Option<String> = None, parse::optional, "\"storage\"";
        /// Their labels, as for `kubectl --selector`. The default is all.
        selector: Selector = Selector::default(), parse::from_str, "\"app=etcd\"";
        /// `skip`, `wait`, `last` or `evict-only`, or several with commas. Required.
        rule: Handling = Handling::default(), parse::from_str, "\"last,evict-only\"";
    }

    /// Any number of receivers to tell about each case. See docs/notifications.md.
    notify: NotifySettings, complete_target {
        /// Its name in logs and metrics. The default is its format and position, as in `slack-1`.
        name: String = String::new(), parse::name, "\"on-call\"";
        /// What is posted: `slack`, `teams`, `discord`, `cloudevents` or `template`. Required.
        format: Option<NotifyFormat> = None, |text| parse::choice(text).map(Some), "\"slack\"";
        /// Where to post. Give exactly one of `url`, `url_file` and `url_env`. Never logged.
        url: Option<Secret<Url>> = None, parse::webhook_url, "\"https://chat.example.com/hook\"";
        /// A file that holds the URL, read at start-up.
        url_file: Option<PathBuf> = None, parse::optional, "\"/etc/lifeboat/secrets/slack-url\"";
        /// A variable that holds the URL.
        url_env: Option<String> = None, parse::variable_name, "\"SLACK_URL\"";
        /// When to post: any of `noticed`, `finished`, `failed` and `cancelled`. The default is all.
        phases: Vec<NotifyPhase> = every(), parse::choices, "[\"noticed\", \"failed\"]";
        /// Which signals to post about: any of `spot`, `capacity-reservation`, `state-change`,
        /// `scale-in`, `maintenance` and `rebalance`. The default is all.
        kinds: Vec<Kind> = every(), parse::choices, "[\"spot\", \"maintenance\"]";
        /// Headers to add. `Content-Type` replaces the format's own. Never logged.
        headers: Secret<Pairs> = Secret::new(Pairs::new()), parse::headers,
            "{ Authorization = \"Bearer TOKEN\" }";
        /// A proxy URL, as for `[webhook]`. Never logged.
        proxy: Option<Secret<Url>> = None, parse::proxy, "\"http://proxy.example.com:3128\"";
        /// The body as a Go template, for the format `template`.
        template: Option<String> = None, parse::optional, "'{\"text\": \"{{ .NodeName }}\"}'";
        /// A file that holds the template, in its place.
        template_file: Option<PathBuf> = None, parse::optional, "\"/etc/lifeboat/body.tmpl\"";
    }
}

fn complete_policy(rule: &mut PolicySettings, _: &[PolicySettings]) -> Result<(), String> {
    rule.action.ok_or("action is required")?;
    if !rule.codes.is_empty() && !rule.kinds.contains(&Kind::Maintenance) {
        return Err("codes match only maintenance, which is not among the kinds".into());
    }
    if !rule.codes.is_empty() {
        rule.kinds = vec![Kind::Maintenance];
    }
    for (key, span, kind) in [
        ("lead_time", rule.lead_time, Kind::Maintenance),
        ("expire_after", rule.expire_after, Kind::Rebalance),
    ] {
        if span.is_some() && rule.kinds != [kind] {
            return Err(format!("{key} needs kinds = [\"{}\"]", kind.name()));
        }
    }
    Ok(())
}

fn complete_pod_rule(rule: &mut PodRuleSettings, _: &[PodRuleSettings]) -> Result<(), String> {
    if rule.rule == Handling::default() { Err("rule is required".into()) } else { Ok(()) }
}

fn complete_target(target: &mut NotifySettings, earlier: &[NotifySettings]) -> Result<(), String> {
    let format = target.format.ok_or("format is required")?;
    let count = |given: &[bool]| given.iter().filter(|given| **given).count();
    if count(&[target.url.is_some(), target.url_file.is_some(), target.url_env.is_some()]) != 1 {
        return Err("give exactly one of url, url_file and url_env".into());
    }
    match (format, count(&[target.template.is_some(), target.template_file.is_some()])) {
        (NotifyFormat::Template, 1) => {}
        (NotifyFormat::Template, _) => {
            return Err("give exactly one of template and template_file".into());
        }
        (_, 0) => {}
        _ => return Err("a template needs format = \"template\"".into()),
    }
    if target.name.is_empty() {
        target.name = format!("{}-{}", format.name(), earlier.len() + 1);
    }
    if target.name == WEBHOOK_NAME || earlier.iter().any(|other| other.name == target.name) {
        return Err(format!("the name \"{}\" is taken", target.name));
    }
    Ok(())
}
