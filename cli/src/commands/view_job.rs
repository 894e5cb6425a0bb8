//! `gpuvet view-job`, which the watcher runs when a job's owner asks for its live view.

use std::io;

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::live::relay;
use gpuvet_model::types::id::JobId;

use crate::output::Output;

/// Answers the request on standard input.
pub fn run(context: &Context, job: JobId, asker: u32) -> Result<Output> {
    relay::serve(context, job, asker, &io::read_to_string(io::stdin())?)?;
    Ok(Output::none())
}
