//! What a job's first node does about a stall, once the watcher has told the job's owner of it.

use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::jobs::{JobUpdate, RunningJob};
use gpuvet_model::live::nccl::{self, Consent, NoAnswer};
use gpuvet_model::live::{HangReport, JobView, NcclVerdict, Question};
use gpuvet_model::messages::NotifyEvent;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use serde::{Deserialize, Serialize};
use tracing::{error, info};

use super::gather::gather_from;
use super::hung_rank;
use super::node::running_job;
use crate::admin::Cluster;
use crate::background::scheduler_deadline;
use crate::job::{hang_report, orders};
use crate::{Context, notify};

/// The longest that [`look_into`] may take.
pub const TIMEOUT: Duration = hung_rank::TIMEOUT.saturating_add(Duration::from_mins(3));
/// Nobody is waiting at a terminal, so a busy node has longer than for a live view.
const FOR_THE_VIEWS: Duration = Duration::from_secs(10);

/// What the watcher knows of a new stall.
#[derive(Serialize, Deserialize)]
pub struct NewStall {
    /// The job's id.
    pub job: JobId,
    /// What its owner has been told.
    pub notice: String,
    /// Each node's latest.
    pub updates: Vec<JobUpdate>,
}

/// Asks NCCL for the hung rank if that is allowed, and tells the job, its record and the hook.
pub fn look_into(context: &Context, stall: &NewStall) -> Result<()> {
    let job = stall.job;
    let name = context.job_name(job);
    let running = context.scheduler().running_job(job, scheduler_deadline());
    let running = running.unwrap_or_else(|why| {
        error!("{name}: cannot tell whose it is: {why}");
        None
    });

    let report = ask(context, stall, running.as_ref()).unwrap_or_else(|error| {
        let why = NoAnswer::Failed(format!("of an error: {error:#}"));
        nccl::report(job, Err(why), &JobView::default())
    });
    info!("{name}: {}", report.text);
    announce(context, stall, running.unwrap_or_default(), &report);

    let is_running = hang_report::keep(context, job, &report)?;
    if is_running && report.verdict != NcclVerdict::Unknown {
        let text = format!("gpuvet: {}", report.text);
        orders::notify(context, context.scheduler().as_mut(), job, &text);
    }
    Ok(())
}

fn ask(context: &Context, stall: &NewStall, running: Option<&RunningJob>) -> Result<HangReport> {
    if running.is_some_and(|running| running.pod.is_some()) {
        let why = NoAnswer::Failed("gpuvet does not ask it in a pod".into());
        return Ok(nccl::report(stall.job, Err(why), &JobView::default()));
    }
    let job = running_job(context, stall.job)?;
    let running = running.context("Slurm does not say whether the job is protected")?;
    let policy = context.config.job_policy(&running.class, &job.options);
    let mut cluster = Cluster::read(context)?;
    let mut stalls = stall.updates.iter().filter_map(|it| it.stall.as_ref());
    let consent = Consent {
        is_switched_on: context.config.goodput.ask_nccl,
        mode: cluster.mode_with(&hostlist::expand(&job.nodes)?),
        is_protected: policy.protected,
        has_worked: stalls.any(|stall| stall.has_worked),
    };
    if let Err(why) = consent.check() {
        return Ok(nccl::report(job.id, Err(why), &JobView::default()));
    }

    let question = Question::about(job.id);
    let view = gather_from(&mut cluster, &job.nodes, &question, FOR_THE_VIEWS)?;
    Ok(hung_rank::find(&mut cluster, job.id, &view))
}

/// Queues the stall for the site's hook program.
fn announce(context: &Context, stall: &NewStall, running: RunningJob, report: &HangReport) {
    if context.config.notify.command.is_empty() {
        return;
    }
    let hung = stall.updates.iter().filter(|update| update.stall.is_some());
    let hung_nodes = hostlist::compress(hung.map(|update| &update.node));

    let job = stall.job;
    let how = stall.notice.trim_start_matches("gpuvet: this job ");
    let mut text = format!("{} {how}", context.job_name(job));
    if report.verdict != NcclVerdict::Unknown {
        text += &format!(" {}", report.text);
    }
    let event = NotifyEvent::HungJob {
        job,
        owner: running.owner,
        gpu_hours: JobUpdate::stalled_gpu_hours(&stall.updates),
        nccl: report.verdict,
        hung_rank: report.hung_rank.clone(),
    };
    notify::post_about(context, &hung_nodes, event, false, &text);
}
