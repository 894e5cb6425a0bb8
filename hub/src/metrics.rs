//! What the hub gives Prometheus.

use std::fmt::{self, Write};

use gpuvet_exporter::Pages;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::clock;
use gpuvet_report::metrics::{self, ClusterMetrics, JobNames, NodeMetrics};

use crate::state::Hub;

const OF_CLUSTER: &str = "/metrics";
const OF_NODES: &str = "/metrics/nodes";

impl Pages for Hub {
    const PATHS: &[&str] = &[OF_CLUSTER, OF_NODES];

    fn write(&self, path: &str, to: &mut impl Write) -> fmt::Result {
        match path {
            OF_NODES => metrics::encode(to, node_metrics(self)),
            _ => metrics::encode(to, cluster_metrics(self)),
        }
    }
}

fn cluster_metrics(hub: &Hub) -> ClusterMetrics {
    let cache = hub.cache().clone();
    // What Slurm said before it went away must not pass for the present.
    let slurm_nodes = match cache.slurm_error {
        None => cache.slurm_nodes,
        Some(_) => None,
    };
    ClusterMetrics {
        slurm_nodes,
        pending: cache.pending,
        racks: cache.racks,
        review: cache.review,
        finished: cache.finished_hours.counters(),
        records: cache.records,
        fresh_since: fresh_since(hub),
        power_envelope_watts: hub.config().hub.power_envelope_w.map(f64::from),
    }
}

fn node_metrics(hub: &Hub) -> NodeMetrics {
    NodeMetrics {
        records: hub.cache().records.clone(),
        fresh_since: fresh_since(hub),
        job_names: JobNames::Numbers,
    }
}

/// Returns the time of the oldest status whose node does not count as silent.
fn fresh_since(hub: &Hub) -> UnixTime {
    clock::wall().minus(hub.config().hub.silent_after())
}
