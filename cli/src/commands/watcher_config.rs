//! `gpuvet watcher-config`, which the watcher runs as it starts.

use anyhow::Result;
use gpuvet_engine::{Context, config_for_watcher};

use crate::output::Output;

/// Prints what the config in force is made from, as JSON.
pub fn run(context: &Context) -> Result<Output> {
    let json = config_for_watcher(context.installation.config.as_deref())?;
    Output::new(json, &(), 0)
}
