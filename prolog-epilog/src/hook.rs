//! The frame around every program that Slurm runs. gpuvet's own trouble is logged, and never fails
//! the hook.

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::time::Instant;
use std::{env, panic};

use anyhow::{Result, anyhow};
use gpuvet_engine::hooks::Kind;
use gpuvet_engine::job::Admission;
use gpuvet_engine::pass::Pass;
use gpuvet_engine::watcher_client::launch;
use gpuvet_engine::{Context, site_checks};
use gpuvet_os::logging;
use gpuvet_slurm::Slurm;
use tracing::error;

use crate::arguments::{self, Arguments, Request};
use crate::watchdog;

/// The hooks' `--help`, and the text of their manual page.
pub const ABOUT: &str = "\
Slurm runs gpuvet-prolog and gpuvet-epilog at a job's two ends, through gpuvet's plugin or as Prolog= and Epilog=, and
gpuvet-healthcheck as HealthCheckProgram=. Each judges the node, drains it for a fault, and keeps the watcher running.

The only option is --config FILE. The prolog exits with 1 to refuse a job; in every other case they exit with 0.

To judge this node by hand, run `gpuvet check`. To check the installation, run `gpuvet doctor`.";

/// A hook that Slurm has started.
pub struct Hook {
    /// The node and its config.
    pub context: Context,
    pub(crate) from_spank: bool,
    pub(crate) options: Vec<(String, String)>,
    watchdog: Sender<Instant>,
}

/// The whole `main` of a hook that does `work`. It fails only if `work` has refused a job.
pub fn main(kind: Kind, work: fn(&Hook) -> Result<()>) -> ExitCode {
    // Slurm waits until every copy of its pipes is closed, and our children may outlive us.
    close_fds::set_fds_cloexec(3, &[]);
    logging::init();

    let outcome = panic::catch_unwind(|| match arguments::parse()? {
        Request::Help => print(ABOUT),
        Request::Version => print(concat!("gpuvet ", env!("CARGO_PKG_VERSION"))),
        Request::Run(arguments) => run(kind, arguments, work),
    });
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the check did not finish")));
    if watchdog::refuses_job() {
        return ExitCode::FAILURE;
    }
    if let Err(error) = outcome {
        error!("{error:#}; nothing was checked, and no job is refused");
    }
    ExitCode::SUCCESS
}

fn print(text: &str) -> Result<()> {
    let _ = writeln!(io::stdout(), "{text}");
    Ok(())
}

fn run(kind: Kind, arguments: Arguments, work: fn(&Hook) -> Result<()>) -> Result<()> {
    let watchdog = watchdog::start()?;
    let context = Context::discover::<Slurm>(arguments.config.as_deref())?;
    context.log_config_mistake();
    // The process ends next, and a job need not wait for the store to be closed.
    let hook = Box::leak(Box::new(Hook {
        context,
        from_spank: arguments.from_spank,
        options: arguments.options,
        watchdog,
    }));
    let context = &hook.context;

    let started = Instant::now();
    let mut slurmd_waits = None;
    if kind == Kind::HealthCheck {
        slurmd_waits = site_checks::time_to_hold_slurmd(context);
        site_checks::request_turns(context);
    }
    let limit = context.config.probe.timeout;
    hook.watchdog
        .send(started + limit.max(slurmd_waits.unwrap_or_default()))?;

    work(hook)?;
    if let Some(span) = slurmd_waits {
        site_checks::wait_for_first_turns(context, started + span);
    }
    let _ = File::create(kind.last_run(context));
    Ok(())
}

impl Hook {
    /// Tells the watcher that something has changed, and starts it if it is absent.
    pub fn wake_watcher(&self, pass: &Pass) {
        if let Err(error) = launch::wake_or_start(&self.context, pass.confined) {
            error!("cannot start the watcher: {error:#}");
        }
    }

    /// Lets the hook work until then, if that is past its own deadline.
    pub(crate) fn extend_deadline(&self, deadline: Instant) {
        // The watchdog ends only with the process.
        let _ = self.watchdog.send(deadline);
    }

    /// Sets the hook's exit status, also for the case that it gets stuck or panics later.
    pub(crate) fn decide(&self, admission: Admission) {
        watchdog::set_refuses_job(admission == Admission::Refuse);
    }

    pub(crate) fn admission(&self) -> Admission {
        if watchdog::refuses_job() {
            Admission::Refuse
        } else {
            Admission::Start
        }
    }
}
