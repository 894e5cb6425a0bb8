//! Ends the jobs whose epilog never reached gpuvet, which would keep the driver open for good.

use std::time::Duration;

use anyhow::Result;
use gpuvet_model::jobs::RunningJob;
use gpuvet_model::readings::job::{EndStage, Job};
use gpuvet_model::types::time::{MOST_CLOCK_SKEW, Moment};
use gpuvet_node::store::Durability;
use gpuvet_scheduler::Connection;
use tracing::warn;

use super::note;
use crate::background::{report, scheduler_deadline};
use crate::{Context, state};

/// A younger job may not show as running yet.
pub const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// Whether the scheduler's job is this attempt, and not a later one under the same id.
pub fn is_this_attempt(job: &Job, running: &RunningJob) -> bool {
    let has_same_number = job
        .restarts
        .is_none_or(|restarts| restarts == running.restarts);
    has_same_number && running.start.since(job.started.wall) <= MOST_CLOCK_SKEW
}

/// Ends each stored job of at least this age that the scheduler has done with.
pub fn end_orphans(
    context: &Context,
    scheduler: &mut dyn Connection,
    older_than: Duration,
) -> Result<()> {
    for (_, job) in context.store(|store| store.jobs())? {
        let age = context.now().monotonic.since(job.started.monotonic);
        if job.end.is_some() || age < older_than {
            continue;
        }
        let running = scheduler.running_job(job.id, scheduler_deadline())?;
        if running.is_some_and(|running| is_this_attempt(&job, &running)) {
            continue;
        }

        warn!("{} has ended without an epilog", context.job_name(job.id));
        let now = context.now();
        context.store(|store| {
            store.change_jobs(Durability::Flushed, |stored| {
                *stored == job && stored.end(&now, EndStage::Missed)
            })
        })?;
        note::remove(context, job.id);
        if context.jobs_leave_processes() {
            report(have_leftovers_looked_for(context, job, &now));
        }
    }
    Ok(())
}

/// The store may forget the job before the next pass.
fn have_leftovers_looked_for(context: &Context, mut job: Job, ended: &Moment) -> Result<()> {
    job.end(ended, EndStage::Missed);
    state::update(context, |health| {
        health.note_ended_jobs(&[job]);
        Ok(())
    })
}
