//! The labels by which a running job's series are known, and those that have more than these.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use gpuvet_model::messages::JobStatus;
use gpuvet_model::types::id::JobId;

use super::family::{Labels, Series};

/// What people call a node's jobs.
#[derive(Debug, Clone, Default)]
pub enum JobNames {
    /// Slurm's numbers.
    #[default]
    Numbers,
    /// Their pods. A number then means nothing outside the node, so a job with no pod is left out.
    Pods(BTreeMap<JobId, PodName>),
}

/// A pod that has GPUs.
#[derive(Debug, Clone, PartialEq)]
pub struct PodName {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub pod: String,
    /// The name of what it is a part of, such as its Job, or else its own.
    pub workload: String,
}

impl JobNames {
    /// Calls `write` with the labels that all of the job's series have.
    pub(super) fn with_labels(
        &self,
        node: &str,
        job: JobId,
        write: impl FnOnce(Labels) -> fmt::Result,
    ) -> fmt::Result {
        let Self::Pods(pods) = self else {
            return write(&[("node", node), ("job_id", &job.to_string())]);
        };
        let Some(name) = pods.get(&job) else {
            return Ok(());
        };
        write(&[
            ("node", node),
            ("job_id", &format!("{}/{}", name.namespace, name.workload)),
            ("namespace", &name.namespace),
            ("pod", &name.pod),
        ])
    }
}

pub(super) fn gpus(job: &JobStatus, of_job: Labels, series: &mut Series) -> fmt::Result {
    // Prometheus refuses a series that comes twice.
    for uuid in BTreeSet::from_iter(&job.gpus) {
        series.add(&[of_job, &[("uuid", &uuid.0)]].concat(), 1.0)?;
    }
    Ok(())
}

pub(super) fn gpu_seconds(job: &JobStatus, of_job: Labels, series: &mut Series) -> fmt::Result {
    for (bucket, hours) in job.tally().buckets() {
        let labels = [of_job, &[("bucket", bucket)]].concat();
        series.add_if_known(&labels, hours.map(|hours| (hours * 3600.0).round()))?;
    }
    Ok(())
}
