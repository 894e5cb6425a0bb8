//! This node's answer to whether a job uses its GPUs.

use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::config::Mode;
use gpuvet_model::goodput::{GpuUse, Meter, Source};
use gpuvet_model::jobs::give_back::{Checkpoints, NodeUse};
use gpuvet_model::jobs::{self, RunningJob};
use gpuvet_model::readings::job::{Harm, Job};
use gpuvet_node::store::JobKey;

use super::orphans::is_this_attempt;
use super::{checkpoints, stored};
use crate::job_socket::{self, JobRequest};
use crate::{Context, state};

/// A job is never ended on a sample that is older than this.
const OLDEST_SAMPLE: Duration = Duration::from_secs(5);

/// Answers the first node of this attempt.
pub fn answer(context: &Context, running: &RunningJob) -> Result<NodeUse> {
    let mut jobs = stored::all_running_with_keys(context)?.into_iter();
    let own = jobs.find(|(_, job)| job.id == running.id && is_this_attempt(job, running));
    let (key, job) = own.context("the job is not running here with a GPU")?;
    read(context, key, &job)?.context("its GPUs have not been sampled lately")
}

/// How the job is doing here at this moment. `None` if there is no recent sample.
pub fn read(context: &Context, key: JobKey, job: &Job) -> Result<Option<NodeUse>> {
    // The path comes first, since it may be slow, and the samples must be the newest.
    let newest_file = job.options.checkpoint.is_some();
    let newest_file = newest_file.then(|| checkpoints::newest_change(context, job));
    // If the watcher does not answer, its totals are too old to count.
    let _ = job_socket::ask(context, job.id, JobRequest::Save);
    let meter = context.store(|store| store.meter(key))?;
    let Some(mut gpu_use) = recent(context, job, &meter, OLDEST_SAMPLE) else {
        return Ok(None);
    };

    let mut known = meter.progress.checkpoints.iter();
    let known_file = known.rfind(|it| it.source == Source::Path).map(|it| it.at);
    if matches!(newest_file, Some(Ok(newest)) if newest > known_file) {
        gpu_use.since_progress_s = Some(0.0);
    }
    let checkpoints = match newest_file {
        Some(Err(_)) => Checkpoints::Unreadable,
        None if meter.progress.checkpoints.is_empty() => Checkpoints::None,
        _ => Checkpoints::Reported,
    };

    let health = state::load(context).health;
    let was_harmed = job.fault.as_ref().is_some_and(|it| it.harm > Harm::Slow);
    Ok(Some(NodeUse {
        gpu_use,
        checkpoints,
        has_fault: was_harmed || jobs::worst_hit(&health, job).is_some(),
        observes: health.mode(&context.config) == Mode::Observe,
    }))
}

/// What the meter says, if its last sample is no older than `age`.
pub(crate) fn recent(context: &Context, job: &Job, meter: &Meter, age: Duration) -> Option<GpuUse> {
    let now = context.now().monotonic;
    meter.gpu_use(job, now.minus(age))
}
