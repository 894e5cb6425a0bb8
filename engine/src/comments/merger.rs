//! Joins the records of a job's nodes, and writes its comment.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_model::goodput::readiness::{self, Arrival, Stage};
use gpuvet_model::goodput::{self, Attempt, Comment, MergeSettings, Record, Update, mending};
use gpuvet_model::messages::FinishedJob;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::{Received, Unwritten, Written};
use gpuvet_os::backoff::Backoff;
use gpuvet_os::task::{Inbox, Next, Task};
use gpuvet_scheduler::Connection;
use tracing::{error, info, warn};

use super::kept_records::{self, Requests};
use super::lock::lock_comments;
use crate::Context;
use crate::background::{report, scheduler_deadline};
use crate::watcher_client::message::{self, Message, Receipt};

/// Lets a burst of records arrive before they are looked at.
const GATHER: Duration = Duration::from_millis(100);
/// Each round opens a connection to slurmdbd, so a stream of short jobs shares rounds.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// For a record that no comment covers, or whose comment lacks a node that may yet report.
const KEEP_UNFINISHED: Duration = Duration::from_hours(30 * 24);
/// For a node that has missed its receipt.
const KEEP_FINISHED: Duration = Duration::from_hours(2 * 24);

/// What the hub does besides, where the merger runs there.
pub trait JobArchive: Sync {
    /// Stores an attempt, before its records count as delivered.
    fn archive_job(&self, job: &FinishedJob) -> Result<()>;

    /// Called after each question to slurmdbd, with why it could not be reached, if so.
    fn note_slurmdbd(&self, trouble: Option<String>);
}

/// What other threads tell the merger.
pub enum MergerMessage {
    /// A record has been stored.
    NewRecord,
    /// A record came again, so its sender missed the receipt.
    ReceiptOwed(Receipt),
    /// Another merger asks for the records of a job that are kept here.
    RecordsWanted {
        /// The job whose comment it would mend.
        job: JobId,
        /// Its node.
        by: String,
    },
}

/// Stores a record that has arrived, and tells the merger.
pub fn accept(context: &Context, record: &Record, merger: &Inbox<MergerMessage>) -> Result<()> {
    ensure!(
        record.version <= Record::VERSION,
        "{} sent a record from a newer gpuvet; upgrade this node",
        record.node
    );
    let message = match context.store(|store| store.receive(record, context.now().wall))? {
        Some(written) => MergerMessage::ReceiptOwed(Receipt::of(record.job, &[record], written)),
        None => MergerMessage::NewRecord,
    };
    merger.send(message);
    Ok(())
}

/// Deletes old records. It fails if any of them had never been written.
pub fn expire(context: &Context) -> Result<()> {
    let now = context.now().wall;
    let dropped = context.store(|store| {
        store.expire_records(now.minus(KEEP_UNFINISHED), now.minus(KEEP_FINISHED))
    })?;
    ensure!(
        dropped == 0,
        "dropped {dropped} job records that could not be written to slurmdbd for 30 days"
    );
    Ok(())
}

/// The task that writes comments from the records that [`accept`] has stored.
pub struct Merger<'a> {
    context: &'a Context,
    inbox: Inbox<MergerMessage>,
    hub: Option<&'a dyn JobArchive>,
    last_outage: Option<Instant>,
    retries: Backoff<Unwritten>,
    requests: Requests,
}

impl<'a> Merger<'a> {
    /// A merger on a node, or with `hub` on the hub.
    pub fn new(
        context: &'a Context,
        inbox: Inbox<MergerMessage>,
        hub: Option<&'a dyn JobArchive>,
    ) -> Self {
        Self {
            context,
            inbox,
            hub,
            last_outage: None,
            retries: Backoff::for_a_backlog(FIRST_RETRY),
            requests: Requests::default(),
        }
    }

    fn merge_job(&mut self, scheduler: &mut dyn Connection, job: JobId) -> Result<()> {
        let config = &self.context.config;
        let received = self.context.store(|store| store.received(job))?;
        let arrivals: Vec<Arrival> = received
            .iter()
            .map(|received| self.arrival(received))
            .collect();
        let has_late_record = received.iter().any(|received| self.is_late(received));
        if !has_late_record && !readiness::may_be_ready(&arrivals) {
            return Ok(());
        }

        let _comments = lock_comments();
        let field = config.goodput.field;
        let attempts = scheduler.attempts(job, field, scheduler_deadline());
        if let Some(hub) = self.hub {
            let outage = attempts
                .as_ref()
                .err()
                .filter(|error| error.is_unreachable());
            hub.note_slurmdbd(outage.map(ToString::to_string));
        }
        let attempts = attempts?;

        for attempt in &attempts {
            if mending::lacks_covered_records(&arrivals, attempt, &attempts, field) {
                let is_hub = self.hub.is_some();
                report(self.requests.send(self.context, scheduler, attempt, is_hub));
            }
        }
        for (attempt, records) in
            readiness::ready_attempts(&arrivals, &attempts, config, self.hub.is_some())
        {
            let comment = goodput::merge(
                attempt,
                &records,
                MergeSettings::new(config, attempt, &attempts),
            );
            if mending::lacks_covered_records(&arrivals, attempt, &attempts, field)
                && !mending::may_stand_for(&comment, attempt, field)
            {
                continue;
            }
            let written = self.write(scheduler, attempt, &records, &comment)?;
            self.context
                .store(|store| store.mark_written(&records, written))?;
            report(self.send_receipt(scheduler, Receipt::of(job, &records, written)));
        }
        Ok(())
    }

    /// Whether the job may have had its comment before this record came.
    fn is_late(&self, received: &Received) -> bool {
        let delay = received.received.since(received.record.ended);
        received.written.is_none() && delay >= self.context.config.goodput.merge_wait
    }

    fn arrival<'r>(&self, received: &'r Received) -> Arrival<'r> {
        let merge_wait = self.context.config.goodput.merge_wait;
        let has_waited = self.context.now().wall.since(received.received) >= merge_wait;
        // Just after an outage of slurmdbd, a merger that has all of a job's records goes first.
        let outage_is_past = self.last_outage.is_none_or(|at| at.elapsed() >= merge_wait);
        let stage = if received.written.is_some() {
            Stage::Written
        } else if has_waited && outage_is_past {
            Stage::Overdue
        } else {
            Stage::Waiting
        };
        Arrival {
            record: &received.record,
            stage,
        }
    }

    fn write(
        &self,
        scheduler: &mut dyn Connection,
        attempt: &Attempt,
        records: &[&Record],
        comment: &Comment,
    ) -> Result<Written> {
        let update = attempt.update(comment, self.context.config.goodput.field);
        let kept = match update {
            Update::Keep => Comment::parse(&attempt.comment),
            _ => None,
        };
        let in_accounting = kept.as_ref().unwrap_or(comment);
        if let Some(hub) = self.hub
            && let Some(job) = FinishedJob::new(attempt, records, in_accounting)
        {
            hub.archive_job(&job)?;
        }

        let (reported, all) = in_accounting.nodes;
        let is_partial = reported < all;
        let job = attempt.job;
        let field = self.context.config.goodput.field;
        match update {
            Update::Write(text) => {
                scheduler.write_comment(attempt, field, &text, scheduler_deadline())?;
                info!("{}: {comment}", self.context.job_name(job));
                if is_partial {
                    kept_records::ask_after_write(self.context, scheduler, attempt);
                }
            }
            Update::Keep => {}
            Update::OwnedByJobstats => {
                error!(
                    "job {job}: jobstats owns {field:?}, so set goodput.field to another; it had {comment}"
                );
            }
        }
        if is_partial {
            Ok(Written::Partial)
        } else {
            Ok(Written::Whole)
        }
    }

    fn send_receipt(&self, scheduler: &mut dyn Connection, receipt: Receipt) -> Result<()> {
        receipt.apply(self.context)?;

        let mut nodes: Vec<&str> = receipt
            .records
            .iter()
            .map(|(node, _)| node.as_str())
            .collect();
        // The hub has a store of its own, also where it runs on a compute node.
        if self.hub.is_none() {
            nodes.retain(|node| *node != self.context.node());
        }
        if nodes.is_empty() {
            return Ok(());
        }

        let nodes = nodes.join(",");
        let job = receipt.job;
        message::send(
            self.context,
            scheduler,
            &nodes,
            &Message::Written(receipt),
            scheduler_deadline(),
        )
        .with_context(|| format!("job {job}: a receipt was not delivered"))
    }
}

impl Task for Merger<'_> {
    fn step(&mut self) -> Result<Next> {
        let mut scheduler = self.context.scheduler();
        for message in self.inbox.take() {
            match message {
                MergerMessage::NewRecord => {}
                MergerMessage::ReceiptOwed(receipt) => {
                    report(self.send_receipt(&mut *scheduler, receipt));
                }
                MergerMessage::RecordsWanted { job, by } => {
                    report(kept_records::answer(
                        self.context,
                        &mut *scheduler,
                        job,
                        &by,
                    ));
                }
            }
        }

        let unwritten = self
            .context
            .store(|store| store.unwritten())
            .unwrap_or_else(|error| {
                // The next record wakes the merger to try the store again.
                error!("{error}");
                Vec::new()
            });
        for due in self.retries.take_due(unwritten, Instant::now()) {
            let Err(error) = self.merge_job(&mut *scheduler, due.job) else {
                continue;
            };
            let job = self.context.job_name(due.job);
            warn!("{job}: its goodput is kept for later: {error:#}");
            // With slurmdbd away, one timeout a round is enough.
            if error
                .downcast_ref()
                .is_some_and(gpuvet_scheduler::Error::is_unreachable)
            {
                self.last_outage = Some(Instant::now());
                break;
            }
        }
        Ok(Next::After(self.retries.pause(Duration::MAX)))
    }

    fn delay_after_wakeup(&self) -> Duration {
        GATHER
    }

    fn pace(&self) -> Duration {
        BETWEEN_ROUNDS
    }
}
