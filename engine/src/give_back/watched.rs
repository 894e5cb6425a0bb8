//! The jobs that have had unused GPUs, as they are kept from one round to the next.
//!
//! They are in the runtime directory, since no job outlasts a boot. Without the file, a job is only
//! reported and warned again.

use std::fs;

use anyhow::{Context as _, Result};
use gpuvet_model::jobs::give_back::History;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::{Moment, Monotonic};
use serde::{Deserialize, Serialize};

use crate::Context;

const FILE: &str = "give-back.json";
const DRAFT: &str = "give-back.draft";

/// One attempt of a job whose first node this is.
#[derive(Serialize, Deserialize)]
pub struct Watched {
    job: JobId,
    started: Moment,
    /// When it was last reviewed.
    pub reviewed: Option<Monotonic>,
    /// When it is to be reviewed next.
    pub due: Option<Monotonic>,
    pub history: History,
}

impl Watched {
    pub fn new(job: &Job) -> Self {
        Self {
            job: job.id,
            started: job.started.clone(),
            reviewed: None,
            due: None,
            history: History::default(),
        }
    }

    /// Whether it is this very attempt.
    pub fn is(&self, job: &Job) -> bool {
        self.job == job.id && self.started == job.started
    }
}

pub fn load(context: &Context) -> Vec<Watched> {
    let json = fs::read(context.runtime(FILE)).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

pub fn save(context: &Context, all: &[Watched]) -> Result<()> {
    let (draft, file) = (context.runtime(DRAFT), context.runtime(FILE));
    let written = fs::write(&draft, serde_json::to_vec(all)?);
    let saved = written.and_then(|()| fs::rename(&draft, &file));
    saved.with_context(|| format!("cannot write {}", file.display()))
}
