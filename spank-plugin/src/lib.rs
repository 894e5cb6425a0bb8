//! `gpuvet.so`. It lives inside Slurm's processes, so all that it does is run a program, with a deadline.

#[allow(unsafe_code)]
mod ffi;

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The programs keep their own, shorter deadline. This one is for a program that the kernel has stuck.
const BACKSTOP: Duration = Duration::from_mins(1);
/// How `gpuvet-prolog` refuses a job. Any other failure is gpuvet's own trouble.
const REFUSED: i32 = 1;

/// Runs `sbin/PROGRAM` of the installation that `plugin` belongs to. Returns whether the job may go on.
fn run(plugin: &Path, program: &str, options: &[&str]) -> Result<bool, String> {
    let plugin = plugin.canonicalize().map_err(|error| format!("cannot find {}: {error}", plugin.display()))?;
    let prefix = plugin.ancestors().nth(3).ok_or("the plugin is not in PREFIX/lib/slurm")?;
    let path = prefix.join("sbin").join(program);
    let mut command = Command::new(&path);
    command.arg("--from-spank").stdin(Stdio::null());
    for option in options {
        let config =
            option.strip_prefix("config=").ok_or(format!("unknown option `{option}`: only config=FILE exists"))?;
        command.args([OsStr::new("--config"), OsStr::new(config)]);
    }

    let failed = |error| format!("cannot run {}: {error}", path.display());
    let mut child = command.spawn().map_err(failed)?;
    let started = Instant::now();
    while started.elapsed() < BACKSTOP {
        match child.try_wait().map_err(failed)? {
            Some(status) if status.success() || status.code() == Some(REFUSED) => return Ok(status.success()),
            Some(status) => return Err(format!("{program} ended with {status}")),
            None => std::thread::sleep(
                (started.elapsed() / 16).clamp(Duration::from_micros(200), Duration::from_millis(50)),
            ),
        }
    }
    child.kill().map_err(failed)?;
    Err(format!("{program} did not finish"))
}
