use std::sync::{Arc, Mutex};

use super::*;

/// A stream that keeps what it is given, and is stuck for as long as its lock is held.
#[derive(Clone, Default)]
struct Stream(Arc<Mutex<Vec<u8>>>);

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    /// Everything written, once the thread that writes has let go of the stream.
    fn lines(self) -> Vec<String> {
        while Arc::strong_count(&self.0) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        String::from_utf8_lossy(&self.0.lock().unwrap()).lines().map(String::from).collect()
    }
}

/// What `emit` leaves on stdout and stderr.
fn logged(level: LogLevel, json: bool, emit: impl FnOnce(&Stream)) -> (Vec<String>, Vec<String>) {
    let (stdout, stderr) = (Stream::default(), Stream::default());
    let (log, flush) = subscriber(&LogSettings { level, json }, stdout.clone(), stderr.clone());
    tracing::subscriber::with_default(log, || emit(&stdout));
    drop(flush);
    (stdout.lines(), stderr.lines())
}

fn without_times(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| &line["2026/03/02 10:00:00 ".len()..]).collect()
}

#[test]
fn text_goes_to_stdout_and_warnings_to_stderr() {
    let (stdout, stderr) = logged(LogLevel::Info, false, |_| {
        tracing::debug!("hidden");
        let _case = tracing::info_span!("case", node = "a").entered();
        tracing::info!(pods = 3, why = "no budget", "draining");
        tracing::warn!(node = "b", "late");
    });
    assert_eq!(without_times(&stdout), [r#"INF draining node=a pods=3 why="no budget""#]);
    assert_eq!(without_times(&stderr), ["WRN late node=b"]);
}

#[test]
fn json_is_flat_and_all_on_stderr() {
    let (stdout, stderr) = logged(LogLevel::Debug, true, |_| {
        tracing::debug!(pods = 3, level = "mine", "draining");
    });
    assert!(stdout.is_empty());
    let mut line: Value = serde_json::from_str(&stderr[0]).unwrap();
    line["time"].take().as_str().unwrap().parse::<Timestamp>().unwrap();
    let expected = serde_json::json!({
        "level": "debug", "time": null, "message": "draining", "pods": 3, "field_level": "mine",
    });
    assert_eq!(line, expected);
}

#[test]
fn outside_text_cannot_forge_a_line() {
    let text = "a\nERR b\r\x1b[2J\u{85}\u{2028}\u{202e}\" c=d";
    for json in [false, true] {
        let (_, stderr) = logged(LogLevel::Info, json, |_| tracing::error!(text, "{text}"));
        let [line] = &stderr[..] else { panic!("{stderr:?}") };
        assert!(line.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{line}");
        if json {
            assert_eq!(serde_json::from_str::<Value>(line).unwrap()["text"], text);
        }
    }
}

#[test]
fn dependencies_are_silent() {
    let (stdout, stderr) = logged(LogLevel::Debug, false, |_| {
        tracing::error!(target: "kube_client::client", "token");
        tracing::debug!("ours");
    });
    assert_eq!(without_times(&stdout), ["DBG ours"]);
    assert!(stderr.is_empty());
}

#[test]
fn a_stuck_reader_costs_lines_and_holds_nothing_up() {
    let (stdout, stderr) = logged(LogLevel::Info, false, |stdout| {
        let stuck = stdout.0.lock().unwrap();
        (0..2 * QUEUED_LINES).for_each(|_| tracing::info!("line"));
        tracing::warn!("still here");
        drop(stuck);
    });
    let dropped = 2 * QUEUED_LINES - stdout.len();
    assert_eq!(without_times(&stderr), [format!("WRN still here log_lines_dropped={dropped}")]);
}
