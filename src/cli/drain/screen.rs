//! Progress on stderr: redrawn in place on a terminal, and as plain lines elsewhere.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::complain;
use crate::model::{PendingReason, Report};
use crate::util::text::{count, printable};

/// What has scrolled off a terminal cannot be redrawn.
const MOST_LINES: usize = 12;

/// The bar hides itself unless stderr is a terminal.
pub struct Screen(ProgressBar);

impl Screen {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        self.0.suspend(|| complain(&printable(line)));
    }

    /// A line that the live view makes needless.
    pub fn log(&self, line: &str) {
        if self.0.is_hidden() {
            self.say(line);
        }
    }

    pub fn show(&self, reports: &BTreeMap<String, Report>, time_left: Option<Duration>) {
        self.0.set_message(view(reports, time_left).join("\n"));
    }
}

fn view(reports: &BTreeMap<String, Report>, time_left: Option<Duration>) -> Vec<String> {
    let each = (MOST_LINES / reports.len().max(1)).saturating_sub(2);
    let clock = time_left.map(|left| format!(", {}s to go", left.as_secs())).unwrap_or_default();
    let mut lines = Vec::new();
    for (node, report) in reports.iter().take(MOST_LINES) {
        let state = match report.listed {
            true => format!("{} left", count(report.left.len(), "pod")),
            false => "listing pods".into(),
        };
        lines.push(format!("{node}: {state} after {}s{clock}", report.elapsed.as_secs()));
        let mut left: Vec<_> = report.left.iter().collect();
        left.sort_by_key(|(_, stay)| {
            matches!(stay, PendingReason::Queued | PendingReason::Terminating)
        });
        let shown = left.iter().take(each);
        lines.extend(shown.map(|(pod, stay)| printable(&format!("  {pod}: {stay}"))));
        if each > 0 && left.len() > each {
            lines.push(format!("  and {} more", left.len() - each));
        }
    }
    if reports.len() > MOST_LINES {
        lines.push(format!("and {} more nodes", reports.len() - MOST_LINES));
    }
    lines
}
