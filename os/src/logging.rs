//! Sends `tracing` events to the journal, or else to syslog.
//!
//! Warnings also go to standard error, which slurmd logs, unless that is the journal too.

use std::fs::File;
use std::os::unix::net::UnixDatagram;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;

/// The environment variable with the path of a parent's log. Its children's own output is captured.
pub const PARENTS_LOG: &str = "GPUVET_PARENTS_LOG";
const IDENTIFIER: &str = "gpuvet";
/// `LOG_DAEMON` of syslog.h.
const FACILITY_DAEMON: u8 = 3 << 3;

/// Sets up logging for the whole process, and has panics logged too. Call it once.
pub fn init() {
    let journal = tracing_journald::layer().ok();
    let journal = journal.map(|layer| layer.with_syslog_identifier(IDENTIFIER.into()));
    let has_journal = journal.is_some();

    let syslog = fmt::layer()
        .without_time()
        .with_target(false)
        .with_writer(Syslog);
    let syslog = if has_journal { None } else { Some(syslog) };

    let stderr = fmt::layer()
        .without_time()
        .with_target(false)
        .with_writer(io::stderr.with_max_level(Level::WARN));
    let would_repeat = has_journal && stderr_is_the_journal();
    let stderr = if would_repeat { None } else { Some(stderr) };

    tracing_subscriber::registry()
        .with(LevelFilter::INFO)
        .with(journal)
        .with(syslog)
        .with(stderr)
        .init();
    log_panics();
}

/// As [`init`], for a program whose log is its standard error, as in a container.
pub fn init_to_stderr() {
    init_to(BoxMakeWriter::new(io::stderr));
}

/// As [`init`], for a child that logs where [`PARENTS_LOG`] says, if its parent has set that.
pub fn init_in_child() {
    let open = |path| File::options().append(true).open(path).ok();
    match env::var_os(PARENTS_LOG).and_then(open) {
        Some(log) => init_to(BoxMakeWriter::new(log)),
        None => init(),
    }
}

fn init_to(log: BoxMakeWriter) {
    let layer = fmt::layer().without_time().with_target(false);
    tracing_subscriber::registry()
        .with(LevelFilter::INFO)
        .with(layer.with_writer(log))
        .init();
    log_panics();
}

fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{}", panic.to_string().replace('\n', " "))
    }));
}

/// systemd names the stream that it gave a service. A child inherits that name even where its own
/// output goes elsewhere, so the name must be compared with the stream.
fn stderr_is_the_journal() -> bool {
    let Ok(stream) = env::var("JOURNAL_STREAM") else {
        return false;
    };
    let Ok(stderr) = rustix::fs::fstat(io::stderr()) else {
        return false;
    };
    stream == format!("{}:{}", stderr.st_dev, stderr.st_ino)
}

/// Lets one log line through in each period, for a line that could otherwise fill the log.
pub(crate) struct RateLimit {
    period: Duration,
    last: Mutex<Option<Instant>>,
}

impl RateLimit {
    pub(crate) const fn new(period: Duration) -> Self {
        Self {
            period,
            last: Mutex::new(None),
        }
    }

    /// Takes this period's one turn. Returns false if it is taken.
    pub(crate) fn try_acquire(&self) -> bool {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_some_and(|at| at.elapsed() < self.period) {
            return false;
        }
        *last = Some(Instant::now());
        true
    }
}

/// Writes to `/dev/log`. It is our own, since a library's writer may block.
struct Syslog;

/// The writer for one event.
struct Entry {
    level: Level,
}

impl MakeWriter<'_> for Syslog {
    type Writer = Entry;

    fn make_writer(&self) -> Entry {
        Entry { level: Level::INFO }
    }

    fn make_writer_for(&self, metadata: &Metadata) -> Entry {
        Entry {
            level: *metadata.level(),
        }
    }
}

impl io::Write for Entry {
    /// Takes one whole event. A syslog daemon that is absent or stuck must not hold up a job.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let priority = FACILITY_DAEMON | syslog_severity(self.level);
        let pid = std::process::id();
        let text = String::from_utf8_lossy(event);
        let line = format!("<{priority}>{IDENTIFIER}[{pid}]: {}", text.trim_start());

        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        let _ = socket.send_to(line.as_bytes(), "/dev/log");
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn syslog_severity(level: Level) -> u8 {
    match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        _ => 6,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_has_one_turn_in_each_period() {
        let hourly = RateLimit::new(Duration::from_hours(1));
        assert!(hourly.try_acquire());
        assert!(!hourly.try_acquire());

        let unlimited = RateLimit::new(Duration::ZERO);
        assert!(unlimited.try_acquire());
        assert!(unlimited.try_acquire());
    }
}
