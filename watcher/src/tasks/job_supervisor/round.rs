//! What the supervisor can do in one step, on any of a job's nodes.

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_engine::job::orders;
use gpuvet_engine::watcher_client::message::{Message, SOCKET};
use gpuvet_model::jobs::{Choice, Decision, DecisionRecord, JobUpdate};
use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::Connection;
use tracing::info;

use crate::channels::{Channels, RepairerMessage};
use crate::job_table::JobTable;

/// One step's connection to the scheduler, with the rest of the watcher.
pub struct Round<'a> {
    /// The node and its config.
    pub context: &'a Context,
    /// The other tasks.
    pub channels: &'a Channels,
    /// The jobs and their meters.
    pub job_table: &'a JobTable,
    /// It may hold a process, so it lasts only for the step.
    pub scheduler: Box<dyn Connection>,
}

impl<'a> Round<'a> {
    /// A round that has not called the scheduler yet.
    pub fn new(context: &'a Context, channels: &'a Channels, job_table: &'a JobTable) -> Self {
        Self {
            context,
            channels,
            job_table,
            scheduler: context.scheduler(),
        }
    }

    /// Sends a message to the watchers of `nodes`, a comma-separated list.
    pub fn send(&mut self, nodes: &str, message: &Message) -> Result<()> {
        let socket = self.context.runtime(SOCKET);
        let json = serde_json::to_string(message)?;
        let deadline = scheduler_deadline();
        Ok(self
            .scheduler
            .transport()?
            .send(nodes, &socket, json, deadline)?)
    }

    /// Writes a line to the job's output, if the site allows that.
    pub fn notify_owner(&mut self, job: JobId, text: &str) {
        orders::notify(self.context, self.scheduler.as_mut(), job, text);
    }

    /// While a job stays, for good or until its checkpoint, each of its nodes caps its own hot
    /// GPUs. `own` is this node's update.
    pub fn cap_hot_gpus(&self, decision: &Decision, own: &JobUpdate) {
        let Some(impact) = &own.impact else {
            return;
        };
        if decision.taken != Choice::Requeue && !impact.hot.is_empty() {
            let request = RepairerMessage::CapPower(impact.hot.clone());
            self.channels.repairer.send(request);
        }
    }

    /// Keeps a decision for `gpuvet why`. Returns false if it only repeats the job's last one.
    pub fn store_decision(&self, record: &DecisionRecord) -> Result<bool> {
        let is_new = self.context.store(|store| store.add_decision(record))?;
        if is_new {
            let decision = &record.decision;
            info!("{}: {}", decision.inputs.job.name(), decision.summary());
        }
        Ok(is_new)
    }
}
