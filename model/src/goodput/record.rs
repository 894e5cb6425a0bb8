//! One node's account of one attempt of a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::series::Series;
use super::span::Span;
use super::stops::Stops;
use super::usage::Detail;
use super::{Checkpoint, Step};
use crate::readings::job::{JobFault, Unused};
use crate::types::id::{GpuUuid, JobId};
use crate::types::time::UnixTime;

/// All that one node measured of an attempt. It is sent to the node that writes the comment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The version of this format that wrote it.
    pub version: u32,
    /// The job's id.
    pub job: JobId,
    /// The node that made the record.
    pub node: String,
    /// All of the job's nodes, as a range expression.
    pub nodes: String,
    /// When the job began on this node, by the node's clock.
    pub started: UnixTime,
    /// When it ended there, or else how far it was measured.
    pub ended: UnixTime,
    /// False if no epilog ran, in which case the series may run past the job's end.
    pub saw_end: bool,
    /// One for each of the job's GPUs on this node.
    pub gpus: Vec<GpuRecord>,
    /// The checkpoints that this node knows of, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// The steps that were reported on this node, oldest first.
    #[serde(default)]
    pub steps: Vec<Step>,
    /// The worst fault that hit the job on this node.
    pub fault: Option<JobFault>,
    /// The rank that its latest stall has waited for, as the comment names that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hung_rank: Option<String>,
    /// The last of its ranks that kept arriving late, as the comment names that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_rank: Option<String>,
    /// When all of the job's tasks on this node stood still.
    #[serde(default)]
    pub stops: Box<Stops>,
    /// The `goodput.stall_after` by which this node told the job of hangs. The merger goes by it
    /// too, whatever its own config says.
    #[serde(default)]
    pub stall_after: Option<Duration>,
    /// Why this node has had the job ended, to give back its GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given_back: Option<Unused>,
    /// How many seconds the job's preflight took, just before `started`. `None` if it had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preflight_s: Option<u16>,
}

impl Record {
    /// The version of the format that this program writes.
    pub const VERSION: u32 = 1;

    /// How long the job's preflight took, which is zero if it had none.
    pub(super) fn preflight(&self) -> Duration {
        Duration::from_secs(self.preflight_s.unwrap_or(0).into())
    }

    /// `time` in seconds since the job began on this node, which is how its GPUs keep time. It is
    /// negative before that.
    pub(super) fn seconds_at(&self, time: UnixTime) -> f64 {
        (time.0 as f64 - self.started.0 as f64) / 1e3
    }

    /// How many seconds the record covers.
    pub(super) fn length(&self) -> f64 {
        self.seconds_at(self.ended)
    }

    /// The seconds of that in which the job was not stopped.
    pub(super) fn running_length(&self) -> f64 {
        self.length() - self.stops.total()
    }
}

/// What one GPU did for a job. Times are seconds since the job began on its node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuRecord {
    /// `None` if the GPU that Slurm gave could not be identified.
    pub uuid: Option<GpuUuid>,
    /// Its number on the node. `None` if it was never sampled.
    pub index: Option<u32>,
    /// Whether the job had only a MIG instance of it.
    pub mig: bool,
    /// The part of the GPU that the job had. `None` for all of it.
    pub share: Option<f64>,
    /// Its usage over time, as shares of that part.
    pub series: Series,
    /// The figures that are kept only as totals.
    pub detail: Detail,
    /// The times in which it looked hung. They are stalls, unless another node knows of progress
    /// in them.
    pub quiet: Vec<Span>,
    /// When it first did work, if it did.
    pub first_work: Option<f64>,
    /// It was at work in a first sample that came late, so it may have begun long before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub began_unseen: bool,
    /// The most memory that was in use. `None` if that was never known to be the job's own.
    pub peak_memory_mib: Option<u64>,
}

impl GpuRecord {
    /// The GPU-seconds that each of its seconds counts for.
    pub(super) fn weight(&self) -> f64 {
        self.share.unwrap_or(1.0)
    }
}
