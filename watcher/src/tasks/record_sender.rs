//! Sends each record in the outbox to its merger, again and again until a receipt removes it.
//!
//! Now and then it also ends jobs that had no epilog, and deletes old records.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gpuvet_engine::Context;
use gpuvet_engine::background::{report, scheduler_deadline};
use gpuvet_engine::comments::merger;
use gpuvet_engine::job::orphans;
use gpuvet_engine::outbox::{self, ToHub};
use gpuvet_engine::watcher_client::message::{Message, SOCKET};
use gpuvet_model::goodput::Record;
use gpuvet_model::types::hostlist;
use gpuvet_node::store::Queued;
use gpuvet_os::backoff::{Backoff, jittered};
use gpuvet_os::task::{Next, Task};
use gpuvet_scheduler::Connection;
use tracing::{error, warn};

use crate::channels::{Channels, MeteringMessage};

const FIRST_RETRY: Duration = Duration::from_secs(2);
/// slurmd forks for each message, so a wide job's nodes take turns.
const STAGGER_PER_NODE: Duration = Duration::from_millis(3);
/// A merger that takes records but writes nothing is passed over after this many `merge_wait`s.
const MERGE_WAITS_PER_MERGER: u32 = 5;
/// Tidying comes once in this many `probe.at_least_every`s.
const CHECKS_PER_TIDY: u32 = 10;

/// The task that empties the outbox.
pub struct RecordSender<'a> {
    context: &'a Context,
    channels: &'a Channels,
    retries: Backoff<Queued>,
    has_started: bool,
    next_tidy: Instant,
}

impl<'a> RecordSender<'a> {
    /// A sender that begins with whatever an earlier watcher left in the outbox.
    pub fn new(context: &'a Context, channels: &'a Channels) -> Self {
        Self {
            context,
            channels,
            retries: Backoff::for_a_backlog(FIRST_RETRY),
            has_started: false,
            next_tidy: Instant::now() + jittered(tidy_interval(context)),
        }
    }

    fn end_orphans(&self, scheduler: &mut dyn Connection, older_than: Duration) {
        report(orphans::end_orphans(self.context, scheduler, older_than));
        self.channels.metering.send(MeteringMessage::JobsChanged);
    }

    fn send_due_records(&mut self, scheduler: &mut dyn Connection) {
        let outbox = self.context.store(|store| store.outbox());
        let outbox = outbox.unwrap_or_else(|error| {
            error!("{error}");
            Vec::new()
        });
        let mut round = Round {
            context: self.context,
            channels: self.channels,
            scheduler,
            unreachable: BTreeSet::new(),
        };
        for queued in self.retries.take_due(outbox, Instant::now()) {
            report(round.send(queued));
        }
    }
}

impl Task for RecordSender<'_> {
    fn step(&mut self) -> Result<Next> {
        self.channels.standby_updater.wake();
        let mut scheduler = self.context.scheduler();
        if !self.has_started {
            self.has_started = true;
            // A restart follows a change of config, and epilogs that met a wrong one did nothing.
            self.end_orphans(scheduler.as_mut(), orphans::SETTLED_AFTER);
        }

        self.send_due_records(scheduler.as_mut());

        if Instant::now() >= self.next_tidy {
            let interval = tidy_interval(self.context);
            self.next_tidy = Instant::now() + jittered(interval);
            self.end_orphans(scheduler.as_mut(), interval);
            report(merger::expire(self.context));
        }
        let until_tidy = self.next_tidy.saturating_duration_since(Instant::now());
        Ok(Next::After(self.retries.pause(until_tidy)))
    }
}

fn tidy_interval(context: &Context) -> Duration {
    context.config.probe.at_least_every * CHECKS_PER_TIDY
}

/// One try for each record that is due.
struct Round<'a> {
    context: &'a Context,
    channels: &'a Channels,
    scheduler: &'a mut dyn Connection,
    /// A node or hub that is away costs a timeout, so a round tries it only once.
    unreachable: BTreeSet<String>,
}

impl Round<'_> {
    fn send(&mut self, queued: Queued) -> Result<()> {
        let context = self.context;
        let Some(record) = context.store(|store| store.queued_record(queued))? else {
            return Ok(());
        };
        let mut nodes = hostlist::expand(&record.nodes)?;
        if !nodes.contains(&record.node) {
            nodes.push(record.node.clone());
        }
        // This goes by the record's age, so that all of a job's nodes move on together.
        let age = context.now().wall.since(queued.queued);
        let time_per_merger = context.config.goodput.merge_wait * MERGE_WAITS_PER_MERGER;
        let passed_over = age.div_duration_f64(time_per_merger) as usize % nodes.len();

        let nodes_before = nodes.iter().take_while(|node| **node != record.node);
        thread::sleep(STAGGER_PER_NODE * nodes_before.count() as u32);

        if let Some(hub) = &context.config.hub.node {
            return self.send_to_hub(hub, record);
        }
        nodes.rotate_left(passed_over);
        self.send_to_first_reachable(nodes, &record)
    }

    fn send_to_hub(&mut self, hub: &str, record: Record) -> Result<()> {
        if self.unreachable.contains(hub) {
            return Ok(());
        }
        let message = ToHub::<()>::Record(record.into());
        let sent = outbox::send(self.context, self.scheduler, hub, &message);
        if sent.is_err() {
            self.unreachable.insert(hub.to_owned());
        }
        sent
    }

    fn send_to_first_reachable(&mut self, nodes: Vec<String>, record: &Record) -> Result<()> {
        let socket = self.context.runtime(SOCKET);
        let message = serde_json::to_string(&Message::Record(record.clone()))?;
        for node in nodes {
            if node == record.node {
                return merger::accept(self.context, record, &self.channels.merger);
            }
            if self.unreachable.contains(&node) {
                continue;
            }
            let deadline = scheduler_deadline();
            let sent = self
                .scheduler
                .transport()?
                .send(&node, &socket, message.clone(), deadline);
            let Err(error) = sent else {
                return Ok(());
            };
            warn!("job {}: {error}; trying its next node", record.job);
            self.unreachable.insert(node);
        }
        bail!("job {}: no node takes its record", record.job)
    }
}
