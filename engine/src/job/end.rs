//! A job's end: stops its meter, and checks the node that it leaves behind.
//!
//! This only marks the job as ended. The watcher has the running totals, and makes the record.

use gpuvet_model::readings::job::{EndStage, Job};
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::Durability;
use tracing::error;

use super::{hang_report, note, ras_address};
use crate::background::report;
use crate::pass::{self, Pass, Trigger};
use crate::watcher_client::launch;
use crate::{Context, expedited_jobs};

/// Marks the job as ended, and runs a pass.
pub fn end(context: &Context, id: JobId) -> Pass {
    // The meter stops first, so that the time of the check does not count as the job's idle time.
    let now = context.now();
    change_job(context, id, Durability::Flushed, |job| {
        job.end(&now, EndStage::Checking)
    });
    let _ = launch::wake(context);

    let pass = pass::run(context, Trigger::Job);
    report(expedited_jobs::note_end(context, id, &pass.health));
    let is_unanswered = pass.health.awaits_slow_answer();
    change_job(context, id, Durability::Cached, |job| {
        if is_unanswered || job.unidentified.is_some() {
            return job.leave_check_to_watcher();
        }
        job.checked()
    });
    note::remove(context, id);
    hang_report::remove(context, id);
    ras_address::remove_request(context, id);
    pass
}

/// `change` returns whether it changed anything.
pub(super) fn change_job(
    context: &Context,
    id: JobId,
    durability: Durability,
    change: impl Fn(&mut Job) -> bool,
) {
    let changed =
        context.store(|store| store.change_jobs(durability, |job| job.id == id && change(job)));
    if let Err(error) = changed {
        error!("{}: {error}", context.job_name(id));
    }
}
