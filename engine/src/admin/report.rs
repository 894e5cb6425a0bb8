//! This node's report, for a scheduler that carries no questions to it.

use std::env;

use gpuvet_model::messages::report::NodeReport;

use super::evidence;
use crate::watcher_client::message::LOCK;
use crate::{Context, state};

/// Whether this host is a node whose agent has started, and not an admin's own machine. That may
/// have a node's name, and other programs set the variable too.
pub fn is_beside_agent(context: &Context) -> bool {
    let variable = context.installation.scheduler.node_variable();
    env::var_os(variable).is_some() && has_had_agent(context)
}

/// Whether an agent has started on this host since its boot.
pub fn has_had_agent(context: &Context) -> bool {
    context.runtime(LOCK).exists()
}

/// What the last check has found. `None` before the first of this boot, since a node that has not
/// been read must not pass for healthy.
pub fn report(context: &Context) -> Option<NodeReport> {
    let health = state::load(context).health;
    health.cursor(&context.boot)?;
    if health.last_probe(&context.boot).is_none() && health.findings().is_empty() {
        return None;
    }
    let evidence = evidence::of_node(context, &health);
    let mut report = NodeReport::new(&health, evidence, &context.config, &context.now());
    if report.findings.iter().any(|it| it.severity.drains()) {
        // A repair must not begin beside jobs that cannot be ruled out.
        report.waits_for_jobs = has_jobs(context).unwrap_or(true);
    }
    Some(report)
}

fn has_jobs(context: &Context) -> anyhow::Result<bool> {
    let jobs = context.store(|store| store.jobs())?;
    Ok(jobs.iter().any(|(_, job)| job.is_running(&context.boot)))
}
