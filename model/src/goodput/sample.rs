//! What the sampler reads of each GPU while jobs run.

use serde::{Deserialize, Serialize};

use crate::readings::gpu::{ClockReasons, Megahertz, Millijoules, Milliwatts};
use crate::types::id::{GpuUuid, JobId};
use crate::types::time::Monotonic;

/// One reading of all of a node's GPUs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// When they were read.
    pub taken: Monotonic,
    /// Each GPU and MIG instance that answered.
    pub gpus: Vec<GpuSample>,
    /// The jobs that have tasks on this node, all of which are stopped or frozen.
    #[serde(default)]
    pub stopped_jobs: Vec<JobId>,
}

/// One reading of a GPU, or of a MIG instance. A field is `None` where the driver did not give it.
///
/// An instance has its GPU's index, clocks and limits, and no power of its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSample {
    /// The UUID of the GPU, or of the instance.
    pub uuid: GpuUuid,
    /// The GPU's number on the node.
    pub index: u32,
    /// Tells the board, and so its power at idle.
    pub pci_device_id: u16,
    /// The share of the time in which a kernel ran.
    pub busy_percent: Option<u32>,
    /// The share of the time in which memory was read or written.
    pub memory_percent: Option<u32>,
    /// The same for its busiest video or JPEG engine. That is read only where a job may seem idle:
    /// while no kernel runs, or while jobs may be sharing the GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub video_percent: Option<u32>,
    /// What the kernels used of the GPU.
    pub activity: Option<Activity>,
    /// The memory that all processes have allocated.
    pub memory_used_mib: Option<u64>,
    /// The clock of the SMs now.
    pub sm_clock: Option<Megahertz>,
    /// The highest that their clock can be.
    pub max_sm_clock: Option<Megahertz>,
    /// Why the clock is below that.
    pub clock_reasons: Option<ClockReasons>,
    /// The power that it draws now.
    pub power: Option<Milliwatts>,
    /// The power limit that is in force.
    pub power_limit: Option<Milliwatts>,
    /// The power limit that the board comes with.
    pub default_power_limit: Option<Milliwatts>,
    /// The energy used since the driver was loaded.
    pub energy: Option<Millijoules>,
    /// For a MIG instance, the part of its GPU that it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_share: Option<f64>,
    /// The processes on it. They are read only while a job may be sharing a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processes: Option<Vec<GpuProcess>>,
}

/// One process on a GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    /// Its id, as the driver knows it.
    pub pid: u32,
    /// The share of the time in which a kernel of its own ran. `None` if the driver has no figures.
    pub busy_percent: Option<u32>,
    /// Whom it works for.
    pub owner: Owner,
}

/// Whom a process on a GPU works for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// It could not be traced to a job.
    #[default]
    Unknown,
    /// It is part of this job.
    Job(JobId),
    /// It is the site's MPS server, which runs the kernels of any job.
    MpsServer,
}

/// What GPM, the performance monitor of Hopper and later GPUs, has measured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// The SMs' activity, in percent of what they could do.
    pub sm: f32,
    /// The same of the tensor cores.
    pub tensor: f32,
    /// The same of the memory's bandwidth.
    pub dram: f32,
    /// The traffic over NVLink. `None` if the GPU does not tell.
    pub nvlink_mib_s: Option<f32>,
}
