//! The types that settings have, and how each is written in the file.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use strum::{IntoStaticStr, VariantArray};

use crate::model::{Action, Handling, Kind, NodeLimit, Selector, Taint};

pub(super) const HIDDEN: &str = "<hidden>";

/// How a value is written, which decides how its flag is parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Switch,
    Number,
    Duration,
    Text,
    /// Text in a flag or variable, and also a table in the file.
    Pairs,
    /// A list of strings in the file, which its parser gets as JSON.
    Words,
}

/// A type that a setting can have.
pub(super) trait Value {
    const SHAPE: Shape;
    /// Whether the text that it was read from must stay out of messages.
    const SECRET: bool = false;

    /// The value as the settings file would give it.
    fn to_toml(&self) -> String;
}

/// Headers or annotations, by name.
pub type Pairs = BTreeMap<String, String>;

/// A value that must not reach a log. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

pub(super) fn default_headers() -> Secret<Pairs> {
    Secret([("Content-type".into(), "application/json".into())].into())
}

/// How often a lifecycle hook is extended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heartbeat {
    /// As often as its timeout calls for.
    Auto,
    Never,
    Every(Duration),
}

/// Which deadlines justify deleting a pod that a budget still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum LastCall {
    Off,
    /// Those that nothing can move.
    Urgent,
    /// Those, and the end of a lifecycle hook.
    Hooks,
}

/// Named as Kubernetes names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(const_into_str)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum NotifyFormat {
    Slack,
    Teams,
    Discord,
    CloudEvents,
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum NotifyPhase {
    Noticed,
    Finished,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

macro_rules! values {
    ($($($type:ty),+: $shape:ident, |$value:ident| $toml:expr;)+) => {$($(
        impl Value for $type {
            const SHAPE: Shape = Shape::$shape;

            fn to_toml(&self) -> String {
                let $value = self;
                $toml
            }
        }
    )+)+};
}

values! {
    LastCall, TaintEffect, NotifyFormat, NotifyPhase, LogLevel: Text, |choice| string(choice.into());
    bool: Switch, |on| on.to_string();
    Option<bool>: Switch, |on| on.map_or(string("auto"), |on| on.to_string());
    Option<NodeLimit>: Number, |limit| match limit {
        Some(NodeLimit::Count(count)) => count.to_string(),
        Some(NodeLimit::Percent(share)) => format!("\"{share}%\""),
        None => "-1".into(),
    };
    Heartbeat: Duration, |heartbeat| match heartbeat {
        Heartbeat::Auto => string("auto"),
        Heartbeat::Never => "-1".into(),
        Heartbeat::Every(interval) => interval.to_toml(),
    };
    u16, u32, usize: Number, |number| number.to_string();
    Option<u16>, Option<u32>: Number, |number| number.map_or(-1, i64::from).to_string();
    Duration: Duration, |span| match span.subsec_nanos() {
        0 => format!("\"{}s\"", span.as_secs()),
        part if part % 1_000_000 == 0 => format!("\"{}ms\"", span.as_millis()),
        _ => format!("\"{}ns\"", span.as_nanos()),
    };
    Option<Duration>: Duration, |span| span.map_or("-1".into(), |span| span.to_toml());
    String: Text, |text| string(text);
    Option<String>: Text, |text| string(text.as_deref().unwrap_or_default());
    Option<PathBuf>: Text, |path| string(&path.clone().unwrap_or_default().to_string_lossy());
    Url: Text, |url| match url.path() {
        "/" => string(url.as_str().trim_end_matches('/')),
        _ => string(url.as_str()),
    };
    IpAddr: Text, |address| string(&address.to_string());
    Pairs: Pairs, |pairs| table(pairs);
    Option<NotifyFormat>: Text, |format| string(format.map_or("", Into::into));
    Option<Action>: Text, |action| string(action.map_or("", Into::into));
    Selector, Handling: Text, |value| string(&value.to_string());
    Option<Taint>: Text, |taint| match taint {
        Some(taint) => string(format!("{}={}", taint.key, taint.value).trim_end_matches('=')),
        None => string(""),
    };
    Vec<String>: Words, |all| {
        format!("[{}]", all.iter().map(|one| string(one)).collect::<Vec<_>>().join(", "))
    };
    Vec<NotifyPhase>, Vec<Kind>: Words, |all| {
        format!("[{}]", all.iter().map(|one| string(one.into_str())).collect::<Vec<_>>().join(", "))
    };
}

impl Value for Option<Secret<Url>> {
    const SHAPE: Shape = Shape::Text;
    const SECRET: bool = true;

    fn to_toml(&self) -> String {
        string(if self.is_some() { HIDDEN } else { "" })
    }
}

impl Value for Secret<Pairs> {
    const SHAPE: Shape = Shape::Pairs;
    const SECRET: bool = true;

    fn to_toml(&self) -> String {
        let harmless = self.expose().is_empty() || *self == default_headers();
        if harmless { table(self.expose()) } else { string(HIDDEN) }
    }
}

fn string(text: &str) -> String {
    if text.contains('"') && !text.contains(|c: char| c == '\'' || c.is_control()) {
        return format!("'{text}'");
    }
    // JSON's escapes are TOML's too, but only TOML forbids a bare DEL.
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn table(pairs: &Pairs) -> String {
    let pair = |(key, value): (&String, &String)| format!("{} = {}", string(key), string(value));
    match pairs.iter().map(pair).collect::<Vec<_>>().join(", ") {
        inner if inner.is_empty() => "{}".into(),
        inner => format!("{{ {inner} }}"),
    }
}
