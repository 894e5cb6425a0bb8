//! Starts the agent's threads.

use anyhow::{Context as _, Result};
use gpuvet_engine::Context;
use gpuvet_watcher::{Versions, Watcher};

/// Guards the node until the process is stopped.
pub fn run(context: Context) -> Result<()> {
    let context: &Context = Box::leak(Box::new(context));
    let started_as = Versions::of(&context.installation);
    let watcher = Watcher::start(context, started_as)?;
    let watcher = watcher.context("another gpuvet watches this node")?;
    watcher.run()
}
