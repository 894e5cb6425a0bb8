//! Starts the hub's threads, and keeps a second hub off the host.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_engine::Context;
use gpuvet_engine::comments::merger::Merger;
use gpuvet_engine::comments::missing_records::MissingRecords;
use gpuvet_engine::outbox::HUB_SOCKET;
use gpuvet_model::config::Config;
use gpuvet_os::task::{self, Inbox, Task, Wakeup};
use gpuvet_os::{lock, logging};
use tracing::info;

use crate::archive::{self, Archive};
use crate::state::Hub;
use crate::tasks::catch_up::CatchUp;
use crate::tasks::intake::Intake;
use crate::tasks::lemon_search::LemonSearch;
use crate::tasks::listener::Listener;
use crate::tasks::poller::Poller;
use crate::tasks::receipt_sender::ReceiptSender;
use crate::tasks::retention::Retention;
use crate::tasks::reviewer::Reviewer;

/// How long to wait for the lock, which [`is_running`] takes for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const CHECK_STOP_EVERY: Duration = Duration::from_millis(200);

fn lock_file(config: &Config) -> PathBuf {
    archive::directory(config).join("hub.lock")
}

/// Whether a hub runs on this host, which has an archive.
pub fn is_running(config: &Config) -> Result<bool> {
    Ok(lock::try_lock(&lock_file(config))?.is_none())
}

/// Runs the hub until `stop` is set. Its threads end with the process.
pub fn serve(mut context: Context, stop: &AtomicBool) -> Result<()> {
    let config = context.config.clone();
    ensure!(
        config.hub.node.is_some(),
        "set hub.node to this host's name in Slurm, in {} here and on every node",
        context.installation.config_file().display()
    );

    // The lock comes first, so that a newer hub cannot migrate the archive of one that is running.
    let _lock = lock_out_other_hubs(&config)?;
    let archive = Archive::create(&config)?;
    let metrics_port = gpuvet_exporter::listen(&config.hub.listen, "hub.listen")?;
    let socket = listen_for_nodes(&context)?;
    logging::init();

    // The merger keeps job records in the context's store, which must not be the node's own.
    context.use_separate_store(archive::directory(&config));
    let hub: &'static Hub = Box::leak(Box::new(Hub::load(context, archive)?));

    start_threads(hub, socket, config)?;
    if let Some(port) = metrics_port {
        gpuvet_exporter::serve(port, hub)?;
    }
    let nodes = hub.cache().records.len();
    info!("the hub is running, and knows {nodes} nodes");

    while !stop.load(Ordering::Relaxed) {
        thread::sleep(CHECK_STOP_EVERY);
    }
    Ok(())
}

fn lock_out_other_hubs(config: &Config) -> Result<File> {
    let directory = archive::directory(config);
    lock::create_private_directory(&directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;

    let path = lock_file(config);
    let lock = lock::lock(&path, Instant::now() + LOCK_PATIENCE)
        .with_context(|| format!("cannot lock {}", path.display()))?;
    lock.context("a hub is running on this host already")
}

/// Binds the socket to which slurmd forwards the nodes' messages.
fn listen_for_nodes(context: &Context) -> Result<UnixListener> {
    let path = context.runtime(HUB_SOCKET);
    let cannot_listen = || format!("cannot listen on {}", path.display());
    lock::create_private_directory(&context.config.paths.runtime).with_context(cannot_listen)?;

    // An earlier hub may have left its socket. If that stays, `bind` reports it.
    fs::remove_file(&path).ok();
    UnixListener::bind(&path).with_context(cannot_listen)
}

/// Starts all threads but the metrics server's. `config` has the paths as the site gave them.
fn start_threads(hub: &'static Hub, socket: UnixListener, config: Config) -> Result<()> {
    let deliveries = Inbox::default();
    let receipts = Inbox::default();
    let poller_wakeup = Wakeup::default();
    let records = Inbox::default();

    let listener = Listener::new(hub, socket, deliveries.clone(), records.clone());
    spawn("listener", listener)?;

    let intake = Intake::new(
        hub,
        deliveries.clone(),
        receipts.clone(),
        poller_wakeup.clone(),
    );
    task::spawn("intake", Box::new(intake), deliveries.wakeup())?;

    let receipt_sender = ReceiptSender::new(hub, receipts.clone());
    task::spawn(
        "receipt_sender",
        Box::new(receipt_sender),
        receipts.wakeup(),
    )?;

    task::spawn("poller", Box::new(Poller::new(hub)), &poller_wakeup)?;
    if let Some(catch_up) = CatchUp::new(hub)? {
        spawn("catch_up", catch_up)?;
    }
    spawn("reviewer", Reviewer::new(hub))?;
    spawn("lemon_search", LemonSearch::new(hub, config))?;
    spawn("retention", Retention::new(hub))?;

    let merger = Merger::new(&hub.context, records.clone(), Some(hub));
    task::spawn("merger", Box::new(merger), records.wakeup())?;

    let known_nodes = || hub.cache().records.keys().cloned().collect();
    let missing = MissingRecords::new(&hub.context, Box::new(known_nodes)).on_hub(hub);
    task::spawn("missing_records", Box::new(missing), &Wakeup::default())
}

/// Starts a task that no other wakes.
fn spawn(name: &str, task: impl Task + 'static) -> Result<()> {
    task::spawn(name, Box::new(task), &Wakeup::default())
}
