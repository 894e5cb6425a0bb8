//! Keeps a load test out of every job's way.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use gpuvet_engine::Context;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_model::load_test::{self, NodeSummary};
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;

use super::request::Purpose;
use crate::{process, slurm};

const READ_JOBS_EVERY: Duration = Duration::from_millis(200);
const ASK_SLURM_EVERY: Duration = Duration::from_secs(2);

/// Why a test has to end early.
pub enum Interruption {
    /// The job that has this name has come to the node.
    JobStarted(String),
    /// A pod may have any GPU, as one that only its init container asks for.
    UnknownJob,
    /// An admin has put the node back in service during its return test.
    NodeResumed,
    /// A job in the queue could use the node that an idle test holds.
    JobWaiting,
    /// An admin wants the driver left alone.
    Detached,
    /// A preflight has used up its time.
    OutOfTime,
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JobStarted(job) => write!(f, "{job} has started"),
            Self::UnknownJob => f.write_str("gpuvet can no longer tell which GPUs pods have"),
            Self::NodeResumed => f.write_str("the node has been resumed"),
            Self::Detached => f.write_str("an admin has detached gpuvet from the driver"),
            Self::OutOfTime => f.write_str("its time is up"),
            Self::JobWaiting => f.write_str("a job is waiting"),
        }
    }
}

/// The jobs that run on this node, but for the one that this process is in.
///
/// Empty if the store cannot be read. A user cannot read it, but is confined to their own GPUs.
pub fn other_jobs(context: &Context) -> Vec<Job> {
    let Ok(Some(store)) = context.read_only_store() else {
        return Vec::new();
    };
    let own_job = process::own_job();
    let stored = store.jobs().unwrap_or_default();
    stored
        .into_iter()
        .map(|(_, job)| job)
        .filter(|job| job.is_running(&context.boot))
        .filter(|job| Some(job.id) != own_job)
        .collect()
}

/// Watches for whatever a running test has to give way to.
pub struct Guard<'a> {
    context: &'a Context,
    purpose: Purpose<'a>,
    /// The jobs that ran before the test began, and whose GPUs it leaves alone.
    known_jobs: &'a [Job],
    /// This node's partitions and reservations, once they have been needed.
    node: Option<NodeSummary>,
}

impl<'a> Guard<'a> {
    /// A guard for a test that begins beside `known_jobs`.
    pub fn new(context: &'a Context, purpose: Purpose<'a>, known_jobs: &'a [Job]) -> Self {
        Self {
            context,
            purpose,
            known_jobs,
            node: None,
        }
    }

    /// Returns as soon as the test has to end, or with `None` once `finished` is set.
    pub fn watch(mut self, finished: &AtomicBool) -> Option<Interruption> {
        let mut ask_slurm_at = Instant::now();
        loop {
            if let Some(job) = self.new_job() {
                return Some(Interruption::JobStarted(self.context.job_name(job)));
            }
            if self.context.has_unknown_jobs() {
                return Some(Interruption::UnknownJob);
            }
            if self.context.gpu_driver().is_detached() {
                return Some(Interruption::Detached);
            }
            if self.purpose.time_left() == Some(Duration::ZERO) {
                return Some(Interruption::OutOfTime);
            }
            if Instant::now() >= ask_slurm_at {
                ask_slurm_at = Instant::now() + ASK_SLURM_EVERY;
                if let Some(interruption) = self.ask_slurm() {
                    return Some(interruption);
                }
            }
            if !process::sleep_unless(finished, READ_JOBS_EVERY) {
                return None;
            }
        }
    }

    fn new_job(&self) -> Option<JobId> {
        if self.purpose.is_in_an_ordinary_job() {
            return None;
        }
        other_jobs(self.context)
            .into_iter()
            .map(|job| job.id)
            .find(|&id| self.known_jobs.iter().all(|known| known.id != id))
    }

    fn ask_slurm(&mut self) -> Option<Interruption> {
        match self.purpose {
            Purpose::Gate if self.is_resumed() => Some(Interruption::NodeResumed),
            Purpose::Idle => self.look_for_waiting_job(),
            _ => None,
        }
    }

    fn is_resumed(&self) -> bool {
        let mut scheduler = self.context.scheduler();
        let node = scheduler.node(self.context.node(), scheduler_deadline());
        node.is_ok_and(|node| !node.drained)
    }

    /// While slurmctld is away no job can start, so there is nothing to give way to.
    fn look_for_waiting_job(&mut self) -> Option<Interruption> {
        let pending = slurm::commands(self.context).pending().ok()?;
        if pending.is_empty() {
            return None;
        }

        // Reading the node loads every node. A spare is read each time, as it may be lent out.
        let is_spare = |node: &NodeSummary| !node.reservations.is_empty();
        if self.node.as_ref().is_none_or(is_spare) {
            self.node = self.read_node();
        }
        if load_test::waits_for(&pending, self.node.as_ref()?) {
            return Some(Interruption::JobWaiting);
        }
        None
    }

    fn read_node(&self) -> Option<NodeSummary> {
        let nodes = slurm::gpu_nodes(self.context).ok()?;
        let name = self.context.node();
        nodes.into_iter().find(|node| node.name == name)
    }
}
