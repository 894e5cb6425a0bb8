//! The series of a node, which are the same from `gpuvet metrics`, the textfile and the hub.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use gpuvet_fleet::history::{NodeRecord, NodeRecords};
use gpuvet_model::checks::Check;
use gpuvet_model::messages::{DiskStatus, GpuStatus, JobStatus, Status};
use gpuvet_model::readings::host::Port;
use gpuvet_model::timings::Totals;
use gpuvet_model::types::time::UnixTime;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::family::{Family, Labels, Series};
use super::jobs::{self, JobNames};
use super::timings;

const BYTES_IN_A_MIB: f64 = 1_048_576.0;
const BYTES_IN_A_GIGABIT: f64 = 1.25e8;

/// The metrics of some nodes, each by its last status.
#[derive(Debug, Clone)]
pub struct NodeMetrics {
    /// The nodes' records.
    pub records: NodeRecords,
    /// A node whose last status is older is left out, so that its past is not shown as present.
    pub fresh_since: UnixTime,
    /// What their jobs are called.
    pub job_names: JobNames,
}

impl NodeMetrics {
    /// The metrics of one node.
    pub fn of_one(node: &str, status: &Status, job_names: JobNames) -> Self {
        let mut record = NodeRecord::default();
        record.status = Some(status.clone());
        Self {
            records: NodeRecords::from([(node.into(), Arc::new(record))]),
            fresh_since: status.at,
            job_names,
        }
    }
}

impl Collector for NodeMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in FAMILIES {
            let mut series = family.start(&mut encoder)?;
            for (node, record) in &self.records {
                if let Some(status) = record.status_since(self.fresh_since) {
                    family
                        .source
                        .write(node, status, &self.job_names, &mut series)?;
                }
            }
        }
        Ok(())
    }
}

/// What a family has one series for, and how to read that series' value.
pub(super) enum Source {
    Node(fn(&Status) -> Option<f64>),
    Gpu(fn(&GpuStatus) -> Option<f64>),
    Port(fn(&Port) -> Option<f64>),
    Disk(fn(&DiskStatus) -> Option<f64>),
    Job(fn(&JobStatus) -> Option<f64>),
    Collective(fn(&Totals) -> Option<f64>),
    /// A function that gets a job and its labels, and writes series with further ones.
    OfJob(fn(&JobStatus, Labels, &mut Series) -> fmt::Result),
    /// A function that gets the node's name and status, and writes series with labels of its own.
    Custom(fn(&str, &Status, &mut Series) -> fmt::Result),
}

impl Source {
    fn write(
        &self,
        node: &str,
        status: &Status,
        names: &JobNames,
        series: &mut Series,
    ) -> fmt::Result {
        let each_job = |write: &mut dyn FnMut(&JobStatus, Labels) -> fmt::Result| {
            let mut jobs = status.jobs.iter();
            jobs.try_for_each(|job| names.with_labels(node, job.id, |labels| write(job, labels)))
        };
        match self {
            Self::Node(read) => series.add_if_known(&[("node", node)], read(status))?,
            Self::Gpu(read) => {
                for gpu in &status.gpus {
                    let index = gpu.index.to_string();
                    let labels = [("node", node), ("gpu", &index), ("uuid", &gpu.uuid.0)];
                    series.add_if_known(&labels, read(gpu))?;
                }
            }
            Self::Port(read) => {
                for port in &status.host.ports {
                    series.add_if_known(&[("node", node), ("port", &port.name)], read(port))?;
                }
            }
            Self::Disk(read) => {
                for disk in &status.host.disks {
                    series.add_if_known(&[("node", node), ("disk", &disk.name)], read(disk))?;
                }
            }
            Self::Job(read) => each_job(&mut |job, labels| series.add_if_known(labels, read(job)))?,
            Self::Collective(read) => {
                each_job(&mut |job, labels| timings::of_shapes(job, labels, series, *read))?
            }
            Self::OfJob(write) => each_job(&mut |job, labels| write(job, labels, series))?,
            Self::Custom(write) => write(node, status, series)?,
        }
        Ok(())
    }
}

pub(super) const FAMILIES: &[Family<Source>] = &[
    Family {
        name: "node_version",
        help: "1 for each `part` of the host, with its `version`",
        source: Source::Custom(versions),
    },
    Family {
        name: "findings",
        help: "Open findings, by `check`, `severity` and the `uuid` of their GPU if they have one",
        source: Source::Custom(findings),
    },
    Family {
        name: "last_check_timestamp_seconds",
        help: "When a check that can drain the node last read its GPUs, or 0",
        source: Source::Node(|node| seconds(node.checked).or(Some(0.0))),
    },
    Family {
        name: "drain_withheld",
        help: "1 if the budget has no room for the node's drain",
        source: Source::Node(|node| Some(node.withheld.into())),
    },
    Family {
        name: "paused",
        help: "1 while the node is paused",
        source: Source::Node(|node| Some(node.pause.is_some().into())),
    },
    Family {
        name: "pause_start_timestamp_seconds",
        help: "When the node's pause began, if it has one",
        source: Source::Node(|node| seconds(Some(node.pause.as_ref()?.since))),
    },
    Family {
        name: "pause_end_timestamp_seconds",
        help: "When the node's pause ends by itself, if it does",
        source: Source::Node(|node| seconds(node.pause.as_ref()?.until)),
    },
    Family {
        name: "host_power_watts",
        help: "The whole node's power, by its BMC",
        source: Source::Node(|node| node.host.watts.map(f64::from)),
    },
    Family {
        name: "host_memory_errors_total",
        help: "Corrected errors in host memory",
        source: Source::Node(|node| count(node.host.corrected_memory_errors)),
    },
    Family {
        name: "host_temperature_celsius",
        help: "The hottest sensor of each kind of `part`",
        source: Source::Custom(host_temperatures),
    },
    Family {
        name: "gpu_info",
        help: "1, with the GPU's `model`, `serial` and `vbios`",
        source: Source::Custom(gpu_info),
    },
    Family {
        name: "gpu_busy_ratio",
        help: "The share of the time in which a kernel ran",
        source: Source::Gpu(|gpu| Some(f64::from(gpu.busy_percent?) / 100.0)),
    },
    Family {
        name: "gpu_temperature_celsius",
        help: "Core temperature",
        source: Source::Gpu(|gpu| gpu.celsius.map(f64::from)),
    },
    Family {
        name: "gpu_temperature_limit_celsius",
        help: "Where the driver starts to lower clocks",
        source: Source::Gpu(|gpu| gpu.limit_celsius.map(f64::from)),
    },
    Family {
        name: "gpu_memory_temperature_celsius",
        help: "Memory temperature",
        source: Source::Gpu(|gpu| gpu.memory_celsius.map(f64::from)),
    },
    Family {
        name: "gpu_power_watts",
        help: "Power draw",
        source: Source::Gpu(|gpu| gpu.watts.map(f64::from)),
    },
    Family {
        name: "gpu_power_limit_watts",
        help: "The power limit in force",
        source: Source::Gpu(|gpu| gpu.limit_watts.map(f64::from)),
    },
    Family {
        name: "gpu_energy_joules_total",
        help: "Energy since the driver set the GPU up",
        source: Source::Gpu(|gpu| count(gpu.joules)),
    },
    Family {
        name: "gpu_sm_clock_hertz",
        help: "SM clock",
        source: Source::Gpu(|gpu| Some(f64::from(gpu.sm_mhz?) * 1e6)),
    },
    Family {
        name: "gpu_throttled",
        help: "1 in a thermal or hardware slowdown, or a power brake",
        source: Source::Gpu(|gpu| gpu.throttled.map(f64::from)),
    },
    Family {
        name: "gpu_memory_used_bytes",
        help: "Memory in use",
        source: Source::Gpu(|gpu| Some(count(gpu.memory_used_mib)? * BYTES_IN_A_MIB)),
    },
    Family {
        name: "gpu_corrected_errors_total",
        help: "Corrected ECC errors",
        source: Source::Gpu(|gpu| count(gpu.corrected)),
    },
    Family {
        name: "gpu_uncorrectable_errors_total",
        help: "Uncorrectable ECC errors",
        source: Source::Gpu(|gpu| count(gpu.uncorrectable)),
    },
    Family {
        name: "gpu_remapped_rows",
        help: "Rows of memory that have been remapped",
        source: Source::Gpu(|gpu| gpu.remapped_rows.map(f64::from)),
    },
    Family {
        name: "gpu_nvlinks_up",
        help: "NVLinks that are up",
        source: Source::Gpu(|gpu| gpu.nvlinks_up.map(f64::from)),
    },
    Family {
        name: "gpu_nvlink_errors_total",
        help: "NVLink CRC errors, replays and recoveries",
        source: Source::Gpu(|gpu| count(gpu.nvlink_errors)),
    },
    Family {
        name: "gpu_pcie_generation",
        help: "The PCIe link's generation, which falls at idle",
        source: Source::Gpu(|gpu| gpu.pcie_generation.map(f64::from)),
    },
    Family {
        name: "gpu_pcie_lanes",
        help: "The PCIe link's width",
        source: Source::Gpu(|gpu| gpu.pcie_width.map(f64::from)),
    },
    Family {
        name: "gpu_pcie_replays_total",
        help: "PCIe replays",
        source: Source::Gpu(|gpu| count(gpu.pcie_replays)),
    },
    Family {
        name: "port_up",
        help: "1 if the InfiniBand or RoCE port is active",
        source: Source::Port(|port| Some(port.active.into())),
    },
    Family {
        name: "port_rate_bytes_per_second",
        help: "Its line rate",
        source: Source::Port(|port| Some(f64::from(port.gbps) * BYTES_IN_A_GIGABIT)),
    },
    Family {
        name: "port_flaps_total",
        help: "Times that its link went down",
        source: Source::Port(|port| count(port.times_down)),
    },
    Family {
        name: "port_symbol_errors_total",
        help: "Its symbol errors",
        source: Source::Port(|port| count(port.symbol_errors)),
    },
    Family {
        name: "nvme_wear_ratio",
        help: "The share of its rated writes that the disk has had",
        source: Source::Disk(|disk| Some(count(disk.worn_percent)? / 100.0)),
    },
    Family {
        name: "nvme_spare_ratio",
        help: "The share of its spare blocks that is left",
        source: Source::Disk(|disk| Some(count(disk.spare_percent)? / 100.0)),
    },
    Family {
        name: "nvme_media_errors_total",
        help: "Its media errors",
        source: Source::Disk(|disk| count(disk.media_errors)),
    },
    Family {
        name: "nvme_temperature_celsius",
        help: "Its temperature",
        source: Source::Disk(|disk| count(disk.celsius)),
    },
    Family {
        name: "job_gpu",
        help: "1 for each GPU's `uuid` that a running job has",
        source: Source::OfJob(jobs::gpus),
    },
    Family {
        name: "job_gpu_seconds",
        help: "Its GPU-seconds on this node so far, by goodput `bucket`. A stall moves time \
               from one to another",
        source: Source::OfJob(jobs::gpu_seconds),
    },
    Family {
        name: "job_unused_gpu_seconds",
        help: "What its GPUs on this node that are idle or hung now have cost since each last \
               worked. A short rest does not count",
        source: Source::Job(|job| Some(job.gpu_use.as_ref()?.unused_gpu_seconds().round())),
    },
    Family {
        name: "job_step",
        help: "The last step that the job has marked",
        source: Source::Job(|job| count(job.step)),
    },
    Family {
        name: "job_loss",
        help: "The last loss that it has marked",
        source: Source::Job(|job| job.loss),
    },
    Family {
        name: "job_checkpoint_timestamp_seconds",
        help: "Its last checkpoint",
        source: Source::Job(|job| seconds(job.checkpoint)),
    },
    Family {
        name: "job_collectives_total",
        help: "With `--gpuvet-nccl-timings`: the collectives of its ranks here, by `collective`, \
               `size_bytes` rounded up to a power of two, and `over` the network or one node",
        source: Source::Collective(|totals| count(Some(totals.records))),
    },
    Family {
        name: "job_collective_seconds_total",
        help: "The time that its ranks here have spent in those",
        source: Source::Collective(|totals| Some(totals.seconds)),
    },
    Family {
        name: "job_collective_bus_bytes_total",
        help: "The bytes that their links carried. Divided by that time, it is the bus bandwidth",
        source: Source::Collective(|totals| totals.bus_bytes),
    },
    Family {
        name: "job_gpu_collective_seconds_total",
        help: "The time in all collectives on each `gpu`. A late rank has the least",
        source: Source::OfJob(timings::gpu_seconds),
    },
    Family {
        name: "job_late_rank_wait_ratio",
        help: "From its first node, while a `rank` on `late_node` and `late_gpu` keeps arriving \
               late: the share of the time in which others wait. `cause` is gpu, port, neither or \
               unknown",
        source: Source::OfJob(timings::late_rank),
    },
];

fn seconds(time: Option<UnixTime>) -> Option<f64> {
    time.map(|time| time.as_secs() as f64)
}

fn count(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

fn versions(node: &str, status: &Status, series: &mut Series) -> fmt::Result {
    for (part, version) in status.versions() {
        series.add(&[("node", node), ("part", part), ("version", version)], 1.0)?;
    }
    Ok(())
}

fn findings(node: &str, status: &Status, series: &mut Series) -> fmt::Result {
    let mut counts: BTreeMap<_, f64> = BTreeMap::new();
    for finding in &status.findings {
        if finding.check == Check::Drill {
            continue;
        }
        let labels = [
            ("node", node),
            ("uuid", finding.gpu_uuid().map_or("", |uuid| &uuid.0)),
            ("check", finding.check.name()),
            ("severity", finding.severity.name()),
        ];
        *counts.entry(labels).or_default() += 1.0;
    }

    for (labels, count) in counts {
        series.add(&labels, count)?;
    }
    Ok(())
}

fn host_temperatures(node: &str, status: &Status, series: &mut Series) -> fmt::Result {
    for (part, &celsius) in &status.host.celsius {
        series.add(&[("node", node), ("part", part)], celsius as f64)?;
    }
    Ok(())
}

fn gpu_info(node: &str, status: &Status, series: &mut Series) -> fmt::Result {
    for gpu in &status.gpus {
        let index = gpu.index.to_string();
        let labels = [
            ("node", node),
            ("gpu", &index),
            ("uuid", &gpu.uuid.0),
            ("model", &gpu.model),
            ("serial", gpu.nameplate.serial.as_deref().unwrap_or("")),
            ("vbios", gpu.nameplate.vbios.as_deref().unwrap_or("")),
        ];
        series.add(&labels, 1.0)?;
    }
    Ok(())
}
