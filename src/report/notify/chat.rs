//! A note in the form of each chat service, escaped and within its size limits.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::note::{Note, Tone, fullest};
use crate::report::notification::Notification;

const SLACK_SECTION: usize = 3000;
const SLACK_BYTES: usize = 12_000;
/// The limit is 28 KB, and Teams counts in UTF-16.
const TEAMS_UNITS: usize = 13_000;
const DISCORD_DESCRIPTION: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Chat {
    Slack,
    Teams,
    Discord,
}

impl Chat {
    pub fn body(self, batch: &[Arc<Notification>], now: Timestamp, dry_run: bool) -> String {
        let write = match self {
            Self::Slack => slack,
            Self::Teams => teams,
            Self::Discord => discord,
        };
        fullest(|most| write(&Note::new(batch, now, dry_run, most)))
    }
}

fn slack(note: &Note) -> (String, bool) {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let icon = match note.tone {
        Tone::Good => ":white_check_mark:",
        Tone::Warning => ":warning:",
        Tone::Bad => ":rotating_light:",
    };
    let title = escape(&note.title);
    let lines: Vec<_> = note.lines.iter().map(|line| escape(line)).collect();
    let all = lines.join("\n");
    let sections = if units(&all) <= SLACK_SECTION { vec![all] } else { lines };
    // Without `verbatim`, Slack turns a bare @channel into a mention.
    let heading = json!({"type": "mrkdwn", "text": format!("{icon} *{title}*"), "verbatim": true});
    let texts = sections.iter().filter(|text| !text.is_empty());
    let texts = texts.map(|text| json!({"type": "plain_text", "text": text, "emoji": false}));
    let blocks =
        [heading].into_iter().chain(texts).map(|text| json!({"type": "section", "text": text}));
    let body =
        json!({"text": title, "mrkdwn": false, "blocks": Value::from_iter(blocks)}).to_string();
    let fits =
        body.len() <= SLACK_BYTES && sections.iter().all(|text| units(text) <= SLACK_SECTION);
    (body, fits)
}

/// A `TextRun` is never read as Markdown, and a mention needs an entity that the card lacks.
fn teams(note: &Note) -> (String, bool) {
    let color = match note.tone {
        Tone::Good => "Good",
        Tone::Warning => "Warning",
        Tone::Bad => "Attention",
    };
    let escape = |text: &str| text.replace('<', "‹").replace('>', "›");
    let title =
        json!({"type": "TextRun", "text": escape(&note.title), "weight": "Bolder", "color": color});
    let lines = note.lines.iter().map(|line| json!({"type": "TextRun", "text": escape(line)}));
    let blocks = [title]
        .into_iter()
        .chain(lines)
        .map(|run| json!({"type": "RichTextBlock", "inlines": [run]}));
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "msteams": {"width": "Full"},
        "body": Value::from_iter(blocks),
    });
    let attachment =
        json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
    let body = json!({"type": "message", "attachments": [attachment]}).to_string();
    let fits = units(&body).max(body.len() / 2) <= TEAMS_UNITS;
    (body, fits)
}

fn discord(note: &Note) -> (String, bool) {
    let escape = |text: &str| {
        let marked = |c| "\\*_~`|[]<>@#".contains(c).then_some('\\').into_iter().chain([c]);
        text.chars().flat_map(marked).collect::<String>()
    };
    let color = match note.tone {
        Tone::Good => 0x2e_b6_7d,
        Tone::Warning => 0xec_b2_2e,
        Tone::Bad => 0xe0_1e_5a,
    };
    let description = escape(&note.lines.join("\n"));
    let embed =
        (!description.is_empty()).then(|| json!({"description": description, "color": color}));
    let body = json!({
        "content": format!("**{}**", escape(&note.title)),
        "embeds": Value::from_iter(embed),
        "allowed_mentions": {"parse": []},
    });
    (body.to_string(), units(&description) <= DISCORD_DESCRIPTION)
}

/// The strictest way in which a service may count characters.
fn units(text: &str) -> usize {
    text.encode_utf16().count()
}
