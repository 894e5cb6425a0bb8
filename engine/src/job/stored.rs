//! Finds jobs' present attempts in this node's store.

use anyhow::Result;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::JobKey;

use crate::Context;

/// The GPU jobs that run on this node.
pub fn all_running(context: &Context) -> Result<Vec<Job>> {
    let jobs = all_running_with_keys(context)?;
    Ok(jobs.into_iter().map(|(_, job)| job).collect())
}

/// The same, each with its key in the store.
pub fn all_running_with_keys(context: &Context) -> Result<Vec<(JobKey, Job)>> {
    let mut jobs = context.store(|store| store.jobs())?;
    jobs.retain(|(_, job)| job.is_running(&context.boot));
    Ok(jobs)
}

/// The job's last attempt here, and the node's other jobs. `None` for a job with no GPU here.
pub fn with_others(context: &Context, id: JobId) -> Option<(Job, Vec<Job>)> {
    // A step may run under another root, where no store must be made.
    let stored = context.read_only_store().ok()??.jobs().ok()?;
    let jobs = stored.into_iter().map(|(_, job)| job);
    let of_this_boot = jobs.filter(|job| job.started.boot == context.boot);
    let (attempts, others): (Vec<_>, Vec<_>) = of_this_boot.partition(|job| job.id == id);
    let last = attempts
        .into_iter()
        .max_by_key(|job| job.started.monotonic)?;
    Some((last, others))
}

/// The job, if it has a GPU here and has not ended.
pub fn running(context: &Context, id: JobId) -> Option<Job> {
    let (job, _) = with_others(context, id)?;
    job.end.is_none().then_some(job)
}

/// The nodes of a job's list, but for this one.
pub fn other_nodes(context: &Context, list: &str) -> Vec<String> {
    let mut nodes = hostlist::expand(list).unwrap_or_default();
    nodes.retain(|node| node != context.node());
    nodes
}
