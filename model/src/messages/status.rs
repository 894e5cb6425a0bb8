//! How a node stands at one moment. The hub stores it, and the metrics are made from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checks::Finding;
use crate::checks::rules::host::{bmc, disks};
use crate::goodput::{Comment, GpuUse, Hours, Meter, Tally, Unjudged};
use crate::health::pause::Pause;
use crate::health::repair::RepairStatus;
use crate::jobs::give_back::Deadline;
use crate::readings::Reading;
use crate::readings::gpu::{ClockReasons, Gpu, Nameplate};
use crate::readings::host::{Firmware, Port, Sysfs};
use crate::readings::job::Job;
use crate::readings::rdma::PartitionTable;
use crate::timings::TimingsStatus;
use crate::types::id::{BootId, GpuUuid, JobId, PciAddress};
use crate::types::time::UnixTime;

/// How a node stands at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// When the status was made.
    pub at: UnixTime,
    /// The boot that the node is in.
    pub boot: BootId,
    /// When a check that can drain the node last read its GPUs.
    pub checked: Option<UnixTime>,
    /// Whether gpuvet is in observe mode there, by its config or by a pause, and so drains nothing.
    pub observing: bool,
    /// The pause that was in force there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Whether it should be drained, but the budget is spent.
    pub withheld: bool,
    /// The fault for which its last pass would have drained it, if that was in observe mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_drain: Option<Finding>,
    /// How it gets back to service after a drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairStatus>,
    /// What is wrong with it, or could not be read.
    pub findings: Vec<Finding>,
    /// The version of the GPU driver. `None` if that did not answer.
    pub driver: Option<String>,
    /// The versions of the host's other parts.
    pub firmware: Firmware,
    /// Each GPU that answered.
    pub gpus: Vec<GpuStatus>,
    /// The rest of the machine.
    pub host: HostStatus,
    /// The GPU jobs that run there.
    pub jobs: Vec<JobStatus>,
}

/// One GPU's readings. A field is `None` where it does not apply, or could not be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuStatus {
    /// What identifies the GPU, also after a move to another node.
    pub uuid: GpuUuid,
    /// Its number on the node.
    pub index: u32,
    /// The address of its slot.
    pub pci: Option<PciAddress>,
    /// The driver's name for its model.
    pub model: String,
    /// What the board says of itself, such as its serial number.
    pub nameplate: Nameplate,
    /// Whether any process is known to use it.
    pub has_processes: bool,
    /// The share of the time in which a kernel ran.
    pub busy_percent: Option<u32>,
    /// The temperature of its core.
    pub celsius: Option<i32>,
    /// The temperature of its memory.
    pub memory_celsius: Option<i32>,
    /// The highest temperature that its core should run at.
    pub limit_celsius: Option<i32>,
    /// The power that it draws now.
    pub watts: Option<u32>,
    /// The power limit that is in force.
    pub limit_watts: Option<u32>,
    /// The energy used since the driver was loaded.
    pub joules: Option<u64>,
    /// The clock of its SMs now.
    pub sm_mhz: Option<u32>,
    /// Whether heat or the power brake is lowering that clock.
    pub throttled: Option<bool>,
    /// The memory that all processes have allocated.
    pub memory_used_mib: Option<u64>,
    /// Its count of memory errors that ECC corrected.
    pub corrected: Option<u64>,
    /// Its count of memory errors that ECC could not correct.
    pub uncorrectable: Option<u64>,
    /// How many rows of its memory have been replaced by spare ones.
    pub remapped_rows: Option<u32>,
    /// How many of its NVLinks are up.
    pub nvlinks_up: Option<u32>,
    /// The CRC errors, replays and recoveries on those links, added up.
    pub nvlink_errors: Option<u64>,
    /// The generation that its PCIe link runs at now.
    pub pcie_generation: Option<u32>,
    /// The lanes that this link has now.
    pub pcie_width: Option<u32>,
    /// Its count of packets that were sent again on this link.
    pub pcie_replays: Option<u64>,
}

impl From<&Gpu> for GpuStatus {
    fn from(gpu: &Gpu) -> Self {
        let Gpu { ecc, thermal, .. } = gpu;
        let has_processes = matches!(&gpu.processes, Reading::Value(all) if !all.is_empty());
        let remapped_rows = ecc
            .remapped_rows
            .value()
            .map(|rows| rows.corrected.saturating_add(rows.uncorrectable));
        let nvlink_errors = gpu.nvlink.errors.value().map(|errors| {
            errors
                .crc
                .saturating_add(errors.replay)
                .saturating_add(errors.recovery)
        });

        Self {
            uuid: gpu.id.uuid.clone(),
            index: gpu.id.index,
            pci: Some(gpu.id.pci),
            model: gpu.name.clone(),
            nameplate: gpu.nameplate.clone().unwrap_or_default(),
            has_processes,
            busy_percent: gpu.busy_percent.value(),
            celsius: thermal.gpu.value().map(|degrees| degrees.0),
            memory_celsius: thermal.memory.value().map(|degrees| degrees.0),
            limit_celsius: thermal.gpu_limit.value().map(|degrees| degrees.0),
            watts: gpu.power.value().map(|power| power.0 / 1000),
            limit_watts: gpu.power_limit.value().map(|power| power.0 / 1000),
            joules: gpu.energy.value().map(|energy| energy.0 / 1000),
            sm_mhz: gpu.sm_clock.value().map(|clock| clock.0),
            throttled: gpu.clock_reasons.value().map(ClockReasons::abnormal),
            memory_used_mib: gpu.memory_used_mib.value(),
            corrected: ecc.corrected.value(),
            uncorrectable: ecc.uncorrectable.value(),
            remapped_rows,
            nvlinks_up: gpu.nvlink.links.value().map(|links| links.up),
            nvlink_errors,
            pcie_generation: gpu.pcie.generation.value(),
            pcie_width: gpu.pcie.width.value(),
            pcie_replays: gpu.pcie.replays.value(),
        }
    }
}

/// The readings of a node, other than those of its GPUs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostStatus {
    /// The ports of the node's high-speed network.
    pub ports: Vec<Port>,
    /// The partition keys of each active InfiniBand port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionTable>,
    /// The hottest sensor of each kind of part.
    pub celsius: BTreeMap<String, i64>,
    /// The corrected errors of the host's own memory. `None` if the kernel counts none.
    pub corrected_memory_errors: Option<u64>,
    /// The whole node's power. `None` if its BMC does not tell.
    pub watts: Option<u32>,
    /// Each disk that `smartctl` could read.
    pub disks: Vec<DiskStatus>,
}

/// One disk's NVMe health log. A field is `None` where the disk does not report it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskStatus {
    /// The device's name.
    pub name: String,
    /// How much of its rated endurance is used up. It can pass 100.
    pub worn_percent: Option<u64>,
    /// How much of its spare capacity is left.
    pub spare_percent: Option<u64>,
    /// Its count of errors in which data was lost.
    pub media_errors: Option<u64>,
    /// Its temperature.
    pub celsius: Option<u64>,
}

impl DiskStatus {
    fn from_report(name: &str, report: &str) -> Self {
        let number = disks::health_log(report);
        Self {
            name: name.into(),
            worn_percent: number("percentage_used"),
            spare_percent: number("available_spare"),
            media_errors: number("media_errors"),
            celsius: number("temperature"),
        }
    }
}

impl HostStatus {
    /// Reads the output of `ipmitool dcmi power reading`, and of `smartctl -j` for each disk.
    pub fn from_tools(power: Option<&str>, reports: &[(String, Reading<String>)]) -> Self {
        let mut disks = Vec::new();
        for (name, report) in reports {
            if let Reading::Value(report) = report {
                disks.push(DiskStatus::from_report(name, report));
            }
        }
        Self {
            watts: power.and_then(bmc::watts),
            disks,
            ..Self::default()
        }
    }

    /// Adds the ports, temperatures and memory errors that sysfs shows.
    pub fn with_sysfs(mut self, sysfs: Sysfs) -> Self {
        self.ports = sysfs.ports;
        for sensor in sysfs.temperatures {
            let hottest = self.celsius.entry(sensor.part).or_insert(sensor.celsius);
            *hottest = sensor.celsius.max(*hottest);
        }
        let counts = sysfs.memory_errors.iter().map(|&(_, count)| count);
        self.corrected_memory_errors = counts.reduce(u64::saturating_add);
        self
    }
}

/// A running job's share of this node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    /// The job's id.
    pub id: JobId,
    /// Those of its GPUs on this node that could be identified.
    pub gpus: Vec<GpuUuid>,
    /// Where their time has gone so far.
    pub hours: Hours,
    /// The buckets among those that could not be judged.
    pub unjudged: Unjudged,
    /// The latest step that it has reported.
    pub step: Option<u64>,
    /// The latest loss that it has reported.
    pub loss: Option<f64>,
    /// When it last saved a checkpoint, if it reports those.
    pub checkpoint: Option<UnixTime>,
    /// Its collectives, if it has asked for their timings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Box<TimingsStatus>>,
    /// Which of its GPUs here are unused. `None` if they have not been sampled lately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_use: Option<GpuUse>,
    /// On its first node, what its owner has been warned of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub give_back: Option<Deadline>,
}

impl JobStatus {
    /// The status of a job whose `meter` has given the figures `so_far`.
    pub fn new(job: &Job, meter: &Meter, so_far: &Comment) -> Self {
        let steps = &meter.progress.steps;
        Self {
            id: job.id,
            gpus: job.gpus.iter().flatten().cloned().collect(),
            hours: Hours::of(so_far),
            unjudged: Unjudged::of(so_far),
            step: steps.last().map(|step| step.number),
            loss: steps.iter().rev().find_map(|step| step.loss),
            checkpoint: meter.progress.checkpoint().map(|checkpoint| checkpoint.at),
            timings: None,
            gpu_use: None,
            give_back: None,
        }
    }

    /// Its hours, with what they lack.
    pub fn tally(&self) -> Tally {
        Tally {
            hours: self.hours,
            unjudged: self.unjudged,
        }
    }
}

impl Status {
    /// Each part of the host that has a version, with that version. The driver comes first.
    pub fn versions(&self) -> impl Iterator<Item = (&str, &str)> {
        let driver = self
            .driver
            .iter()
            .map(|version| ("driver", version.as_str()));
        let firmware = self.firmware.versions.iter();
        driver.chain(firmware.map(|(part, version)| (part.as_str(), version.as_str())))
    }

    /// The GPU with this UUID, if it answered.
    pub fn gpu(&self, uuid: &GpuUuid) -> Option<&GpuStatus> {
        self.gpus.iter().find(|gpu| gpu.uuid == *uuid)
    }
}
