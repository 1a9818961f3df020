//! Takes a target's secrets out of what a receiver or the HTTP client says.
//!
//! It compares runs of letters and digits, so that an echo is caught however it was quoted,
//! escaped or cut short.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::config::Pairs;
use crate::util::text::clip;

/// Shorter words occur inside others by chance, so they count only when whole.
const TELLING: usize = 5;

const LONGEST_REASON: usize = 300;

pub struct Redactor {
    /// In lower case.
    words: BTreeSet<String>,
}

impl Redactor {
    pub fn new<'a>(urls: impl Iterator<Item = &'a Url>, headers: &Pairs) -> Self {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let secret = headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type"));
        let mut texts: Vec<_> = secret.map(|(_, value)| value.clone()).collect();
        for url in urls {
            let rest = url.as_str().trim_start_matches(url.scheme());
            texts.extend([rest.into(), decoded(rest)]);
            if url.authority().contains('@') {
                let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
                texts.push(BASE64_STANDARD.encode(decoded(&login)));
            }
        }
        Self { words: texts.iter().flat_map(|text| words(text)).collect() }
    }

    /// Any word of a template may be a key, but for the names of JSON's members, which a receiver
    /// needs to say what is wrong.
    pub fn with_template(&self, template: &str) -> Self {
        let pieces = template.split('"');
        let is_name = |piece: &str, next: &str| {
            next.starts_with(':') && piece.chars().all(|c| c.is_alphabetic() || c == '_')
        };
        let pairs = pieces.clone().zip(pieces.skip(1).chain([""]));
        let secret = pairs.filter(|(piece, next)| !is_name(piece, next));
        Self {
            words: secret.flat_map(|(piece, _)| words(piece)).chain(self.words.clone()).collect(),
        }
    }

    /// One short line.
    pub fn clean(&self, text: &str) -> String {
        let mut clean = String::new();
        for piece in text.split_inclusive(is_gap) {
            let word = piece.trim_end_matches(is_gap);
            clean += if self.is_secret(&word.to_lowercase()) { "***" } else { word };
            clean += &piece[word.len()..];
        }
        clip(&clean, LONGEST_REASON)
    }

    fn is_secret(&self, word: &str) -> bool {
        let holds = |long: &str, short: &str| short.len() >= TELLING && long.contains(short);
        // An escape such as `%2F` or `\u002f` sticks to the front of the word that follows it.
        let unescaped = [
            Some(word),
            word.get(2..).filter(|_| word.starts_with(char::is_numeric)),
            word.strip_prefix("u00").and_then(|rest| rest.get(2..)),
        ];
        self.words.iter().any(|secret| {
            unescaped.contains(&Some(secret)) || holds(word, secret) || holds(secret, word)
        })
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(is_gap).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn is_gap(c: char) -> bool {
    !c.is_alphanumeric()
}
