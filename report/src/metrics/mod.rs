//! Prometheus metrics. Each is one row in the table of `nodes.rs`, `cluster.rs` or `agent.rs`.

mod agent;
mod cluster;
mod family;
mod jobs;
mod nodes;
mod timings;

use std::fmt;

use gpuvet_model::messages::Status;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

pub use agent::{AgentMetrics, Availability, ClusterReading, PendingGroup, PendingPods};
pub use cluster::{ClusterMetrics, node_watts};
pub use jobs::{JobNames, PodName};
pub use nodes::NodeMetrics;

/// The media type of what [`encode`] writes.
pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// What every metric's name begins with, before an underscore.
const PREFIX: &str = "gpuvet";

/// One metric, as the manual lists it.
#[derive(Debug, Clone, PartialEq)]
pub struct Description {
    /// The whole name. It ends in `_total` for a counter, and otherwise is a gauge's.
    pub name: String,
    /// The text of its `# HELP` line.
    pub help: &'static str,
}

/// Lists the metrics of [`NodeMetrics`], in the order in which they are written.
pub fn node_families() -> Vec<Description> {
    nodes::FAMILIES.iter().map(describe).collect()
}

/// Lists the metrics of [`ClusterMetrics`], in the order in which they are written.
pub fn cluster_families() -> Vec<Description> {
    cluster::FAMILIES.iter().map(describe).collect()
}

fn describe<S>(family: &family::Family<S>) -> Description {
    Description {
        name: format!("{PREFIX}_{}", family.name),
        help: family.help,
    }
}

/// Writes one of this module's sets of metrics in Prometheus's text format, series by series.
pub fn encode(to: &mut impl fmt::Write, metrics: impl Collector) -> fmt::Result {
    let mut registry = Registry::with_prefix(PREFIX);
    registry.register_collector(Box::new(metrics));
    prometheus_text::encode(to, &registry)
}

/// Returns the metrics of one node, as `gpuvet metrics` prints them.
pub fn of_node(node: &str, status: &Status, job_names: JobNames) -> Result<String, fmt::Error> {
    let mut text = String::new();
    encode(&mut text, NodeMetrics::of_one(node, status, job_names))?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use gpuvet_model::messages::{GpuStatus, JobStatus};
    use gpuvet_model::types::id::JobId;

    use super::*;

    fn metrics_of(gpu: GpuStatus) -> String {
        let status = Status {
            gpus: vec![gpu],
            ..Status::default()
        };
        of_node("n1", &status, JobNames::Numbers).unwrap()
    }

    #[test]
    fn a_label_cannot_begin_another_series() {
        let text = metrics_of(GpuStatus {
            model: "a\"} 1\nevil{b=\"\\".into(),
            ..GpuStatus::default()
        });
        assert!(text.contains(r#"model="a\"} 1\nevil{b=\"\\""#), "{text}");
    }

    #[test]
    fn zero_is_written_and_what_is_unknown_is_left_out() {
        let text = metrics_of(GpuStatus {
            celsius: Some(0),
            watts: None,
            ..GpuStatus::default()
        });
        assert!(text.contains("\ngpuvet_gpu_temperature_celsius{"));
        assert!(!text.contains("\ngpuvet_gpu_power_watts{"));
    }

    #[test]
    fn a_bucket_that_is_unknown_has_no_series() {
        let mut job = JobStatus::default();
        job.hours.goodput = 1.0;
        job.unjudged.stalled = true;
        let status = Status {
            jobs: vec![job],
            ..Status::default()
        };
        let text = of_node("n1", &status, JobNames::Numbers).unwrap();
        assert!(text.contains("bucket=\"idle\"} 0"), "{text}");
        assert!(!text.contains("bucket=\"stalled\""), "{text}");
    }

    #[test]
    fn a_pods_series_name_it_and_never_have_its_number() {
        let job = |id| JobStatus {
            id: JobId(id),
            step: Some(5),
            ..JobStatus::default()
        };
        let status = Status {
            jobs: vec![job(4711), job(4712)],
            ..Status::default()
        };
        let name = PodName {
            namespace: "ml".into(),
            pod: "train-0".into(),
            workload: "train".into(),
        };
        let text = of_node("n1", &status, JobNames::Pods([(JobId(4711), name)].into())).unwrap();

        let steps = text
            .lines()
            .filter_map(|it| it.strip_prefix("gpuvet_job_step"));
        let expected = r#"{node="n1",job_id="ml/train",namespace="ml",pod="train-0"} 5.0"#;
        assert_eq!(Vec::from_iter(steps), [expected]);
        assert!(!text.contains("471"), "{text}");
    }

    #[test]
    fn the_lists_of_families_are_what_is_written() {
        let mut text = of_node("n1", &Status::default(), JobNames::Numbers).unwrap();
        encode(&mut text, ClusterMetrics::default()).unwrap();
        let written: Vec<&str> = text
            .lines()
            .filter(|line| line.starts_with("# HELP"))
            .collect();

        let mut listed = Vec::new();
        for Description { name, help } in [node_families(), cluster_families()].concat() {
            listed.push(format!("# HELP {name} {help}"));
        }
        assert_eq!(written, listed);
    }
}
