//! Has the files of jobs with `--gpuvet-nccl-timings` read.

use std::time::Duration;

use anyhow::Result;
use gpuvet_engine::timings::state;
use gpuvet_engine::{Context, programs};
use gpuvet_os::child::{self, Run};
use gpuvet_os::task::{Next, Task};
use tracing::error;

/// A run takes a minute, besides any wait for the driver.
const TIMEOUT: Duration = Duration::from_mins(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// The task that runs `gpuvet read-timings`, whose code and memory are then not the watcher's.
pub struct TimingsReader<'a> {
    context: &'a Context,
    has_run: bool,
}

impl<'a> TimingsReader<'a> {
    /// A reader that runs once with no job too, to have the jobs' file system mounted.
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            has_run: false,
        }
    }
}

impl Task for TimingsReader<'_> {
    fn step(&mut self) -> Result<Next> {
        if self.has_run && !state::has_any(self.context) {
            return Ok(Next::WhenWoken);
        }
        self.has_run = true;

        let mut command = programs::gpuvet_command(&self.context.installation);
        command.arg("read-timings");
        // The lock has it wait for a child that an earlier watcher began.
        let lock = self.context.runtime("timings-reader.lock");
        let finished = Run::new(TIMEOUT).with_lock(&lock).run(&mut command);
        if let Err(why) = child::succeeded(finished) {
            error!("cannot read jobs' timings: {why}");
            return Ok(Next::After(PAUSE_AFTER_FAILURE));
        }
        Ok(Next::Now)
    }
}
