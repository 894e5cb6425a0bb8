//! What a running job's nodes tell of it. Nodes of two releases may meet, so each field has a
//! default.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::period::{self, Period, Periods};
use super::{HangReport, JobProcess};
use crate::goodput::{Hours, RecentGpu, Tally, Unjudged};
use crate::timings::NodeTimings;
use crate::types::id::JobId;

/// What the owner or an admin asks of each of a job's nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    /// The job's own id, also where it is a task of an array.
    pub job: JobId,
    /// Whether to ask NCCL too which rank is behind, which can take two minutes.
    pub ask_nccl: bool,
}

impl Question {
    /// The plain question about a job.
    pub fn about(job: JobId) -> Self {
        Self {
            job,
            ..Self::default()
        }
    }
}

/// A running job on all of its nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobView {
    /// The nodes that have answered, in the job's order.
    pub nodes: Vec<NodeView>,
    /// The others.
    pub silent: Vec<SilentNode>,
}

/// A node of the job that has given no view.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SilentNode {
    /// Its name.
    pub node: String,
    /// Such as `its slurmd does not answer`.
    pub why: String,
    /// The scheduler cannot reach it either. Otherwise only gpuvet is in trouble there.
    pub is_dead: bool,
}

/// A running job on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeView {
    /// The node's name.
    pub node: String,
    /// Its addresses, but for those of loopback.
    pub addresses: Vec<IpAddr>,
    /// The job's GPUs here.
    pub gpus: Vec<GpuView>,
    /// The job's processes here, with those on a GPU first.
    pub processes: Vec<JobProcess>,
    /// The worst open fault that touches the job here.
    pub fault: Option<NodeFault>,
    /// Where the time of those GPUs has gone so far.
    pub hours: Hours,
    /// The buckets of that which may have more.
    pub unjudged: Unjudged,
    /// What NCCL has said of the job's latest stall. Only its first node has that.
    pub nccl: Option<HangReport>,
    /// Its collectives here, if it has asked for their timings.
    pub timings: Option<NodeTimings>,
}

/// An open fault of a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeFault {
    /// `None` if it is of no one GPU.
    pub gpu: Option<u32>,
    /// Its cause, such as `Xid 79`.
    pub cause: String,
    /// The whole finding, such as `GPU3 Xid 79 fell off the bus`.
    pub finding: String,
}

/// One of a job's GPUs, or its part of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuView {
    /// The number that `nvidia-smi` shows on the host. `None` if that is not known.
    pub gpu: Option<u32>,
    /// Its PCI device id.
    pub model: u16,
    /// Its last seconds, newest first. `None` for a period in which it was not read.
    pub periods: Periods,
    /// `None` where that is not known to be the job's own.
    pub memory_used_mib: Option<u64>,
    /// The job's part of the power that it draws.
    pub watts: Option<u32>,
    /// Whether it has ever done work for the job.
    pub has_worked: bool,
    /// For how many seconds it has looked hung, if it does now.
    pub quiet_s: Option<u32>,
    /// Whether that has lasted for `goodput.stall_after`.
    pub is_stalled: bool,
    /// Whether all of the job's tasks on its node stand still.
    pub is_stopped: bool,
}

impl GpuView {
    /// The view at `now`, in seconds since the job began. It leaves out readings that are old.
    pub fn of(recent: &RecentGpu, now: f64) -> Self {
        let periods = period::periods(&recent.ticks, now);
        let is_outdated = periods[0].is_none() && !recent.ticks.is_empty();
        Self {
            gpu: recent.index,
            model: recent.model,
            periods,
            memory_used_mib: recent.memory_used_mib.filter(|_| !is_outdated),
            watts: recent.watts.filter(|_| !is_outdated),
            has_worked: recent.has_worked,
            quiet_s: recent.quiet_s.filter(|_| !is_outdated),
            is_stalled: recent.is_stalled && !is_outdated,
            is_stopped: recent.is_stopped,
        }
    }

    /// Its newest period, unless it was not read in that.
    pub fn now(&self) -> Option<Period> {
        self.periods[0]
    }
}

impl NodeView {
    /// Whether a process of the job has a GPU open here, and is not stopped.
    pub fn has_running_rank(&self) -> bool {
        let mut processes = self.processes.iter();
        processes.any(|process| !process.gpus.is_empty() && !process.is_stopped)
    }

    /// The process that works on this GPU. A rank often opens other ranks' GPUs too, so of several
    /// it is the one that has the fewest open.
    pub fn process_on(&self, gpu: u32) -> Option<&JobProcess> {
        let on_it = self.processes.iter().filter(|it| it.gpus.contains(&gpu));
        on_it.min_by_key(|process| (process.gpus.len(), process.pid))
    }
}

impl JobView {
    /// What NCCL has said, unless the job has gone on since.
    pub fn hang_report(&self) -> Option<&HangReport> {
        let report = self.nodes.iter().find_map(|node| node.nccl.as_ref())?;
        let gpus = self.nodes.iter().flat_map(|node| &node.gpus);
        let hung_for = gpus.filter_map(|gpu| gpu.quiet_s).max();
        // One with no age is new, and counts even if nothing hangs.
        (report.age_s <= hung_for).then_some(report)
    }

    /// Where the GPU time of this attempt has gone so far, on the nodes that have answered.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for &NodeView {
            hours, unjudged, ..
        } in &self.nodes
        {
            tally.add(Tally { hours, unjudged }, 1.0);
        }
        tally
    }
}
