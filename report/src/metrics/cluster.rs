//! The series that only the hub has.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use gpuvet_fleet::analysis::{Concern, Racks, Review};
use gpuvet_fleet::history::{NodeRecords, is_out_of_service};
use gpuvet_model::goodput::Hours;
use gpuvet_model::health::pause::Pause;
use gpuvet_model::load_test::{NodeSummary, Pending};
use gpuvet_model::messages::Status;
use gpuvet_model::types::time::UnixTime;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::family::{Family, Series};

/// The metrics of the whole cluster, from what the hub knows at one moment.
#[derive(Debug, Default)]
pub struct ClusterMetrics {
    /// Slurm's view of each GPU node, by its name. It is `None` while slurmctld does not answer.
    pub slurm_nodes: Option<Arc<BTreeMap<String, NodeSummary>>>,
    /// The jobs in Slurm's queue.
    pub pending: Arc<Vec<Pending>>,
    /// Each node's rack.
    pub racks: Arc<Racks>,
    /// The hub's latest review.
    pub review: Arc<Review>,
    /// The GPU-hours of the jobs that have ended since the hub started.
    pub finished: Hours,
    /// The nodes' records, for their power.
    pub records: NodeRecords,
    /// The power of a node whose last status is older is not counted.
    pub fresh_since: UnixTime,
    /// The config's `hub.power_envelope_w`.
    pub power_envelope_watts: Option<f64>,
}

impl ClusterMetrics {
    fn nodes(&self) -> impl Iterator<Item = &NodeSummary> {
        self.slurm_nodes.iter().flat_map(|nodes| nodes.values())
    }
}

impl Collector for ClusterMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in FAMILIES {
            let mut series = family.start(&mut encoder)?;
            (family.source)(self, &mut series)?;
        }
        Ok(())
    }
}

/// Writes all the series of one family.
type Source = fn(&ClusterMetrics, &mut Series) -> fmt::Result;

pub(super) const FAMILIES: &[Family<Source>] = &[
    Family {
        name: "slurm_up",
        help: "1 if slurmctld answers the hub",
        source: slurm_up,
    },
    Family {
        name: "node_in_service",
        help: "0 if the GPU node is drained or down, by whomever",
        source: node_in_service,
    },
    Family {
        name: "node_paused",
        help: "1 while Slurm holds a pause for the GPU node, also if that is down",
        source: node_paused,
    },
    Family {
        name: "node_pause_start_timestamp_seconds",
        help: "When that pause began",
        source: |cluster, series| pause_times(cluster, series, |pause| Some(pause.since)),
    },
    Family {
        name: "node_pause_end_timestamp_seconds",
        help: "When that pause ends by itself, if it does",
        source: |cluster, series| pause_times(cluster, series, |pause| pause.until),
    },
    Family {
        name: "node_rack",
        help: "1, with the node's `rack`",
        source: node_rack,
    },
    Family {
        name: "gpus",
        help: "GPUs by `state`: allocated, free, or out for being on a node that takes no jobs",
        source: gpus,
    },
    Family {
        name: "pending_jobs",
        help: "Pending jobs in each GPU `partition`, by `waiting_for`: nodes, or other things \
               such as a hold",
        source: pending_jobs,
    },
    Family {
        name: "finished_gpu_seconds_total",
        help: "GPU-seconds of the jobs that have ended, by goodput `bucket`",
        source: finished_gpu_seconds,
    },
    Family {
        name: "fleet_power_watts",
        help: "The GPU nodes' power: by each one's BMC, or else its GPUs' alone",
        source: fleet_power_watts,
    },
    Family {
        name: "power_envelope_watts",
        help: "`hub.power_envelope_w`",
        source: power_envelope_watts,
    },
    Family {
        name: "attention",
        help: "Items of `gpuvet fleet`, by `concern`, and by `node` or `rack` where they have one",
        source: attention,
    },
    Family {
        name: "gpu_limit_timestamp_seconds",
        help: "When an early warning expects a GPU's `signal` to reach its limit",
        source: gpu_limit_timestamp_seconds,
    },
];

fn slurm_up(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    series.add(&[], cluster.slurm_nodes.is_some().into())
}

fn node_in_service(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    for node in cluster.nodes() {
        let is_in_service = !is_out_of_service(node);
        series.add(&[("node", &node.name)], is_in_service.into())?;
    }
    Ok(())
}

fn node_paused(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    for node in cluster.nodes() {
        series.add(&[("node", &node.name)], node.pause.is_some().into())?;
    }
    Ok(())
}

fn pause_times(
    cluster: &ClusterMetrics,
    series: &mut Series,
    time_of: fn(&Pause) -> Option<UnixTime>,
) -> fmt::Result {
    for node in cluster.nodes() {
        let time = node.pause.as_ref().and_then(time_of);
        series.add_if_known(&[("node", &node.name)], time.map(|at| at.as_secs() as f64))?;
    }
    Ok(())
}

fn node_rack(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    for (node, rack) in cluster.racks.iter() {
        series.add(&[("node", node), ("rack", rack)], 1.0)?;
    }
    Ok(())
}

fn gpus(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    if cluster.slurm_nodes.is_none() {
        return Ok(());
    }

    let mut allocated = 0;
    let mut free = 0;
    let mut out = 0;
    for node in cluster.nodes() {
        let in_use = node.gpus.in_use;
        let unused = node.gpus.count().saturating_sub(in_use);
        allocated += in_use;
        if is_out_of_service(node) {
            out += unused;
        } else {
            free += unused;
        }
    }

    series.add(&[("state", "allocated")], allocated.into())?;
    series.add(&[("state", "free")], free.into())?;
    series.add(&[("state", "out")], out.into())
}

/// The pending jobs of one partition, by what they wait for.
#[derive(Default)]
struct Waiting {
    for_nodes: u32,
    for_other: u32,
}

fn pending_jobs(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    let mut partitions: BTreeMap<&str, Waiting> = BTreeMap::new();
    for partition in cluster.nodes().flat_map(|node| &node.partitions) {
        partitions.entry(partition).or_default();
    }

    for job in cluster.pending.iter() {
        // A job that names several partitions counts once, in the first that has GPUs.
        for name in job.partitions.split(',') {
            let Some(waiting) = partitions.get_mut(name) else {
                continue;
            };
            if job.waits_for_nodes {
                waiting.for_nodes += 1;
            } else {
                waiting.for_other += 1;
            }
            break;
        }
    }

    for (partition, waiting) in partitions {
        for (what, jobs) in [("other", waiting.for_other), ("nodes", waiting.for_nodes)] {
            series.add(
                &[("partition", partition), ("waiting_for", what)],
                jobs.into(),
            )?;
        }
    }
    Ok(())
}

fn finished_gpu_seconds(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    for (bucket, hours) in cluster.finished.buckets() {
        series.add(&[("bucket", bucket)], hours * 3600.0)?;
    }
    Ok(())
}

fn fleet_power_watts(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    let total = cluster
        .records
        .values()
        .filter_map(|record| record.status_since(cluster.fresh_since))
        .filter_map(node_watts)
        .map(f64::from)
        .reduce(|sum, watts| sum + watts);
    series.add_if_known(&[], total)
}

/// Returns a GPU node's power by its BMC, or else that of its GPUs alone.
pub fn node_watts(status: &Status) -> Option<u32> {
    if status.gpus.is_empty() {
        return None;
    }
    let of_gpus = status.gpus.iter().filter_map(|gpu| gpu.watts);
    status.host.watts.or(of_gpus.reduce(u32::saturating_add))
}

fn power_envelope_watts(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    series.add_if_known(&[], cluster.power_envelope_watts)
}

fn attention(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    let mut counts: BTreeMap<_, f64> = BTreeMap::new();
    for item in &cluster.review.attention {
        let place = match item.concern {
            Concern::Hub | Concern::Drift => ("node", ""),
            Concern::HotRack => ("rack", item.subject.as_str()),
            _ => ("node", item.subject.as_str()),
        };
        let labels = [("concern", item.concern.name()), place];
        *counts.entry(labels).or_default() += 1.0;
    }

    for (labels, count) in counts {
        series.add(&labels, count)?;
    }
    Ok(())
}

fn gpu_limit_timestamp_seconds(cluster: &ClusterMetrics, series: &mut Series) -> fmt::Result {
    for item in &cluster.review.attention {
        let (Some(uuid), Some(outlook)) = (&item.gpu, &item.outlook) else {
            continue;
        };
        let labels = [
            ("node", item.subject.as_str()),
            ("uuid", &uuid.0),
            ("signal", outlook.signal.name()),
        ];
        series.add(&labels, outlook.due.as_secs() as f64)?;
    }
    Ok(())
}
