//! Reads, tells and evicts pods. What is read comes from the node's table, and costs no call.

use std::time::Instant;

use gpuvet_model::config::job_options::Signal;
use gpuvet_model::goodput::Ending;
use gpuvet_model::jobs::{HoldRelease, JobImpact, JobOwner, RestartCapacity, RunningJob};
use gpuvet_model::readings::scheduler::{JobState, JobStatus};
use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::{Error, JobControl, NodeControl, Result};
use http::StatusCode;
use serde::de::IgnoredAny;
use serde_json::json;

use super::connection::Client;
use crate::api::Target;
use crate::pods::PodEntry;
use crate::pods::attempts::class_of;

impl JobControl for Client {
    fn running_job(&mut self, job: JobId, _: Instant) -> Result<Option<RunningJob>> {
        let pods = self.pods.read();
        let Some(entry) = pods.get(job).filter(|entry| entry.is_running()) else {
            return Ok(None);
        };
        let identity = entry.identity.as_ref();
        Ok(Some(RunningJob {
            id: job,
            pod: Some(entry.full_name()),
            is_bare_pod: identity.is_some_and(|identity| identity.owner.is_none()),
            class: class_of(&entry.namespace),
            start: entry.start,
            // Nothing is decided about a pod until it is known whose it is.
            running: identity.is_some() && !entry.is_ending,
            requeueable: identity.is_some_and(|identity| !identity.is_bound_to_node()),
            nodes: self.node.clone(),
            node_count: 1,
            gpus: Some(entry.gpu_count()),
            owner: JobOwner {
                user: Some(entry.namespace.clone()),
                account: None,
                name: identity.map(|identity| identity.workload.name.clone()),
            },
            ..RunningJob::default()
        }))
    }

    fn job_status(&mut self, job: JobId, _: Instant) -> Result<Option<JobStatus>> {
        let status = |entry: &PodEntry| JobStatus {
            state: match entry.ending {
                None => JobState::Running,
                Some(Ending::Completed) => JobState::Completed,
                Some(Ending::Failed) => JobState::Failed,
                Some(_) => JobState::Other,
            },
            ran_for: entry.end.unwrap_or(self.api.now()).since(entry.start),
        };
        Ok(self.pods.read().get(job).map(status))
    }

    fn gpu_shares(&mut self, job: JobId, _: &str, _: Instant) -> Result<Option<Vec<f64>>> {
        let shares = self.pods.read().get(job).map(|entry| entry.shares.clone());
        Ok(shares.filter(|shares| !shares.is_empty()))
    }

    /// Only the scheduler can tell where a pod fits, so no spare nodes are counted.
    fn restart_capacity(
        &mut self,
        _: &RunningJob,
        impact: &JobImpact,
        deadline: Instant,
    ) -> Result<RestartCapacity> {
        Ok(RestartCapacity {
            drained: NodeControl::node(self, &impact.node, deadline)?.drained,
            ..RestartCapacity::default()
        })
    }

    fn notify(&mut self, job: JobId, text: &str, deadline: Instant) -> Result<()> {
        let entry = self.pod(job)?;
        let message = text.trim_start_matches("gpuvet: ");
        Ok(self
            .reporter(&entry, deadline)
            .warn("GpuTrouble", message)?)
    }

    fn signal(&mut self, _: JobId, _: Signal, _: Instant) -> Result<()> {
        let why = "a pod cannot be signalled; it gets SIGTERM when it is evicted";
        Err(Error::Rejected(why.into()))
    }

    fn requeue(&mut self, job: JobId, _hold: bool, deadline: Instant) -> Result<()> {
        self.evict(job, deadline)
    }

    fn cancel(&mut self, job: JobId, deadline: Instant) -> Result<()> {
        self.evict(job, deadline)
    }

    /// Kubernetes holds back no pod for having failed.
    fn release_expedited(&mut self, _: JobId, _: Instant) -> Result<HoldRelease> {
        Ok(HoldRelease::NotHeld)
    }
}

impl Client {
    fn evict(&self, job: JobId, deadline: Instant) -> Result<()> {
        let entry = self.pod(job)?;
        let Some(identity) = entry.identity.as_ref().filter(|it| !it.is_bound_to_node()) else {
            let why = "gpuvet evicts no DaemonSet's pod and no static pod";
            return Err(Error::Rejected(why.into()));
        };
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {
                "namespace": entry.namespace,
                "name": entry.name,
                // The chart's admission policy asks for it.
                "labels": {"app.kubernetes.io/managed-by": "gpuvet"},
            },
            // A later pod may have the name.
            "deleteOptions": {"preconditions": {"uid": identity.uid}},
        });
        let target = Target::pod(&entry.namespace, &entry.name).subresource("eviction");
        let error = match self.api.create(&target, &eviction, deadline) {
            Ok(IgnoredAny) => return Ok(()),
            Err(error) if error.is_not_found() => return Ok(()),
            Err(error) => error,
        };

        if error.status() == Some(StatusCode::TOO_MANY_REQUESTS) && !entry.was_told_of_refusal {
            let message = format!("gpuvet keeps trying to evict the pod, but {error}");
            (self.reporter(&entry, deadline)).warn("GpuEvictionBlocked", &message)?;
            self.change_pod(job, |entry| entry.was_told_of_refusal = true)?;
        }
        Err(error.into())
    }
}
