//! A job's two ends, as Slurm tells of them.

use std::env;
use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context as _, Result};
use gpuvet_engine::job::preflight::{self, Preflight};
use gpuvet_engine::job::{self, NewJob};
use gpuvet_model::types::id::JobId;

use crate::hook::Hook;
use crate::once::{End, once};

/// Checks the node before a job, and refuses the job if a GPU of its own has failed.
pub fn prolog(hook: &Hook) -> Result<()> {
    let new = NewJob {
        id: job_id()?,
        user: number("SLURM_JOB_UID"),
        group: number("SLURM_JOB_GID"),
        restarts: number("SLURM_JOB_RESTART_COUNT"),
        directory: text("SLURM_JOB_WORK_DIR"),
        nodes: text("SLURM_NODELIST"),
        gpu_positions: text("SLURM_JOB_GPUS"),
        visible_devices: text("CUDA_VISIBLE_DEVICES"),
        options: hook.options.clone(),
    };
    once(hook, End::Prolog, new.id, || {
        let began = Instant::now();
        let decided = |admission| hook.decide(admission);
        let pass = job::start(&hook.context, &new, &decided);
        let preflight = Preflight::begin(&hook.context, &new, began);
        hook.wake_watcher(&pass);
        if let Some(preflight) = preflight {
            hook.extend_deadline(preflight.deadline());
            preflight.run(&pass, &preflight::in_child, &decided);
        }
    });
    Ok(())
}

/// Checks the node after a job. It refuses nothing: Slurm would drain the node under a reason of
/// its own.
pub fn epilog(hook: &Hook) -> Result<()> {
    let id = job_id()?;
    once(hook, End::Epilog, id, || {
        hook.wake_watcher(&job::end(&hook.context, id))
    });
    Ok(())
}

fn job_id() -> Result<JobId> {
    number("SLURM_JOB_ID").context("SLURM_JOB_ID is not set to a job's number")
}

fn number<T: FromStr>(variable: &str) -> Option<T> {
    text(variable).parse().ok()
}

fn text(variable: &str) -> String {
    env::var(variable).unwrap_or_default()
}
