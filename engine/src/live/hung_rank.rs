//! Has one of a job's nodes ask NCCL which rank the others wait for.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_model::live::nccl::{self, Diagnosis, NoAnswer};
use gpuvet_model::live::{HangReport, JobView, NodeView, Question};
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::types::id::JobId;
use gpuvet_node::job_processes;

use super::node::running_job;
use crate::Context;
use crate::admin::Cluster;

/// The longest that [`find`] takes.
pub const TIMEOUT: Duration = Duration::from_mins(2);
/// Any one rank reports on the whole job. But a node may have none, or only stopped ones.
const MOST_NODES: usize = 4;

/// How much longer a view can take for what this question asks of NCCL.
pub fn time_for(question: &Question) -> Duration {
    match question.ask_nccl {
        true => TIMEOUT,
        false => Duration::ZERO,
    }
}

/// Tries the nodes of `view` in turn, until one has made its two queries. It is for an admin, and
/// the caller has seen to it that the job may be asked.
pub fn find(cluster: &mut Cluster, job: JobId, view: &JobView) -> HangReport {
    let deadline = Instant::now() + TIMEOUT;
    let mut nodes: Vec<&NodeView> = view.nodes.iter().collect();
    nodes.sort_by_key(|node| !node.has_running_rank());

    let mut outcome = Err(NoAnswer::Failed("none of the job's nodes answers".into()));
    for (earlier, node) in nodes.iter().take(MOST_NODES).enumerate() {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let answer = ask_node(cluster, &node.node, job, time_left);
        let may_go_on = answer.as_ref().is_err_and(NoAnswer::is_local_to_node);
        // A node without ranks explains less than one whose ranks could not be asked.
        if earlier == 0 || answer != Err(NoAnswer::NoListener) {
            outcome = answer;
        }
        if !may_go_on {
            break;
        }
    }
    nccl::report(job, outcome, view)
}

fn ask_node(
    cluster: &mut Cluster,
    node: &str,
    job: JobId,
    timeout: Duration,
) -> Result<Diagnosis, NoAnswer> {
    let request = AdminRequest::AskNccl(job);
    let mut outcomes = cluster.ask_within(&[node.into()], &request, timeout);
    let why = match outcomes.remove(node) {
        Some(Outcome::Answered(AdminAnswer::Nccl(outcome))) => return outcome,
        Some(Outcome::Refused(why) | Outcome::Silent(why)) => why,
        _ => "it gave no answer".into(),
    };
    Err(NoAnswer::Failed(format!("{node} could not ask it: {why}")))
}

/// Asks the job's ranks on this node. One query runs at a time for each user.
pub fn ask_here(context: &Context, id: JobId) -> Result<Result<Diagnosis, NoAnswer>> {
    if !context.config.goodput.ask_nccl {
        return Ok(Err(NoAnswer::SwitchedOff));
    }
    let job = running_job(context, id)?;
    let owner = job.user.zip(job.group);
    let (user, group) = owner.context("the job's owner is not known")?;
    let request = gpuvet_node::nccl::Request {
        procfs: context.config.paths.procfs.clone(),
        pids: job_processes::pids(&context.config, id),
        user,
        group,
    };
    let lock = context.runtime(&format!("ras-{user}.lock"));
    let libexec = &context.installation.libexec;
    Ok(gpuvet_node::nccl::ask(libexec, &lock, &request))
}

/// For `--ask-nccl`: adds a new report to the view. If the job has a stall, its first node keeps
/// that too.
pub(super) fn add_new_report(cluster: &mut Cluster, job: JobId, view: &mut JobView) {
    let report = find(cluster, job, view);
    let mut gpus = view.nodes.iter().flat_map(|node| &node.gpus);
    let is_stalled = gpus.any(|gpu| gpu.is_stalled);
    let Some(first) = view.nodes.first_mut() else {
        return;
    };
    if is_stalled && report.for_comment().is_some() {
        let request = AdminRequest::KeepHangReport(job, Box::new(report.clone()));
        cluster.ask(std::slice::from_ref(&first.node), &request);
    }
    first.nccl = Some(report);
}
