//! Queues an event for the site's hook program and the hub.

use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::messages::{HistoryEvent, Notice, NotifyEvent};
use tracing::error;

use crate::{Context, outbox};

/// Queues the event, with `text` as its one line for people. The hub hears of no drill.
pub fn post(context: &Context, event: NotifyEvent, is_drill: bool, text: &str) {
    post_about(context, context.node(), event, is_drill, text);
}

/// As [`post`], for an event that is about the nodes of `hostlist`.
pub fn post_about(
    context: &Context,
    hostlist: &str,
    event: NotifyEvent,
    is_drill: bool,
    text: &str,
) {
    let now = context.now().wall;
    if !is_drill {
        outbox::post(context, HistoryEvent::of_event(&event, text, now));
    }
    if context.config.notify.command.is_empty() {
        return;
    }
    let notice = Notice {
        event,
        drill: is_drill,
        node: context.node(),
        hostlist,
        at: now.to_string(),
        text,
    };
    let json = || serde_json::to_string(&notice).map(|json| context.name_job_in(json));
    if let Err(error) = context.store(|store| store.add_notice(&json()?)) {
        error!("notify.command will not hear of this: {error}");
    }
}

/// Queues the event for a drain that a pass has newly withheld, if it has.
pub(crate) fn post_if_withheld(context: &Context, before: &NodeHealth, after: &NodeHealth) {
    let mode = context.config.mode;
    if let Some((event, text)) = NotifyEvent::withheld(before, after, mode, context.node()) {
        post(context, event, false, &text);
    }
}
