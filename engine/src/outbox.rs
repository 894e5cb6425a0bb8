//! What a node has for the hub. It is queued on disk, and sent in order until the hub says that it
//! has stored it.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_model::goodput::Record;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::messages::{HistoryEvent, HistoryKind, HubMessage};
use gpuvet_model::types::id::{GpuUuid, JobId};
use gpuvet_node::store::PostId;
use gpuvet_scheduler::Connection;
use serde::{Deserialize, Serialize};
use tracing::error;

use crate::Context;

/// The hub's socket, in the runtime directory of its host.
pub const HUB_SOCKET: &str = "hub.sock";
const SEND_TIMEOUT: Duration = Duration::from_secs(15);

/// What arrives on the hub's socket. `P` is a [`HubMessage`], or its JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHub<P> {
    /// From `gpuvet doctor`, to see that the hub listens.
    Ping,
    /// A node's account of a job, for the hub's merger.
    Record(Box<Record>),
    /// A node's oldest messages.
    Posts {
        /// The sender.
        node: String,
        /// Oldest first, each with the name by which the hub knows a repeat.
        posts: Vec<(PostId, P)>,
    },
}

/// The hub's word that it has stored a node's messages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// Whose messages they are.
    pub node: String,
    /// The newest of them.
    pub through: PostId,
    /// The GPUs of this node that the hub knows as bad, and why.
    pub known_bad: Vec<(GpuUuid, String)>,
}

/// Sends one message to the hub on node `hub`, without queueing it.
pub fn send(
    context: &Context,
    scheduler: &mut dyn Connection,
    hub: &str,
    message: &ToHub<impl Serialize>,
) -> Result<()> {
    let json = serde_json::to_string(message)?;
    scheduler
        .transport()?
        .send(
            hub,
            &context.runtime(HUB_SOCKET),
            json,
            Instant::now() + SEND_TIMEOUT,
        )
        .context("the hub cannot be reached")
}

/// Queues events, if there is a hub.
pub fn post(context: &Context, events: impl IntoIterator<Item = HistoryEvent>) {
    let messages: Vec<HubMessage> = events.into_iter().map(HubMessage::Event).collect();
    if context.config.hub.node.is_none() || messages.is_empty() {
        return;
    }
    if let Err(error) = queue(context, &messages) {
        error!("the hub may not hear of this: {error}");
    }
}

/// Queues the faults that have opened and closed between two states.
pub(crate) fn post_changes(context: &Context, before: &NodeHealth, after: &NodeHealth) {
    // A prolog on a node with no hub need not compare them.
    if context.config.hub.node.is_some() {
        post(
            context,
            HistoryEvent::between(before, after, context.now().wall),
        );
    }
}

/// Queues any change in what the node would be drained for, were it not in observe mode.
pub(crate) fn post_would_drain(context: &Context, health: &mut NodeHealth) {
    if context.config.hub.node.is_some()
        && let Some(change) = health.update_would_drain(health.mode(&context.config))
    {
        post(
            context,
            [HistoryEvent::of_would_do(change, context.now().wall)],
        );
    }
}

/// Queues that a job has started only because the node is in observe mode.
pub(crate) fn post_would_refuse(context: &Context, job: JobId) {
    let what = HistoryKind::WouldRefuse { job };
    let text = format!("would refuse job {job}");
    post(
        context,
        [HistoryEvent::new(context.now().wall, None, what, text)],
    );
}

pub(crate) fn queue(context: &Context, messages: &[HubMessage]) -> Result<()> {
    let is_status = matches!(messages, [HubMessage::Status(_)]);
    let json = messages
        .iter()
        .map(serde_json::to_string)
        .collect::<Result<Vec<_>, _>>()?;
    let dropped = context.store(|store| store.add_posts(&context.boot, &json, is_status))?;
    ensure!(
        dropped == 0,
        "the hub has been away for so long that {dropped} old posts were dropped"
    );
    Ok(())
}
