//! A running job on this node.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_model::goodput::{Comment, Hours, RecentGpu, Unjudged};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::jobs::worst_hit;
use gpuvet_model::live::{GpuView, NodeFault, NodeView, Question};
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_node::addresses;
use gpuvet_node::gpu::WantedGpu;

use super::processes;
use crate::job::hang_report;
use crate::job_socket::{self, JobRequest};
use crate::{Context, state, timings};

/// How long [`node_view`] waits for the job's processes.
const PATIENCE: Duration = Duration::from_secs(2);

/// This node's view of a job. It is for root, in a child of the watcher.
pub fn node_view(context: &Context, job: JobId) -> Result<NodeView> {
    answer(context, &Question::about(job), PATIENCE)
}

/// As [`node_view`]. What cannot be read of the processes `within` that time is left out.
pub fn answer(context: &Context, question: &Question, within: Duration) -> Result<NodeView> {
    let deadline = Instant::now() + within;
    let job = running_job(context, question.job)?;
    let health = state::load(context).health;

    let mut gpus = Vec::new();
    let mut sampled = Vec::new();
    for (position, uuid) in job.gpus.iter().enumerate() {
        let mut gpu = gpu_view(context, &job, position)?;
        // The sampler has not given up on this GPU, so another reading is unlikely to hang.
        if let (Some(uuid), Some(index), true) = (uuid.clone(), gpu.gpu, is_read(&gpu)) {
            sampled.push(WantedGpu { uuid, index });
        }
        let mut known = health.inventory().into_iter();
        let identity = known.find(|known| Some(&known.uuid) == uuid.as_ref());
        gpu.gpu = gpu.gpu.or(identity.map(|known| known.index));
        gpus.push(gpu);
    }
    gpus.sort_by_key(|gpu| gpu.gpu);

    let so_far = job_socket::ask(context, job.id, JobRequest::Summary)?;
    let so_far = Comment::parse(&so_far).unwrap_or_default();
    Ok(NodeView {
        node: context.node().into(),
        addresses: addresses::read(&context.config.paths.procfs),
        gpus,
        processes: processes::read(context, &job, sampled, deadline)?,
        fault: fault(&health, &job),
        hours: Hours::of(&so_far),
        unjudged: Unjudged::of(&so_far),
        nccl: hang_report::read(context, job.id),
        timings: timings::state::last_read(context, &job),
    })
}

/// The attempt of this job that runs here now.
pub(super) fn running_job(context: &Context, id: JobId) -> Result<Job> {
    let stored = context.read_only_store()?.map(|store| store.jobs());
    let jobs = stored.transpose()?.into_iter().flatten();
    jobs.map(|(_, job)| job)
        .find(|job| job.id == id && job.is_running(&context.boot))
        .with_context(|| format!("{} is not running with a GPU there", context.job_name(id)))
}

fn gpu_view(context: &Context, job: &Job, position: usize) -> Result<GpuView> {
    let answer = job_socket::ask(context, job.id, JobRequest::Recent(position as u64))?;
    let recent: RecentGpu = serde_json::from_str(&answer)?;
    let age = context.now().monotonic.since(job.started.monotonic);
    Ok(GpuView::of(&recent, age.as_secs_f64()))
}

/// A MIG instance before Hopper gives its memory, and no utilisation.
fn is_read(gpu: &GpuView) -> bool {
    gpu.now().is_some() || gpu.memory_used_mib.is_some() || gpu.is_stopped
}

fn fault(health: &NodeHealth, job: &Job) -> Option<NodeFault> {
    let (finding, _) = worst_hit(health, job)?;
    Some(NodeFault {
        gpu: finding.gpu_index(),
        cause: finding.cause.to_string(),
        finding: finding.to_string(),
    })
}
