//! Gathers the records of a comment that lacks a node, when that node reports late.
//!
//! Each node keeps such records, since the merger that wrote the comment may not be the next one.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::goodput::Attempt;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::{Monotonic, UnixTime};
use gpuvet_scheduler::Connection;

use crate::Context;
use crate::background::scheduler_deadline;
use crate::outbox::{self, ToHub};
use crate::watcher_client::message::{self, Message};

/// Each answer makes the merger look at the job again, which must not make it ask again.
const ANSWERS_COME_WITHIN: Duration = Duration::from_secs(10);

/// When a merger has lately asked for the records of each attempt, known by its job and start.
#[derive(Default)]
pub struct Requests(BTreeMap<(JobId, UnixTime), Monotonic>);

impl Requests {
    /// Asks the attempt's nodes for the records that they keep, unless it has only just done so.
    pub fn send(
        &mut self,
        context: &Context,
        scheduler: &mut dyn Connection,
        attempt: &Attempt,
        is_hub: bool,
    ) -> Result<()> {
        let key = (attempt.job, attempt.start);
        let now = context.now().monotonic;
        self.0
            .retain(|_, asked| now.since(*asked) < ANSWERS_COME_WITHIN);
        if self.0.contains_key(&key) {
            return Ok(());
        }
        let sent = ask(context, scheduler, attempt, is_hub);
        self.0.insert(key, context.now().monotonic);
        sent
    }
}

/// Follows a node's write of a comment that lacks records.
///
/// Slurm has no compare-and-swap, so that write may have replaced a whole comment which another
/// node wrote in the same moment. That node still has the records.
pub fn ask_after_write(context: &Context, scheduler: &mut dyn Connection, attempt: &Attempt) {
    // A hub is the only writer.
    if context.config.hub.node.is_none() {
        // The node that the comment lacks is likely to be away, and will report when it is back.
        let _ = ask(context, scheduler, attempt, false);
    }
}

fn ask(
    context: &Context,
    scheduler: &mut dyn Connection,
    attempt: &Attempt,
    is_hub: bool,
) -> Result<()> {
    let job = attempt.job;
    let by = context.node().to_owned();
    let mut nodes = hostlist::expand(&attempt.nodes)?;
    // The hub has a store of its own, also where it runs on a compute node.
    if !is_hub {
        nodes.retain(|node| *node != by);
    }
    if nodes.is_empty() {
        return Ok(());
    }

    let request = Message::RecordsWanted { job, by };
    let deadline = scheduler_deadline();
    message::send(context, scheduler, &nodes.join(","), &request, deadline)
        .with_context(|| format!("job {job}: not every node can be asked for its record"))
}

/// Sends the records of `job` that are kept here to the hub, or else to the node that has asked.
pub fn answer(
    context: &Context,
    scheduler: &mut dyn Connection,
    job: JobId,
    merger: &str,
) -> Result<()> {
    for received in context.store(|store| store.received(job))? {
        let record = received.record;
        if let Some(hub) = &context.config.hub.node {
            outbox::send(context, scheduler, hub, &ToHub::<()>::Record(record.into()))?;
        } else {
            let answer = Message::Record(record);
            message::send(context, scheduler, merger, &answer, scheduler_deadline())?;
        }
    }
    Ok(())
}
