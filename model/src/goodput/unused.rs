//! The GPUs that a running job holds and does not use, on one node and on all of them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Goodput;
use crate::readings::job::Unused;
use crate::types::time::describe;
use crate::types::{amount, stats};

const SECONDS_PER_HOUR: f64 = 3600.0;

/// What one node knows of a job's use of its GPUs there, as of its last sample.
///
/// Times are spans on that node's monotonic clock, so no two clocks have to agree.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUse {
    /// How many GPUs the job has there, counting each part of one.
    pub gpus: u32,
    /// Those that are known to be unused. Any other is at work, or could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused: Vec<UnusedGpu>,
    /// The seconds since the node learnt of a step or a checkpoint. `None` if it never has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_progress_s: Option<f64>,
}

/// One GPU that was seen to be idle or hung in every sample for a while.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct UnusedGpu {
    /// Which of the two it is now.
    pub state: Unused,
    /// How long that while is.
    pub seconds: f64,
    /// The part of the GPU that the job has.
    pub share: f64,
}

impl GpuUse {
    /// For how many seconds the job has shown no sign of life here: no work on any GPU, no step and
    /// no checkpoint. `None` unless every GPU is known to be unused.
    pub fn all_unused_s(&self) -> Option<f64> {
        if self.unused.len() != self.gpus as usize {
            return None;
        }
        let shortest = self.unused.iter().map(|gpu| gpu.seconds).reduce(f64::min)?;
        Some(shortest.min(self.since_progress_s.unwrap_or(f64::INFINITY)))
    }

    /// What the unused GPUs have cost since each last worked.
    pub fn unused_gpu_seconds(&self) -> f64 {
        gpu_seconds(&self.unused)
    }

    /// Leaves out the GPUs that only rest for a moment, as those of any job do.
    pub fn forget_short_rests(&mut self, settings: &Goodput) {
        let least = least_counted(settings.stall_after.min(settings.idle_after));
        self.unused.retain(|gpu| gpu.seconds >= least);
    }
}

/// A job's unused GPUs on all of its nodes, as they are reported.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct UnusedGpus {
    /// `hung` if any of them is.
    pub state: Unused,
    /// How many GPUs the job has.
    pub gpus: u32,
    /// How many of them are unused.
    pub unused_gpus: u32,
    /// Each of those has been so for at least this many seconds.
    pub unused_s: u64,
    /// What they have cost so far.
    pub gpu_hours: f64,
}

impl UnusedGpus {
    /// The unused GPUs of a job that has a hung one for `stall_after`, or an idle one for
    /// `idle_after`. `None` for any other job.
    pub fn worth_reporting(nodes: &[&GpuUse], settings: &Goodput) -> Option<Self> {
        let gpus = each_unused(nodes);
        for (state, after) in [
            (Unused::Hung, settings.stall_after),
            (Unused::Idle, settings.idle_after),
        ] {
            let is_due = |gpu: &UnusedGpu| gpu.state == state && gpu.seconds >= after.as_secs_f64();
            if gpus.iter().any(is_due) {
                return Self::for_at_least(nodes, least_counted(after));
            }
        }
        None
    }

    /// The GPUs that have been unused for these seconds. `None` if there are none.
    pub fn for_at_least(nodes: &[&GpuUse], seconds: f64) -> Option<Self> {
        let mut unused = each_unused(nodes);
        unused.retain(|gpu| gpu.seconds >= seconds);
        let shortest = unused.iter().map(|gpu| gpu.seconds).reduce(f64::min)?;
        Some(Self {
            state: unused.iter().map(|gpu| gpu.state).max()?,
            gpus: nodes.iter().map(|node| node.gpus).sum(),
            unused_gpus: unused.len() as u32,
            unused_s: shortest as u64,
            gpu_hours: gpu_seconds(&unused) / SECONDS_PER_HOUR,
        })
    }

    /// Whether they are all that the job has.
    pub fn are_all(&self) -> bool {
        self.unused_gpus == self.gpus
    }
}

/// Such as `3 of its 4 GPUs have been idle for 45 min, which is 2.25 GPU-h`.
impl fmt::Display for UnusedGpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.unused_gpus, self.gpus) {
            (1, 1) => write!(f, "its GPU has")?,
            (1, all) => write!(f, "1 of its {all} GPUs has")?,
            (some, all) if some < all => write!(f, "{some} of its {all} GPUs have")?,
            (_, all) => write!(f, "all {all} of its GPUs have")?,
        }
        let how = match self.state {
            Unused::Idle => "been idle",
            Unused::Hung => "looked hung",
        };
        let time = describe(Duration::from_secs(self.unused_s));
        let cost = amount(self.gpu_hours);
        write!(f, " {how} for {time}, which is {cost} GPU-h")
    }
}

fn gpu_seconds(gpus: &[UnusedGpu]) -> f64 {
    stats::total(gpus.iter().map(|gpu| gpu.seconds * gpu.share))
}

/// A job's GPUs stop a moment apart, and its nodes report at different times. So once one GPU has
/// been unused for `after`, the others count with it from this many seconds on.
fn least_counted(after: Duration) -> f64 {
    after.as_secs_f64() / 2.0
}

/// What looks hung before a step or a checkpoint on any node was light work, or a wait for that.
fn each_unused(nodes: &[&GpuUse]) -> Vec<UnusedGpu> {
    let since_progress = nodes.iter().filter_map(|node| node.since_progress_s);
    let since_progress = since_progress.fold(f64::INFINITY, f64::min);
    let mut gpus: Vec<_> = nodes
        .iter()
        .flat_map(|node| &node.unused)
        .copied()
        .collect();
    for gpu in gpus.iter_mut().filter(|gpu| gpu.state == Unused::Hung) {
        gpu.seconds = gpu.seconds.min(since_progress);
    }
    gpus
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::gpu_use;

    #[test]
    fn a_job_is_reported_once_a_gpu_has_hung_or_idled_for_long_enough() {
        use Unused::{Hung, Idle};
        let report = |nodes: &[GpuUse]| {
            let nodes: Vec<_> = nodes.iter().collect();
            UnusedGpus::worth_reporting(&nodes, &Goodput::default()).map(|it| it.to_string())
        };
        let marks_steps = GpuUse {
            since_progress_s: Some(5.0),
            ..gpu_use(4, &[])
        };

        assert_eq!(report(&[gpu_use(2, &[(Idle, 1799), (Hung, 299)])]), None);
        assert_eq!(
            report(&[gpu_use(1, &[(Idle, 3600)]), gpu_use(1, &[(Idle, 1799)])]).unwrap(),
            "all 2 of its GPUs have been idle for 29 min, which is 1.50 GPU-h"
        );
        assert_eq!(
            report(&[gpu_use(4, &[(Hung, 360), (Idle, 360), (Idle, 2)])]).unwrap(),
            "2 of its 4 GPUs have looked hung for 6 min, which is 0.200 GPU-h"
        );
        assert_eq!(
            report(&[gpu_use(4, &[(Hung, 7200)]), marks_steps.clone()]),
            None
        );
        assert_eq!(
            report(&[gpu_use(4, &[(Idle, 7200)]), marks_steps]).unwrap(),
            "1 of its 8 GPUs has been idle for 2 h, which is 2.00 GPU-h"
        );
    }

    #[test]
    fn a_part_of_a_gpu_costs_that_part() {
        let mut node = gpu_use(1, &[(Unused::Idle, 7200)]);
        node.unused[0].share = 0.25;
        let unused = UnusedGpus::for_at_least(&[&node], 0.0).unwrap();
        assert_eq!((unused.gpu_hours, node.unused_gpu_seconds()), (0.5, 1800.0));
    }
}
