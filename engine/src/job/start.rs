//! A job's start: checks the node, decides whether the job may run, and stores it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_model::checks::Finding;
use gpuvet_model::config::Mode;
use gpuvet_model::config::job_options::JobOptions;
use gpuvet_model::health::drain::Occasion;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::jobs;
use gpuvet_model::readings::allocation::{Assigned, JobGpus, Portion};
use gpuvet_model::readings::job::{Harm, Job};
use gpuvet_model::types::id::JobId;
use tracing::{error, warn};

use super::{gpus, note, ras_address};
use crate::background::report;
use crate::pass::{self, Pass, Progress, Trigger};
use crate::{Context, outbox, refusal, state};

/// A load test stops when it sees the job, and then takes a moment to free the GPUs' memory.
const TEST_STOPS_WITHIN: Duration = Duration::from_secs(5);

/// What the scheduler says of a job that is about to start.
#[derive(Debug, Default)]
pub struct NewJob {
    /// The job's id.
    pub id: JobId,
    /// Its owner's uid.
    pub user: Option<u32>,
    /// Its owner's gid.
    pub group: Option<u32>,
    /// How often it has been requeued. Slurm 22.05 does not say.
    pub restarts: Option<u32>,
    /// Its working directory, from which a relative checkpoint path starts.
    pub directory: String,
    /// All of its nodes, as a host list.
    pub nodes: String,
    /// Its GPUs' places in the scheduler's list for this node, such as `0,1`.
    pub gpu_positions: String,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: String,
    /// The names and values of its `--gpuvet-` options.
    pub options: Vec<(String, String)>,
}

impl NewJob {
    fn assigned(&self) -> Assigned {
        Assigned {
            positions: self.gpu_positions.clone(),
            visible: self.visible_devices.clone(),
        }
    }
}

/// Whether a job may start on this node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    /// Nothing is known against it.
    Start,
    /// A GPU that it would get has failed.
    Refuse,
}

/// Runs a pass for a job that is about to start.
///
/// `decided` gets the admission as soon as there is one, and again whenever more is known. So a
/// caller that runs out of time still has it. The last call is the final word.
pub fn start(context: &Context, new: &NewJob, decided: &dyn Fn(Admission)) -> Pass {
    let deadline = context.hook_deadline();
    let has_refused = Cell::new(false);
    let pass = pass::run_and_report(
        context,
        Trigger::Job,
        occasion(context, new),
        &|progress: Progress| {
            // On a healthy node the job's GPUs need not be looked up yet.
            let Progress { health, .. } = progress;
            let mut refusal = None;
            if jobs::may_refuse(health, &context.config) {
                let (gpus, _) =
                    gpus::find(context, &new.assigned(), health, progress.expected_gpus);
                refusal = jobs::refusal(health, &gpus, &context.config, progress.knows_of_resumes);
            }
            let admission = admission(context, health, refusal.is_some());
            decided(admission);
            if let (Admission::Refuse, Some(finding)) = (admission, &refusal) {
                refusal::record(context, finding);
                has_refused.set(true);
            } else if has_refused.take() {
                refusal::forget(context);
            }
        },
    );

    let id = new.id;
    let (gpus, portions) = gpus::find(
        context,
        &new.assigned(),
        &pass.health,
        pass.expected_gpus.as_ref(),
    );
    if gpus.contains(&None) && !pass.health.awaits_slow_answer() {
        warn!(
            "job {id}: cannot tell which GPUs are at positions {} of Slurm's list",
            new.gpu_positions
        );
    }
    let refusal = jobs::refusal(&pass.health, &gpus, &context.config, pass.knows_of_resumes);
    let refusal = refusal.as_ref();
    match (refusal, pass.health.mode(&context.config)) {
        (None, _) => {}
        (Some(fault), Mode::Observe) => {
            warn!("observe mode, would refuse job {id}: {fault}");
            outbox::post_would_refuse(context, id);
        }
        (Some(fault), Mode::Enforce) => error!("refusing job {id}: {fault}"),
    }

    if let Some(text) = note::text(context, &pass.health, &gpus) {
        note::leave(context, id, &text);
    }
    if !gpus.is_empty() {
        let job = job(context, new, gpus, portions);
        if refusal.is_none() && pass.health.awaits_proof() {
            watch_for_failure(context, &job);
        }
        store(context, job, &pass.health, refusal);
        if admission(context, &pass.health, refusal.is_some()) == Admission::Start {
            let give_up = deadline.min(Instant::now() + TEST_STOPS_WITHIN);
            let _ = context.gpu_driver().wait_until_free(give_up);
        }
    }
    pass
}

fn occasion(context: &Context, new: &NewJob) -> Occasion {
    if new.gpu_positions.is_empty() && new.visible_devices.is_empty() {
        return Occasion::Job;
    }
    Occasion::GpuJobStart {
        is_only_here: new.nodes == context.node(),
    }
}

/// If the job fails at once, that counts toward proof of the node's fault.
pub(super) fn watch_for_failure(context: &Context, job: &Job) {
    report(state::update(context, |health| {
        health.record_job_start(job, context.node());
        Ok(())
    }));
}

fn admission(context: &Context, health: &NodeHealth, is_refused: bool) -> Admission {
    if is_refused && health.mode(&context.config) == Mode::Enforce {
        Admission::Refuse
    } else {
        Admission::Start
    }
}

fn job(context: &Context, new: &NewJob, gpus: JobGpus, portions: Vec<Portion>) -> Job {
    let mut job = Job {
        user: new.user,
        group: new.group,
        restarts: new.restarts,
        options: JobOptions {
            directory: new.directory.clone(),
            ..JobOptions::default()
        },
        nodes: new.nodes.clone(),
        portions,
        ..Job::new(new.id, gpus, context.now())
    };
    if job.unknown_devices() > 0 {
        job.unidentified = Some(new.assigned());
    }
    for (name, value) in &new.options {
        if let Err(why) = job.options.set(name, value) {
            warn!("job {}: {why}", job.id);
        }
    }
    // One reader is enough for a shared file system.
    if job.options.checkpoint.is_some() && job.node(0).is_some_and(|first| first != context.node())
    {
        job.options.checkpoint = None;
    }
    job
}

/// A refused job is stored too, so that its comment names the fault.
fn store(context: &Context, job: Job, health: &NodeHealth, refusal: Option<&Finding>) {
    let id = job.id;
    if let Err(error) = add_to_store(context, job, health, refusal) {
        error!("job {id} will have no goodput from this node: {error}");
        return;
    }
    report(ras_address::request_if_shared(context, id));
}

/// Stores the job with the fault that it starts on, if there is one.
pub(super) fn add_to_store(
    context: &Context,
    mut job: Job,
    health: &NodeHealth,
    refusal: Option<&Finding>,
) -> Result<()> {
    let hit = match refusal {
        Some(finding) => Some((finding, Harm::Wounded)),
        None => jobs::worst_hit(health, &job),
    };
    if let Some((finding, harm)) = hit {
        job.hit_by(finding.to_job_fault(harm, job.started.wall));
    }
    context.store(|store| store.add_job(&job))
}
