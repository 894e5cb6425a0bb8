//! What one node tells of a job's collectives. Its size does not grow with the job's length.

use serde::{Deserialize, Serialize};

use super::collective::{Shape, Totals};
use super::hardware::Hardware;

/// One node's part of a job's timings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTimings {
    /// The sums since the job began, over this node's ranks.
    pub totals: Vec<Totals>,
    /// The processes that have run collectives lately.
    pub(super) processes: Vec<ProcessTimings>,
    /// How its GPUs and ports were meanwhile.
    pub hardware: Hardware,
    /// Whether records came faster than they could be read, so that some are not in the sums.
    pub has_skipped: bool,
}

/// Where a process runs, as far as that is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// Its id on the host.
    pub pid: Option<u32>,
    /// Its rank in the whole job.
    pub rank: Option<u32>,
    /// The number that `nvidia-smi` gives its GPU. `None` also if it has several.
    pub gpu: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ProcessTimings {
    pub placement: Placement,
    pub recent: Vec<RecentTimes>,
}

/// One rank's times for one shape of collective in one communicator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct RecentTimes {
    pub communicator: u64,
    pub shape: Shape,
    /// How often it has run one.
    pub per_second: f32,
    /// The mean time in each window, newest first.
    pub microseconds: Vec<u32>,
}
