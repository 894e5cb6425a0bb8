//! Has the jobs with unused GPUs reported, warned and ended.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use gpuvet_engine::{Context, programs};
use gpuvet_os::child::{self, Run};
use gpuvet_os::task::{Next, Task};

use crate::channels::Channels;

/// For one round's calls to the scheduler, and its wait for other nodes.
const TIMEOUT: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_mins(1);

/// The task that runs `gpuvet give-back`, whose code and memory are then not the watcher's.
pub struct UnusedJobs<'a> {
    context: &'a Context,
    channels: &'a Channels,
    /// The ids that no round has taken in yet.
    news: Vec<String>,
    /// When the last round has asked for the next.
    next_round: Option<Instant>,
}

impl<'a> UnusedJobs<'a> {
    /// A task that runs nothing until the job supervisor names a job.
    pub fn new(context: &'a Context, channels: &'a Channels) -> Self {
        Self {
            context,
            channels,
            news: Vec::new(),
            next_round: None,
        }
    }

    fn run_round(&mut self) -> Result<()> {
        let mut command = programs::gpuvet_command(&self.context.installation);
        command.arg("give-back").args(&self.news);
        // The lock has it wait for a child that an earlier watcher began.
        let lock = self.context.runtime("give-back.lock");
        let finished = Run::new(TIMEOUT).with_lock(&lock).run(&mut command);
        self.channels.notifier.wakeup().wake();
        let output = child::succeeded(finished)
            .map_err(|why| anyhow!("cannot review the jobs with unused GPUs: {why}"))?;

        self.news.clear();
        let wait = output.trim().parse().ok().map(Duration::from_millis);
        self.next_round = wait.and_then(|wait| Instant::now().checked_add(wait));
        Ok(())
    }
}

impl Task for UnusedJobs<'_> {
    fn step(&mut self) -> Result<Next> {
        for job in self.channels.unused_jobs.take() {
            if !self.news.contains(&job) {
                self.news.push(job);
            }
        }
        if !self.news.is_empty() || self.next_round.is_some_and(|at| at <= Instant::now()) {
            self.run_round()?;
        }
        Ok(self.next_round.map_or(Next::WhenWoken, Next::at))
    }

    fn after_error(&mut self) -> Next {
        Next::After(RETRY)
    }

    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }
}
