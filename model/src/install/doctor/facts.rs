//! What `gpuvet doctor` finds out about an installation, before it judges that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Problem;
use crate::checks::Finding;
use crate::health::pause::Pause;
use crate::install::SiteFiles;
use crate::readings::expected_gpus::ExpectedGpus;
use crate::readings::scheduler::SchedulerNode;
use crate::types::id::GpuIdentity;
use crate::types::time::UnixTime;

/// What was found out about the installation. An `Err` says why something could not be had.
pub struct Facts<'a> {
    /// The site's config files.
    pub files: SiteFiles<'a>,
    /// The node itself.
    pub local: NodeFacts<'a>,
    /// Whether the Slurm helper starts, with the library that is here.
    pub helper: Result<(), String>,
    /// Whether `scontrol` runs.
    pub commands: Result<(), String>,
    /// The node, as slurmctld has it.
    pub node: Result<SchedulerNode, String>,
    /// The settings that slurmctld is running with. Empty if it could not be asked.
    pub running: BTreeMap<String, String>,
    /// How many of the cluster's nodes are up.
    pub nodes: usize,
    /// The names of all its nodes. Asked for only if an override has a list of nodes.
    pub node_names: Option<BTreeSet<String>>,
    /// Whether slurmdbd answers. `None` on a node that leaves its comments to a hub.
    pub slurmdbd: Option<Result<(), String>>,
    /// slurmdbd's `PurgeTXNAfter`, if it could be asked.
    pub purge_txn_after: Option<String>,
    /// Whether the hub takes a message. `None` if there is none, or this user may not write to it.
    pub hub: Option<Result<(), String>>,
    /// Which hooks Slurm has really run.
    pub runs: Result<HookRuns, String>,
    /// Whether a message reaches another node.
    pub delivery: Delivery,
    /// Whether gpuvet is in the directory that steps have for their root, if there is one.
    pub jail: Option<Result<(), String>>,
    /// Whether all of gpuvet's programs are installed.
    pub programs: Result<(), String>,
    /// Whether a watcher runs that does not answer.
    pub watcher_is_stuck: bool,
    /// The GPUs that Slurm's files give this node. `None` if they do not say.
    pub expected_gpus: Result<Option<ExpectedGpus>, String>,
    /// The GPUs that answer.
    pub gpus: &'a [&'a GpuIdentity],
}

/// What was found out about the node itself, which is the same under any scheduler.
pub struct NodeFacts<'a> {
    /// This node's name in the scheduler.
    pub name: &'a str,
    /// What is wrong with gpuvet.toml, and what stands in for it.
    pub config_mistake: Option<String>,
    /// The node's pause.
    pub pause: Option<Pause>,
    /// Whether the kernel's log can be read.
    pub kernel_log: Result<(), String>,
    /// Whether the state directory can be used.
    pub state: Result<(), Problem>,
    /// Whether the evidence of a drain would be kept in memory, or why none can be kept.
    pub evidence_is_in_memory: Result<bool, String>,
    /// What a check of the node finds now.
    pub findings: Vec<Finding>,
    /// Whether the programs of the site checks and of the site's hook can be run.
    pub site_checks: Result<(), String>,
    /// Whether a load test could run. `None` on a node where no GPU answers.
    pub load_test: Option<Result<(), String>>,
    /// The indices of those that say that persistence mode is off.
    pub without_persistence: Vec<u32>,
    /// How long the driver took to answer. `None` if it gave no readings.
    pub driver_took: Option<Duration>,
}

/// When each hook last ran on this node, and the jobs for which it should have.
#[derive(Debug, Default)]
pub struct HookRuns {
    /// When this was looked up.
    pub now: UnixTime,
    /// When the health check last ran. `None` if it has not.
    pub health_check: Option<UnixTime>,
    /// The same of the prolog.
    pub prolog: Option<UnixTime>,
    /// The same of the epilog.
    pub epilog: Option<UnixTime>,
    /// Whether slurmd has the plugin in its memory. `None` if that cannot be seen.
    pub slurmd_has_plugin: Option<bool>,
    /// The jobs on this node that slurmctld remembers.
    pub jobs: Vec<RecentJob>,
}

/// A job that has started on this node.
#[derive(Debug)]
pub struct RecentJob {
    /// Its id, as `squeue` shows it.
    pub id: String,
    /// When it started, by slurmctld's clock.
    pub started: UnixTime,
    /// Whether it is over, so that its epilog has run.
    pub finished: bool,
}

/// What came of a message to another node's watcher.
#[derive(Debug)]
pub enum Delivery {
    /// None was sent, for this reason.
    Untried(&'static str),
    /// It arrived.
    Delivered,
    /// It reached none of the nodes that were tried.
    Failed {
        /// Those nodes, for people.
        nodes: String,
        /// The last one's error.
        why: String,
    },
}
