//! Starts the agent's threads.

use std::env;

use anyhow::{Context as _, Result, bail, ensure};
use gpuvet_engine::Context;
use gpuvet_kube::{Kubernetes, NodeHandle};
use gpuvet_os::task::{self, Wakeup};
use gpuvet_scheduler::Discover;
use gpuvet_watcher::channels::Channels;
use gpuvet_watcher::{Versions, Watcher};

use crate::tasks::condition_writer::ConditionWriter;
use crate::tasks::health_check::HealthCheck;
use crate::tasks::node_watch::NodeWatch;
use crate::tasks::publisher::Publisher;
use crate::{first_look, process};

/// Guards the node until the process is stopped.
pub fn run(context: Context) -> Result<()> {
    let variable = Kubernetes::KIND.node_variable();
    ensure!(
        env::var(variable).is_ok_and(|name| !name.is_empty()),
        "{variable} must name this node, as `kubectl get nodes` does"
    );
    process::prepare(&context.installation)?;

    let context: &Context = Box::leak(Box::new(context));
    let started_as = Versions::of(&context.installation);
    let kubernetes = Kubernetes::new(&context.installation, &context.config);
    let node = kubernetes.own_node();
    first_look::take(context, &node)?;

    HealthCheck::note_run(context);
    let watcher = Watcher::start(context, started_as)?;
    let watcher = watcher.context("another gpuvet watches this node")?;
    let channels = watcher.channels();
    process::stop_on_signal(channels)?;
    start_node_tasks(context, channels, &node)?;

    watcher.run()?;
    bail!("gpuvet or its runtime directory has been removed")
}

fn start_node_tasks(
    context: &'static Context,
    channels: &'static Channels,
    node: &NodeHandle,
) -> Result<()> {
    let writer = Box::new(ConditionWriter::new(context, node.clone()));
    let wake_writer = channels.wakeup_after_passes();
    task::spawn("condition", writer, &wake_writer)?;

    let check = Box::new(HealthCheck::new(context, channels, node.clone()));
    let wake_check = Wakeup::default();
    task::spawn("health_check", check, &wake_check)?;

    let publisher = Box::new(Publisher::new(context, channels, node.clone()));
    let wake_publisher = channels.wakeup_after_passes();
    task::spawn("publisher", publisher, &wake_publisher)?;

    let watch = NodeWatch::new(node.clone(), wake_check, [wake_writer, wake_publisher]);
    task::spawn("node_watch", Box::new(watch), &Wakeup::default())
}
