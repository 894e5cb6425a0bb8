//! Reads, tells and evicts pods.

use gpuvet_model::config::job_options::Signal;
use gpuvet_model::jobs::{HoldRelease, JobImpact, RestartCapacity, RunningJob};
use gpuvet_model::readings::scheduler::JobStatus;
use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::{JobControl, Result};
use std::time::Instant;

use super::connection::Client;

impl JobControl for Client {
    fn running_job(&mut self, _: JobId, _: Instant) -> Result<Option<RunningJob>> {
        Err(self.unsupported())
    }

    fn job_status(&mut self, _: JobId, _: Instant) -> Result<Option<JobStatus>> {
        Err(self.unsupported())
    }

    fn gpu_shares(&mut self, _: JobId, _: &str, _: Instant) -> Result<Option<Vec<f64>>> {
        Err(self.unsupported())
    }

    fn restart_capacity(
        &mut self,
        _: &RunningJob,
        _: &JobImpact,
        _: Instant,
    ) -> Result<RestartCapacity> {
        Err(self.unsupported())
    }

    fn notify(&mut self, _: JobId, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn signal(&mut self, _: JobId, _: Signal, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn requeue(&mut self, _: JobId, _: bool, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn cancel(&mut self, _: JobId, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn release_expedited(&mut self, _: JobId, _: Instant) -> Result<HoldRelease> {
        Err(self.unsupported())
    }
}
