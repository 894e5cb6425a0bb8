//! `gpuvet-watcher`: the watcher of a Slurm node, which the hooks start.

#![forbid(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_engine::Context;
use gpuvet_engine::watcher_client::launch;
use gpuvet_model::messages::Installation;
use gpuvet_os::logging;
use gpuvet_slurm::Slurm;
use gpuvet_watcher::{Versions, Watcher};
use tracing::{error, warn};

const WAIT_FOR_UPGRADE: Duration = Duration::from_secs(30);
/// Running jobs go unseen meanwhile.
const BETWEEN_LOADS: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    // This fails only if the process leads a group already, as under systemd or after a restart.
    let _ = rustix::process::setsid();
    logging::init();

    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("the watcher stops: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let installation =
        launch::installation_argument().context("gpuvet's hooks start this program")?;
    let (context, started_as) = load(&installation)?;
    let context: &Context = Box::leak(Box::new(context));

    match Watcher::start(context, started_as)? {
        Some(watcher) => watcher.run(),
        None => Ok(()),
    }
}

/// Reads the config. That takes a `gpuvet` of this version, which in the middle of an upgrade may
/// be yet to come. In a rollback, it is this program that is about to be replaced.
fn load(installation: &Installation) -> Result<(Context, Versions)> {
    let deadline = Instant::now() + WAIT_FOR_UPGRADE;
    let at_first = Versions::of(installation);
    let mut has_warned = false;
    loop {
        // This comes before the config is read, so that no change to it can go unnoticed.
        let started_as = Versions::of(installation);
        if !started_as.has_program_of(&at_first) {
            return Err(launch::command(installation)?.exec().into());
        }
        let error = match Context::load_for_watcher::<Slurm>(installation.clone()) {
            Ok(context) => return Ok((context, started_as)),
            Err(error) => error,
        };
        if Instant::now() >= deadline {
            return Err(error);
        }
        if !has_warned {
            warn!("the watcher cannot start yet: {error:#}");
            has_warned = true;
        }
        thread::sleep(BETWEEN_LOADS);
    }
}
