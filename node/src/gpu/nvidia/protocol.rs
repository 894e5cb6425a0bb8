//! What the helpers and their parents say to each other. Either may be the older program.

use std::path::PathBuf;
use std::time::Duration;

use gpuvet_model::readings::gpu::{Milliwatts, Probe};
use gpuvet_model::types::id::{BootId, GpuUuid};
use serde::{Deserialize, Serialize};

use crate::gpu::driver::{Depth, PowerLimit};

// The first argument of `gpuvet-nvml`. The second is the path of NVML.

/// Probes at [`Depth::Readings`]. Each probe's third argument is the runtime directory.
pub const PROBE: &str = "probe";
/// Probes at [`Depth::Judged`].
pub const PROBE_JUDGED: &str = "probe-judged";
/// Probes at [`Depth::Nameplates`].
pub const PROBE_NAMEPLATES: &str = "probe-nameplates";
/// Probes at [`Depth::Inforom`].
pub const PROBE_DEEP: &str = "probe-deep";
/// Prints a `Driver` at once and for each byte of input, until that ends. The third argument is
/// the runtime directory.
pub const MONITOR: &str = "monitor";
/// Prints a [`LimitAnswer`]. The third argument is a [`LimitRequest`].
pub const LIMIT: &str = "limit";

/// A helper's environment variable that names the present boot.
pub const BOOT: &str = "GPUVET_BOOT";
/// The variable that has a sampler's first `SampledGpus`. Without it, the sampler opens all GPUs.
/// Each line of JSON on its input adds more.
pub const SAMPLED_GPUS: &str = "GPUVET_SAMPLED_GPUS";
/// The variable that is set for a sampler if `goodput.gpm` is switched off.
pub const NO_GPM: &str = "GPUVET_NO_GPM";

/// The file in the runtime directory that holds the latest [`ProbeAnswer`].
pub const PROBE_ANSWER_FILE: &str = "probe.json";

/// A probe's result, with what another caller needs to tell whether it can use it.
#[derive(Serialize, Deserialize)]
pub struct ProbeAnswer {
    /// The path of the NVML that was asked.
    pub library: PathBuf,
    /// How much was read.
    pub depth: Depth,
    /// The readings.
    pub probe: Probe,
    /// The boot in which they were taken.
    #[serde(default)]
    pub boot: BootId,
    /// How long that took.
    #[serde(default)]
    pub took: Duration,
}

/// Asks for a GPU's power limit, and perhaps for a change to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct LimitRequest {
    /// The GPU.
    pub gpu: GpuUuid,
    /// The limit that the GPU should have at present, and the one to give it in that case.
    pub change: Option<(Milliwatts, Milliwatts)>,
}

/// The limit after any change, `None` for a GPU that the node does not have, or NVML's error.
pub type LimitAnswer = Result<Option<PowerLimit>, String>;

/// The byte on a sampler's input after which its samples list each GPU's processes.
pub const LIST_PROCESSES: u8 = b'p';
