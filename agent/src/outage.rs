//! How a task bears with calls that keep failing.

use std::fmt::Display;
use std::time::Duration;

use gpuvet_os::backoff::jittered;
use tracing::{error, info};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Logs an error once, however often it repeats, and spaces out the tries.
#[derive(Default)]
pub struct Outage {
    last_error: Option<String>,
    pause: Duration,
}

impl Outage {
    /// Enters a failure, and returns how long to wait before the next try.
    pub fn record(&mut self, error: impl Display) -> Duration {
        let error = format!("{error:#}");
        if self.last_error.as_ref() != Some(&error) {
            error!("{error}");
        }
        self.last_error = Some(error);
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        jittered(self.pause)
    }

    /// Enters a success. If that ends an outage, it logs `news`.
    pub fn end(&mut self, news: &str) {
        if std::mem::take(self).last_error.is_some() {
            info!("{news}");
        }
    }
}
