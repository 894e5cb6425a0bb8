//! Gives the orders that follow from a decision about a running job.

use anyhow::Result;
use gpuvet_model::config::Mode;
use gpuvet_model::jobs::{Decision, JobOrders, Order};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_node::store::JobKey;
use gpuvet_scheduler::Connection;
use tracing::{error, info, warn};

use crate::Context;
use crate::background::scheduler_deadline;

/// Notifies, signals or requeues the job, as far as the orders given `before` have not. In observe
/// mode the job is told nothing.
pub fn carry_out(
    context: &Context,
    scheduler: &mut dyn Connection,
    key: JobKey,
    before: &JobOrders,
    decision: &Decision,
    mode: Mode,
) -> Result<()> {
    let job = decision.inputs.job.id;
    let mut given = before.clone();
    let orders = given.handle_decision(decision);
    // Orders are stored before they are given, so that a crash in between cannot give one twice.
    if given != *before {
        context.store(|store| store.save_job_orders(key, &given))?;
    }

    for order in orders {
        if let Err(error) = give(context, scheduler, job, &order, mode) {
            given.handle_failure(&order, before, !error.may_have_happened());
            context.store(|store| store.save_job_orders(key, &given))?;
            return Err(error.into());
        }
    }
    Ok(())
}

fn give(
    context: &Context,
    scheduler: &mut dyn Connection,
    job: JobId,
    order: &Order,
    mode: Mode,
) -> gpuvet_scheduler::Result<()> {
    match order {
        Order::Tell(_) if mode == Mode::Observe => {}
        Order::Tell(text) => notify(context, scheduler, job, text),
        Order::Signal(signal) => {
            scheduler.signal(job, *signal, scheduler_deadline())?;
            info!("job {job}: sent it {}", String::from(*signal));
        }
        Order::Requeue { hold } => {
            scheduler.requeue(job, *hold, scheduler_deadline())?;
            let done = match context.installation.scheduler {
                SchedulerKind::Slurm => "requeued",
                SchedulerKind::Kubernetes => "evicted",
            };
            warn!("{}: {done} it", context.job_name(job));
        }
    }
    Ok(())
}

/// Tells the job's owner, if the site allows that. It is a courtesy, so a failure stops nothing.
pub fn notify(context: &Context, scheduler: &mut dyn Connection, job: JobId, text: &str) {
    if context.config.goodput.tell_users
        && let Err(why) = scheduler.notify(job, text, scheduler_deadline())
    {
        error!("{}: {why}", context.job_name(job));
    }
}
