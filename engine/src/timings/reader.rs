//! `gpuvet read-timings`, which the watcher runs again and again while any job has timings.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;

use super::state::{self, State, States};
use super::{compare, hardware, spool};
use crate::Context;
use crate::background::report;
use crate::job::stored;

const READ_EVERY: Duration = Duration::from_secs(1);
/// The hardware is read, and the nodes are compared, this often or as often as the metrics ask.
const SURVEY_EVERY: Duration = Duration::from_mins(1);
/// A process must be looked up while it lives, so a new one ends a run after this time.
const SHORTEST_RUN: Duration = Duration::from_secs(3);
const WAIT_FOR_NODES: Duration = Duration::from_secs(10);
/// When a job is cancelled, its first node may ask for the summary after this node's epilog.
const STATE_OUTLASTS_JOB: Duration = Duration::from_secs(10);

/// Reads all jobs' files for up to a minute, and clears up after the jobs that have ended.
pub fn run(context: &Context) -> Result<()> {
    let is_wanted = context.config.tools.nccl_inspector.is_some();
    if is_wanted {
        spool::mount(context)?;
    }

    let began = Instant::now();
    let jobs = read_once(context)?;
    thread::scope(|threads| {
        // The driver or another node may hang, and the files go on filling meanwhile.
        let survey = threads.spawn(|| survey(context, &jobs));
        while state::has_any(context) {
            thread::sleep(READ_EVERY);
            let running = read_once(context)?;
            let has_news = running
                .iter()
                .any(|(_, state)| state.tally.has_new_process());
            let is_over = began.elapsed() >= survey_every(context)
                || (has_news && began.elapsed() >= SHORTEST_RUN);
            if is_over && survey.is_finished() {
                break;
            }
        }
        anyhow::Ok(())
    })?;

    if !is_wanted && !state::has_any(context) {
        spool::remove(context)?;
    }
    Ok(())
}

fn survey_every(context: &Context) -> Duration {
    SURVEY_EVERY.min(context.config.metrics.every)
}

/// Returns the jobs that have timings and still run.
fn read_once(context: &Context) -> Result<Vec<(Job, State)>> {
    let mut still_running = Vec::new();
    for id in state::jobs(context) {
        let states = States::lock(context)?;
        // Under the lock, no step can set up a job that this list lacks.
        let mut running = stored::all_running(context)?.into_iter();
        let Some(mut state) = state::load(context, id) else {
            report(states.remove(id));
            continue;
        };

        report(state.read_files(context, id));
        match running.find(|job| job.id == id && state.is_of(job)) {
            Some(job) => {
                states.save(id, &state)?;
                still_running.push((job, state));
            }
            None => report(clear_up(context, &states, id, state)),
        }
    }
    Ok(still_running)
}

fn clear_up(context: &Context, states: &States, job: JobId, mut state: State) -> Result<()> {
    let now = context.now().monotonic;
    match state.ended {
        Some(ended) if now.since(ended) >= STATE_OUTLASTS_JOB => states.remove(job),
        Some(_) => Ok(()),
        None => {
            state.ended = Some(now);
            states.save(job, &state)?;
            spool::remove_directory(context, job)
        }
    }
}

/// Learns what the files do not say. A job that runs no collectives costs nothing here.
fn survey(context: &Context, jobs: &[(Job, State)]) {
    let now = context.now().monotonic;
    let mut active = Vec::new();
    for (job, state) in jobs {
        // Runs are a second or so longer or shorter than the time between two surveys.
        let is_old = |last| now.since(last) + SHORTEST_RUN >= survey_every(context);
        let is_due = state.last_record.is_some() && state.surveyed.is_none_or(is_old);
        if state.tally.has_new_process() || (is_due && state.tally.lacks_a_gpu()) {
            report(hardware::place_processes(context, job));
        }
        if is_due {
            active.push(job.clone());
        }
    }
    if active.is_empty() {
        return;
    }

    report(hardware::read(context, &active));
    for job in &active {
        if job.node(0).as_deref() == Some(context.node()) {
            report(note_late_rank(context, job));
        }
    }
}

fn note_late_rank(context: &Context, job: &Job) -> Result<()> {
    let compared = compare::compare(context, job, WAIT_FOR_NODES);
    let timings = compared.as_ref().ok().map(|(timings, _)| timings);
    state::update(context, job.id, |state| {
        state.late = timings.and_then(|timings| timings.late.clone());
        if let Some(late) = &state.late {
            state.last_late = Some((context.now().wall, late.clone()));
        }
        Ok(())
    })?;
    compared.map(drop)
}
