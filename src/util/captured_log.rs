//! Lets a unit test read what it logs.

/// What a test's thread logs, for as long as this value lives.
pub struct CapturedLog {
    file: tempfile::NamedTempFile,
    _subscription: tracing::subscriber::DefaultGuard,
    /// With a lone subscriber, tracing lets a thread that has none switch a log line off for all.
    _second_subscriber: tracing::Dispatch,
}

impl CapturedLog {
    pub fn start() -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(file.reopen().unwrap())
            .finish();
        Self {
            file,
            _second_subscriber: tracing::Dispatch::new(tracing_subscriber::registry()),
            _subscription: tracing::subscriber::set_default(subscriber),
        }
    }

    /// How many lines contain `text`.
    pub fn count(&self, text: &str) -> usize {
        let log = std::fs::read_to_string(self.file.path()).unwrap();
        log.lines().filter(|line| line.contains(text)).count()
    }
}
