//! The start and end of a job whose scheduler has no hooks, and so is found when it is running.
//!
//! Nothing here waits for the driver but [`check_after_start`] and [`check_after_end`].

use anyhow::Result;
use gpuvet_model::health::drain::Occasion;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::readings::job::{EndStage, Job};
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::Durability;

use super::end::{change_job, end};
use super::start::{add_to_store, watch_for_failure};
use crate::Context;
use crate::pass::{self, Trigger};

/// Stores the job. It is too late to refuse it, so a fault on its GPUs is only noted.
pub fn start(context: &Context, job: Job, health: &NodeHealth) -> Result<()> {
    if health.awaits_proof() {
        watch_for_failure(context, &job);
    }
    add_to_store(context, job, health, None)
}

/// Runs the pass that a prolog would have.
pub fn check_after_start(context: &Context) {
    let occasion = Occasion::GpuJobStart { is_only_here: true };
    pass::run_and_report(context, Trigger::Job, occasion, &|_| ());
}

/// Stops the job's meter. At [`EndStage::Checking`] its record waits for [`check_after_end`].
pub fn stop(context: &Context, id: JobId, stage: EndStage) {
    let now = context.now();
    change_job(context, id, Durability::Flushed, |job| job.end(&now, stage));
}

/// Runs the pass that an epilog would have. Of a job whose end `was_missed`, the time since then
/// is not to count.
pub fn check_after_end(context: &Context, id: JobId, was_missed: bool) {
    if !was_missed {
        end(context, id);
        return;
    }
    pass::run(context, Trigger::Job);
    change_job(context, id, Durability::Cached, |job| {
        let end = job.end.as_mut();
        end.map(|end| end.stage = EndStage::Missed).is_some()
    });
}
