//! A node's state in the scheduler, and a job's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::id::JobId;
use crate::types::time::UnixTime;

/// How every drain reason and node comment of gpuvet's begins.
pub const OUR_PREFIX: &str = "gpuvet: ";

/// Whether gpuvet wrote this reason or comment.
pub fn is_ours(text: &str) -> bool {
    text.starts_with(OUR_PREFIX)
}

/// The node as the scheduler's controller sees it. `gpuvet why --json` shows these fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SchedulerNode {
    /// It takes no new jobs, on anyone's word.
    pub drained: bool,
    /// DOWN or FAIL.
    pub down: bool,
    /// A reboot has been requested or issued.
    pub rebooting: bool,
    /// INVALID_REG: it registered with less than slurm.conf promises.
    pub invalid: bool,
    /// A job runs on it, or is still completing.
    pub busy: bool,
    /// Jobs have all of its CPUs.
    pub full: bool,
    /// The controller has heard from it lately.
    pub responding: bool,
    /// What power saving has done with it.
    pub power: Power,
    /// A cloud or dynamic node, which software other than Slurm brings and takes away.
    pub transient: bool,
    /// When the scheduler's daemon on the node last started.
    pub slurmd_started: UnixTime,
    /// `slurmd_started` changes only when the node is deleted and comes back, without its drain.
    #[serde(skip)]
    pub registers_afresh: bool,
    /// Its GPUs in the scheduler's own notation, which only that scheduler's crate reads.
    pub gres: String,
    /// Why it is out of service. Admins also leave notes here on nodes that are not.
    pub reason: String,
    /// When the reason was set, in whole seconds.
    pub reason_time: UnixTime,
    /// A note that has no effect on scheduling.
    pub comment: String,
    /// It is down for a reboot, after which the scheduler will lift any drain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumes_after_reboot: bool,
    /// What the reason means, if the scheduler has written it for something that gpuvet checks.
    #[serde(skip)]
    pub own_reason: Option<OwnReason>,
    /// Free text for programs, which jobs may ask for in their constraints.
    #[serde(default)]
    pub extra: String,
    /// The scheduler has dropped our drain by itself, and left the reason.
    #[serde(skip)]
    pub lost_our_drain: bool,
    /// Our reason as it should be written again, where the scheduler has added notes to it that
    /// no longer apply.
    #[serde(skip)]
    pub corrected_reason: Option<String>,
}

/// Why the scheduler has drained a node by itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OwnReason {
    /// A prolog has failed, which may be gpuvet's refusing a job.
    PrologFailed,
    /// The node has registered with too few GPUs.
    GpusMissing,
}

/// How a job that has started is doing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    /// Whether and how it has ended.
    pub state: JobState,
    /// From its start until its end, or until now.
    pub ran_for: Duration,
}

impl JobStatus {
    /// Whether it is back in the queue, where it has no run time.
    pub fn is_requeued(self) -> bool {
        self.state == JobState::Other && self.ran_for.is_zero()
    }
}

/// Whether and how a job has ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JobState {
    /// It has not ended.
    Running,
    /// It exited with 0.
    Completed,
    /// It exited with another status, or crashed.
    Failed,
    /// It was cancelled, requeued, or ended by a limit.
    Other,
}

/// A job that holds nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct JobOnNodes {
    /// Its id.
    pub id: JobId,
    /// Its nodes, as a host list.
    pub nodes: String,
    /// The end that its time limit gives it. `None` if it has no limit.
    pub ends_by: Option<UnixTime>,
}

/// A running job as the scheduler's queue lists it.
#[derive(Debug, Clone, PartialEq)]
pub struct ListedJob {
    /// Its own number.
    pub id: JobId,
    /// Its id as people type it, such as `123_4`.
    pub shown_id: String,
    /// When this attempt began.
    pub start: UnixTime,
    /// Its owner's name.
    pub user: String,
    /// The partition that it runs in.
    pub partition: String,
}

/// A reservation for maintenance.
#[derive(Debug, Clone, PartialEq)]
pub struct Maintenance {
    /// Its nodes, as a host list.
    pub nodes: String,
    /// When it begins.
    pub start: UnixTime,
    /// When it ends.
    pub end: UnixTime,
}

/// What power saving has done with a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Power {
    /// It is running.
    #[default]
    On,
    /// Power saving is starting it.
    Starting,
    /// Powered down or on its way there, or a FUTURE node.
    Off,
}

impl SchedulerNode {
    /// Whether it is drained under a reason of gpuvet's.
    pub fn is_drained_by_us(&self) -> bool {
        self.drained && is_ours(&self.reason)
    }

    /// Whether it is drained under anyone else's reason, which gpuvet never replaces or lifts.
    pub fn is_drained_by_another(&self) -> bool {
        self.drained && !is_ours(&self.reason)
    }

    /// Whether there is a drain or a comment to look after, even if the node remembers none.
    pub fn bears_our_mark(&self) -> bool {
        self.is_drained_by_us() || self.lost_our_drain || is_ours(&self.comment)
    }
}

/// The GPUs that the scheduler hands out on one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeGpus {
    /// Each type's name and count. The name is empty where the site gives none.
    pub by_type: Vec<(String, u32)>,
    /// How many of them jobs have.
    pub in_use: u32,
}

/// The part of a GPU that one of this type is. A MIG instance is named as `3g.40gb` or
/// `h100_3g.40gb`, by its number of sevenths.
pub fn share_of_type(gpu_type: &str) -> f64 {
    let Some((before, memory)) = gpu_type.split_once("g.") else {
        return 1.0;
    };
    let slices = before.chars().next_back().and_then(|last| last.to_digit(8));
    match slices {
        Some(slices @ 1..) if memory.contains("gb") => f64::from(slices) / 7.0,
        _ => 1.0,
    }
}

impl NodeGpus {
    /// `count` GPUs of one type, all free.
    pub fn of(gpu_type: &str, count: u32) -> Self {
        Self {
            by_type: vec![(gpu_type.into(), count)],
            in_use: 0,
        }
    }

    /// How many there are, of all types.
    pub fn count(&self) -> u32 {
        self.by_type.iter().map(|(_, count)| count).sum()
    }

    /// How many GPUs that is, with a MIG instance counted as its part of one.
    pub fn in_whole_gpus(&self) -> f64 {
        let each = |(name, count): &(String, u32)| share_of_type(name) * f64::from(*count);
        self.by_type.iter().map(each).sum()
    }

    /// How many boards it takes to have them.
    pub fn boards(&self) -> u32 {
        // A sum of sevenths may come out a little above a whole number.
        (self.in_whole_gpus() - 0.01).ceil() as u32
    }

    /// How many of them no job has.
    pub fn free(&self) -> u32 {
        self.count().saturating_sub(self.in_use)
    }

    /// The names of the types.
    pub fn types(&self) -> impl Iterator<Item = &str> {
        self.by_type.iter().map(|(name, _)| name.as_str())
    }
}
