//! Splits a command line as Go's `flag` package does, since that is what manifests were written for.

use super::legacy::LEGACY;
use super::parse;
use super::settings::specs;
use super::types::Shape;
use super::wording::{did_you_mean, nearest, quoted};

/// The flags that are not settings.
const CONTROLS: [(&str, Shape); 5] = [
    ("config", Shape::Text),
    ("check-config", Shape::Switch),
    ("version", Shape::Switch),
    ("help", Shape::Switch),
    ("h", Shape::Switch),
];

#[derive(Default)]
pub struct Flags {
    /// Names and values, in the order given.
    given: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
}

impl Flags {
    pub fn parse(args: &[String]) -> Result<Self, String> {
        let mut flags = Self::default();
        let mut rest = args;
        while let [word, after @ ..] = rest {
            if word == "--" {
                rest = after;
                break;
            }
            let Some((name, inline)) = split(word) else {
                break;
            };
            let (name, shape) = look_up(name)?;
            rest = after;
            let value = match (inline, shape, after) {
                (Some(value), ..) => value,
                (None, Shape::Switch, [next, ..]) if parse::switch(next) == Ok(false) => {
                    flags.warnings.push(format!(
                        "--{name} {next} turns it on; write --{name}={next} to turn it off"
                    ));
                    "true"
                }
                (None, Shape::Switch, _) => "true",
                (None, _, [value, after @ ..]) => {
                    rest = after;
                    value
                }
                (None, _, []) => return Err(format!("--{name} needs a value")),
            };
            flags.given.push((name, normalize(name, shape, value)?));
            if matches!(name, "help" | "h") {
                return Ok(flags);
            }
        }
        if !rest.is_empty() {
            flags.warnings.push(ignored(rest)?);
        }
        Ok(flags)
    }

    /// Every value that the flag was given. The last one counts.
    pub fn values(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.given.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| value.as_str())
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.values(flag).last().is_some_and(|value| parse::switch(value) == Ok(true))
    }
}

fn known() -> impl Iterator<Item = (&'static str, Shape)> {
    let legacy = LEGACY.iter().map(|legacy| (legacy.flag, legacy.shape()));
    specs().map(|spec| (spec.flag, spec.shape)).chain(legacy).chain(CONTROLS)
}

/// A flag's name and the value after its `=`. `None` if the word is not a flag.
fn split(word: &str) -> Option<(&str, Option<&str>)> {
    let body = word.strip_prefix('-').filter(|body| !body.is_empty())?;
    let body = body.strip_prefix('-').unwrap_or(body);
    Some(body.split_once('=').map_or((body, None), |(name, value)| (name, Some(value))))
}

fn look_up(name: &str) -> Result<(&'static str, Shape), String> {
    known().find(|(flag, _)| *flag == name).ok_or_else(|| {
        let meant = nearest(name, known().map(|(flag, _)| flag)).map(|flag| format!("--{flag}"));
        let name = quoted(&format!("--{name}"));
        format!("unknown flag {name}{}", did_you_mean(meant))
    })
}

/// Checks a switch, and rewrites an integer in decimal: a flag also takes Go's other bases.
fn normalize(name: &str, shape: Shape, value: &str) -> Result<String, String> {
    let refuse = |why: &str| format!("--{name} is {}: {why}", quoted(value));
    match shape {
        Shape::Switch => {
            parse::switch(value).map_err(|problem| refuse(&problem.message))?;
        }
        Shape::Number | Shape::Duration => match go_integer(value) {
            Some(number) => return Ok(number.to_string()),
            None if value.parse::<i64>().is_ok() => return Err(refuse("a leading 0 means octal")),
            None => {}
        },
        Shape::Text | Shape::Pairs | Shape::Words => {}
    }
    Ok(value.into())
}

fn go_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned.as_str()),
        _ => (10, unsigned.as_str()),
    };
    if unsigned.split('_').any(str::is_empty) || digits.contains(['+', '-']) {
        return None;
    }
    let number = i64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    Some(if text.starts_with('-') { -number } else { number })
}

/// Names the flags among the words that are ignored. The other words may be secrets.
fn ignored(words: &[String]) -> Result<String, String> {
    let flags = words.iter().filter_map(|word| look_up(split(word)?.0).ok());
    let lost: Vec<_> = flags.map(|(name, _)| name).collect();
    let why = "flags end at the first word that is not one";
    // Whoever asks only for a check must not get a running daemon.
    if let Some(name) = lost.iter().find(|name| matches!(**name, "check-config" | "config")) {
        return Err(format!("--{name} would be ignored: {why}"));
    }
    let among = match lost.as_slice() {
        [] => String::new(),
        lost => format!(", among them --{}", lost.join(", --")),
    };
    Ok(format!("{why}; ignoring the last {} of the arguments{among}", words.len()))
}
