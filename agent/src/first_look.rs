//! What the agent does before its first check.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use gpuvet_engine::{Context, state};
use gpuvet_kube::nodes::{self, NodeChange};
use gpuvet_kube::objects::node::{FAULT, Node};
use gpuvet_kube::{NodeHandle, sample_of_nodes};
use gpuvet_model::health::budget::BudgetUsage;
use gpuvet_model::health::late_joiner;
use gpuvet_model::health::scheduler_copy::{FieldUpdate, SchedulerCopy};
use tracing::error;

/// An API server that is away must not keep the checks from starting.
const PATIENCE: Duration = Duration::from_secs(5);

/// Fails for what no waiting would mend: no credentials, or a node that the cluster does not have.
pub fn take(context: &Context, handle: &NodeHandle) -> Result<()> {
    let server = handle.api().server();
    let server = server.context("cannot reach Kubernetes")?;
    let deadline = Instant::now() + PATIENCE;
    match handle.read(deadline) {
        Ok(node) if node.condition(FAULT).is_none() => {
            if let Err(error) = join_pause_of_all(context, handle, &node, deadline) {
                error!("cannot tell whether all nodes are paused: {error:#}");
            }
        }
        Ok(_) => {}
        Err(error) if error.is_not_found() => {
            bail!("{server} has no node {}; check NODE_NAME", context.node())
        }
        Err(error) => error!("{error}; the checks begin all the same"),
    }
    Ok(())
}

/// A node that is new to the cluster takes a pause of all nodes from the others.
fn join_pause_of_all(
    context: &Context,
    handle: &NodeHandle,
    node: &Arc<Node>,
    deadline: Instant,
) -> Result<()> {
    let others = BudgetUsage::around(context.node(), sample_of_nodes(handle.api(), deadline)?);
    let (health, own) = (state::load(context).health, nodes::state(node));
    let Some(order) = late_joiner::missed_pause(&health, &own, &others, context.now().wall) else {
        return Ok(());
    };
    let update = SchedulerCopy::update(&own, |copy| copy.order = Some(order.clone()));
    let change = match &update {
        Some(FieldUpdate::Extra(text)) => NodeChange::Extra(text),
        Some(FieldUpdate::Comment(text)) => NodeChange::Comment(text),
        None => return Ok(()),
    };
    handle.change(change, node, deadline)?;
    Ok(())
}
