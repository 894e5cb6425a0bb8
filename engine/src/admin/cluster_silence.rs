//! Lists, adds and removes the silences of many nodes from one host.
//!
//! A change goes into the scheduler's copies first, and then to the nodes. So a node that misses
//! the message finds the change at its next health check.

use std::env;

use anyhow::{Result, bail};
use gpuvet_model::health::budget::Peer;
use gpuvet_model::health::cluster_silences::{self, ClusterSilence};
use gpuvet_model::health::new_silence::NewSilence;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::health::silence::CLUSTER_IDS;
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::messages::reach::Reach;
use gpuvet_model::types::text::one_line;

use super::report::is_beside_agent;
use super::{Cluster, silence};
use crate::Context;

/// What a command has done to the silences of some nodes.
#[derive(Debug)]
pub struct SilenceChange {
    /// What it has added or removed.
    pub changed: Vec<ClusterSilence>,
    /// All that the scheduler has in force afterwards.
    pub in_force: Vec<ClusterSilence>,
    /// Which nodes have heard.
    pub reach: Reach,
    /// Why the scheduler does not hold the change for the nodes that have not.
    pub not_in_scheduler: Option<String>,
}

/// Whether this host has silences of its own. A head node, a login node and a host that is a node
/// only so that it can be the hub have none.
pub fn is_compute_node(context: &Context) -> bool {
    if context.scheduler().reports().is_some() {
        return is_beside_agent(context);
    }
    if context.has_gpus() {
        return true;
    }
    let is_hub = context.is_hub();
    let Ok(cluster) = Cluster::read(context) else {
        return !is_hub && seems_a_node(context);
    };
    let is_this = |node: &Peer| node.name == context.node() && (node.has_gpus || !is_hub);
    cluster.nodes().iter().any(is_this)
}

/// What a host can tell without the scheduler. A head node must not then say that nothing is
/// silenced, and a node must not lose the use of its own silences.
fn seems_a_node(context: &Context) -> bool {
    context.installation.slurm_conf.is_none()
        || env::var_os("SLURMD_NODENAME").is_some()
        || silence::is_checked_in_this_boot(context)
}

/// The silences on the nodes of the list, or else on all. Any user may ask.
pub fn list(context: &Context, list: Option<&str>) -> Result<Vec<ClusterSilence>> {
    let cluster = Cluster::read(context)?;
    let nodes = chosen(&cluster, &cluster.select(list)?);
    Ok(cluster_silences::in_force(&nodes, context.now().wall))
}

/// Gives one silence to the nodes of the list, or else to all. If it fails, it has changed nothing.
pub fn add(context: &Context, list: Option<&str>, new: NewSilence) -> Result<SilenceChange> {
    let now = context.now().wall;
    let mut silence = new.resolve_for_cluster(now)?;
    let mut cluster = Cluster::open(context)?;
    let nodes = cluster.select(list)?;
    cluster.ensure_may_change(&nodes)?;
    silence.author = cluster.user()?.as_deref().map(one_line).or(silence.author);
    cluster_silences::ensure_room(&chosen(&cluster, &nodes), now)?;
    silence.id = cluster_silences::free_id(cluster.nodes(), fastrand::u32(CLUSTER_IDS));
    silence.make_for(&nodes);

    let write = |_: &str, copy: &mut SchedulerCopy| copy.add_silence(&silence, now);
    let written = cluster.update_copies(&nodes, write);
    // Some copies may have it even so, and then all nodes had better.
    let outcomes = cluster.ask(&nodes, &AdminRequest::TakeSilence(silence.clone()));
    let written = written.or_else(|_| cluster.update_copies(&nodes, write));

    // Only the nodes know their GPUs' names, so this mistake shows late.
    let is_refusal = |outcome: &Outcome| matches!(outcome, Outcome::Refused(_));
    if silence.gpu_name.is_some() && outcomes.values().all(is_refusal) {
        remove(context, list, silence.id)?;
        bail!("{}", Reach::of(&outcomes).causes());
    }

    Ok(SilenceChange {
        changed: vec![ClusterSilence { silence, nodes }],
        in_force: cluster_silences::in_force(cluster.nodes(), now),
        reach: Reach::of(&outcomes),
        not_in_scheduler: written.err().map(|error| format!("{error:#}")),
    })
}

/// Ends a silence on the nodes of the list, or else on all that have it. If it fails, it has
/// changed nothing.
pub fn remove(context: &Context, list: Option<&str>, id: u32) -> Result<SilenceChange> {
    let now = context.now().wall;
    let mut cluster = Cluster::open(context)?;
    let among = chosen(&cluster, &cluster.select(list)?);
    let changed = cluster_silences::to_remove(&among, id, list, now)?;
    let ends = cluster_silences::ends_by_node(&among, &changed);
    let nodes: Vec<String> = ends.keys().cloned().collect();
    cluster.ensure_may_change(&nodes)?;
    let ended = changed.iter().map(|it| it.silence.ended()).collect();

    // If this fails, the next write makes up for it or says why not.
    let _ = cluster.update_copies(&nodes, |name, copy| copy.end_silence(ends[name], now));
    let mut outcomes = cluster.ask(&nodes, &AdminRequest::EndSilences(ended));
    // Only a node that has stored the end needs no record of it. Any other would take the copy for
    // one that has lost the silence, and put it back.
    let has_stored_it = Outcome::Answered(AdminAnswer::SilencesEnded { is_on_disk: true });
    let written = cluster.update_copies(&nodes, |name, copy| {
        copy.end_silence(ends[name], now);
        if outcomes.get(name) == Some(&has_stored_it) {
            copy.ended_silences.retain(|other| *other != ends[name]);
        }
    });

    outcomes.retain(|name, _| changed.iter().any(|it| it.nodes.contains(name)));
    Ok(SilenceChange {
        changed,
        in_force: cluster_silences::in_force(cluster.nodes(), now),
        reach: Reach::of(&outcomes),
        not_in_scheduler: written.err().map(|error| format!("{error:#}")),
    })
}

/// The nodes that have these names, which are sorted.
fn chosen(cluster: &Cluster, names: &[String]) -> Vec<Peer> {
    let is_chosen = |node: &&Peer| names.binary_search(&node.name).is_ok();
    cluster.nodes().iter().filter(is_chosen).cloned().collect()
}
