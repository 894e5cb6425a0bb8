//! Has the plugin give a job its own address for NCCL's RAS, if another job may have the usual one.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use gpuvet_model::config::Paths;
use gpuvet_model::jobs::ras_address::request_file;
use gpuvet_model::messages::JOBS_DIRECTORY;
use gpuvet_model::types::id::JobId;

use super::stored;
use crate::{Context, job_socket};

/// Call this once the job is stored. Of two jobs that start together, one then sees the other.
pub(super) fn request_if_shared(context: &Context, id: JobId) -> Result<()> {
    if !context.config.goodput.ask_nccl {
        return Ok(());
    }
    if stored::all_running(context)?.iter().all(|job| job.id == id) {
        return Ok(());
    }
    let file = request_file(directory(context), id);
    fs::write(&file, "").with_context(|| format!("job {id}: cannot write {}", file.display()))
}

pub(super) fn remove_request(context: &Context, id: JobId) {
    // A job that began alone has none.
    let _ = fs::remove_file(request_file(directory(context), id));
}

/// The plugin reads no config. So if the runtime directory has been moved, the file goes beside the
/// job socket, provided that is this installation's.
fn directory(context: &Context) -> &Path {
    let runtime = &context.config.paths.runtime;
    let usual = Path::new(JOBS_DIRECTORY);
    let is_ours = || {
        let socket = job_socket::socket(context).canonicalize();
        socket.is_ok_and(|socket| socket.starts_with(usual))
    };
    match *runtime != Paths::default().runtime && is_ours() {
        true => usual,
        false => runtime,
    }
}
