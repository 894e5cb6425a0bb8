//! Finds the leftovers of jobs that had no epilog, and kills leftovers where the site allows that.
//!
//! Both can block on a stuck process, so they are for a thread that does nothing else.

use anyhow::{Context as _, Result, anyhow, bail};
use gpuvet_model::checks::occupancy::Leftover;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::GpuUuid;
use gpuvet_model::types::time::Monotonic;
use gpuvet_node::process::ProcessHandle;
use gpuvet_scheduler::Connection;

use super::{orphans, stored};
use crate::background::scheduler_deadline;
use crate::hooks::Kind;
use crate::{Context, decisions, pause, state};

/// Asks the scheduler whether the jobs of the processes that seem to be in none have ended.
/// Returns whether any has.
pub fn trace(context: &Context, health: &NodeHealth) -> Result<bool> {
    if !context.jobs_leave_processes() {
        return Ok(false);
    }
    let procfs = &context.config.paths.procfs;
    let unexplained = health.unexplained_processes();
    let mut scheduler = context.scheduler();

    // In a container no process can be seen, and there the epilog is left to do its work.
    let has_epilog = Kind::Epilog.last_run(context).exists();
    let mut jobs = stored::all_running(context)?;
    let may_have_orphan = unexplained.iter().any(|(gpu, pid)| {
        let is_in_doubt = !has_epilog || ProcessHandle::open(procfs, *pid).is_some();
        is_in_doubt && jobs.iter().any(|job| job.may_hold(gpu))
    });
    let mut has_found = false;
    if may_have_orphan {
        let count = jobs.len();
        orphans::end_orphans(context, scheduler.as_mut(), orphans::SETTLED_AFTER)?;
        jobs = stored::all_running(context)?;
        has_found = jobs.len() < count;
    }

    for (gpu, pid) in &unexplained {
        has_found |= trace_by_environment(context, scheduler.as_mut(), &jobs, gpu, *pid)?;
    }
    Ok(has_found)
}

/// This finds the leftovers of a job that gpuvet has never seen, as on a site with no prolog.
fn trace_by_environment(
    context: &Context,
    scheduler: &mut dyn Connection,
    running: &[Job],
    gpu: &GpuUuid,
    pid: u32,
) -> Result<bool> {
    let Some(handle) = ProcessHandle::open(&context.config.paths.procfs, pid) else {
        return Ok(false);
    };
    let (Some(process), Some(origin)) = (handle.describe(), handle.origin()) else {
        return Ok(false);
    };
    // What a site's prolog starts has the job's variables too.
    let Some(job) = origin.job.filter(|_| process.uid != 0 && !process.in_job) else {
        return Ok(false);
    };
    if running.iter().any(|running| running.id == job)
        || scheduler.running_job(job, scheduler_deadline())?.is_some()
    {
        return Ok(false);
    }

    let mut leftover = Leftover::traced(&process, origin, context.now().monotonic);
    // Unknown users count as one, so a user cannot pass for many.
    leftover.user.take_if(|_| handle.has_other_user_ids());
    state::update(context, |health| {
        health.add_leftover(gpu, leftover);
        Ok(true)
    })
}

/// Kills the leftovers that are due, and tries each only once.
#[derive(Default)]
pub struct Killer {
    /// Those that have been killed or spared, each by its id and when it was first seen.
    tried: Vec<(u32, Monotonic)>,
}

impl Killer {
    /// Returns whether the node has changed, and is to be checked again.
    pub fn kill_due(&mut self, context: &Context, health: &NodeHealth) -> Result<bool> {
        let key = |leftover: &Leftover| (leftover.pid, leftover.seen);
        let due = health.leftovers_to_kill(&context.config, &context.now());
        self.tried
            .retain(|&tried| due.iter().any(|leftover| key(leftover) == tried));
        if due.iter().all(|it| self.tried.contains(&key(it))) {
            return Ok(false);
        }
        if !pause::may_act(context, context.scheduler().as_mut()) {
            return Ok(true);
        }

        let mut has_killed = false;
        for leftover in due {
            if !self.tried.contains(&key(leftover)) {
                has_killed |= kill(context, leftover)?;
                self.tried.push(key(leftover));
            }
        }
        Ok(has_killed)
    }
}

/// Kills a leftover, unless there is any doubt that it is one. Returns whether it did.
pub fn kill(context: &Context, leftover: &Leftover) -> Result<bool> {
    let pid = leftover.pid;
    let outcome = check_and_kill(context, leftover);
    let decision = match &outcome {
        Ok(()) => format!("killed process {pid}, which an ended job had left on a GPU"),
        Err(why) => format!("not killing process {pid}: {why:#}"),
    };
    state::update(context, |health| {
        decisions::warn(context, health, &decision);
        Ok(outcome.is_ok())
    })
}

fn check_and_kill(context: &Context, leftover: &Leftover) -> Result<()> {
    let unseen = || anyhow!("it has ended, or cannot be seen from here");
    // All is read through the handle that sends the signal, so all is about the same process.
    let procfs = &context.config.paths.procfs;
    let handle = ProcessHandle::open(procfs, leftover.pid).ok_or_else(unseen)?;
    let origin = handle.origin().ok_or_else(unseen)?;
    let process = handle.describe().ok_or_else(unseen)?;

    if let Some(why) = leftover.reason_to_spare(&process, origin, &stored::all_running(context)?) {
        bail!(why);
    }
    handle.kill().context("the signal failed")
}
