//! The watcher: one small process on each node, with a thread for each of its duties.
//!
//! | Thread | Duty |
//! |---|---|
//! | main | Takes messages from hooks and other nodes, and restarts the watcher when it is outdated |
//! | [`checker`] | Follows the kernel log; checks the node when no hook does; runs the slow tools; retries drains |
//! | [`metering`] | Runs the sampler while GPU jobs do, and turns ended jobs into records |
//! | [`courier`] | Sends records to their merger |
//! | [`merger`] | Writes comments |

mod backoff;
mod checker;
mod courier;
mod launch;
mod merger;
mod message;
mod metering;
mod orphans;
mod sampler;

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context as _, Result};
use gpuvet_node::{host, wait};
pub use launch::{wake, wake_or_start};
use message::{Message, SOCKET};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{error, info, warn};

use crate::{Context, Site, logging};

/// How often to see whether gpuvet has been removed.
const SELF_CHECK: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };
/// For a call to Slurm that no job is waiting for.
const SLURM_PATIENCE: Duration = Duration::from_secs(30);

/// Wakes a thread. Any number of rings before it looks are one.
#[derive(Clone)]
struct Bell(SyncSender<()>);

impl Bell {
    fn new() -> (Self, mpsc::Receiver<()>) {
        let (sender, receiver) = mpsc::sync_channel(1);
        (Self(sender), receiver)
    }

    fn ring(&self) {
        let _ = self.0.try_send(());
    }
}

struct Threads {
    checker: Bell,
    merger: Sender<merger::Event>,
    metering: Sender<metering::Event>,
}

pub fn main() -> ExitCode {
    // Fails only if we lead a group already, as under systemd or after a restart.
    let _ = rustix::process::setsid();
    logging::init();
    run().map_or_else(
        |error| {
            error!("the watcher stops: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let site = env::args().nth(1).context("gpuvet's hooks start this program")?;
    let site: Site = serde_json::from_str(&site).context("gpuvet's hooks start this program")?;
    let started_as = versions(&site);
    let context: &Context = Box::leak(Box::new(Context::new(site)?));
    wait::create_private_directory(&context.config.paths.runtime)?;
    // Children of a watcher that has just restarted hold its lock until they have run their own program.
    let patience = Instant::now() + Duration::from_millis(500);
    let Some(_only_watcher) = wait::lock(&context.runtime("watcher.lock"), patience)? else { return Ok(()) };
    let socket = context.runtime(SOCKET);
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    let our_socket = version(&socket);
    let threads = Threads::start(context)?;
    info!("watching {}", context.site.node);

    while version(&socket) == our_socket && launch::program(&context.site).exists() {
        if poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&SELF_CHECK)) != Ok(1) {
            continue;
        }
        match message::receive(listener.accept()?.0) {
            Ok(Message::Wake { site }) => {
                let found_slurm_conf = context.site.slurm_conf.is_none() && site.slurm_conf.is_some();
                if site.libexec != context.site.libexec || versions(&context.site) != started_as || found_slurm_conf {
                    info!("the program or its config has changed; restarting");
                    threads.settle();
                    return Err(launch::command(&site)?.exec().into());
                }
                threads.checker.ring();
                threads.metering.send(metering::Event::JobsChanged)?;
            }
            Ok(Message::Record(record)) => report(merger::accept(context, &record, &threads.merger)),
            Ok(Message::Written(receipt)) => report(receipt.apply(context)),
            Err(error) => warn!("ignoring a message: {error:#}"),
        }
    }
    info!("gpuvet or its runtime directory has been removed; stopping");
    threads.settle();
    Ok(())
}

type Version = Option<(u64, i64, i64)>;

fn version(path: &Path) -> Version {
    fs::metadata(path).ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
}

fn versions(site: &Site) -> [Version; 2] {
    [version(&launch::program(site)), version(site.config_file())]
}

impl Threads {
    fn start(context: &'static Context) -> Result<Self> {
        let (merger, for_merger) = mpsc::channel();
        let (checker, for_checker) = Bell::new();
        let (courier, for_courier) = Bell::new();
        let (metering, for_metering) = mpsc::channel();
        let threads = Self { checker: checker.clone(), merger: merger.clone(), metering: metering.clone() };
        let to_metering = metering.clone();
        let after_tools = checker.clone();
        spawn("tools", move || checker::run_tools(context, &after_tools))?;
        spawn("log", move || checker::follow_log(context, &checker))?;
        spawn("checker", move || checker::check_when_due(context, &for_checker))?;
        spawn("metering", move || metering::run(context, &for_metering, &metering, &courier))?;
        spawn("courier", move || courier::run(context, &for_courier, &merger, &to_metering))?;
        spawn("merger", move || merger::run(context, &for_merger))?;
        Ok(threads)
    }

    /// Saves what exists only in memory, and lets go of NVML.
    fn settle(&self) {
        let (done, settled) = mpsc::channel();
        let _ = self.metering.send(metering::Event::Stop(done));
        let _ = settled.recv_timeout(Duration::from_secs(5));
    }
}

/// A watcher that has lost a thread exits, so that the next hook starts a whole one.
fn spawn(name: &str, duty: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().name(name.into()).spawn(move || {
        if panic::catch_unwind(AssertUnwindSafe(duty)).is_err() {
            std::process::exit(1);
        }
    })?;
    Ok(())
}

/// The watcher outlives its errors: whatever failed is tried again.
fn report(outcome: Result<()>) {
    outcome.unwrap_or_else(|error| error!("{error:#}"));
}

fn slurm_deadline() -> Instant {
    Instant::now() + SLURM_PATIENCE
}

/// Up to a quarter more than `pause`, so that a job's nodes do not all call at once.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + (host::monotonic().0 % 1000) as f64 / 4000.0)
}
