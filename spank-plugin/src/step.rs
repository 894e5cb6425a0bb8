//! A step's two ends, in slurmstepd. Nothing runs for a step with no `--gpuvet-` option.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, mem};

use gpuvet_model::config::Paths;
use gpuvet_model::jobs::JobNote;
use gpuvet_model::timings::inspector::{self, BATCH_JOB};
use gpuvet_model::types::id::JobId;

use crate::Result;
use crate::environment::Environment;
use crate::option::{self, GivenOption};
use crate::program::{self, Installation};

const BACKSTOP: Duration = Duration::from_secs(6);

// One slurmstepd serves one step, so these are that step's.
static OPTIONS: Mutex<Vec<GivenOption>> = Mutex::new(Vec::new());
/// A message for the user, who cannot be reached until a task has been forked.
static NOTE: Mutex<String> = Mutex::new(String::new());
static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);
static OWES_TIMINGS_SUMMARY: AtomicBool = AtomicBool::new(false);

/// A user's step, on one of its nodes.
pub struct Step {
    pub job: u32,
    /// Whether it is the job's batch script.
    pub is_batch: bool,
    pub is_first_node: bool,
    /// How many of its tasks are on this node.
    pub local_tasks: u32,
}

/// A panic in an earlier hook must not make the later ones fail.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps an option for the step's later hooks.
pub fn remember(option: GivenOption) {
    lock(&OPTIONS).push(option);
}

/// Picks up the prolog's note for the job, and passes on the options of an srun within a job. The
/// prolog has seen only the job's own.
pub fn begin(installation: &Installation, step: &Step) -> Result<()> {
    add_note(&take_prologs_note(step).unwrap_or_default());

    let mut options = lock(&OPTIONS).clone();
    options.retain(|option| !option.is_summary() && !option.is_nccl_timings());
    if options.is_empty() || step.is_batch || !step.is_first_node {
        return Ok(());
    }
    add_note(&run(installation, "begin", step, &options)?);
    Ok(())
}

/// Has NCCL Inspector set up for a step that asks for timings, and sets its variables.
pub fn set_up_timings(
    installation: &Installation,
    step: &Step,
    environment: &impl Environment,
) -> Result<()> {
    if !lock(&OPTIONS).iter().any(GivenOption::is_nccl_timings) {
        return Ok(());
    }
    let mut inherited = Vec::new();
    for name in inspector::READ.map(String::from) {
        let value = environment.get(&name)?;
        inherited.extend(value.map(|value| GivenOption { name, value }));
    }
    let action = match step.is_first_node {
        true => "timings-first-node",
        false => "timings-other-node",
    };

    let mut is_set_up = false;
    for line in run(installation, action, step, &inherited)?.lines() {
        match line.split_once('=') {
            Some((name, value)) if !line.starts_with("gpuvet:") => {
                environment.set(name, value)?;
                is_set_up = true;
            }
            _ => add_note(line),
        }
    }

    // One summary at the script's end does for all of its steps.
    let job = step.job.to_string();
    let is_within_script = !step.is_batch && environment.get(BATCH_JOB)?.as_ref() == Some(&job);
    let owes_summary = is_set_up && step.is_first_node && !is_within_script;
    OWES_TIMINGS_SUMMARY.store(owes_summary, Ordering::Relaxed);
    if step.is_batch {
        environment.set(BATCH_JOB, &job)?;
    }
    Ok(())
}

/// Only the job's first step here gets it. The plugin reads no config, so where `paths.runtime` is
/// set, it is the watcher that tells the job.
fn take_prologs_note(step: &Step) -> Option<String> {
    let note = JobNote::new(&Paths::default().runtime, JobId(step.job));
    fs::rename(&note.waiting, &note.printed).ok()?;
    fs::read_to_string(&note.printed).ok()
}

fn add_note(text: &str) {
    let mut note = lock(&NOTE);
    if !note.is_empty() && !text.is_empty() {
        note.push('\n');
    }
    note.push_str(text);
}

/// The message that [`begin`] left for the user. It is empty after the first call.
pub fn take_note() -> String {
    mem::take(&mut lock(&NOTE))
}

/// Counts a task that has ended. After the node's last, it returns the summaries that the user
/// asked for. Otherwise the text is empty.
pub fn handle_task_exit(installation: &Installation, step: &Step) -> Result<String> {
    let tasks_ended = TASKS_ENDED.fetch_add(1, Ordering::Relaxed) + 1;
    if tasks_ended != step.local_tasks {
        return Ok(String::new());
    }
    if OWES_TIMINGS_SUMMARY.load(Ordering::Relaxed) {
        let summary = run(installation, "timings-summary", step, &[]);
        add_note(&summary.unwrap_or_else(|why| format!("gpuvet: no NCCL timings: {why}")));
    }
    let wants_summary = lock(&OPTIONS).iter().any(GivenOption::is_summary);
    if wants_summary {
        add_note(&run(installation, "summary", step, &[])?);
    }
    Ok(take_note())
}

/// Runs `gpuvet-step`, and returns what it has to tell the user.
fn run(
    installation: &Installation,
    action: &str,
    step: &Step,
    options: &[GivenOption],
) -> Result<String> {
    let mut command = installation.command("libexec/gpuvet/gpuvet-step")?;
    command.args([action, &step.job.to_string()]);
    option::pass_on(options, &mut command);
    command.stdout(Stdio::piped()).stderr(Stdio::null());

    let ended = program::run(&mut command, BACKSTOP)?;
    let output = ended
        .wait_with_output()
        .map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
