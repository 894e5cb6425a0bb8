//! Deals with what holds a GPU besides its jobs: traces it to its job, kills it where the site
//! allows that, and tells the jobs that are given the GPU.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::background::report;
use gpuvet_engine::job::{leftovers, note, orders};
use gpuvet_engine::pass::{self, Scope, Trigger};
use gpuvet_engine::{Context, state};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::Monotonic;
use gpuvet_os::task::{Next, Task};

use crate::channels::{Channels, MeteringMessage, PACE_AFTER_HOOKS};

/// Slurm drops a message for a batch job whose script has not started.
const TELL_AFTER: Duration = Duration::from_secs(3);
/// A killed process takes a moment to leave its GPU.
const CHECK_AFTER: Duration = Duration::from_secs(1);

/// The task for leftovers, and for whatever else holds a GPU.
pub struct Leftovers<'a> {
    context: &'a Context,
    channels: &'a Channels,
    /// Tracing asks the scheduler, so it waits until then.
    next_trace: Instant,
    /// A pass is to run then, and see what tracing or killing has changed.
    next_check: Option<Instant>,
    killer: leftovers::Killer,
    /// The attempts that have been told, each by its job and its start.
    told: Vec<(JobId, Monotonic)>,
}

impl<'a> Leftovers<'a> {
    /// A task that has done nothing yet.
    pub fn new(context: &'a Context, channels: &'a Channels) -> Self {
        Self {
            context,
            channels,
            next_trace: Instant::now(),
            next_check: None,
            killer: leftovers::Killer::default(),
            told: Vec::new(),
        }
    }

    /// Returns when to trace again.
    fn trace(&mut self, health: &NodeHealth) -> Result<Option<Instant>> {
        if health.unexplained_processes().is_empty() {
            return Ok(None);
        }
        if Instant::now() >= self.next_trace {
            self.next_trace = Instant::now() + self.context.config.probe.leftovers_for;
            if leftovers::trace(self.context, health)? {
                self.channels.metering.send(MeteringMessage::JobsChanged);
                self.next_check = Some(Instant::now());
            }
        }
        Ok(Some(self.next_trace))
    }

    fn kill(&mut self, health: &NodeHealth) -> Result<()> {
        if self.killer.kill_due(self.context, health)? {
            self.next_check = Some(Instant::now() + CHECK_AFTER);
        }
        Ok(())
    }

    /// Returns when to come back for a job that is too young to be told.
    fn tell_jobs(&mut self, health: &NodeHealth) -> Result<Option<Instant>> {
        let context = self.context;
        if !health.has_held_gpu() {
            return Ok(None);
        }
        let mut jobs = context.store(|store| store.jobs())?;
        jobs.retain(|(_, job)| job.is_running(&context.boot));
        self.told
            .retain(|&(id, _)| jobs.iter().any(|(_, job)| job.id == id));

        let mut come_back = None;
        for (_, job) in jobs {
            let attempt = (job.id, job.started.monotonic);
            let Some(text) = note::text(context, health, &job.gpus) else {
                continue;
            };
            if self.told.contains(&attempt) || note::was_printed(context, job.id) {
                continue;
            }
            if context.now().monotonic.since(job.started.monotonic) < TELL_AFTER {
                come_back = Some(Instant::now() + TELL_AFTER);
                continue;
            }
            orders::notify(context, context.scheduler().as_mut(), job.id, &text);
            self.told.push(attempt);
        }
        Ok(come_back)
    }
}

impl Task for Leftovers<'_> {
    fn step(&mut self) -> Result<Next> {
        if self
            .next_check
            .take_if(|at| *at <= Instant::now())
            .is_some()
        {
            pass::run(self.context, Trigger::Watcher(Scope::Sensors));
            self.channels.node_changed();
        }
        let health = state::load(self.context).health;

        report(self.kill(&health));
        let next_telling = self.tell_jobs(&health)?;
        let next_trace = self.trace(&health)?;

        let times = [next_telling, next_trace, self.next_check];
        let next = times.into_iter().flatten().min();
        Ok(next.map_or(Next::WhenWoken, Next::at))
    }

    fn after_error(&mut self) -> Next {
        Next::After(self.context.config.probe.leftovers_for)
    }

    fn pace(&self) -> Duration {
        PACE_AFTER_HOOKS
    }
}
