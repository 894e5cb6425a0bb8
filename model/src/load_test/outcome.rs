//! The tests, and how each can come out.

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding, Verdict};
use crate::named;
use crate::types::id::GpuRef;
use crate::types::severity::{Remedy, Severity};
use crate::types::text::one_line;

named! {
    /// One thing that a load test grades. Outcomes are shown in this order.
    Test {
        /// Whether the GPU's memory keeps what is written to it.
        Memory = "memory",
        /// How fast that memory is.
        MemoryBandwidth = "memory_bandwidth",
        /// Whether matrix products stay right under a long load.
        Burn = "burn",
        /// How fast those products are.
        Matmul = "matmul",
        /// The GPU's temperature and throttling under that load.
        Heat = "heat",
        /// Copies from the host to the GPU.
        HostToDevice = "host_to_device",
        /// Copies from the GPU to the host.
        DeviceToHost = "device_to_host",
        /// Copies between two GPUs of a node.
        Peer = "peer",
        /// The errors that the GPU counted during the test.
        Counters = "counters",
        /// The Xids that the driver logged during the test.
        Xids = "xids",
        /// NVIDIA's `dcgmi diag`.
        Dcgm = "dcgm",
        /// `all_reduce_perf` of nccl-tests.
        AllReduce = "all_reduce",
        /// Reading from shared storage, with fio.
        Storage = "storage",
        /// One network port between two nodes, with `ib_write_bw`.
        Link = "link",
    }
}

impl Test {
    /// Whether gpuvet runs it with no other tool installed.
    pub fn is_built_in(self) -> bool {
        !matches!(
            self,
            Self::Dcgm | Self::AllReduce | Self::Storage | Self::Link
        )
    }

    /// The unit of its value, where it has one.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Matmul => "TFLOPS",
            Self::Link => "Gb/s",
            Self::Heat => "C",
            _ => "GB/s",
        }
    }
}

named! {
    /// How a test came out, from best to worst.
    Grade {
        /// Nothing is wrong.
        Pass = "pass",
        /// Something is worth a look, but is no cause to drain the node.
        Warn = "warn",
        /// It could not run.
        Unknown = "unknown",
        /// It began, and crashed or hung.
        Unfinished = "unfinished",
        /// The hardware works, but too slowly or with too many errors.
        Degraded = "degraded",
        /// The hardware gave wrong results, or broke.
        Failed = "failed",
    }
}

/// The result of one test, on one GPU or on the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// What was tested.
    pub test: Test,
    /// The GPU that it concerns. `None` where it concerns the node.
    pub gpu: Option<GpuRef>,
    /// The other GPU of a pair, or the port.
    pub with: Option<String>,
    /// How it came out.
    pub grade: Grade,
    /// What was measured, in the test's [unit](Test::unit).
    pub value: Option<f64>,
    /// The least value that passes. `None` if there is nothing to compare with.
    pub mark: Option<f64>,
    /// The evidence, in one line for people.
    pub detail: String,
    /// The name under which the value is kept, to be compared with later ones.
    #[serde(skip)]
    pub(super) baseline: Option<String>,
}

impl Outcome {
    /// An outcome that has no measured value.
    pub fn new(test: Test, gpu: Option<&GpuRef>, grade: Grade, detail: &str) -> Self {
        Self {
            test,
            gpu: gpu.cloned(),
            with: None,
            grade,
            value: None,
            mark: None,
            detail: one_line(detail),
            baseline: None,
        }
    }

    /// The same outcome, where a bad result is no cause to drain the node.
    pub(super) fn at_worst_a_warning(mut self) -> Self {
        self.grade = self.grade.min(Grade::Warn);
        self
    }

    /// The finding that this makes on the node. `None` for a pass, and for a test that did not run.
    pub fn finding(&self) -> Option<Finding> {
        let (severity, remedy) = match self.grade {
            Grade::Pass | Grade::Unknown => return None,
            Grade::Warn | Grade::Unfinished => (Severity::Warn, Remedy::None),
            Grade::Degraded => (Severity::Degraded, Remedy::Service),
            Grade::Failed => (Severity::Failed, Remedy::Service),
        };
        let detail = match &self.with {
            Some(other) => format!("{} with {other}: {}", self.test, self.detail),
            None => format!("{}: {}", self.test, self.detail),
        };
        Some(Finding {
            severity,
            remedy,
            cause: "test".into(),
            detail,
            ..Finding::unknown(Check::Diag, self.gpu.clone(), "")
        })
    }
}

/// What some grades say of a node. The worst counts, and with none the node is unknown.
pub fn verdict<'a>(grades: impl IntoIterator<Item = &'a Grade>) -> Verdict {
    match grades.into_iter().max() {
        Some(Grade::Pass) => Verdict::Ok,
        Some(Grade::Warn) => Verdict::Warn,
        None | Some(Grade::Unknown | Grade::Unfinished) => Verdict::Unknown,
        Some(Grade::Degraded | Grade::Failed) => Verdict::Drain,
    }
}

/// `pass`, or else the first of the worst outcomes.
pub fn summary(outcomes: &[Outcome]) -> String {
    match outcomes.iter().rev().max_by_key(|outcome| outcome.grade) {
        Some(worst) if worst.grade > Grade::Pass => {
            format!("{}, {}: {}", worst.grade, worst.test, worst.detail)
        }
        _ => "pass".into(),
    }
}

/// Makes a warning of each outcome that is only slow or hot, for a test that another program has
/// disturbed. Wrong results stay what they are.
pub fn excuse_slowness(outcomes: &mut [Outcome]) {
    for outcome in outcomes {
        if outcome.grade == Grade::Degraded {
            outcome.grade = Grade::Warn;
            outcome.detail += ", while another program used a GPU";
        }
    }
}
