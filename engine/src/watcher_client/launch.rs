//! The hooks' side: wakes the watcher, or starts one.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_model::messages::Installation;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_os::{socket, wait};
use rustix::net::{self, SendFlags};
use tracing::{info, warn};

use super::detach::spawn_detached;
use super::message::{Message, SOCKET};
use super::systemd::{self, Answer};
use crate::Context;

/// glibc would give each thread a heap of its own, and a cache of freed blocks that goes on
/// filling for months.
const ONE_HEAP: &str = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0";
const START_TIMEOUT: Duration = Duration::from_secs(1);

/// The watcher's program. On Kubernetes the watcher is a part of the agent.
pub fn program(installation: &Installation) -> PathBuf {
    installation.libexec.join(match installation.scheduler {
        SchedulerKind::Slurm => "gpuvet-watcher",
        SchedulerKind::Kubernetes => "gpuvet-agent",
    })
}

/// The command that runs a watcher for this installation.
pub fn command(installation: &Installation) -> Result<Command> {
    let mut command = Command::new(program(installation));
    command.arg(serde_json::to_string(installation)?);
    command.env("GLIBC_TUNABLES", ONE_HEAP);
    Ok(command)
}

/// The installation that [`command`] has given this process.
pub fn installation_argument() -> Result<Installation> {
    let json = env::args().nth(1).context("it has no argument")?;
    Ok(serde_json::from_str(&json)?)
}

/// Returns whether a watcher is listening. It never blocks, even if that watcher has stopped.
pub fn wake(context: &Context) -> Result<bool> {
    let path = context.runtime(SOCKET);
    let connected = socket::connect(&path);
    let Some(stream) =
        connected.with_context(|| format!("cannot connect to {}", path.display()))?
    else {
        return Ok(false);
    };
    let frame = socket::frame(&Message::Wake {
        site: context.installation.clone(),
    })?;
    Ok(net::send(&stream, &frame, SendFlags::NOSIGNAL).is_ok())
}

/// Wakes the watcher, and starts it if it is absent. A `confined` hook is inside a job's cgroup,
/// where a child of its own would die with the job.
pub fn wake_or_start(context: &Context, confined: bool) -> Result<()> {
    if wake(context)? {
        return Ok(());
    }
    let watcher = command(&context.installation)?;
    if systemd::is_running() {
        match systemd::start(&watcher, Instant::now() + START_TIMEOUT) {
            Ok(Answer::Accepted) => return Ok(()),
            // A child of ours would be in slurmd's cgroup for good, and would keep systemd's own
            // watcher out.
            Ok(Answer::NotYet) => {
                info!("systemd is busy, so the watcher starts later");
                return Ok(());
            }
            Err(error) => warn!("systemd did not start the watcher: {error:#}"),
        }
    }

    ensure!(
        !confined,
        "this hook runs inside a job, so it is left to the next health check"
    );
    spawn_detached(watcher)
        .with_context(|| program(&context.installation).display().to_string())?;
    // Slurm kills our process group when we exit. Once the watcher listens, it has left that.
    let is_listening = || matches!(wake(context), Ok(true)).then_some(());
    wait::until(Instant::now() + START_TIMEOUT, is_listening).context("it does not answer")
}
