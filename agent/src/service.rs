//! Starts the agent's threads.

use std::convert::Infallible;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use gpuvet_engine::Context;
use gpuvet_engine::watcher_client::launch;
use gpuvet_kube::{Kubernetes, NodeHandle};
use gpuvet_model::types::text::printable;
use gpuvet_os::logging;
use gpuvet_os::task::{self, Inbox, Wakeup};
use gpuvet_scheduler::Discover;
use gpuvet_watcher::channels::Channels;
use gpuvet_watcher::{Versions, Watcher};
use tracing::error;

use crate::heartbeat_turn::HeartbeatTurn;
use crate::metrics::Readings;
use crate::pods::view::SharedView;
use crate::tasks::cluster_reader::ClusterReader;
use crate::tasks::condition_writer::ConditionWriter;
use crate::tasks::health_check::HealthCheck;
use crate::tasks::node_reader::NodeReader;
use crate::tasks::node_watch::NodeWatch;
use crate::tasks::pod_checker::PodChecker;
use crate::tasks::pod_marks::PodMarks;
use crate::tasks::pod_progress::PodProgress;
use crate::tasks::pod_tracker::PodTracker;
use crate::tasks::pod_watch::PodWatch;
use crate::tasks::publisher::Publisher;
use crate::{first_look, process};

/// As for any command that could not run.
const COULD_NOT_RUN: u8 = 3;

/// The agent's program. It guards the node until it is stopped.
pub fn main() -> ExitCode {
    logging::init_to_stderr();
    let Err(error) = run();
    eprintln!("gpuvet: {}", printable(&format!("{error:#}")));
    ExitCode::from(COULD_NOT_RUN)
}

fn run() -> Result<Infallible> {
    let installation = launch::installation_argument();
    let installation = installation.context("`gpuvet kube` starts this program")?;
    // The first check logs a mistake in the config.
    let context = Context::discover::<Kubernetes>(installation.config.as_deref())?;
    let context: &Context = Box::leak(Box::new(context));
    let started_as = Versions::of(&context.installation);
    let kubernetes = Kubernetes::new(&context.installation, &context.config);
    let kubernetes: &Kubernetes = Box::leak(Box::new(kubernetes));
    let node = kubernetes.own_node();
    first_look::take(context, &node)?;

    HealthCheck::note_run(context);
    // The first check may come before the first look at the pods.
    let doubted = kubernetes.pods().vouch_for(Duration::ZERO);
    doubted.context("cannot write to the runtime directory")?;
    let watcher = Watcher::start(context, started_as)?;
    let watcher = watcher.context("another gpuvet watches this node")?;
    let channels = watcher.channels();
    process::stop_on_signal(channels)?;
    let turn: &HeartbeatTurn = Box::leak(Box::default());
    start_node_tasks(context, channels, &node, turn)?;
    start_pod_tasks(context, channels, kubernetes, turn)?;
    // A port that is taken must not leave the node unguarded.
    if let Err(error) = start_metrics(context, &node) {
        error!("there will be no metrics: {error:#}");
    }

    watcher.run()?;
    bail!("gpuvet or its runtime directory has been removed")
}

fn start_node_tasks(
    context: &'static Context,
    channels: &'static Channels,
    node: &NodeHandle,
    turn: &'static HeartbeatTurn,
) -> Result<()> {
    let writer = Box::new(ConditionWriter::new(context, node.clone(), turn));
    let wake_writer = channels.wakeup_after_passes();
    task::spawn("condition", writer, &wake_writer)?;

    let check = Box::new(HealthCheck::new(context, channels, node.clone()));
    let wake_check = Wakeup::default();
    task::spawn("health_check", check, &wake_check)?;

    let publisher = Box::new(Publisher::new(context, channels, node.clone(), turn));
    let wake_publisher = channels.wakeup_after_passes();
    task::spawn("publisher", publisher, &wake_publisher)?;

    let watch = NodeWatch::new(node.clone(), wake_check, [wake_writer, wake_publisher]);
    task::spawn("node_watch", Box::new(watch), &Wakeup::default())
}

fn start_pod_tasks(
    context: &'static Context,
    channels: &'static Channels,
    kubernetes: &'static Kubernetes,
    turn: &'static HeartbeatTurn,
) -> Result<()> {
    let (events, running) = (Inbox::default(), Inbox::default());
    let checker = PodChecker {
        context,
        channels,
        events: events.clone(),
    };
    task::spawn("pod_checker", Box::new(checker), events.wakeup())?;

    let marks = PodMarks::new(context, running.clone());
    task::spawn("pod_marks", Box::new(marks), running.wakeup())?;

    let view: &SharedView = Box::leak(Box::default());
    let tracker = PodTracker::new(context, channels, kubernetes, view, events, running);
    let wake_tracker = Wakeup::default();
    task::spawn("pod_tracker", Box::new(tracker), &wake_tracker)?;

    let watch = PodWatch::new(kubernetes, context.node(), view, wake_tracker);
    task::spawn("pod_watch", Box::new(watch), &Wakeup::default())?;

    let progress = PodProgress::new(context, kubernetes, turn);
    task::spawn("pod_progress", Box::new(progress), &turn.wakeup)
}

fn start_metrics(context: &'static Context, node: &NodeHandle) -> Result<()> {
    let address = &context.config.metrics.listen;
    let Some(port) = gpuvet_exporter::listen(address, "metrics.listen")? else {
        return Ok(());
    };
    let readings: &Readings = Box::leak(Box::default());
    let of_node = Box::new(NodeReader::new(context, node.clone(), readings));
    task::spawn("node_reader", of_node, &Wakeup::default())?;

    let of_cluster = Box::new(ClusterReader::new(context, node.clone(), readings));
    task::spawn("cluster_reader", of_cluster, &Wakeup::default())?;
    gpuvet_exporter::serve(port, readings)
}
