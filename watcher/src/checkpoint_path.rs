//! Enters the readings of a job's checkpoint path in the table of jobs.

use std::time::Duration;

use gpuvet_engine::Context;
use gpuvet_engine::job::checkpoints::newest_change;
use gpuvet_model::goodput::{Checkpoint, Source};
use gpuvet_model::types::time::UnixTime;
use gpuvet_node::store::JobKey;
use gpuvet_os::clock;

use crate::job_table::{Entry, JobTable};

/// The time until the job's path is to be read, or `None` if it never is again.
///
/// A path is read once in `goodput.checkpoint_poll`, and once more after the job's end.
pub fn time_until_due(context: &Context, entry: &Entry) -> Option<Duration> {
    if entry.job.options.checkpoint.is_none() || !entry.is_of_this_boot(context) {
        return None;
    }
    let Some(last_read) = entry.path_read else {
        return Some(Duration::ZERO);
    };
    match &entry.job.end {
        Some(end) if last_read < end.at.monotonic => Some(Duration::ZERO),
        Some(_) => None,
        None => {
            let poll = context.config.goodput.checkpoint_poll;
            Some(poll.saturating_sub(clock::monotonic().since(last_read)))
        }
    }
}

/// Reads the path of a job that has one, and enters the result in the table.
pub fn read(context: &Context, job_table: &JobTable, key: JobKey) {
    let Some(job) = job_table.lock().get(&key).map(|entry| entry.job.clone()) else {
        return;
    };
    if job.options.checkpoint.is_none() {
        return;
    }
    // The table is not locked meanwhile, since the file system may hang.
    let began = clock::monotonic();
    let newest = newest_change(context, &job);

    let mut entries = job_table.lock();
    let Some(entry) = entries.get_mut(&key) else {
        return;
    };
    entry.path_read = entry.path_read.max(Some(began));
    entry.path_error = newest.as_ref().err().cloned();
    if let Ok(Some(at)) = newest {
        add_checkpoint(context, entry, at);
    }
}

fn add_checkpoint(context: &Context, entry: &mut Entry, at: UnixTime) {
    let progress = &mut entry.meter.progress;
    let before = progress.checkpoint();
    let checkpoint = Checkpoint {
        at,
        source: Source::Path,
    };
    progress.add_checkpoint(checkpoint, context.config.goodput.checkpoint_settle);
    if progress.checkpoint() != before {
        entry.has_unsaved_checkpoint = true;
    }
}
