//! What arrives on the watcher's socket: from a hook, or from another node through the scheduler.

use std::collections::BTreeSet;
use std::ops::Not;
use std::time::Instant;

use anyhow::Result;
use gpuvet_model::goodput::Record;
use gpuvet_model::health::drill::Drill;
use gpuvet_model::jobs::{DecisionRecord, JobUpdate};
use gpuvet_model::messages::Installation;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_node::store::Written;
use gpuvet_scheduler::Connection;
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::background::scheduler_deadline;
use crate::outbox::Stored;

/// The watcher's socket, in the runtime directory.
pub const SOCKET: &str = "watcher.sock";
/// The lock that the one watcher of a node holds, in the runtime directory.
pub const LOCK: &str = "watcher.lock";

/// A message to a watcher. Old and new programs meet in an upgrade, so the names stay.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// From a hook: the node or its jobs may have changed.
    Wake {
        /// As the hook found it. The watcher restarts if it is outdated.
        site: Installation,
    },
    /// From `gpuvet doctor`, to see that messages arrive.
    Ping,
    /// A node's account of a job, for the merger.
    Record(Record),
    /// From the merger.
    Written(Receipt),
    /// From a merger that has a late record, and lacks those that the comment was made from.
    RecordsWanted {
        /// The job that has the comment.
        job: JobId,
        /// The node that merges, unless the hub does.
        by: String,
    },
    /// To a running job's first node, from one of its others.
    Report(JobUpdate),
    /// The first node's answer.
    Decided(Box<DecisionRecord>),
    /// From `gpuvet drill`.
    Drill(Drill),
    /// From the hub, to several nodes at once.
    Stored(Vec<Stored>),
}

/// The merger's word that a comment covers these records.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The job that has the comment.
    pub job: JobId,
    /// Each record's node and start.
    pub records: Vec<(String, UnixTime)>,
    /// The comment lacks a node, so the others keep their records for the day that it reports.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_partial: bool,
}

impl Receipt {
    /// The receipt for these records of a job.
    pub fn of(job: JobId, records: &[&Record], written: Written) -> Self {
        let names = records
            .iter()
            .map(|record| (record.node.clone(), record.started));
        Self {
            job,
            records: names.collect(),
            is_partial: written == Written::Partial,
        }
    }

    /// Removes this node's own records from its outbox.
    pub fn apply(&self, context: &Context) -> Result<()> {
        for (node, started) in &self.records {
            if node != context.node() {
                continue;
            }
            if self.is_partial {
                context.store(|store| store.keep_delivered(self.job, node, *started))?;
            } else {
                context.store(|store| store.delivered(self.job, *started))?;
            }
        }
        Ok(())
    }
}

/// Has a node's watcher begin, renew or end a drill's fault.
pub fn rehearse(context: &Context, node: &str, drill: Drill) -> Result<()> {
    send(
        context,
        &mut *context.scheduler(),
        node,
        &Message::Drill(drill),
        scheduler_deadline(),
    )
}

/// Checks that a message reaches a node's watcher.
pub fn ping(context: &Context, node: &str, deadline: Instant) -> Result<()> {
    send(
        context,
        &mut *context.scheduler(),
        node,
        &Message::Ping,
        deadline,
    )
}

/// Tells nodes which of their messages the hub has stored.
pub fn acknowledge(
    context: &Context,
    scheduler: &mut dyn Connection,
    receipts: Vec<Stored>,
) -> Result<()> {
    let nodes: BTreeSet<&str> = receipts
        .iter()
        .map(|receipt| receipt.node.as_str())
        .collect();
    let nodes = Vec::from_iter(nodes).join(",");
    send(
        context,
        scheduler,
        &nodes,
        &Message::Stored(receipts),
        scheduler_deadline(),
    )
}

/// Sends a message to the watchers of `nodes`, a comma-separated list.
pub fn send(
    context: &Context,
    scheduler: &mut dyn Connection,
    nodes: &str,
    message: &Message,
    deadline: Instant,
) -> Result<()> {
    let json = serde_json::to_string(message)?;
    Ok(scheduler
        .transport()?
        .send(nodes, &context.runtime(SOCKET), json, deadline)?)
}
