//! The calls to a scheduler. Each gives up at its deadline.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use gpuvet_model::config::CommentField;
use gpuvet_model::config::job_options::Signal;
use gpuvet_model::goodput::{Attempt, JobRow};
use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::jobs::{HoldRelease, JobImpact, RestartCapacity, RunningJob};
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::readings::scheduler::{JobStatus, SchedulerNode};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;

use crate::Result;
use crate::reports::Reports;

/// One thread's way to all of the scheduler's calls.
pub trait Connection: NodeControl + JobControl + Accounting + Route + Send {}

impl<T: NodeControl + JobControl + Accounting + Route + Send> Connection for T {}

/// Reads, drains, releases and reboots nodes.
pub trait NodeControl {
    /// Begins the work that a first call would begin with, and does not wait for it. Any trouble
    /// shows at that call.
    fn prepare(&mut self) {}

    /// Reads one node's state.
    fn node(&mut self, name: &str, deadline: Instant) -> Result<SchedulerNode>;

    /// As [`Self::node`], but an earlier state may spare the call, if the scheduler would refuse a
    /// change that rests on one that has passed. It does not say whether the node is busy.
    fn recent_node(&mut self, name: &str, deadline: Instant) -> Result<SchedulerNode> {
        self.node(name, deadline)
    }

    /// Reads every node's state.
    fn nodes(&mut self, deadline: Instant) -> Result<Vec<Peer>>;

    /// The uid that the scheduler's controller runs as, which it trusts as it does root.
    fn own_user(&mut self, deadline: Instant) -> Result<u32>;

    /// Keeps new jobs off the node, or changes the reason for which they are kept off.
    fn drain(&mut self, name: &str, reason: &str, deadline: Instant) -> Result<()>;

    /// Lifts the drain and nothing else: a node that is down, or is to reboot, stays so.
    fn release(&mut self, name: &str, deadline: Instant) -> Result<()>;

    /// Lifts the drain of a node that is down, and that state too.
    fn resume(&mut self, name: &str, deadline: Instant) -> Result<()>;

    /// Replaces the note that admins see beside each node of a list, whether or not it is drained.
    fn set_comment(&mut self, nodes: &str, comment: &str, deadline: Instant) -> Result<()>;

    /// Replaces the free text for programs of each node of a list.
    fn set_extra(&mut self, nodes: &str, extra: &str, deadline: Instant) -> Result<()>;

    /// Has the node rebooted once it is empty. It comes back drained.
    fn reboot(&mut self, name: &str, deadline: Instant) -> Result<()>;

    /// Counts the nodes that share this one's drain budget. It loads every node.
    fn budget_usage(&mut self, name: &str, deadline: Instant) -> Result<BudgetUsage>;

    /// The nodes that can take a message, those with GPUs first. It loads every node.
    fn responding_nodes(&mut self, deadline: Instant) -> Result<Vec<String>>;

    /// All nodes with GPUs. It loads every node, partition and reservation.
    fn gpu_nodes(&mut self, deadline: Instant) -> Result<Vec<NodeSummary>>;

    /// When the controller started. One that has restarted may have lost its last changes.
    fn controller_start(&mut self, deadline: Instant) -> Result<UnixTime>;

    /// The start and end of each maintenance reservation that has this node.
    fn maintenance(&mut self, name: &str, deadline: Instant) -> Result<Vec<(UnixTime, UnixTime)>>;

    /// Why the calls so far took a way round that serves only for nodes, if they did.
    fn fallback_reason(&self) -> Option<&str>;
}

/// Reads, notifies, signals, requeues and cancels running jobs.
pub trait JobControl {
    /// Reads a job. `None` if it holds no nodes.
    fn running_job(&mut self, job: JobId, deadline: Instant) -> Result<Option<RunningJob>>;

    /// Whether and how a job has ended. `None` once the scheduler has forgotten it.
    fn job_status(&mut self, job: JobId, deadline: Instant) -> Result<Option<JobStatus>>;

    /// The job's part of each of its GPUs on `node`, in the scheduler's order, where 1 is a whole
    /// GPU. `None` if it no longer has any there, or if the scheduler gives out no shares.
    fn gpu_shares(&mut self, job: JobId, node: &str, deadline: Instant)
    -> Result<Option<Vec<f64>>>;

    /// Whether the job could start again on other nodes. It loads every node.
    fn restart_capacity(
        &mut self,
        job: &RunningJob,
        impact: &JobImpact,
        deadline: Instant,
    ) -> Result<RestartCapacity>;

    /// Writes a line to a batch job's output, or to an interactive job's terminal.
    fn notify(&mut self, job: JobId, text: &str, deadline: Instant) -> Result<()>;

    /// Sends the job a signal. A second one could interrupt the checkpoint that the first began.
    fn signal(&mut self, job: JobId, signal: Signal, deadline: Instant) -> Result<()>;

    /// Ends the job's present attempt and queues it again, with `hold` until someone releases it.
    fn requeue(&mut self, job: JobId, hold: bool, deadline: Instant) -> Result<()>;

    /// Ends the job for good. Of an array, it ends only this task.
    fn cancel(&mut self, job: JobId, deadline: Instant) -> Result<()>;

    /// Lifts the hold that the scheduler puts on a job which asked for an expedited requeue, and
    /// failed. Any other hold stays.
    fn release_expedited(&mut self, job: JobId, deadline: Instant) -> Result<HoldRelease>;
}

/// Reads jobs' attempts, and writes their goodput.
pub trait Accounting {
    /// The job's attempts that have started, each with the text of `field`.
    fn attempts(
        &mut self,
        job: JobId,
        field: CommentField,
        deadline: Instant,
    ) -> Result<Vec<Attempt>>;

    /// Every row of the job, or of the array or the heterogeneous job that has this id. Each has
    /// the text of the first of `fields` that holds a comment.
    fn history(
        &mut self,
        job: JobId,
        array_task: Option<u32>,
        fields: Vec<CommentField>,
        deadline: Instant,
    ) -> Result<Vec<JobRow>>;

    /// The attempts on `nodes` that ended after `ended_after` and have no goodput, although gpuvet
    /// was there to see them. It has been running since `running_since`.
    fn unrecorded(
        &mut self,
        nodes: Vec<String>,
        running_since: UnixTime,
        ended_after: UnixTime,
        field: CommentField,
        deadline: Instant,
    ) -> Result<Vec<Attempt>>;

    /// Replaces the field of exactly this finished attempt, and reads it back.
    fn write_comment(
        &mut self,
        attempt: &Attempt,
        field: CommentField,
        text: &str,
        deadline: Instant,
    ) -> Result<()>;
}

/// The way to other nodes. A scheduler has one of the two.
pub trait Route {
    /// Its messages. It fails if it carries none.
    fn transport(&mut self) -> Result<&mut dyn Transport>;

    /// What stands in for messages, if it carries none.
    fn reports(&self) -> Option<&dyn Reports>;
}

impl<T: Transport> Route for T {
    fn transport(&mut self) -> Result<&mut dyn Transport> {
        Ok(self)
    }

    fn reports(&self) -> Option<&dyn Reports> {
        None
    }
}

/// Carries messages between nodes.
pub trait Transport {
    /// Has `message` written to a Unix socket on each of `nodes`, a comma-separated list. Success
    /// does not mean that the receiver has stored it.
    fn send(
        &mut self,
        nodes: &str,
        socket: &Path,
        message: String,
        deadline: Instant,
    ) -> Result<()>;

    /// As [`Self::send`], but a dead node delays no other. Returns why it has failed, for each node
    /// that lacks the message. It goes on past the deadline only until each node has had its turn.
    /// A node may first get an empty message.
    fn send_to_each(
        &mut self,
        nodes: &[&Peer],
        socket: &Path,
        message: String,
        deadline: Instant,
    ) -> Result<BTreeMap<String, String>>;
}
