//! Starts the one watcher of a node.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::watcher_client::message::LOCK;
use gpuvet_os::lock;
use tracing::info;

use crate::channels::Channels;
use crate::file_version::Versions;
use crate::main_loop::MainLoop;
use crate::threads;

/// The children of a watcher that has just restarted hold its lock until they run their program.
const WAIT_FOR_LOCK: Duration = Duration::from_millis(500);

/// A watcher whose threads are running.
pub struct Watcher {
    channels: &'static Channels,
    main_loop: MainLoop<'static>,
    _only_watcher: File,
}

impl Watcher {
    /// Starts its threads. Returns `None` if the node has a watcher already.
    pub fn start(context: &'static Context, started_as: Versions) -> Result<Option<Self>> {
        lock::create_private_directory(&context.config.paths.runtime)?;
        let deadline = Instant::now() + WAIT_FOR_LOCK;
        let Some(only_watcher) = lock::lock(&context.runtime(LOCK), deadline)? else {
            return Ok(None);
        };

        let channels: &Channels = Box::leak(Box::default());
        let main_loop = MainLoop::listen(context, channels, started_as)?;
        threads::start(context, channels)?;
        info!("watching {}", context.node());
        Ok(Some(Self {
            channels,
            main_loop,
            _only_watcher: only_watcher,
        }))
    }

    /// The way to its threads.
    pub fn channels(&self) -> &'static Channels {
        self.channels
    }

    /// Takes messages on this thread, until gpuvet has been removed or a restart has failed.
    pub fn run(self) -> Result<()> {
        self.main_loop.run()
    }
}
