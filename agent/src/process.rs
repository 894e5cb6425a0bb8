//! The agent's process: its environment, its signals, and its duties as a container's first.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use gpuvet_engine::watcher_client::launch;
use gpuvet_model::messages::Installation;
use gpuvet_os::logging::PARENTS_LOG;
use gpuvet_os::threads;
use gpuvet_watcher::channels::Channels;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::pipe;
use tracing::info;

/// Runs the agent's program in place of this one, with the environment that it needs. It returns
/// only if that fails.
pub fn start(installation: &Installation) -> Result<()> {
    let variable = installation.scheduler.node_variable();
    ensure!(
        env::var(variable).is_ok_and(|name| !name.is_empty()),
        "{variable} must name this node, as `kubectl get nodes` does"
    );
    // Children open the log anew. If it is a file, the agent must not write over their lines.
    let _ = fcntl_getfl(io::stderr()).and_then(|it| fcntl_setfl(io::stderr(), it | OFlags::APPEND));
    let own_directory = fs::canonicalize("/proc/self").context("cannot read /proc/self")?;
    let mut agent = launch::command(installation)?;
    agent.env(PARENTS_LOG, own_directory.join("fd/2"));
    let error = if getpid().is_init() {
        match supervise(&mut agent) {
            Ok(status) => process::exit(status),
            Err(error) => error,
        }
    } else {
        agent.exec().into()
    };
    Err(error.context(format!("cannot run {}", agent.get_program().display())))
}

/// Runs the agent as a child, and returns its exit status. The first process inherits every orphan
/// and must wait for it, which the agent's own waits for its children rule out.
fn supervise(agent: &mut Command) -> Result<i32> {
    let agent = Pid::from_child(&agent.spawn()?);
    // This fails only if it has just ended.
    on_signal(move || _ = kill_process(agent, Signal::TERM))?;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == agent => {
                let by_signal = 128 + status.terminating_signal().unwrap_or_default();
                return Ok(status.exit_status().unwrap_or(by_signal));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Has SIGTERM and SIGINT end the agent, once any GPU reset is over and the pods' totals are saved.
/// A cordon stays, and a pass that is cut short is finished by the next agent.
pub fn stop_on_signal(channels: &'static Channels) -> Result<()> {
    on_signal(|| {
        info!("stopping");
        let _no_reset = channels.restart_lock.lock();
        channels.stop_metering();
        process::exit(0);
    })
}

fn on_signal(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let (mut signals, handlers_end) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM] {
        pipe::register(signal, handlers_end.try_clone()?)?;
    }
    let wait_and_work = move || {
        if signals.read_exact(&mut [0]).is_ok() {
            work();
        }
    };
    threads::spawn("signals", Box::new(wait_and_work))
}
