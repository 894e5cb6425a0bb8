//! Checks the node as pods start and end, as Slurm's prolog and epilog would.

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::job::hookless;
use gpuvet_os::task::{Inbox, Next, Task};
use gpuvet_watcher::channels::{Channels, MeteringMessage};

use crate::pods::messages::{Noticed, PodEvent};

/// The task that waits for the driver, so that the tracker never has to.
pub struct PodChecker {
    pub context: &'static Context,
    pub channels: &'static Channels,
    pub events: Inbox<PodEvent>,
}

impl Task for PodChecker {
    fn step(&mut self) -> Result<Next> {
        let events = self.events.take();
        for event in &events {
            if let PodEvent::Ended(job, noticed) = *event {
                hookless::check_after_end(self.context, job, noticed != Noticed::AtOnce);
                self.channels.metering.send(MeteringMessage::JobsChanged);
            }
        }
        if events.iter().any(|it| matches!(it, PodEvent::Started(_))) {
            hookless::check_after_start(self.context);
        }
        if !events.is_empty() {
            self.channels.node_changed();
        }
        Ok(Next::WhenWoken)
    }
}
