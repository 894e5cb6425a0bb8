//! Keeps what NCCL has said of a job's latest stall, on the job's first node.
//!
//! The whole report is a file for the live view. The stored job gets only what its comment needs,
//! since the watcher reads that.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use gpuvet_model::live::HangReport;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::Monotonic;
use gpuvet_node::store::Durability;

use crate::Context;

/// Keeps the report, unless the job has ended meanwhile. Returns whether it has kept it.
pub fn keep(context: &Context, id: JobId, report: &HangReport) -> Result<bool> {
    let mut is_running = false;
    context.store(|store| {
        store.change_jobs(Durability::Cached, |job| {
            let is_it = job.id == id && job.end.is_none();
            if is_it {
                is_running = true;
                job.hung_rank = report.for_comment().or(job.hung_rank.take());
            }
            is_it
        })
    })?;
    if is_running {
        let json = serde_json::to_vec(&(context.now().monotonic, report))?;
        let draft = file(context, id).with_added_extension("new");
        fs::write(&draft, json)?;
        fs::rename(draft, file(context, id))?;
    }
    Ok(is_running)
}

/// The report that is kept, if there is one.
pub fn read(context: &Context, id: JobId) -> Option<HangReport> {
    let json = fs::read(file(context, id)).ok()?;
    let (made, report): (Monotonic, HangReport) = serde_json::from_slice(&json).ok()?;
    let age = context.now().monotonic.since(made);
    Some(HangReport {
        age_s: Some(age.as_secs() as u32),
        ..report
    })
}

pub(super) fn remove(context: &Context, id: JobId) {
    // Most jobs have none.
    let _ = fs::remove_file(file(context, id));
}

fn file(context: &Context, id: JobId) -> PathBuf {
    context.runtime(&format!("job-{id}.hang.json"))
}
