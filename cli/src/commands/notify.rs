//! `gpuvet notify`, which the watcher runs whenever there is work on notifications.

use std::io;

use anyhow::Result;
use gpuvet_engine::{Context, notify};
use gpuvet_os::logging;

use crate::output::Output;

/// Reads a message from each line of the input. Prints the milliseconds until it is to run again.
pub fn run(context: &Context) -> Result<Output> {
    logging::init();
    let messages: Vec<String> = io::stdin().lines().collect::<Result<_, _>>()?;
    Output::next_round(notify::round(context, &messages)?)
}
