//! Gathers what `gpuvet doctor` judges on Kubernetes.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::watcher_client::message::LOCK;
use gpuvet_engine::{Context, admin, job_socket};
use gpuvet_kube::Kubernetes;
use gpuvet_kube::installed::{self, Subject};
use gpuvet_kube::kubelet::Kubelet;
use gpuvet_model::config::Permit;
use gpuvet_model::install::doctor::Report;
use gpuvet_model::install::doctor::kubernetes::{
    AgentFacts, ClusterFacts, DaemonSet, Duties, Right,
};
use gpuvet_model::messages::report::ReportedNode;
use gpuvet_os::lock;
use gpuvet_scheduler::{Discover, Reports};

use super::node::LocalNode;

const API_TIMEOUT: Duration = Duration::from_secs(8);

/// Checks this node if its agent is here, and otherwise the cluster.
pub fn examine(context: &Context, reports: &dyn Reports) -> Result<Report> {
    let kubernetes = Kubernetes::new(&context.installation, &context.config);
    match admin::is_beside_agent(context) {
        true => examine_agent(context, &kubernetes),
        false => examine_cluster(context, &kubernetes, reports),
    }
}

fn examine_agent(context: &Context, kubernetes: &Kubernetes) -> Result<Report> {
    let config = &context.config;
    let mut local = LocalNode::read(context)?;
    let deadline = Instant::now() + API_TIMEOUT;
    let node = context.scheduler().node(context.node(), deadline);
    local.anticipate(context, node.as_ref().ok());

    let needed = Right::needed(Duties {
        evicts: config.policy.actions.contains(&Permit::Evict),
        serves_metrics: !config.metrics.listen.is_empty(),
    });
    // Without credentials, the next call fails too, and says why.
    let namespace = kubernetes.api().namespace().unwrap_or_default();
    let subject = Subject::Caller(&namespace);
    let missing_rights = installed::missing_rights(kubernetes.api(), subject, &needed);
    let is_running = matches!(lock::try_lock(&context.runtime(LOCK)), Ok(None));
    let facts = AgentFacts {
        config,
        node: local.facts(context),
        api_server: node.map(drop).map_err(|error| error.to_string()),
        missing_rights: missing_rights.map_err(|error| error.to_string()),
        kubelet: Kubelet::at(&config.paths.kubelet).listens(),
        agent_answers: is_running && !job_socket::is_stuck(context),
    };
    Ok(facts.diagnose())
}

fn examine_cluster(
    context: &Context,
    kubernetes: &Kubernetes,
    reports: &dyn Reports,
) -> Result<Report> {
    let mut nodes = reports.reported_nodes(None)?;
    nodes.retain(ReportedNode::is_guarded);
    let api = kubernetes.api();
    let daemon_sets = installed::daemon_sets(api).map_err(|error| error.to_string());
    let facts = ClusterFacts {
        nodes: &nodes,
        missing_rights: missing_rights(kubernetes, &daemon_sets, &nodes),
        daemon_sets,
        has_policy: installed::has_policy(api).map_err(|error| error.to_string()),
        version: env!("CARGO_PKG_VERSION"),
        now: context.now().wall,
    };
    Ok(facts.diagnose())
}

/// Those of the first DaemonSet whose service account lacks any.
fn missing_rights(
    kubernetes: &Kubernetes,
    daemon_sets: &Result<Vec<DaemonSet>, String>,
    nodes: &[ReportedNode],
) -> Result<Vec<Right>, String> {
    let daemon_sets = daemon_sets.as_deref().unwrap_or_default();
    if daemon_sets.is_empty() {
        return Err("only the DaemonSet says which service account the agents have".into());
    }
    for daemon_set in daemon_sets {
        let mut reports = nodes.iter().flat_map(|node| &node.report);
        let evicts = reports.any(|report| {
            let pod = report.pod.as_ref();
            report.evicts && pod.is_none_or(|pod| daemon_set.has(pod))
        });
        let subject = Subject::PodsOf(daemon_set);
        let needed = Right::needed(Duties {
            evicts,
            serves_metrics: daemon_set.serves_metrics,
        });
        let missing = installed::missing_rights(kubernetes.api(), subject, &needed);
        let missing = missing.map_err(|error| error.to_string())?;
        if !missing.is_empty() {
            return Ok(missing);
        }
    }
    Ok(Vec::new())
}
