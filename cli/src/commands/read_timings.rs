//! `gpuvet read-timings`, which the watcher runs while a job has `--gpuvet-nccl-timings`.

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::timings::reader;
use gpuvet_os::logging;

use crate::output::Output;

/// Reads what the jobs' Inspectors write, for up to a minute.
pub fn run(context: &Context) -> Result<Output> {
    logging::init();
    reader::run(context)?;
    Output::new(String::new(), &(), 0)
}
