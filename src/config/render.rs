//! Writes the table of settings out for people: as help, and as TOML.

use super::legacy::{Fate, LEGACY, Legacy};
use super::load::FILE_VARIABLE;
use super::settings::{LISTS, SECTIONS, Settings};
use super::table::Spec;
use super::types::{HIDDEN, Shape};
use crate::util::text::WIDTH;
pub(super) use crate::util::text::wrap;

/// The settings as a file, with secrets hidden.
pub fn effective(settings: &Settings) -> String {
    let settings = &without_templates(settings.clone());
    let mut out = String::new();
    for section in SECTIONS {
        if !section.name.is_empty() {
            out += &format!("\n[{}]\n", section.name);
        }
        out.extend(section.specs.iter().map(|spec| assignment(spec, settings)));
    }
    for list in LISTS {
        for index in 0..(list.len)(settings) {
            out += &format!("\n[[{}]]\n", list.name);
            for key in list.keys {
                // A table has no way to write "no duration" but to leave the key out.
                let value = (key.show)(settings, index).filter(|value| value != "-1");
                out.extend(value.map(|value| format!("{} = {value}\n", key.name)));
            }
        }
    }
    out
}

/// A user's template can hold a routing key.
fn without_templates(mut settings: Settings) -> Settings {
    let built_in = Settings::default().webhook.template;
    let listed = settings.notify.iter_mut().filter_map(|target| target.template.as_mut());
    for template in listed.chain([&mut settings.webhook.template]) {
        if *template != built_in {
            *template = HIDDEN.into();
        }
    }
    settings
}

/// The part of `--help` that lists the flags.
pub fn help() -> String {
    let mut out = format!(
        "Options:
  --config FILE   Read settings from a TOML file [{FILE_VARIABLE}]
  --check-config  Check the settings, print them with secrets hidden, and exit
  --version       Print the version
  -h, --help      Print this help

A flag overrides its variable, which overrides the file. Turn a switch off with --name=false.
A duration is whole seconds, or has a unit: 250ms, 90s, 1h30m.
"
    );
    let defaults = Settings::default();
    for section in SECTIONS {
        out += &format!("\n{}", wrap("", section.doc));
        for spec in section.specs {
            let default = match (spec.show)(&defaults).trim_matches(['"', '\'']) {
                "" | "{}" | "false" => String::new(),
                _ if spec.shape == Shape::Pairs => String::new(),
                long if long.len() > WIDTH => String::new(),
                default => format!(" Default: {default}"),
            };
            out += &format!("  --{}{} [{}]\n", spec.flag, placeholder(spec.shape), spec.variable);
            out += &wrap("        ", &format!("{}{default}", spec.doc));
        }
    }
    out += "\nAlso accepted from aws-node-termination-handler.\n";
    for legacy in LEGACY {
        out +=
            &format!("  --{}{} [{}]\n", legacy.flag, placeholder(legacy.shape()), legacy.variable);
        out += &wrap("        ", &fate(legacy));
    }
    out
}

fn placeholder(shape: Shape) -> &'static str {
    match shape {
        Shape::Switch => "",
        Shape::Number => " NUMBER",
        Shape::Duration => " DURATION",
        Shape::Text | Shape::Pairs | Shape::Words => " TEXT",
    }
}

pub(super) fn fate(legacy: &Legacy) -> String {
    match legacy.fate {
        Fate::AliasOf(key) => {
            let flag = legacy.replacement().map_or(key, |spec| spec.flag);
            format!("A deprecated name for `--{flag}`.")
        }
        Fate::Retired { why, .. } => format!("Changes nothing: {why}."),
    }
}

pub(super) fn assignment(spec: &Spec<Settings>, settings: &Settings) -> String {
    format!("{} = {}\n", spec.name(), (spec.show)(settings))
}
