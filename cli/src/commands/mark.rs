//! `gpuvet mark`.

use anyhow::{Context as _, Result};
use gpuvet_engine::Context;
use gpuvet_engine::job_socket::{self, JobRequest};
use gpuvet_model::types::id::JobId;
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The job, which must be yours and running on this node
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
    let job = arguments
        .job
        .context("SLURM_JOB_ID is not set: run this from inside a job")?;
    let request = match arguments.mark {
        Mark::Checkpoint => JobRequest::Checkpoint,
        // A run that has diverged still makes steps.
        Mark::Step { number, loss } => JobRequest::Step {
            number,
            loss: loss.filter(|loss| loss.is_finite()),
        },
    };
    job_socket::mark(context, job, request)?;
    Output::new(String::new(), &json!({"job": job}), 0)
}
