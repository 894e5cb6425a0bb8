//! Finds out from each of a job's nodes whether it uses its GPUs there.

use anyhow::Result;
use gpuvet_model::config::Mode;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::jobs::RunningJob;
use gpuvet_model::jobs::give_back::NodeUse;
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::types::hostlist;
use gpuvet_scheduler::Connection;
use tracing::info;

use crate::admin::Cluster;
use crate::{Context, pause};

/// An answer for each of the job's nodes, of which `own` is this one's. A pause counts also for a
/// node that has missed it.
pub fn each_node(
    context: &Context,
    scheduler: &mut dyn Connection,
    running: &RunningJob,
    mut own: NodeUse,
) -> Result<Vec<Option<NodeUse>>> {
    own.observes |= pause::mode_before_acting(context, scheduler) == Mode::Observe;
    let mut answers = vec![Some(own)];
    let mut others = hostlist::expand(&running.nodes)?;
    others.retain(|node| node != context.node());
    if others.is_empty() {
        return Ok(answers);
    }

    let mut cluster = Cluster::read(context)?;
    let request = AdminRequest::GpuUse(Box::new(running.clone()));
    let mut outcomes = cluster.ask(&others, &request);
    let now = context.now().wall;
    let mut silent = Vec::new();
    for node in &others {
        let Some(Outcome::Answered(AdminAnswer::GpuUse(mut answer))) = outcomes.remove(node) else {
            silent.push(node);
            answers.push(None);
            continue;
        };
        let pause = cluster
            .node(node)
            .and_then(|it| SchedulerCopy::pause_of(it, now));
        answer.observes |= pause.is_some();
        answers.push(Some(answer));
    }
    if !silent.is_empty() {
        let (job, silent) = (running.id, hostlist::compress(silent));
        info!("job {job}: cannot tell whether it uses its GPUs on {silent}");
    }
    Ok(answers)
}
