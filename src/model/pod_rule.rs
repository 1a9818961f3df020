//! How a pod's owner, or the operator, asks for it to be drained.

use std::fmt;
use std::str::FromStr;

use super::{Pod, Selector};

/// The words of the `lifeboat/drain` annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Handling {
    pub skip: bool,
    /// Let it finish, for as long as the deadline allows.
    pub wait: bool,
    /// After the ordinary pods.
    pub last: bool,
    /// No last call, and no shortened grace period.
    pub evict_only: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("\"{0}\" is not one of skip, wait, last and evict-only")]
pub struct UnknownHandling(String);

impl FromStr for Handling {
    type Err = UnknownHandling;

    fn from_str(text: &str) -> Result<Self, UnknownHandling> {
        let mut handling = Self::default();
        for word in text.split(',').map(str::trim) {
            *match word.to_ascii_lowercase().as_str() {
                "skip" => &mut handling.skip,
                "wait" => &mut handling.wait,
                "last" => &mut handling.last,
                "evict-only" => &mut handling.evict_only,
                _ => return Err(UnknownHandling(word.into())),
            } = true;
        }
        Ok(handling)
    }
}

impl fmt::Display for Handling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            (self.skip, "skip"),
            (self.wait, "wait"),
            (self.last, "last"),
            (self.evict_only, "evict-only"),
        ];
        f.write_str(
            &words
                .into_iter()
                .filter_map(|(on, word)| on.then_some(word))
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

#[derive(Clone, Debug)]
pub struct PodRule {
    pub namespace: Option<String>,
    pub selector: Selector,
    pub handling: Handling,
}

/// What the pod's annotation says, or else the first rule that selects it.
pub fn handling(pod: &Pod, rules: &[PodRule]) -> Result<Handling, UnknownHandling> {
    let selects = |rule: &&PodRule| {
        rule.namespace.as_ref().is_none_or(|namespace| *namespace == pod.name.namespace)
            && rule.selector.selects(&pod.labels)
    };
    match &pod.drain_annotation {
        Some(text) => text.parse(),
        None => Ok(rules.iter().find(selects).map(|rule| rule.handling).unwrap_or_default()),
    }
}
