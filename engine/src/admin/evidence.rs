//! What only this node knows of its state.

use anyhow::Result;
use gpuvet_model::health::explain::explain;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::{drain, kubernetes_words};
use gpuvet_model::messages::admin::{NodeDecision, NodeEvidence};
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_scheduler::Freshness;

use crate::pass::{Scope, inspect_with, job_decisions};
use crate::{Context, state};

/// Reads and judges the node afresh, and stores nothing. It does not ask the scheduler, because
/// every node may be doing this at once.
pub fn gather(context: &Context) -> Result<NodeEvidence> {
    let health = inspect_with(context, Scope::Node, Freshness::Cached)?.health;
    Ok(evidence_in(context, &health))
}

/// What the last check found.
pub fn stored(context: &Context) -> NodeEvidence {
    NodeEvidence {
        is_from_last_check: true,
        ..evidence_in(context, &state::load(context).health)
    }
}

fn evidence_in(context: &Context, health: &NodeHealth) -> NodeEvidence {
    NodeEvidence {
        job_decisions: job_decisions(context),
        ..of_node(context, health)
    }
}

/// The evidence in `health`, which has no decisions about jobs.
pub fn of_node(context: &Context, health: &NodeHealth) -> NodeEvidence {
    let mut findings = explain(health, &context.config);
    if context.installation.scheduler == SchedulerKind::Kubernetes {
        findings.iter_mut().for_each(kubernetes_words::reword);
    }
    let decisions = health.drain.decisions().iter().cloned();
    NodeEvidence {
        is_from_last_check: false,
        owes_test: drain::owes_test(health, &context.config),
        pause: health.pause().cloned(),
        findings,
        silences: health.silences.clone(),
        decisions: decisions
            .map(|(at, what)| NodeDecision { at, what })
            .collect(),
        caps: health.caps().into(),
        job_decisions: Vec::new(),
    }
}
