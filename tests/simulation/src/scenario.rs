//! What is simulated.

use std::time::Duration;

use gpuvet_model::types::scheduler_kind::SchedulerKind;

/// The size of a run, and how often things go wrong in it. Each span is a mean.
#[derive(Debug, Clone)]
pub struct Scenario {
    /// Whose rules the cluster has.
    pub scheduler: SchedulerKind,
    /// The same seed gives the same run.
    pub seed: u64,
    /// Each has four GPUs. Every fourth is diskless.
    pub nodes: usize,
    /// For how long troubles come. Then the cluster gets time to settle.
    pub length: Duration,
    /// Between two troubles on any one node.
    pub between_troubles: Duration,
    /// Between two causes that strike many nodes at once.
    pub between_storms: Duration,
    /// Between two pauses of any one node. `None` if admins make none.
    pub between_pauses: Option<Duration>,
    /// How long a job runs if nothing stops it.
    pub job_length: Duration,
    /// Until an admin sees to a drained node.
    pub admin_delay: Duration,
    /// One step of gpuvet's in so many has a call fail, or crashes.
    pub steps_per_mishap: u32,
}

impl Scenario {
    /// A site with a realistic rate of faults.
    pub fn site(scheduler: SchedulerKind, seed: u64, nodes: usize, days: u64) -> Self {
        Self {
            scheduler,
            seed,
            nodes,
            length: Duration::from_hours(24 * days),
            between_troubles: Duration::from_hours(24 * 60),
            between_storms: Duration::from_hours(24 * 60),
            between_pauses: None,
            job_length: Duration::from_hours(6),
            admin_delay: Duration::from_hours(2),
            steps_per_mishap: 100,
        }
    }

    /// A few nodes on a very bad day, so that troubles meet one another.
    pub fn bad_day(scheduler: SchedulerKind, seed: u64) -> Self {
        Self {
            scheduler,
            seed,
            nodes: 6,
            length: Duration::from_hours(4),
            between_troubles: Duration::from_hours(1),
            between_storms: Duration::from_hours(3),
            between_pauses: Some(Duration::from_hours(2)),
            job_length: Duration::from_mins(40),
            admin_delay: Duration::from_mins(15),
            steps_per_mishap: 15,
        }
    }
}

/// What guards the nodes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protection {
    /// gpuvet, with its default settings.
    Gpuvet,
    /// A check every five minutes that sees the same symptoms. It drains a node while one shows,
    /// and has no budget and no load test.
    Poll,
    /// Only users' complaints.
    None,
}
