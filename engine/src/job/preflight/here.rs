//! What the job's first node asks of this node's preflight.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_model::config::job_options::LONGEST_PREFLIGHT;
use gpuvet_model::jobs::preflight::Report;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::Durability;
use gpuvet_os::wait;

use crate::Context;
use crate::job::note;

/// Leaves the report for [`wait_for_report`].
pub(super) fn publish(context: &Context, job: JobId, report: &Report) -> Result<()> {
    let json = serde_json::to_vec(report)?;
    Ok(fs::write(note::preflight_report(context, job), json)?)
}

/// This node's report, as soon as its prolog has one.
pub fn wait_for_report(context: &Context, job: JobId, within: Duration) -> Option<Report> {
    let file = note::preflight_report(context, job);
    let deadline = Instant::now() + within.min(LONGEST_PREFLIGHT);
    wait::until(deadline, || {
        serde_json::from_slice(&fs::read(&file).ok()?).ok()
    })
}

/// Lets the job's own time begin.
pub fn end(context: &Context, id: JobId) -> Result<()> {
    let now = context.now();
    context.store(|store| {
        store.change_jobs(Durability::Cached, |job| {
            job.id == id && job.end_preflight(&now)
        })
    })
}
