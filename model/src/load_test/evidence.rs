//! All that is seen of a node's GPUs during the built-in tests.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Baselines, Grade, Outcome, Test};
use crate::config::Config;
use crate::readings::gpu::{Celsius, Gpu, Megahertz, Milliwatts};
use crate::readings::slowdown;
use crate::types::id::{GpuRef, GpuUuid};
use crate::types::stats::median;

/// With one sibling, there is no telling which of the two is odd.
const FEWEST_SIBLINGS: usize = 2;

/// Why no test can run on a node that lacks the driver's CUDA library.
pub const NO_LIBCUDA: &str = "libcuda.so.1 is not installed";

/// One line from `gpuvet-load`, about one of the GPUs that it was given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measured {
    /// Patterns were written to the GPU's memory, and read back.
    Memory {
        /// How much was tested.
        bytes: u64,
        /// How many bytes were free before the test.
        free: u64,
        /// How many bits read back differently.
        wrong_bits: u64,
        /// The memory's bandwidth.
        gb_s: f64,
    },
    /// The same two matrices were multiplied again and again.
    Burn {
        /// How many products were computed.
        products: u64,
        /// How many bits of later products differed from the first.
        wrong_bits: u64,
        /// The side of the matrices.
        size: u32,
        /// A hash of the first product. GPUs of one model give the same for the same `size`.
        digest: u64,
        /// The speed of the products.
        tflops: f64,
    },
    /// gpuvet's own calculation was repeated, and held against the host's results. It stands for
    /// the burn where it went wrong, or where cuBLAS gave no products.
    Arithmetic {
        /// How many results were compared.
        results: u64,
        /// How many of their bits were wrong.
        wrong_bits: u64,
        /// What kept cuBLAS from running. `None` if it was not tried.
        why_no_products: Option<String>,
    },
    /// Data was copied from the host to the GPU, and back.
    Host {
        /// The speed to the GPU.
        to_gb_s: f64,
        /// The speed from the GPU.
        from_gb_s: f64,
        /// How many bits came back differently.
        wrong_bits: u64,
    },
    /// Data was copied to another GPU.
    Peer {
        /// That GPU's position among those that were tested.
        to: usize,
        /// False if the copy had to go through the host's memory.
        direct: bool,
        /// The speed of the copy.
        gb_s: f64,
        /// How many bits arrived differently.
        wrong_bits: u64,
    },
    /// A plain copy within the GPU, which is for comparison and is not graded.
    Copy {
        /// The speed of the copy.
        gb_s: f64,
    },
    /// A test gave no result.
    Stopped {
        /// The test that was running.
        test: Test,
        /// What its stopping says of the GPU.
        grade: Grade,
        /// The error, for people.
        why: String,
    },
}

/// One reading of a GPU under load. A field is `None` where the driver did not give it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct HeatSample {
    /// Seconds since the load began.
    pub at_s: u64,
    /// The temperature of the GPU's core.
    pub celsius: Option<Celsius>,
    /// The clock of its SMs.
    pub sm_clock_mhz: Option<Megahertz>,
    /// The power that it draws.
    pub power_mw: Option<Milliwatts>,
    /// Whether heat or the power brake was lowering that clock.
    pub slowed: Option<bool>,
}

impl HeatSample {
    /// `None` at idle, when some GPUs report a slowdown though they are cold.
    pub fn of(gpu: &Gpu, at: Duration) -> Option<Self> {
        if gpu.busy_percent.value() == Some(0) {
            return None;
        }
        Some(Self {
            at_s: at.as_secs(),
            celsius: gpu.thermal.gpu.value(),
            sm_clock_mhz: gpu.sm_clock.value(),
            power_mw: gpu.power.value(),
            slowed: slowdown::is_abnormal(gpu),
        })
    }
}

/// All that was seen of one GPU.
pub struct TestedGpu {
    /// Its readings before the test.
    pub before: Gpu,
    /// Its readings after the test. `None` if it did not answer then.
    pub after: Option<Gpu>,
    /// What `gpuvet-load` reported of it, or under MIG of each of its instances.
    pub measured: Vec<Measured>,
    /// Its readings under load, oldest first.
    pub heat: Vec<HeatSample>,
}

impl TestedGpu {
    /// Holds nothing against it for a test that did not finish, where something else may have ended
    /// that. An Xid or a wrong result still counts.
    pub fn excuse_unfinished(&mut self) {
        for measured in &mut self.measured {
            if let Measured::Stopped { grade, .. } = measured
                && *grade == Grade::Unfinished
            {
                *grade = Grade::Unknown;
            }
        }
    }

    pub(super) fn name(&self) -> GpuRef {
        GpuRef::from(&self.before.id)
    }

    pub(super) fn outcome(&self, test: Test, grade: Grade, detail: &str) -> Outcome {
        Outcome::new(test, Some(&self.name()), grade, detail)
    }

    /// The outcome of a test that one wrong bit fails. `extent` says what was compared.
    pub(super) fn exactness(&self, test: Test, wrong_bits: u64, extent: &str) -> Outcome {
        let grade = if wrong_bits > 0 {
            Grade::Failed
        } else {
            Grade::Pass
        };
        self.outcome(test, grade, &format!("{wrong_bits} wrong bits in {extent}"))
    }

    /// Whether the two should do equally well.
    fn is_sibling_of(&self, other: &Self) -> bool {
        self.before.id != other.before.id
            && self.before.name == other.before.name
            && self.before.mig == other.before.mig
            && self.before.power_limit == other.before.power_limit
    }
}

/// The codes of the Xids that each GPU logged during a test, or why they could not be read.
pub type NewXids = Result<BTreeMap<GpuUuid, Vec<u32>>, String>;

/// Everything that the built-in tests are graded by.
pub struct Evidence<'a> {
    /// The GPUs, in the order in which `gpuvet-load` was given them.
    pub gpus: &'a [TestedGpu],
    /// The time between each GPU's readings before and after.
    pub took: Duration,
    /// The node's earlier results.
    pub baselines: &'a Baselines,
    /// The Xids that were logged meanwhile.
    pub new_xids: NewXids,
    /// The site's limits.
    pub config: &'a Config,
}

impl Evidence<'_> {
    /// The median of a measure over the GPU's siblings. `None` if it has too few.
    pub(super) fn median_of_siblings(
        &self,
        gpu: &TestedGpu,
        measure: fn(&TestedGpu) -> Option<f64>,
    ) -> Option<f64> {
        let siblings: Vec<_> = self
            .gpus
            .iter()
            .filter(|other| other.is_sibling_of(gpu))
            .collect();
        if siblings.len() < FEWEST_SIBLINGS {
            return None;
        }
        median(siblings.into_iter().filter_map(measure))
    }
}
