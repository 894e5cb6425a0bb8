//! From a job's number to its pod, for the calls about jobs.

use std::time::Instant;

use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::{Error, Result};

use super::connection::Client;
use crate::pods::PodEntry;
use crate::pods::report::Reporter;

impl Client {
    pub(super) fn pod(&self, job: JobId) -> Result<PodEntry> {
        let entry = self.pods.read().get(job).cloned();
        entry.ok_or_else(|| Error::Rejected(format!("{} no longer knows the pod", self.node)))
    }

    pub(super) fn change_pod(&self, job: JobId, change: impl FnOnce(&mut PodEntry)) -> Result<()> {
        let changed = self.pods.update(|pods| pods.get_mut(job).map(change));
        changed.map_err(|error| Error::MayHaveHappened(format!("{error:#}")))?;
        Ok(())
    }

    pub(super) fn reporter<'a>(&'a self, entry: &'a PodEntry, deadline: Instant) -> Reporter<'a> {
        Reporter {
            api: &self.api,
            node: &self.node,
            entry,
            deadline,
        }
    }
}
