//! `gpuvet kube`: the agent on a Kubernetes node.

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_os::logging;

use crate::output::Output;

pub fn run(context: Context) -> Result<Output> {
    logging::init_to_stderr();
    gpuvet_agent::run(context)?;
    Ok(Output::none())
}
