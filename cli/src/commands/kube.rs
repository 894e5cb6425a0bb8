//! `gpuvet kube`: the agent on a Kubernetes node.

use anyhow::Result;
use gpuvet_engine::Context;

use crate::output::Output;

pub fn run(context: Context) -> Result<Output> {
    gpuvet_agent::start(&context.installation)?;
    Ok(Output::none())
}
