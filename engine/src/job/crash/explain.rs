//! Finds the cause of a step's failure among all of the job's nodes, and what becomes of the job.

use std::thread;
use std::time::{Duration, Instant};

use gpuvet_model::config::Permit;
use gpuvet_model::jobs::crash::{Blame, CrashCause, FailedStep, Search, Sequel};
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::readings::job::{Harm, Job};
use gpuvet_model::readings::scheduler::{JobState, JobStatus};
use gpuvet_model::types::id::JobId;
use tracing::{error, info};

use super::here;
use crate::Context;
use crate::admin::Cluster;
use crate::job::{note, stored};

/// The longest wait for the other nodes, for one call, and for the watcher to requeue the job.
const PATIENCE: Duration = Duration::from_secs(4);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// The line for the step's output. `None` if nothing has hit the job, or another step tells of it.
pub fn explain(context: &Context, id: JobId, step: FailedStep) -> Option<String> {
    if !context.config.goodput.tell_users || note::crash_claim(context, id, Blame::Machine).exists()
    {
        return None;
    }
    let job = stored::running(context, id)?;
    let own = here::cause(context, id);
    let others = stored::other_nodes(context, &job.nodes);

    let mut claimed = None;
    let cause = match (step.search(others.len() + 1), own) {
        (Search::AllNodes, own) => {
            // After scancel or at the time limit, only the script asks.
            if step != FailedStep::Script && !can_be_heard(step, status(context, id)) {
                return None;
            }
            gravest_of_all(context, &job, &others, own)?
        }
        (_, Some(own)) if own.blame == Blame::Machine => own,
        (Search::OwnNode, Some(own)) => {
            // Several nodes may have the same bug, and only one of them may ask the others.
            if !can_be_heard(step, status(context, id)) || !claim(context, &job, Blame::Code) {
                return None;
            }
            claimed = Some(Blame::Code);
            gravest_of_all(context, &job, &others, Some(own))?
        }
        (Search::OwnNode | Search::OwnHardware, _) => return None,
    };

    let status = settled_status(context, id, &cause);
    if !can_be_heard(step, status) {
        return None;
    }
    let sequel = match status {
        Some(status) if status.is_requeued() => Sequel::Requeued,
        Some(_) if !context.requeues_failed_jobs() => Sequel::NotRequeued,
        _ => Sequel::Unknown,
    };
    let node = context.scheduler().node(&cause.node, deadline());
    let line = cause.line(sequel, node.is_ok_and(|node| node.drained));

    if claimed != Some(cause.blame) && !claim(context, &job, cause.blame) {
        return None;
    }
    info!("job {id}: {}", line.trim_start_matches("gpuvet: "));
    Some(line)
}

fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// When Slurm ends a job, srun may be gone before it has passed on a step's last words.
fn can_be_heard(step: FailedStep, status: Option<JobStatus>) -> bool {
    step == FailedStep::Script || status.is_none_or(|status| status.state == JobState::Running)
}

fn status(context: &Context, id: JobId) -> Option<JobStatus> {
    context.scheduler().job_status(id, deadline()).ok()?
}

/// The job's status, once a watcher that may requeue it for this cause has had the time to.
fn settled_status(context: &Context, id: JobId, cause: &CrashCause) -> Option<JobStatus> {
    let may_requeue = context.config.permitted().contains(&Permit::Requeue);
    let is_due = may_requeue && cause.harm >= Harm::Fatal;
    let give_up = deadline();
    loop {
        let status = status(context, id)?;
        if !is_due || status.state != JobState::Running || Instant::now() >= give_up {
            return Some(status);
        }
        thread::sleep(ASK_AGAIN_AFTER);
    }
}

fn gravest_of_all(
    context: &Context,
    job: &Job,
    others: &[String],
    own: Option<CrashCause>,
) -> Option<CrashCause> {
    CrashCause::gravest(own.into_iter().chain(elsewhere(context, job, others)))
}

/// What has hit the job on these other nodes.
fn elsewhere(context: &Context, job: &Job, nodes: &[String]) -> Vec<CrashCause> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let request = AdminRequest::CrashCause(job.id);
    let outcomes = Cluster::read_for(context, nodes, deadline())
        .map(|mut cluster| cluster.ask_within(nodes, &request, PATIENCE))
        .inspect_err(|error| error!("job {}: cannot ask its nodes: {error:#}", job.id));

    let mut causes = Vec::new();
    for outcome in outcomes.unwrap_or_default().into_values() {
        if let Outcome::Answered(AdminAnswer::CrashCause(Some(cause))) = outcome {
            causes.push(cause);
        }
    }
    if causes.iter().all(|cause| cause.blame == Blame::Code) {
        causes.extend(reported_before(context, job));
    }
    causes
}

/// What another node has told this one, before it died or the job ended there.
fn reported_before(context: &Context, job: &Job) -> Option<CrashCause> {
    let decisions = context.store(|store| store.decisions()).ok()?;
    let mut inputs = decisions.iter().map(|record| &record.decision.inputs);
    let last = inputs.rfind(|it| it.job.id == job.id && it.now >= job.started.wall)?;
    CrashCause::of_impact(&last.impact, context.now().wall)
}

/// Whether this step is the one to tell. The job's first node decides.
fn claim(context: &Context, job: &Job, blame: Blame) -> bool {
    let first = job.node(0).filter(|first| first != context.node());
    let Some(first) = first else {
        return here::claim(context, job.id, blame);
    };
    let first = [first];
    let Ok(mut cluster) = Cluster::read_for(context, &first, deadline()) else {
        return false;
    };
    let request = AdminRequest::ClaimCrashLine(job.id, blame);
    let outcomes = cluster.ask_within(&first, &request, PATIENCE);
    (outcomes.values()).any(|outcome| *outcome == Outcome::Answered(AdminAnswer::Claimed(true)))
}
