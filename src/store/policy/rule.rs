//! One of the operator's rules.

use std::time::Duration;

use crate::model::{Action, Event, Kind, Labels, Selector};

#[derive(Clone, Debug)]
pub struct Rule {
    pub kinds: Vec<Kind>,
    /// Patterns for the maintenance code. With none, any event matches.
    pub codes: Vec<String>,
    pub nodes: Selector,
    pub action: Action,
    /// How long before a maintenance window the action begins.
    pub lead_time: Option<Duration>,
    /// How long after its own time an event stops counting.
    pub expire_after: Option<Duration>,
}

impl Rule {
    pub fn matches(&self, event: &Event, labels: &Labels) -> bool {
        let has_code = |pattern: &String| {
            event.kind == Kind::Maintenance
                && fits(&pattern.to_lowercase(), &event.code.to_lowercase())
        };
        self.kinds.contains(&event.kind)
            && (self.codes.is_empty() || self.codes.iter().any(has_code))
            && self.nodes.selects(labels)
    }
}

/// `*` stands for any text, since IMDS and AWS Health spell the same maintenance differently.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, expected) in [
            ("system-reboot", true),
            ("reboot", false),
            ("*reboot*", true),
            ("s*-*t", true),
            ("*stop*", false),
            ("system*m-reboot", false),
        ] {
            assert_eq!(fits(pattern, "system-reboot"), expected, "{pattern}");
        }
    }
}
