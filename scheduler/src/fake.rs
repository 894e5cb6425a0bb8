//! A scheduler in memory, for tests. It does as it is told, until a test has a call fail.

use std::collections::{BTreeMap, BTreeSet};
use std::panic;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use gpuvet_model::config::CommentField;
use gpuvet_model::config::job_options::Signal;
use gpuvet_model::goodput::{self, Attempt};
use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::jobs::{HoldRelease, JobImpact, RestartCapacity, RunningJob};
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::readings::scheduler::{JobStatus, SchedulerNode};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;

use crate::{
    Accounting, Connection, Error, Freshness, JobControl, NodeConfig, NodeControl, Result,
    Scheduler, Transport,
};

/// The scheduler, and every connection to it. Its clones share one [`Cluster`].
#[derive(Clone, Default)]
pub struct FakeScheduler(Arc<Mutex<Cluster>>);

/// All that the fake holds. A test plays the admin by changing it.
#[derive(Default)]
pub struct Cluster {
    /// The nodes, by name. All count as having GPUs.
    pub nodes: BTreeMap<String, SchedulerNode>,
    /// What its configuration says of any node.
    pub node_config: NodeConfig,
    /// Its clock, which stamps each drain.
    pub now: UnixTime,
    /// When its controller started.
    pub controller_start: UnixTime,
    /// The jobs that hold nodes.
    pub running_jobs: Vec<RunningJob>,
    /// How the jobs that it still knows are doing.
    pub job_statuses: BTreeMap<JobId, JobStatus>,
    /// The jobs that it holds after an expedited requeue.
    pub held_jobs: Vec<JobId>,
    /// Its answer for any job.
    pub restart_capacity: RestartCapacity,
    /// The rows of its accounting.
    pub attempts: Vec<Attempt>,
    /// The messages that it has been given to carry, each after the nodes that it is for.
    pub messages: Vec<(String, String)>,
    /// Takes each message to its node, or says why it cannot. With none, every message arrives.
    pub courier: Option<Courier>,
    /// The uid that its controller runs as.
    pub own_user: u32,
    /// Each call that it has been asked to make, oldest first.
    pub calls: Vec<Call>,
    /// Those of them that took effect.
    pub carried_out: Vec<Call>,
    /// The calls that are to fail, by their place in `calls`.
    pub failures: BTreeMap<usize, Failure>,
    /// A count of the budget misses the drains that other nodes have made at `now`, as it would if
    /// they had all counted at once.
    pub counts_race: bool,
    /// The nodes whose last drain only changed their reason, which no count misses.
    pub drained_before_now: BTreeSet<String>,
    /// While this is set, no call is sent.
    pub is_away: bool,
    /// What another host makes of these nodes, just after the next call of this kind.
    pub meanwhile: Option<(Call, BTreeMap<String, SchedulerNode>)>,
}

/// Is given a node, a socket on it and a message. It may itself make calls.
pub type Courier = Arc<dyn Fn(&str, &Path, &str) -> std::result::Result<(), String> + Send + Sync>;

/// A call, by the name of its method.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "the traits describe each call")]
pub enum Call {
    Node,
    Nodes,
    OwnUser,
    Drain,
    Release,
    Resume,
    SetComment,
    SetExtra,
    Reboot,
    BudgetUsage,
    RespondingNodes,
    GpuNodes,
    ControllerStart,
    Maintenance,
    RunningJob,
    JobStatus,
    GpuShares,
    RestartCapacity,
    Notify,
    Signal,
    Requeue,
    Cancel,
    ReleaseExpedited,
    Attempts,
    History,
    Unrecorded,
    WriteComment,
    Send,
}

/// How a call fails.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Failure {
    /// It has no effect, and the caller knows that.
    NotSent,
    /// It has no effect, and the caller gets no answer.
    RequestLost,
    /// It takes effect, and the caller gets no answer.
    ReplyLost,
    /// The caller dies just before it. That is a panic, which a test catches.
    CrashBefore,
    /// It takes effect, and the caller dies before it can note that.
    CrashAfter,
}

/// The payload of the panic with which the fake kills its caller.
#[derive(Debug)]
pub struct Crash;

impl Failure {
    /// Every way to fail.
    pub const ALL: [Self; 5] = [
        Self::NotSent,
        Self::RequestLost,
        Self::ReplyLost,
        Self::CrashBefore,
        Self::CrashAfter,
    ];
}

impl FakeScheduler {
    /// The cluster, to look at or change. Calls wait while it is held.
    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has one call fail, after `skipping` others from now.
    pub fn fail_call(&self, skipping: usize, failure: Failure) {
        let mut cluster = self.cluster();
        let place = cluster.calls.len() + skipping;
        cluster.failures.insert(place, failure);
    }

    fn call<T>(&self, call: Call, work: impl FnOnce(&mut Cluster) -> Result<T>) -> Result<T> {
        let no_answer = || Error::MayHaveHappened("the fake did not answer".into());
        let mut cluster = self.cluster();
        let place = cluster.calls.len();
        cluster.calls.push(call);
        let failure = cluster.failures.remove(&place);

        if cluster.is_away || failure == Some(Failure::NotSent) {
            return Err(Error::NotSent("the fake is away".into()));
        }
        match failure {
            Some(Failure::RequestLost) => return Err(no_answer()),
            Some(Failure::CrashBefore) => crash(),
            _ => {}
        }
        let answer = work(&mut cluster)?;
        cluster.carried_out.push(call);
        if let Some((_, changed)) = cluster.meanwhile.take_if(|(after, _)| *after == call) {
            cluster.nodes.extend(changed);
        }
        match failure {
            Some(Failure::ReplyLost) => Err(no_answer()),
            Some(Failure::CrashAfter) => crash(),
            _ => Ok(answer),
        }
    }

    fn change_node(
        &self,
        call: Call,
        name: &str,
        change: impl FnOnce(&mut SchedulerNode),
    ) -> Result<()> {
        self.call(call, |cluster| cluster.node(name).map(change))
    }

    fn change_nodes(
        &self,
        call: Call,
        list: &str,
        change: impl Fn(&mut SchedulerNode),
    ) -> Result<()> {
        let names = hostlist::expand(list).map_err(|error| Error::Rejected(error.to_string()))?;
        self.call(call, |cluster| {
            let mut names = names.iter();
            names.try_for_each(|name| cluster.node(name).map(&change))
        })
    }

    /// Notes a message, and returns the nodes that the courier could not take it to.
    fn carry(&self, nodes: &str, socket: &Path, message: &str) -> Result<BTreeMap<String, String>> {
        let courier = self.call(Call::Send, |cluster| {
            cluster.messages.push((nodes.into(), message.into()));
            Ok(cluster.courier.clone())
        })?;
        let failures = nodes.split(',').filter_map(|node| {
            let why = courier.as_ref()?(node, socket, message).err()?;
            Some((node.to_owned(), why))
        });
        Ok(failures.collect())
    }
}

/// Unlike `panic!`, this prints nothing.
fn crash() -> ! {
    panic::resume_unwind(Box::new(Crash))
}

impl Cluster {
    fn node(&mut self, name: &str) -> Result<&mut SchedulerNode> {
        self.nodes
            .get_mut(name)
            .ok_or_else(|| Error::Rejected(format!("the fake has no node {name}")))
    }

    fn end_job(&mut self, job: JobId) -> Result<()> {
        let place = self.running_jobs.iter().position(|it| it.id == job);
        let place = place.ok_or_else(|| Error::Rejected(format!("job {job} is not running")))?;
        self.running_jobs.remove(place);
        Ok(())
    }

    fn attempts_of(&self, job: JobId) -> Vec<Attempt> {
        let own = self.attempts.iter().filter(|attempt| attempt.job == job);
        own.cloned().collect()
    }
}

impl Scheduler for FakeScheduler {
    fn connect(&self) -> Box<dyn Connection> {
        Box::new(self.clone())
    }

    fn node_config(&self, _: Freshness) -> NodeConfig {
        self.cluster().node_config.clone()
    }
}

impl NodeControl for FakeScheduler {
    fn node(&mut self, name: &str, _: Instant) -> Result<SchedulerNode> {
        self.call(Call::Node, |cluster| cluster.node(name).cloned())
    }

    fn nodes(&mut self, _: Instant) -> Result<Vec<Peer>> {
        self.call(Call::Nodes, |cluster| {
            let peers = cluster.nodes.iter().map(|(name, state)| Peer {
                name: name.clone(),
                has_gpus: true,
                state: state.clone(),
            });
            Ok(peers.collect())
        })
    }

    fn own_user(&mut self, _: Instant) -> Result<u32> {
        self.call(Call::OwnUser, |cluster| Ok(cluster.own_user))
    }

    fn drain(&mut self, name: &str, reason: &str, _: Instant) -> Result<()> {
        self.call(Call::Drain, |cluster| {
            let now = cluster.now;
            let node = cluster.node(name)?;
            let was_drained = std::mem::replace(&mut node.drained, true);
            node.reason = reason.into();
            node.reason_time = now;
            node.own_reason = None;
            node.lost_our_drain = false;
            node.corrected_reason = None;

            if was_drained {
                cluster.drained_before_now.insert(name.into());
            } else {
                cluster.drained_before_now.remove(name);
            }
            Ok(())
        })
    }

    fn release(&mut self, name: &str, _: Instant) -> Result<()> {
        self.change_node(Call::Release, name, |node| {
            node.drained = false;
            node.reason.clear();
        })
    }

    fn resume(&mut self, name: &str, _: Instant) -> Result<()> {
        self.change_node(Call::Resume, name, |node| {
            node.drained = false;
            node.down = false;
            node.rebooting = false;
            node.resumes_after_reboot = false;
            node.reason.clear();
        })
    }

    fn set_comment(&mut self, nodes: &str, comment: &str, _: Instant) -> Result<()> {
        self.change_nodes(Call::SetComment, nodes, |node| {
            node.comment = comment.into()
        })
    }

    fn set_extra(&mut self, nodes: &str, extra: &str, _: Instant) -> Result<()> {
        self.change_nodes(Call::SetExtra, nodes, |node| node.extra = extra.into())
    }

    fn reboot(&mut self, name: &str, _: Instant) -> Result<()> {
        self.change_node(Call::Reboot, name, |node| node.rebooting = true)
    }

    fn budget_usage(&mut self, name: &str, _: Instant) -> Result<BudgetUsage> {
        self.call(Call::BudgetUsage, |cluster| {
            let peers = cluster.nodes.iter().map(|(peer, state)| {
                let is_missed =
                    cluster.counts_race && peer != name && state.reason_time == cluster.now;
                let was_drained = cluster.drained_before_now.contains(peer);
                Peer {
                    name: peer.clone(),
                    has_gpus: true,
                    state: SchedulerNode {
                        drained: state.drained && (!is_missed || was_drained),
                        ..state.clone()
                    },
                }
            });
            Ok(BudgetUsage::around(name, peers.collect()))
        })
    }

    fn responding_nodes(&mut self, _: Instant) -> Result<Vec<String>> {
        self.call(Call::RespondingNodes, |cluster| {
            let responding = cluster.nodes.iter().filter(|(_, node)| node.responding);
            Ok(responding.map(|(name, _)| name.clone()).collect())
        })
    }

    fn gpu_nodes(&mut self, _: Instant) -> Result<Vec<NodeSummary>> {
        self.call(Call::GpuNodes, |cluster| {
            let summaries = cluster.nodes.iter().map(|(name, node)| NodeSummary {
                name: name.clone(),
                out: node.drained || node.down,
                reason: node.reason.clone(),
                ..NodeSummary::default()
            });
            Ok(summaries.collect())
        })
    }

    fn controller_start(&mut self, _: Instant) -> Result<UnixTime> {
        self.call(
            Call::ControllerStart,
            |cluster| Ok(cluster.controller_start),
        )
    }

    fn maintenance(&mut self, _: &str, _: Instant) -> Result<Vec<(UnixTime, UnixTime)>> {
        self.call(Call::Maintenance, |_| Ok(Vec::new()))
    }

    fn fallback_reason(&self) -> Option<&str> {
        None
    }
}

impl JobControl for FakeScheduler {
    fn running_job(&mut self, job: JobId, _: Instant) -> Result<Option<RunningJob>> {
        self.call(Call::RunningJob, |cluster| {
            Ok(cluster
                .running_jobs
                .iter()
                .find(|running| running.id == job)
                .cloned())
        })
    }

    fn job_status(&mut self, job: JobId, _: Instant) -> Result<Option<JobStatus>> {
        self.call(Call::JobStatus, |cluster| {
            Ok(cluster.job_statuses.get(&job).copied())
        })
    }

    fn gpu_shares(&mut self, _: JobId, _: &str, _: Instant) -> Result<Option<Vec<f64>>> {
        self.call(Call::GpuShares, |_| Ok(None))
    }

    fn restart_capacity(
        &mut self,
        _: &RunningJob,
        _: &JobImpact,
        _: Instant,
    ) -> Result<RestartCapacity> {
        self.call(
            Call::RestartCapacity,
            |cluster| Ok(cluster.restart_capacity),
        )
    }

    fn notify(&mut self, _: JobId, _: &str, _: Instant) -> Result<()> {
        self.call(Call::Notify, |_| Ok(()))
    }

    fn signal(&mut self, _: JobId, _: Signal, _: Instant) -> Result<()> {
        self.call(Call::Signal, |_| Ok(()))
    }

    fn requeue(&mut self, job: JobId, _: bool, _: Instant) -> Result<()> {
        self.call(Call::Requeue, |cluster| cluster.end_job(job))
    }

    fn cancel(&mut self, job: JobId, _: Instant) -> Result<()> {
        self.call(Call::Cancel, |cluster| cluster.end_job(job))
    }

    fn release_expedited(&mut self, job: JobId, _: Instant) -> Result<HoldRelease> {
        self.call(Call::ReleaseExpedited, |cluster| {
            if !cluster.held_jobs.contains(&job) {
                return Ok(HoldRelease::NotHeld);
            }
            cluster.held_jobs.retain(|held| *held != job);
            Ok(HoldRelease::Released)
        })
    }
}

impl Accounting for FakeScheduler {
    fn attempts(&mut self, job: JobId, _: CommentField, _: Instant) -> Result<Vec<Attempt>> {
        self.call(Call::Attempts, |cluster| Ok(cluster.attempts_of(job)))
    }

    fn history(
        &mut self,
        job: JobId,
        _: Option<u32>,
        fields: Vec<CommentField>,
        _: Instant,
    ) -> Result<Vec<goodput::JobRow>> {
        let row = |attempt| goodput::JobRow {
            attempt,
            field: fields.first().copied(),
            ..goodput::JobRow::default()
        };
        self.call(Call::History, |cluster| {
            Ok(cluster.attempts_of(job).into_iter().map(row).collect())
        })
    }

    fn unrecorded(
        &mut self,
        nodes: Vec<String>,
        running_since: UnixTime,
        ended_after: UnixTime,
        field: CommentField,
        _: Instant,
    ) -> Result<Vec<Attempt>> {
        self.call(Call::Unrecorded, |cluster| {
            let mut rows = cluster.attempts.clone();
            rows.retain(|row| row.end > Some(ended_after));
            Ok(goodput::unrecorded(rows, &nodes, running_since, field))
        })
    }

    fn write_comment(
        &mut self,
        attempt: &Attempt,
        _: CommentField,
        text: &str,
        _: Instant,
    ) -> Result<()> {
        self.call(Call::WriteComment, |cluster| {
            let mut rows = cluster.attempts.iter_mut();
            let row = rows.find(|row| row.job == attempt.job && row.end == attempt.end);
            row.ok_or_else(|| Error::Rejected("no such attempt".into()))?
                .comment = text.into();
            Ok(())
        })
    }
}

impl Transport for FakeScheduler {
    fn send(&mut self, nodes: &str, socket: &Path, message: String, _: Instant) -> Result<()> {
        match self.carry(nodes, socket, &message)?.pop_first() {
            Some((_, why)) => Err(Error::NotSent(why)),
            None => Ok(()),
        }
    }

    fn send_to_each(
        &mut self,
        nodes: &[&Peer],
        socket: &Path,
        message: String,
        _: Instant,
    ) -> Result<BTreeMap<String, String>> {
        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        self.carry(&names.join(","), socket, &message)
    }
}
