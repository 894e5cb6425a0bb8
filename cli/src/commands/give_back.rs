//! `gpuvet give-back`, which the watcher runs for jobs that do not use their GPUs.

use anyhow::Result;
use gpuvet_engine::{Context, give_back};
use gpuvet_model::types::id::JobId;
use gpuvet_os::logging;

use crate::output::Output;

/// Runs one round, for these jobs and any that are due.
pub fn run(context: &Context, jobs: &[JobId]) -> Result<Output> {
    logging::init();
    Output::next_round(give_back::round(context, jobs)?)
}
