//! Answers an admin's requests with data, which the caller prints.

mod cluster;
pub mod cluster_silence;
mod envelope;
mod evidence;
mod exchange;
mod mailbox;
mod pause;
mod pause_notice;
pub mod remote;
mod report;
mod reported;
pub mod silence;
mod user;
mod why;

use anyhow::Result;
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest};
use gpuvet_scheduler::Freshness;

use crate::job::{crash, gpu_use, hang_report, preflight};
use crate::{Context, cases, live, notify, state, timings};

pub use cluster::Cluster;
pub use envelope::{link_hook_socket, socket};
pub use pause::{PauseChange, pause, unpause};
pub use report::{has_had_agent, is_beside_agent, report};
pub use user::{ROOT, author};
pub use why::why;

/// Carries out a request on this node. A change has been saved when it returns, and the next pass
/// acts on it.
pub fn answer(context: &Context, request: AdminRequest) -> Result<AdminAnswer> {
    let answer = match request {
        AdminRequest::Evidence => AdminAnswer::Evidence(Box::new(evidence::gather(context)?)),
        AdminRequest::ListSilences => AdminAnswer::Silences(silence::list(context)?),
        AdminRequest::AddSilence(new) => AdminAnswer::Silences(silence::add(context, new)?),
        AdminRequest::RemoveSilence { id } => AdminAnswer::Silences(silence::remove(context, id)?),
        AdminRequest::Pause(order) => {
            pause::take_order(context, &order)?;
            AdminAnswer::OrderTaken
        }
        AdminRequest::TakeSilence(given) => silence::take(context, &given)?,
        AdminRequest::EndSilences(ended) => silence::end(context, &ended)?,
        AdminRequest::Cases(request) => AdminAnswer::Cases(cases::answer(context, request)?),
        AdminRequest::Job(question) => {
            AdminAnswer::Job(Box::new(live::node_view(context, question.job)?))
        }
        AdminRequest::AskNccl(job) => AdminAnswer::Nccl(live::hung_rank::ask_here(context, job)?),
        AdminRequest::KeepHangReport(job, report) => {
            hang_report::keep(context, job, &report)?;
            AdminAnswer::HangReportKept
        }
        AdminRequest::Timings { job } => {
            AdminAnswer::Timings(timings::state::read_to_end(context, job)?.map(Box::new))
        }
        AdminRequest::GpuUse(running) => AdminAnswer::GpuUse(gpu_use::answer(context, &running)?),
        AdminRequest::CrashCause(job) => AdminAnswer::CrashCause(crash::here::cause(context, job)),
        AdminRequest::ClaimCrashLine(job, blame) => {
            AdminAnswer::Claimed(crash::here::claim(context, job, blame))
        }
        AdminRequest::PreflightReport(job, within) => {
            AdminAnswer::PreflightReport(preflight::here::wait_for_report(context, job, within))
        }
        AdminRequest::EndPreflight(job) => {
            preflight::here::end(context, job)?;
            AdminAnswer::PreflightEnded
        }
        AdminRequest::Relearn => {
            relearn(context)?;
            AdminAnswer::Relearned
        }
        AdminRequest::Notify { json, pause_end } => {
            notify::queue_for_another_host(context, &json, pause_end.as_ref())?
        }
    };
    Ok(answer)
}

/// Has the next check take the hardware as it is for what it should be.
pub fn relearn(context: &Context) -> Result<()> {
    let learns_gpus = context.node_config(Freshness::Cached).learnt_gpus.is_some();
    state::update_durably(context, |health| {
        if learns_gpus {
            health.forget_known_gpus();
        }
        health.forget_baselines();
        Ok(())
    })
}
