//! `gpuvet look-into-stall`, which the watcher runs once for each stall of a job.

use std::io;

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::live::stall;
use gpuvet_os::logging;

use crate::output::Output;

/// Looks into the stall on standard input.
pub fn run(context: &Context) -> Result<Output> {
    logging::init();
    let new = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    stall::look_into(context, &new)?;
    Output::new(String::new(), &(), 0)
}
