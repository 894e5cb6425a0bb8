//! The watcher: one small process on each node, with a thread for each of its duties.
//!
//! | Thread | What it does | When it runs |
//! |---|---|---|
//! | main | Takes messages, and restarts an outdated watcher | Always |
//! | `log_reader` | Reads the kernel log as it is written | Always |
//! | `log_follower` | Runs a pass when the kernel logs a fault | Always |
//! | `checker` | Checks the node when no hook does, and retries drains | Always |
//! | `admin_socket` | Takes admins' requests from other hosts | Always |
//! | `answer` | Waits for the child that carries one out | For each request |
//! | `slow_tools` | Reads the BMC, the disks and the InfoROM | Always |
//! | `site_check` | Runs one site check | For each of this node's |
//! | `metering` | Meters jobs, and turns ended ones into records | Always |
//! | `samples` | Hands the sampler's output to `metering` | While GPU jobs run |
//! | `shares` | Asks what part of a GPU a job has, for `metering` | As a job starts on shared GPUs |
//! | `record_sender` | Sends records to their merger | Always |
//! | `standby_updater` | Copies jobs and records to `/run` | Always |
//! | `merger` | Writes jobs' comments | Always |
//! | `missing_records` | Marks jobs whose records were all lost | Without a hub |
//! | `job_socket` | Takes marks from jobs | Always |
//! | `viewer` | Waits for the child that makes a job's live view | For each request |
//! | `checkpoint_poller` | Reads jobs' checkpoint paths | Always |
//! | `job_supervisor` | Acts on running jobs' stalls and faults | Always |
//! | `unused_jobs` | Has jobs with unused GPUs reviewed | With `notify.command` or `when_unused` |
//! | `stall` | Waits for the child that looks for a hung rank | For each stall |
//! | `hold_releaser` | Lets expedited jobs run again after a fault | Always |
//! | `leftovers` | Traces and kills leftovers, and tells jobs of a held GPU | Always |
//! | `timings_reader` | Has jobs' collective timings read | With `tools.nccl_inspector` |
//! | `repairer` | Caps power, resets GPUs, reboots and tests | Always |
//! | `evidence_keeper` | Has a hardware drain's evidence kept | Always |
//! | `notifier` | Has notices grouped, and given to the site's hook program | With `notify.command` |
//! | `notice_socket` | Takes other nodes' messages for `notifier` | With `notify.command` |
//! | `reporter` | Has the node's status made | With a hub or a metrics file |
//! | `hub_sender` | Sends the hub its posts | With a hub |
//! | `reaper` | Waits for a child from before a restart | For each such child |
//!
//! [`threads`] starts them. Each is a task in [`tasks`], but for `merger` and `missing_records`,
//! which the hub runs too, `samples`, which the GPU driver starts, `answer`, `stall` and `viewer`.
//! They reach one another only through [`channels`] and the [`job_table`].

#![forbid(unsafe_code)]

mod channels;
mod checkpoint_path;
mod dispatch;
mod file_version;
mod job_table;
mod main_loop;
mod tasks;
mod threads;
mod viewers;

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, Result};
use gpuvet_engine::Context;
use gpuvet_engine::watcher_client::launch;
use gpuvet_engine::watcher_client::message::LOCK;
use gpuvet_model::messages::Installation;
use gpuvet_os::{lock, logging};
use gpuvet_slurm::Slurm;
use tracing::{error, info, warn};

use channels::Channels;
use file_version::Versions;
use main_loop::MainLoop;

/// The children of a watcher that has just restarted hold its lock until they run their program.
const WAIT_FOR_LOCK: Duration = Duration::from_millis(500);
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
    let installation = installation_argument().context("gpuvet's hooks start this program")?;
    let (context, started_as) = load(&installation)?;
    let context: &Context = Box::leak(Box::new(context));

    lock::create_private_directory(&context.config.paths.runtime)?;
    let deadline = Instant::now() + WAIT_FOR_LOCK;
    let Some(_only_watcher) = lock::lock(&context.runtime(LOCK), deadline)? else {
        return Ok(());
    };

    let channels: &Channels = Box::leak(Box::default());
    let main_loop = MainLoop::listen(context, channels, started_as)?;
    threads::start(context, channels)?;
    info!("watching {}", context.node());
    main_loop.run()
}

/// Reads the config. That takes a `gpuvet` of this version, which in the middle of an upgrade may
/// be yet to come. In a rollback, it is this program that is about to be replaced.
fn load(installation: &Installation) -> Result<(Context, Versions)> {
    let deadline = Instant::now() + WAIT_FOR_UPGRADE;
    let our_program = Versions::of(installation).program;
    let mut has_warned = false;
    loop {
        // This comes before the config is read, so that no change to it can go unnoticed.
        let started_as = Versions::of(installation);
        if started_as.program != our_program {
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

/// The one argument, which is JSON.
fn installation_argument() -> Result<Installation> {
    let json = env::args().nth(1).context("it has no argument")?;
    Ok(serde_json::from_str(&json)?)
}
