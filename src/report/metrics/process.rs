//! This process's memory and CPU, under the names that Prometheus's own clients use.

use std::fs;

use jiff::Timestamp;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// Linux's `USER_HZ`, on both x86-64 and ARM.
const TICKS_PER_SECOND: f64 = 100.0;

/// A figure that cannot be read is left out.
pub fn measure(started: Timestamp) -> Registry {
    let mut registry = Registry::with_prefix("process");
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    if let Some(seconds) = cpu_seconds(&read("/proc/self/stat")) {
        registry.register("cpu_seconds", "User and system CPU time", ConstCounter::new(seconds));
    }
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as i64);
    for (name, help, figure) in [
        ("start_time_seconds", "Unix time of the start", Some(started.as_second())),
        ("resident_memory_bytes", "Resident memory", resident_bytes(&read("/proc/self/status"))),
        ("open_fds", "Open file descriptors", open_files),
    ] {
        figure.inspect(|figure| registry.register(name, help, ConstGauge::new(*figure)));
    }
    registry
}

fn cpu_seconds(stat: &str) -> Option<f64> {
    // The program's name, in brackets, may hold spaces. `utime` and `stime` are 11 fields on.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    let mut ticks = || fields.next()?.parse::<f64>().ok();
    Some((ticks()? + ticks()?) / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<i64> {
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    size.split_whitespace().next()?.parse::<i64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_and_memory_are_read_from_the_kernels_text() {
        assert_eq!(
            cpu_seconds("7 (a b) c) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 9 9 20"),
            Some(1.5)
        );
        assert_eq!(resident_bytes("VmHWM:\t 9 kB\nVmRSS:\t    2 kB\n"), Some(2048));
        assert_eq!((cpu_seconds(""), resident_bytes("")), (None, None));
    }
}
