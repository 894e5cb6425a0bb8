//! Checks the node at an interval, as Slurm's `HealthCheckProgram` does, and when an admin acts.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::hooks::Kind;
use gpuvet_engine::pass::{self, Trigger};
use gpuvet_engine::{Context, site_checks};
use gpuvet_kube::{HEALTH_CHECK_EVERY, NodeHandle};
use gpuvet_os::lock;
use gpuvet_os::task::{Next, Task};
use gpuvet_watcher::channels::{Channels, MeteringMessage};

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Another program that keeps uncordoning the node must not keep the driver busy.
const PACE: Duration = Duration::from_secs(1);

/// The task that runs those passes.
pub struct HealthCheck<'a> {
    context: &'a Context,
    channels: &'a Channels,
    node: NodeHandle,
    next_check: Instant,
}

impl<'a> HealthCheck<'a> {
    /// A task whose first check is due at once.
    pub fn new(context: &'a Context, channels: &'a Channels, node: NodeHandle) -> Self {
        Self {
            context,
            channels,
            node,
            next_check: Instant::now(),
        }
    }

    /// Until a health check has run, site checks take the node for an empty one. Pods do not wait
    /// for the agent, so this also comes before the first.
    pub fn note_run(context: &Context) {
        // A pass reports a runtime directory that cannot be written.
        let _ = lock::create_private_directory(&context.config.paths.runtime);
        let _ = File::create(Kind::HealthCheck.last_run(context));
    }
}

impl Task for HealthCheck<'_> {
    fn step(&mut self) -> Result<Next> {
        let now = Instant::now();
        if now >= self.next_check {
            self.next_check = now + HEALTH_CHECK_EVERY;
            site_checks::request_turns(self.context);
            // This makes up for a watch that has died unnoticed, and keeps a connection open for
            // the next cordon. The watch reports an outage.
            let _ = self.node.read(now + READ_TIMEOUT);
        }
        let pass = pass::run(self.context, Trigger::Interval);
        Self::note_run(self.context);

        self.channels.node_changed();
        self.channels.hook_has_run();
        self.channels.metering.send(MeteringMessage::JobsChanged);
        if !pass.had_turn {
            return Ok(Next::Now);
        }
        Ok(Next::at(self.next_check))
    }

    fn pace(&self) -> Duration {
        PACE
    }
}
