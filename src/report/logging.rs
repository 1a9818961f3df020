//! The log: one line of text or JSON for each `tracing` event, written off the daemon's thread.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber, span};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::config::{LogLevel, LogSettings};

/// Lines that wait for a slow reader before any is dropped. Each slot costs 32 bytes when idle.
const QUEUED_LINES: usize = 4096;

/// How long the process waits at exit for a reader that is stuck.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

/// Starts the log. It is flushed when the result is dropped.
pub fn start(settings: &LogSettings) -> Flush {
    let (subscriber, flush) = subscriber(settings, io::stdout(), io::stderr());
    // This fails only if a log is already running.
    let _ = tracing::subscriber::set_global_default(subscriber);
    flush
}

fn subscriber(
    settings: &LogSettings,
    stdout: impl Write + Send + 'static,
    stderr: impl Write + Send + 'static,
) -> (impl Subscriber + Send + Sync + 'static, Flush) {
    let mut flush = Flush(Vec::new());
    let stderr = flush.queue(stderr);
    let stdout = if settings.json { stderr.clone() } else { flush.queue(stdout) };
    let lines = Lines { json: settings.json, stdout, stderr, reported_drops: AtomicUsize::new(0) };
    let level = match settings.level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    // Dependencies stay silent: they can print tokens and URLs, and they flood in an outage.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    (tracing_subscriber::registry().with(lines).with(ours), flush)
}

/// Writes out the queued lines when dropped.
#[must_use]
pub struct Flush(Vec<WorkerGuard>);

impl Flush {
    fn queue(&mut self, stream: impl Write + Send + 'static) -> NonBlocking {
        let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(QUEUED_LINES);
        let (queue, guard) = builder.thread_name("log").finish(stream);
        self.0.push(guard);
        queue
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        // A guard whose queue is full prints to stdout, which may be the very stream that is
        // stuck. So the guards are dropped on a thread that can be left behind.
        let guards = std::mem::take(&mut self.0);
        let (done, finished) = mpsc::channel::<()>();
        if std::thread::Builder::new().spawn(move || drop((guards, done))).is_ok() {
            let _ = finished.recv_timeout(FLUSH_LIMIT);
        }
    }
}

struct Lines {
    json: bool,
    stdout: NonBlocking,
    stderr: NonBlocking,
    reported_drops: AtomicUsize,
}

impl Lines {
    /// The number of lines dropped so far, if it has grown since the last line.
    fn new_drops(&self) -> Option<usize> {
        let stdout = if self.json { 0 } else { self.stdout.error_counter().dropped_lines() };
        let total = stdout.saturating_add(self.stderr.error_counter().dropped_lines());
        (self.reported_drops.swap(total, Ordering::Relaxed) < total).then_some(total)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        span.extensions_mut().insert(fields);
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            for (name, value) in span.extensions().get::<Fields>().iter().flat_map(|f| &f.named) {
                fields.set(name, value.clone());
            }
        }
        event.record(&mut fields);
        if let Some(total) = self.new_drops() {
            fields.set("log_lines_dropped", total.into());
        }
        let level = *event.metadata().level();
        let format = if self.json { Fields::json } else { Fields::text };
        let stream = if level <= Level::WARN { &self.stderr } else { &self.stdout };
        // The queue is lossy, so this neither waits nor fails.
        let _ = stream.clone().write_all(format(&fields, level, Timestamp::now()).as_bytes());
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    named: Vec<(&'static str, Value)>,
}

impl Fields {
    fn set(&mut self, name: &'static str, value: Value) {
        if name == "message" {
            self.message = value.as_str().map_or_else(|| value.to_string(), String::from);
        } else if let Some(field) = self.named.iter_mut().find(|(known, _)| *known == name) {
            field.1 = value;
        } else {
            self.named.push((name, value));
        }
    }

    fn text(&self, level: Level, now: Timestamp) -> String {
        let level = match level {
            Level::ERROR => "ERR",
            Level::WARN => "WRN",
            Level::INFO => "INF",
            _ => "DBG",
        };
        let mut line = format!("{} {level} {}", now.strftime("%Y/%m/%d %H:%M:%S"), self.message);
        let needs_quotes = |c: char| c.is_whitespace() || matches!(c, '"' | '=' | '\\');
        for (name, value) in &self.named {
            let _ = match value.as_str() {
                Some(bare) if !bare.is_empty() && !bare.contains(needs_quotes) => {
                    write!(line, " {name}={bare}")
                }
                _ => write!(line, " {name}={value}"),
            };
        }
        one_line(&line)
    }

    fn json(&self, level: Level, now: Timestamp) -> String {
        let level = level.as_str().to_lowercase();
        let message = Value::from(self.message.as_str());
        let mut line = format!(r#"{{"level":"{level}","time":"{now:.3}","message":{message}"#);
        for (name, value) in &self.named {
            let prefix = if matches!(*name, "level" | "time") { "field_" } else { "" };
            let _ = write!(line, ",{}:{value}", Value::from(format!("{prefix}{name}")));
        }
        one_line(&(line + "}"))
    }
}

/// Escapes whatever could end the line, drive a terminal or reorder the text, and then ends it.
/// The escapes are JSON's, so they suit both formats.
fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        let rearranges = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c {
            '\n' => line += "\\n",
            _ if c.is_control() || rearranges => line += &format!("\\u{:04x}", u32::from(c)),
            _ => line.push(c),
        }
    }
    line + "\n"
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.into());
    }

    /// `tracing` has no nested values, so those come as the bytes of their JSON.
    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.set(field.name(), serde_json::from_slice(value).unwrap_or_default());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value.into());
    }
}

#[cfg(test)]
mod tests;
