//! One node's part in explaining a crash.

use std::fs::File;

use gpuvet_model::jobs::crash::{Blame, CrashCause};
use gpuvet_model::types::id::JobId;

use crate::Context;
use crate::job::{note, stored};
use crate::pass::{self, Trigger};
use crate::watcher_client::launch;

/// What has hit the job on this node. A pass first reads the log to its end, and drains for it.
pub fn cause(context: &Context, id: JobId) -> Option<CrashCause> {
    let health = pass::run(context, Trigger::Event).health;
    let (job, others) = stored::with_others(context, id)?;
    let cause = CrashCause::find(&health, &job, &others, context.node(), context.now().wall)?;
    // The watcher's own pass will find nothing new now. The epilog wakes it too.
    let _ = launch::wake(context);
    Some(cause)
}

/// On the job's first node: true for the first step of an attempt that asks.
pub fn claim(context: &Context, id: JobId, blame: Blame) -> bool {
    // Nothing would remove a claim that came after the epilog.
    let is_running = stored::running(context, id).is_some();
    let is_explained = note::crash_claim(context, id, Blame::Machine).exists();
    is_running && !is_explained && File::create_new(note::crash_claim(context, id, blame)).is_ok()
}
