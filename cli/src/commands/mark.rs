//! `gpuvet mark`.

use std::env;

use anyhow::{Result, bail};
use gpuvet_engine::Context;
use gpuvet_engine::job_socket::{self, JobRequest};
use gpuvet_model::types::id::JobId;
use serde_json::json;

use crate::output::Output;

/// The kubelet sets this in every container.
const IN_A_POD: &str = "KUBERNETES_SERVICE_HOST";

#[derive(clap::Args)]
pub struct Arguments {
    /// The job, which must be yours and running on this node. A pod needs none
    #[arg(long, global = true, env = "SLURM_JOB_ID", value_name = "ID")]
    job: Option<JobId>,
    #[command(subcommand)]
    mark: Mark,
}

#[derive(clap::Subcommand)]
enum Mark {
    /// The work so far is safe
    Checkpoint,
    /// Training has reached this step
    Step {
        number: u64,
        #[arg(long, allow_hyphen_values = true)]
        loss: Option<f64>,
    },
}

/// Sends the mark to this node's watcher.
pub fn run(context: &Context, arguments: Arguments) -> Result<Output> {
    let request = match arguments.mark {
        Mark::Checkpoint => JobRequest::Checkpoint,
        // A run that has diverged still makes steps.
        Mark::Step { number, loss } => JobRequest::Step {
            number,
            loss: loss.filter(|loss| loss.is_finite()),
        },
    };
    match arguments.job {
        Some(job) => job_socket::mark(context, job, request)?,
        None if env::var_os(IN_A_POD).is_some() => job_socket::mark_from_pod(request)?,
        None => bail!("SLURM_JOB_ID is not set: run this from inside a job or a pod"),
    }
    Output::new(String::new(), &json!({"job": arguments.job}), 0)
}
