//! The main thread: takes messages, and restarts or stops the watcher when its files change.

use std::fs;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_engine::admin;
use gpuvet_engine::background::report;
use gpuvet_engine::timings::spool;
use gpuvet_engine::watcher_client::launch;
use gpuvet_engine::watcher_client::message::{Message, SOCKET};
use gpuvet_engine::{Context, job_socket};
use gpuvet_model::messages::Installation;
use gpuvet_os::{listener, socket, wait};
use tracing::info;

use crate::channels::Channels;
use crate::dispatch::dispatch;
use crate::file_version::{FileVersion, Versions};

/// How often to see whether gpuvet has been removed, or its config changed.
const SELF_CHECK_EVERY: Duration = Duration::from_secs(10);
/// A config that has just changed may be half written, so it must first stay the same this long.
const CONFIG_SETTLES_IN: Duration = Duration::from_secs(1);

/// The watcher's socket, and what the main thread knows of the watcher's files.
pub struct MainLoop<'a> {
    context: &'a Context,
    channels: &'a Channels,
    listener: UnixListener,
    our_socket: FileVersion,
    started_as: Versions,
    next_self_check: Instant,
    /// The config file at the last self-check.
    seen_config: FileVersion,
}

impl<'a> MainLoop<'a> {
    /// Binds the watcher's socket. The caller must hold the watcher's lock.
    pub fn listen(
        context: &'a Context,
        channels: &'a Channels,
        started_as: Versions,
    ) -> Result<Self> {
        let socket = context.runtime(SOCKET);
        let listener = socket::listen_privately(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        Ok(Self {
            context,
            channels,
            listener,
            our_socket: FileVersion::of(&socket),
            started_as,
            next_self_check: Instant::now() + SELF_CHECK_EVERY,
            seen_config: started_as.config,
        })
    }

    /// Returns when gpuvet has been removed, or when a restart has failed.
    pub fn run(mut self) -> Result<()> {
        while !self.is_removed() {
            if Instant::now() >= self.next_self_check {
                self.restart_if_config_changed()?;
            }
            let Some(message) = self.next_message() else {
                continue;
            };
            if let Message::Wake { site: of_the_hook } = &message
                && self.is_outdated(of_the_hook)
            {
                self.restart(of_the_hook)?;
            }
            report(dispatch(self.context, self.channels, message));
        }

        info!("gpuvet or its runtime directory has been removed; stopping");
        self.channels.stop_metering();
        let _ = fs::remove_file(job_socket::socket(self.context));
        let _ = fs::remove_file(admin::socket(self.context));
        if !self.has_program() {
            report(spool::remove(self.context));
        }
        Ok(())
    }

    /// Waits no longer than until the next self-check.
    fn next_message(&self) -> Option<Message> {
        let timeout = self
            .next_self_check
            .saturating_duration_since(Instant::now());
        if !wait::readable(&self.listener, Some(timeout)) {
            return None;
        }
        socket::receive(listener::accept(&self.listener)?)
    }

    fn is_removed(&self) -> bool {
        let has_socket = FileVersion::of(&self.context.runtime(SOCKET)) == self.our_socket;
        !has_socket || !self.has_program()
    }

    fn has_program(&self) -> bool {
        launch::program(&self.context.installation).exists()
    }

    /// Whether the hook that has woken this watcher would have started a different one.
    fn is_outdated(&self, of_the_hook: &Installation) -> bool {
        let ours = &self.context.installation;
        let has_moved = of_the_hook.libexec != ours.libexec;
        let has_changed = Versions::of(ours) != self.started_as;
        let found_slurm_conf = ours.slurm_conf.is_none() && of_the_hook.slurm_conf.is_some();
        has_moved || has_changed || found_slurm_conf
    }

    /// A hook's wake-up usually brings a new config sooner. But once `paths.runtime` has changed,
    /// hooks use another socket, and none reaches this watcher.
    fn restart_if_config_changed(&mut self) -> Result<()> {
        let installation = &self.context.installation;
        let config = FileVersion::of(installation.config_file());
        if config != self.seen_config {
            self.seen_config = config;
            self.next_self_check = Instant::now() + CONFIG_SETTLES_IN;
            return Ok(());
        }
        self.next_self_check = Instant::now() + SELF_CHECK_EVERY;
        if config == self.started_as.config {
            return Ok(());
        }
        self.restart(installation)
    }

    /// Replaces this process by a new watcher. During a GPU reset it does nothing, and a later
    /// wake-up or self-check tries again.
    fn restart(&self, installation: &Installation) -> Result<()> {
        // A program that has been removed has changed too, but then this one is to stop in order.
        if !launch::program(installation).exists() {
            return Ok(());
        }
        let Ok(_no_reset) = self.channels.restart_lock.try_lock() else {
            return Ok(());
        };
        info!("the program or its config has changed; restarting");
        self.channels.stop_metering();
        let error = launch::command(installation)?.exec();
        Err(error.into())
    }
}
