//! The two ends of a step that has `--gpuvet-nccl-timings`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuvet_model::readings::job::Job;
use gpuvet_model::timings::{inspector, words};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_os::wait;

use super::state::{self, State, States};
use super::{compare, spool};
use crate::Context;
use crate::job::stored;
use crate::watcher_client::launch;

/// A watcher that this job's prolog has started may not have had the spool mounted yet.
const WAIT_FOR_SPOOL: Duration = Duration::from_secs(2);
/// The plugin gives the whole summary six seconds.
const WAIT_FOR_NODES: Duration = Duration::from_secs(3);

/// What becomes of the option for one step on this node.
pub enum Setup {
    /// The step is to get these variables.
    Variables(Vec<(String, String)>),
    /// The site has named no Inspector.
    NoInspector,
    /// The user has set this variable for a profiler of their own.
    UsersOwn(&'static str),
    /// The job has no GPU here, and so no collective.
    NoGpus,
}

/// Gives the job a directory if it has none. `environment` is the step's [`inspector::READ`].
pub fn begin(context: &Context, job: JobId, environment: &[(String, String)]) -> Result<Setup> {
    let Some(library) = &context.config.tools.nccl_inspector else {
        return Ok(Setup::NoInspector);
    };
    let spool = spool::path(context);
    let value_of = |wanted: &str| {
        let variable = environment.iter().find(|(name, _)| name == wanted);
        variable.map(|(_, value)| value.as_str())
    };
    if let Some(variable) = inspector::users_own(value_of, library, &spool) {
        return Ok(Setup::UsersOwn(variable));
    }
    let Some(job) = running_job(context, job)? else {
        return Ok(Setup::NoGpus);
    };

    ensure!(library.is_file(), "there is no {}", library.display());
    let deadline = Instant::now() + WAIT_FOR_SPOOL;
    let is_mounted = wait::until_true(deadline, || spool::is_mounted(context));
    ensure!(is_mounted, "gpuvet has not mounted {}", spool.display());
    create(context, &job)?;
    launch::wake(context)?;

    let directory = spool::directory(context, job.id);
    Ok(Setup::Variables(inspector::variables(library, &directory)))
}

fn running_job(context: &Context, id: JobId) -> Result<Option<Job>> {
    let jobs = stored::all_running(context)?;
    Ok(jobs.into_iter().rfind(|job| job.id == id))
}

fn create(context: &Context, job: &Job) -> Result<()> {
    let states = States::lock(context)?;
    if state::load(context, job.id).is_some_and(|state| state.is_of(job)) {
        return Ok(());
    }
    // An earlier attempt may have left both.
    states.remove(job.id)?;
    spool::create_directory(context, job)?;
    let state = State {
        started: job.started.monotonic,
        ..State::default()
    };
    states.save(job.id, &state)
}

/// The lines for the end of the step's output. There are none if an earlier step has said the same.
pub fn summary(context: &Context, job: JobId) -> Result<Vec<String>> {
    let Some(job) = running_job(context, job)? else {
        return Ok(Vec::new());
    };
    let (timings, silent) = compare::compare(context, &job, WAIT_FOR_NODES)?;
    let records = timings.collectives.iter().map(|row| row.records).sum();
    let known = state::update(context, job.id, |state| {
        Ok((state.summarised.replace(records), state.last_late.clone()))
    })?;
    let (summarised, last_late) = known.unwrap_or_default();
    if summarised == Some(records) {
        return Ok(Vec::new());
    }

    let mut lines = words::table(&timings);
    lines.push(words::verdict(&timings));
    if let (None, Some((at, late))) = (&timings.late, last_late) {
        lines.push(format!("Earlier, at {} UTC: {late}", at.minute()));
    }
    if !silent.is_empty() {
        let silent = hostlist::compress(silent);
        lines.push(format!(
            "These figures lack {silent}, which did not answer."
        ));
    }
    Ok(lines)
}
