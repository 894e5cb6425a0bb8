//! What a node has read of each job's timings. It is in the runtime directory, as one file a job.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_model::readings::job::Job;
use gpuvet_model::timings::{Hardware, LateRank, NodeTimings, PortHistory, Tally, TimingsStatus};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::{Monotonic, UnixTime};
use gpuvet_os::lock;
use serde::{Deserialize, Serialize};

use super::{files, spool};
use crate::Context;

const WAIT_FOR_LOCK: Duration = Duration::from_secs(2);
/// A job that has run no collective for this long has no late rank.
const QUIET_AFTER: Duration = Duration::from_mins(2);

/// One attempt's timings on this node.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// When the attempt's prolog ran, which tells it from the next.
    pub started: Monotonic,
    /// When the reader saw that it was over.
    pub ended: Option<Monotonic>,
    pub tally: Tally,
    /// When a record was last read, unless the job has been quiet since.
    pub last_record: Option<Monotonic>,
    /// When the hardware was last read for it.
    pub surveyed: Option<Monotonic>,
    pub hardware: Hardware,
    pub ports: PortHistory,
    /// On the job's first node: the late rank at the last comparison.
    pub late: Option<LateRank>,
    /// The last one that there was, and when.
    pub last_late: Option<(UnixTime, LateRank)>,
    /// How many records the last summary in the job's output was of.
    pub summarised: Option<u64>,
}

impl State {
    pub fn is_of(&self, job: &Job) -> bool {
        self.started == job.started.monotonic
    }

    /// Takes in what the job has written since the last time.
    pub fn read_files(&mut self, context: &Context, job: JobId) -> Result<()> {
        let directory = spool::directory(context, job);
        // An admin may have unmounted it, which must not be logged each second.
        if self.ended.is_some() || !directory.is_symlink() {
            return Ok(());
        }
        let has_records = files::consume(&directory, &mut self.tally)
            .with_context(|| format!("cannot read {}", directory.display()))?;

        let now = context.now().monotonic;
        if has_records {
            self.last_record = Some(now);
        }
        let is_quiet = |last: &mut Monotonic| now.since(*last) >= QUIET_AFTER;
        if self.last_record.take_if(is_quiet).is_some() {
            self.tally.forget_recent();
            self.late = None;
        }
        Ok(())
    }
}

/// The right to change any job's state and directory.
pub(super) struct States<'a> {
    context: &'a Context,
    _lock: File,
}

impl<'a> States<'a> {
    pub fn lock(context: &'a Context) -> Result<Self> {
        lock::create_private_directory(&directory(context))?;
        let deadline = Instant::now() + WAIT_FOR_LOCK;
        let lock = lock::lock(&context.runtime("timings.lock"), deadline)?;
        Ok(Self {
            context,
            _lock: lock.context("the reader of timings is busy")?,
        })
    }

    /// Replaces the file in one step, so that it can be read without the lock.
    pub fn save(&self, job: JobId, state: &State) -> Result<()> {
        let unfinished = self.context.runtime("timings.new");
        fs::write(&unfinished, serde_json::to_vec(state)?)?;
        Ok(fs::rename(unfinished, file(self.context, job))?)
    }

    /// Removes the job's directory and its state.
    pub fn remove(&self, job: JobId) -> Result<()> {
        spool::remove_directory(self.context, job)?;
        let file = file(self.context, job);
        if file.exists() {
            fs::remove_file(file)?;
        }
        Ok(())
    }
}

fn directory(context: &Context) -> PathBuf {
    context.runtime("timings")
}

fn file(context: &Context, job: JobId) -> PathBuf {
    directory(context).join(job.to_string())
}

/// Whether any job has a state.
pub fn has_any(context: &Context) -> bool {
    fs::read_dir(directory(context)).is_ok_and(|mut files| files.next().is_some())
}

/// The jobs that have a state or a directory.
pub(super) fn jobs(context: &Context) -> Vec<JobId> {
    let mut jobs: Vec<JobId> = Vec::new();
    for directory in [directory(context), spool::path(context)] {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        jobs.extend(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<JobId>().ok()));
    }
    jobs.sort();
    jobs.dedup();
    jobs
}

pub(super) fn load(context: &Context, job: JobId) -> Option<State> {
    serde_json::from_slice(&fs::read(file(context, job)).ok()?).ok()
}

/// Changes a job's state. `None` if it has none.
pub(super) fn update<T>(
    context: &Context,
    job: JobId,
    change: impl FnOnce(&mut State) -> Result<T>,
) -> Result<Option<T>> {
    let states = States::lock(context)?;
    let Some(mut state) = load(context, job) else {
        return Ok(None);
    };
    let outcome = change(&mut state)?;
    states.save(job, &state)?;
    Ok(Some(outcome))
}

/// This node's part of a job's timings, up to its last record. `None` if it has none here.
pub fn read_to_end(context: &Context, job: JobId) -> Result<Option<NodeTimings>> {
    update(context, job, |state| {
        state.read_files(context, job)?;
        Ok(state.tally.to_send(state.hardware.clone()))
    })
}

/// The same, as the reader last left it. It changes nothing, and waits for nobody.
pub fn last_read(context: &Context, job: &Job) -> Option<NodeTimings> {
    let state = load(context, job.id).filter(|state| state.is_of(job))?;
    Some(state.tally.to_send(state.hardware))
}

/// What the metrics have of a running job's timings, if it has any here.
pub fn status(context: &Context, job: &Job) -> Option<TimingsStatus> {
    let state = load(context, job.id).filter(|state| state.is_of(job))?;
    Some(TimingsStatus::new(&state.tally, state.late))
}
