//! Tells the site's hook program of a pause or its end, once for the whole command.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gpuvet_model::health::pause::PauseOrder;
use gpuvet_model::messages::admin::{AdminRequest, Outcome, Outcomes};
use gpuvet_model::messages::grouping::choose_collectors;
use gpuvet_model::messages::{Notice, NotifyEvent, PauseEnd};
use gpuvet_model::types::hostlist;

use super::Cluster;
use crate::Context;
use crate::notify::hook;

/// What the nodes get together, and then this host's hook, if the command has used up its time.
const LEAST_TIME: Duration = Duration::from_secs(1);

/// Announces that the nodes of `outcomes` have this order, from a command that `began` then.
///
/// This host may have no watcher, and this user may not be root. So a node gets the event to
/// queue. If none takes it, this host runs its own hook, if it has one.
pub fn announce(
    context: &Context,
    cluster: &mut Cluster,
    order: &PauseOrder,
    outcomes: &Outcomes,
    began: Instant,
) -> Result<()> {
    let hostlist = hostlist::compress(outcomes.keys());
    let (event, text) = NotifyEvent::pause(&hostlist, order);
    let json = serde_json::to_string(&Notice {
        event,
        node: context.node(),
        hostlist: &hostlist,
        at: context.now().wall.to_string(),
        drill: false,
        text: &text,
    })?;
    let request = AdminRequest::Notify {
        json: json.clone(),
        pause_end: PauseEnd::of(order, &hostlist),
    };

    if let Some(reports) = cluster.reports()
        && let Some(node) = node_with_hook(context, cluster, outcomes)
    {
        return Ok(reports.leave_notice(node, order.id, &request)?);
    }

    let allowed = context.config.probe.timeout.mul_f64(0.9);
    let time_left = || allowed.saturating_sub(began.elapsed()).max(LEAST_TIME);
    let deadline = Instant::now() + time_left();
    let mut trouble = None;
    for node in nodes_to_try(context, cluster, outcomes) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        for (node, outcome) in cluster.ask_within(&[node], &request, timeout) {
            match outcome {
                Outcome::Answered(_) | Outcome::Delivered => return Ok(()),
                // A message to a node with no hook fails at once, which is no error.
                Outcome::Silent(_) if Instant::now() < deadline => {}
                Outcome::Silent(why) | Outcome::Refused(why) => {
                    trouble = Some(format!("{node}: {why}"));
                }
            }
        }
        if Instant::now() >= deadline {
            break;
        }
    }

    if !context.config.notify.command.is_empty() {
        return hook::run_within(context, &json, time_left());
    }
    match trouble {
        Some(why) => bail!("{why}"),
        None => Ok(()),
    }
}

/// A node whose report says that it has a hook, if possible one that has just taken the order.
fn node_with_hook<'a>(
    context: &Context,
    cluster: &'a Cluster,
    outcomes: &'a Outcomes,
) -> Option<&'a String> {
    let now = context.now().wall;
    let has_hook = |name: &&String| {
        let report = cluster.reported(name).map(|node| node.present_report(now));
        matches!(report, Some(Ok(report)) if report.has_hook)
    };
    let has_answered = |name: &&String| matches!(outcomes.get(*name), Some(Outcome::Answered(_)));
    let all = cluster.nodes().iter().map(|node| &node.name);
    outcomes
        .keys()
        .filter(has_answered)
        .chain(all)
        .find(has_hook)
}

/// A GPU node is the surest to have a hook that works, and one that the command has just reached
/// will not keep it waiting.
fn nodes_to_try(context: &Context, cluster: &Cluster, outcomes: &Outcomes) -> Vec<String> {
    if cluster.reports().is_some() {
        return Vec::new();
    }
    let mut reached = Vec::new();
    let mut others = Vec::new();
    for node in cluster.nodes() {
        match outcomes.get(&node.name) {
            Some(Outcome::Answered(_) | Outcome::Delivered) => reached.push(node.clone()),
            None if node.state.responding => others.push(node.clone()),
            _ => {}
        }
    }

    let mut preferred = choose_collectors(&reached);
    preferred.extend(choose_collectors(&others));
    preferred.extend(context.config.hub.node.clone());
    preferred.push(context.node().into());

    let mut names = Vec::new();
    for name in preferred {
        let is_up = reached.iter().chain(&others).any(|node| node.name == name);
        if is_up && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}
