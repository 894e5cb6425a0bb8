//! A job's prolog and epilog.

use std::time::Duration;

use gpuvet_model::config::job_options::LONGEST_PREFLIGHT;

use crate::option::{self, GivenOption};
use crate::program::{self, Installation};
use crate::{Answer, Result};

const BACKSTOP: Duration = Duration::from_mins(1);
/// How `gpuvet-prolog` refuses a job. Any other failure is gpuvet's own trouble.
const REFUSED: i32 = 1;

/// Runs the prolog or the epilog, and returns whether the job may go on.
pub fn run_hook(
    installation: &Installation,
    name: &str,
    options: &[GivenOption],
) -> Result<Answer> {
    let mut command = installation.command(&format!("sbin/{name}"))?;
    command.arg("--from-spank");
    option::pass_on(options, &mut command);

    let mut backstop = BACKSTOP;
    if options.iter().any(GivenOption::is_preflight) {
        backstop += LONGEST_PREFLIGHT;
    }
    let mut ended = program::run(&mut command, backstop)?;
    let status = ended.wait().map_err(|error| error.to_string())?;
    match status.code() {
        Some(0) => Ok(Answer::Accept),
        Some(REFUSED) => Ok(Answer::Refuse),
        _ => Err(format!("{name} ended with {status}")),
    }
}
