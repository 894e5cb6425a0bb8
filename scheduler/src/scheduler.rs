//! The scheduler as a program holds it for its whole life.

use std::path::PathBuf;
use std::time::Duration;

use gpuvet_model::config::Config;
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::expected_gpus::{ExpectedGpus, LearntGpus, MigOrder};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::scheduler_kind::SchedulerKind;

use crate::Connection;

/// A scheduler, which all of a program's threads share.
pub trait Scheduler: Send + Sync {
    /// Makes a connection for one thread. Nothing is opened before its first call.
    fn connect(&self) -> Box<dyn Connection>;

    /// Reads what the scheduler's configuration says of this node.
    fn node_config(&self, freshness: Freshness) -> NodeConfig;

    /// Where it puts MIG instances in its list of a node's GPUs. `None` if that cannot be told.
    fn mig_order(&self) -> Option<MigOrder> {
        None
    }

    /// How long it lets a prolog work. `None` if it sets no limit.
    fn prolog_time(&self) -> Option<Duration> {
        None
    }

    /// Whether nodes can send one another messages, as a hub and grouped notices need.
    fn carries_messages(&self) -> bool {
        true
    }

    /// Whether it runs some jobs again by itself when they fail.
    fn requeues_failed_jobs(&self) -> bool {
        false
    }

    /// What people call one of this node's jobs, such as `job 7` or `pod ml/train-0`.
    fn job_name(&self, job: JobId) -> String {
        format!("job {job}")
    }

    /// A notice for the site's hook, in JSON, with its `job` as people know that.
    fn name_job_in(&self, notice: String) -> String {
        notice
    }

    /// A decision about this node's drain, in the words that its admins use.
    fn reword_decision(&self, decision: String) -> String {
        decision
    }

    /// The job of a process that is no task of a job step.
    fn job_of_process(&self, _pid: u32) -> Option<JobId> {
        None
    }

    /// Whether a job's processes can outlive it. A container's cannot.
    fn jobs_leave_processes(&self) -> bool {
        true
    }

    /// Whether it may have given any GPU here to a job that the node has not stored.
    fn has_unknown_jobs(&self) -> bool {
        false
    }
}

/// A scheduler that can be found from the machine that a program runs on.
pub trait Discover: Scheduler + 'static {
    /// Which one it is.
    const KIND: SchedulerKind;

    /// Finds out which of the scheduler's nodes this machine is.
    fn local_node(config: &Config) -> LocalNode;

    /// The scheduler of this installation.
    fn new(installation: &Installation, config: &Config) -> Self;
}

/// This machine, as the scheduler knows it.
#[derive(Debug)]
pub struct LocalNode {
    /// The node's name, which need not be the host's.
    pub name: String,
    /// The scheduler's main config file, if this machine has one.
    pub scheduler_config: Option<PathBuf>,
}

/// Whether an earlier answer will do, where only a daemon has the present one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Freshness {
    /// A job is waiting, so the daemon is asked only if it has never answered.
    Cached,
    /// The daemon is asked.
    Current,
}

/// What the scheduler's configuration says of one node.
#[derive(Debug, Clone)]
pub struct NodeConfig {
    /// The GPUs that it hands out here, or why the configuration cannot be read. `None` on a
    /// machine that has no such configuration.
    pub expected_gpus: Result<Option<ExpectedGpus>, String>,
    /// What stands in for them, if it has no configuration that could promise any.
    pub learnt_gpus: Option<LearntGpus>,
    /// The names of the site's own checks that it has handed over to gpuvet.
    pub site_checks: Vec<String>,
    /// How often it runs the health check, if it does.
    pub health_check_interval: Option<Duration>,
    /// Its power saving lifts the drain of a node that it powers down.
    pub undrains_on_power_down: bool,
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            expected_gpus: Ok(None),
            learnt_gpus: None,
            site_checks: Vec::new(),
            health_check_interval: None,
            undrains_on_power_down: false,
        }
    }
}
