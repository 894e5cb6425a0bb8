//! Finds out from each of a job's nodes whether it uses its GPUs there.

use anyhow::Result;
use gpuvet_model::config::Mode;
use gpuvet_model::jobs::RunningJob;
use gpuvet_model::jobs::give_back::NodeUse;
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::types::hostlist;
use gpuvet_scheduler::Connection;
use tracing::info;

use crate::admin::Cluster;
use crate::background::scheduler_deadline;
use crate::{Context, pause};

/// An answer for each of the job's nodes, of which `own` is this one's. A pause counts also for a
/// node that has missed it.
pub fn each_node(
    context: &Context,
    scheduler: &mut dyn Connection,
    running: &RunningJob,
    mut own: NodeUse,
) -> Result<Vec<Option<NodeUse>>> {
    let mut others = hostlist::expand(&running.nodes)?;
    others.retain(|node| node != context.node());
    if others.is_empty() {
        own.observes |= pause::mode_before_acting(context, scheduler) == Mode::Observe;
        return Ok(vec![Some(own)]);
    }

    let mut cluster = Cluster::read_for(context, &others, scheduler_deadline())?;
    own.observes |= cluster.mode_with(&others) == Mode::Observe;
    let mut answers = vec![Some(own)];
    let request = AdminRequest::GpuUse(Box::new(running.clone()));
    let mut outcomes = cluster.ask(&others, &request);
    let mut silent = Vec::new();
    for node in &others {
        if let Some(Outcome::Answered(AdminAnswer::GpuUse(answer))) = outcomes.remove(node) {
            answers.push(Some(answer));
        } else {
            silent.push(node);
            answers.push(None);
        }
    }
    if !silent.is_empty() {
        let (job, silent) = (running.id, hostlist::compress(silent));
        info!("job {job}: cannot tell whether it uses its GPUs on {silent}");
    }
    Ok(answers)
}
