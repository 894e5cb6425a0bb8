//! A step's two ends, in slurmstepd. Nothing runs for a step that has no `--gpuvet-` option and
//! ends well.

use std::process::{Output, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, mem};

use gpuvet_model::config::Paths;
use gpuvet_model::jobs::JobNote;
use gpuvet_model::timings::inspector::{self, BATCH_JOB};
use gpuvet_model::types::id::JobId;

use crate::environment::Environment;
use crate::option::{self, GivenOption};
use crate::program::{self, Installation};
use crate::{Result, syslog};

const BACKSTOP: Duration = Duration::from_secs(6);
/// Explaining a failure may take several calls to Slurm, and a wait for other nodes. This is for
/// all tries, and well within Slurm's `UnkillableStepTimeout` of 60 s, which drains the node.
const FAILURE_BACKSTOP: Duration = Duration::from_secs(20);

// One slurmstepd serves one step, so these are that step's.
static OPTIONS: Mutex<Vec<GivenOption>> = Mutex::new(Vec::new());
/// A message for the user, who cannot be reached until a task has been forked.
static NOTE: Mutex<String> = Mutex::new(String::new());
static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);
static OWES_TIMINGS_SUMMARY: AtomicBool = AtomicBool::new(false);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// A user's step, on one of its nodes.
pub struct Step {
    pub job: u32,
    /// Whether it is the job's batch script.
    pub is_batch: bool,
    pub is_first_node: bool,
    pub node_count: u32,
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
    let mut options = lock(&OPTIONS).clone();
    match take_prologs_note(step) {
        Some(note) => add_note(&note),
        None if step.is_first_node && options.iter().any(GivenOption::is_preflight) => {
            add_note(&run(installation, "note", step, &[])?);
        }
        None => {}
    }

    options.retain(GivenOption::is_for_the_watcher);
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
/// set, it is the watcher or `gpuvet-step` that tells the job.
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

/// Counts a task that has ended. Returns whether it was the step's last on this node.
pub fn count_task_exit(step: &Step, has_failed: bool) -> bool {
    HAS_FAILED.fetch_or(has_failed, Ordering::Relaxed);
    TASKS_ENDED.fetch_add(1, Ordering::Relaxed) + 1 == step.local_tasks
}

/// The line that says why a task has failed, if a GPU had a part in that. Otherwise it is empty.
pub fn explain_failure(installation: &Installation, step: &Step) -> String {
    if !HAS_FAILED.load(Ordering::Relaxed) {
        return String::new();
    }
    let action = if step.is_batch {
        "script-failed"
    } else if step.is_first_node {
        "first-node-failed"
    } else {
        "other-node-failed"
    };
    let options = [GivenOption {
        name: "nodes".into(),
        value: step.node_count.to_string(),
    }];
    let began = Instant::now();
    let explain = || {
        let time_left = FAILURE_BACKSTOP.saturating_sub(began.elapsed());
        output_of(installation, action, step, &options, time_left)
    };
    // Without cgroups, Slurm's signal to end the job also reaches this program.
    let output = match explain() {
        Ok(output) if output.status.code().is_none() => explain(),
        first => first,
    };
    // Slurm's log would go to the output of a job that has asked gpuvet for nothing.
    let output = output.inspect_err(|why| syslog::error(why));
    output.map(|output| text_of(&output)).unwrap_or_default()
}

/// The job's collectives, if this step is the one to print them. Otherwise the text is empty.
pub fn timings_summary(installation: &Installation, step: &Step) -> String {
    if !OWES_TIMINGS_SUMMARY.load(Ordering::Relaxed) {
        return String::new();
    }
    let summary = run(installation, "timings-summary", step, &[]);
    summary.unwrap_or_else(|why| format!("gpuvet: no NCCL timings: {why}"))
}

/// The node's figures, if the user has asked for them. Otherwise the text is empty.
pub fn summary(installation: &Installation, step: &Step) -> Result<String> {
    let wants_summary = lock(&OPTIONS).iter().any(GivenOption::is_summary);
    if !wants_summary {
        return Ok(String::new());
    }
    run(installation, "summary", step, &[])
}

/// Runs `gpuvet-step`, and returns what it has to tell the user.
fn run(
    installation: &Installation,
    action: &str,
    step: &Step,
    options: &[GivenOption],
) -> Result<String> {
    Ok(text_of(&output_of(
        installation,
        action,
        step,
        options,
        BACKSTOP,
    )?))
}

fn output_of(
    installation: &Installation,
    action: &str,
    step: &Step,
    options: &[GivenOption],
    backstop: Duration,
) -> Result<Output> {
    let mut command = installation.command("libexec/gpuvet/gpuvet-step")?;
    command.args([action, &step.job.to_string()]);
    option::pass_on(options, &mut command);
    command.stdout(Stdio::piped()).stderr(Stdio::null());

    let ended = program::run(&mut command, backstop)?;
    ended.wait_with_output().map_err(|error| error.to_string())
}

fn text_of(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
