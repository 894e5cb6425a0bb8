//! Reads a job's checkpoint path, through a child with its owner's rights and a deadline.

use std::path::Path;
use std::time::Duration;

use gpuvet_model::readings::job::Job;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::child;

use crate::Context;

/// How long one reading may take.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns `None` if the path has no file yet. The error is for the job's owner to read.
pub fn newest_change(context: &Context, job: &Job) -> Result<Option<UnixTime>, String> {
    let Some(path) = job.options.checkpoint_path(job.id) else {
        return Err("its working directory is not known".into());
    };
    ask_child(context, job, &path).map_err(|why| format!("{}: {why}", path.display()))
}

fn ask_child(context: &Context, job: &Job, path: &Path) -> Result<Option<UnixTime>, String> {
    let (Some(user), Some(group)) = (job.user, job.group) else {
        return Err("the job's owner is not known".into());
    };
    let program = context.installation.libexec.join("gpuvet-newest");
    let arguments = [
        user.to_string().into(),
        group.to_string().into(),
        path.as_os_str().to_owned(),
    ];
    // A file system that hangs is left with one child for each user, however many jobs they run.
    let lock = context.runtime(&format!("newest-{user}.lock"));

    let output = child::succeeded(child::run(program, &arguments, &lock, TIMEOUT))?;
    serde_json::from_str(&output).map_err(|error| error.to_string())
}
