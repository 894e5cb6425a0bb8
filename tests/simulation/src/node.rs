//! One node: its hardware, its gpuvet, and what the scheduler and the admins are doing with it.

use std::collections::VecDeque;
use std::time::Duration;

use gpuvet_model::types::id::JobId;

use crate::agent::Agent;
use crate::invariants::Obligations;
use crate::machine::SharedMachine;

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub machine: SharedMachine,
    /// `None` until the node first has trouble, and under any other protection.
    pub agent: Option<Agent>,
    pub is_diskless: bool,
    pub obligations: Obligations,
    /// Its latest steps, for the trace.
    pub steps: VecDeque<String>,
    pub lines_traced: u64,

    /// Only a node with trouble is simulated. Any other runs jobs, and passes every check.
    pub is_active: bool,
    /// How many faults it has had.
    pub faults: u32,
    pub has_wrong_config: bool,
    /// The reason under which an admin keeps it out.
    pub hold: Option<String>,
    /// The last command for it was `gpuvet pause`.
    pub is_paused: bool,
    pub awaits_admin: bool,
    /// Since when it has been sound, empty, and drained by its protection.
    pub idle_since: Option<Duration>,

    pub job: Option<Job>,
    pub awaits_dispatch: bool,
    /// The next jobs are one user's, and fail at once.
    pub broken_jobs: u32,

    pub boot: u32,
    pub reboot: Option<Reboot>,
    pub is_off: bool,

    /// Numbers its checks, so that a newer one replaces the one that was due.
    pub round: u64,
    /// How many checks in a row have changed nothing.
    pub quiet_checks: u32,
    pub is_testing: bool,

    /// On Kubernetes, the node runs and its agent does not.
    pub agent_is_down: bool,
    pub awaits_watch: bool,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub user: u32,
    pub gpus: Vec<usize>,
    pub started: Duration,
    pub has_failed: bool,
    /// The node's fault has cost it its work.
    pub is_lost: bool,
    /// On Kubernetes, the agent knows of it.
    pub is_found: bool,
}

/// A reboot that has been asked for, until the node has registered again.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reboot {
    pub resumes: bool,
    /// It outlasts `ResumeTimeout`.
    pub is_slow: bool,
    pub replaces_gpu: bool,
    pub has_begun: bool,
}
