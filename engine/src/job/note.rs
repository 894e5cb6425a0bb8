//! Tells a job that something else holds one of its GPUs, and what its preflight found.
//!
//! The prolog leaves a note, which the plugin prints as the job's first step here starts. So even a
//! job that fails at once is told. The watcher tells a job whose note the plugin has not taken.

use std::fs;
use std::path::PathBuf;

use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::jobs::JobNote;
use gpuvet_model::jobs::crash::Blame;
use gpuvet_model::readings::allocation::JobGpus;
use gpuvet_model::types::id::JobId;
use tracing::{error, warn};

use crate::Context;

/// The line for the job's output, if there is something to tell and the site allows that.
pub fn text(context: &Context, health: &NodeHealth, gpus: &JobGpus) -> Option<String> {
    if !context.config.goodput.tell_users {
        return None;
    }
    let held = health.note_for_job(gpus)?;
    let node = context.node();
    Some(format!("gpuvet: warning: on {node}, this job's {held}"))
}

/// Whether the plugin has printed the job's note.
pub fn was_printed(context: &Context, job: JobId) -> bool {
    files(context, job).printed.exists()
}

pub(super) fn leave(context: &Context, job: JobId, text: &str) {
    warn!(
        "job {job}: {}",
        text.trim_start_matches("gpuvet: warning: ")
    );
    remove(context, job);
    write(context, job, text);
}

/// Takes the job's note for a step to print, as the plugin does where `paths.runtime` is not set.
pub fn take(context: &Context, job: JobId) -> Option<String> {
    let JobNote { waiting, printed } = files(context, job);
    fs::rename(waiting, &printed).ok()?;
    fs::read_to_string(printed).ok()
}

/// The note that no step has taken yet, if there is one.
pub(super) fn waiting(context: &Context, job: JobId) -> Option<String> {
    fs::read_to_string(files(context, job).waiting).ok()
}

/// Replaces the note that waits.
pub(super) fn write(context: &Context, job: JobId, text: &str) {
    let file = files(context, job).waiting;
    if let Err(error) = fs::write(&file, text) {
        error!("job {job}: cannot write {}: {error}", file.display());
    }
}

/// The file with this node's report of the job's preflight.
pub(super) fn preflight_report(context: &Context, job: JobId) -> PathBuf {
    context.runtime(&format!("job-{job}.preflight"))
}

/// The file that exists once a step has the right to tell of a crash with this blame.
pub(super) fn crash_claim(context: &Context, job: JobId, blame: Blame) -> PathBuf {
    context.runtime(&format!("job-{job}.crash-by-{blame}"))
}

pub(super) fn remove(context: &Context, job: JobId) {
    let JobNote { waiting, printed } = files(context, job);
    let report = preflight_report(context, job);
    let claims = [Blame::Code, Blame::Machine].map(|blame| crash_claim(context, job, blame));
    for file in [waiting, printed, report].into_iter().chain(claims) {
        // Most jobs have none.
        let _ = fs::remove_file(file);
    }
}

fn files(context: &Context, job: JobId) -> JobNote {
    JobNote::new(&context.config.paths.runtime, job)
}
