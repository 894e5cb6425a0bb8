//! Has the node's status made, for the metrics file and the hub.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::{Context, programs};
use gpuvet_os::child::{self, Run};
use gpuvet_os::task::{Next, Task};
use tracing::error;

use crate::channels::Channels;

/// Posts come sooner at first, as the driver may not have been ready. Each pause doubles the last.
const FIRST_PAUSE: Duration = Duration::from_secs(20);
/// A pause is longer or shorter by up to this share, so that nodes which boot together drift apart.
const SPREAD: f64 = 0.125;

/// The task that runs `gpuvet metrics`, whose code and memory are then not the watcher's.
pub struct Reporter<'a> {
    context: &'a Context,
    channels: &'a Channels,
    /// When the hub is to get its next status. `None` without a hub.
    next_post: Option<Instant>,
    pause_after_post: Duration,
}

impl<'a> Reporter<'a> {
    /// A reporter whose first status is due at once.
    pub fn new(context: &'a Context, channels: &'a Channels) -> Self {
        let has_hub = context.config.hub.node.is_some();
        Self {
            context,
            channels,
            next_post: has_hub.then(Instant::now),
            pause_after_post: FIRST_PAUSE,
        }
    }

    fn schedule_next_post(&mut self, now: Instant) {
        let report_every = self.context.config.hub.report_every;
        let pause = self.pause_after_post.min(report_every);
        let factor = 1.0 - SPREAD + 2.0 * SPREAD * fastrand::f64();
        self.next_post = Some(now + pause.mul_f64(factor));
        self.pause_after_post = pause * 2;
    }
}

impl Task for Reporter<'_> {
    fn step(&mut self) -> Result<Next> {
        let context = self.context;
        let config = &context.config;
        let began = Instant::now();

        let mut command = programs::gpuvet_command(&context.installation);
        command.args(["metrics", "--publish"]);
        if self.next_post.is_some_and(|due| due <= began) {
            command.arg("--post");
            self.schedule_next_post(began);
        }
        let timeout = config.longest_status();
        let lock = context.runtime("report.lock");
        let finished = Run::new(timeout).with_lock(&lock).run(&mut command);
        if let Err(why) = child::succeeded(finished) {
            error!("cannot report: {why}");
        }
        self.channels.hub_sender.wake();

        let has_file = config.metrics.textfile.is_some();
        let next_file = has_file.then(|| began + config.metrics.every);
        let soonest = [self.next_post, next_file].into_iter().flatten().min();
        Ok(soonest.map_or(Next::Stop, Next::at))
    }
}
