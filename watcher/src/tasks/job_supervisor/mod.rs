//! Looks after running jobs.
//!
//! Each of a job's nodes tells the job's first node how the job is doing there. The first node
//! decides what to do about a stall or a fault, and tells the nodes that have the fault.

mod first_node;
mod round;
mod watched_job;

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::background::report;
use gpuvet_engine::watcher_client::message::Message;
use gpuvet_engine::{Context, state};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::jobs::{self, DecisionRecord, JobUpdate};
use gpuvet_node::store::JobKey;
use gpuvet_os::task::{Next, Task};
use tracing::{error, info};

use crate::channels::{Channels, SupervisorMessage};
use crate::job_table::{Entry, JobTable};
use round::Round;
use watched_job::WatchedJob;

const TICK: Duration = Duration::from_secs(1);
/// The least pause, however fast a job marks checkpoints.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(200);

/// The task that watches each running job for stalls and faults.
pub struct JobSupervisor<'a> {
    context: &'a Context,
    channels: &'a Channels,
    job_table: &'a JobTable,
    jobs: BTreeMap<JobKey, WatchedJob>,
    /// The node's health, kept only while it has a fault that may touch a job.
    health: Option<NodeHealth>,
    last_round: Instant,
}

impl<'a> JobSupervisor<'a> {
    /// A supervisor that begins with the jobs and faults that are in the store.
    pub fn new(context: &'a Context, channels: &'a Channels, job_table: &'a JobTable) -> Self {
        channels.job_supervisor.send(SupervisorMessage::NodeChanged);
        Self {
            context,
            channels,
            job_table,
            jobs: BTreeMap::new(),
            health: None,
            last_round: Instant::now(),
        }
    }

    fn reload(&mut self) {
        report(self.job_table.reload(self.context));
        self.health = None;
        if self.job_table.lock().is_empty() {
            return;
        }
        let health = state::load(self.context).health;
        if jobs::may_hit_jobs(&health) {
            self.health = Some(health);
        }
    }

    /// Watches exactly the running jobs, and makes this node's own update for each.
    fn refresh_jobs(&mut self) {
        let context = self.context;
        let entries = self.job_table.lock();
        self.jobs.retain(|key, _| {
            let entry = entries.get(key);
            entry.is_some_and(|entry| entry.is_running(context))
        });

        for (&key, entry) in entries.iter() {
            if !entry.is_running(context) {
                continue;
            }
            let update = own_update(context, entry, self.health.as_ref());
            let watched = self.jobs.entry(key);
            let watched = watched.or_insert_with(|| WatchedJob::new(&entry.job));
            watched.forget_silent_nodes(&context.config);
            watched.add_update(update);
        }
    }

    /// Takes in another node's update, unless its job is not running here.
    fn accept_update(&mut self, update: JobUpdate) {
        let mut jobs = self.jobs.iter_mut();
        let Some((key, watched)) = jobs.find(|(_, watched)| watched.id == update.job) else {
            return;
        };
        if let Some(checkpoint) = update.checkpoint
            && let Some(entry) = self.job_table.lock().get_mut(key)
        {
            let settle = self.context.config.goodput.checkpoint_settle;
            entry.meter.progress.add_checkpoint(checkpoint, settle);
        }
        watched.add_update(update);
    }

    /// Follows the decision of a job's first node.
    fn accept_decision(&self, round: &Round, record: &DecisionRecord) -> Result<()> {
        let job = record.decision.inputs.job.id;
        let watched = self.jobs.values().find(|watched| watched.id == job);
        if let Some(own) = watched.and_then(|watched| watched.update_of(self.context.node())) {
            round.cap_hot_gpus(&record.decision, own);
        }
        round.store_decision(record)?;
        Ok(())
    }
}

impl Task for JobSupervisor<'_> {
    fn step(&mut self) -> Result<Next> {
        let context = self.context;
        let messages = self.channels.job_supervisor.take();
        let node_has_changed = messages
            .iter()
            .any(|message| matches!(message, SupervisorMessage::NodeChanged));
        if node_has_changed {
            self.reload();
        }
        self.refresh_jobs();

        let mut round = Round::new(context, self.channels, self.job_table);
        for message in messages {
            match message {
                SupervisorMessage::NodeChanged => {}
                SupervisorMessage::Update(update) => self.accept_update(*update),
                SupervisorMessage::Decided(record) => report(self.accept_decision(&round, &record)),
            }
        }

        for (&key, watched) in &mut self.jobs {
            if watched.is_due(&context.config) && !watched.awaits_other_stalls(context.node()) {
                let outcome = attend(&mut round, key, watched);
                let failure = outcome.err().map(|error| format!("{error:#}"));
                if let Some(failure) = &failure
                    && watched.failure.as_ref() != Some(failure)
                {
                    error!("{}: {failure}", context.job_name(watched.id));
                }
                watched.mark_attended(failure);
            }
            tell_of_unreadable_path(&mut round, key, watched);
            if mem::take(&mut watched.has_more_unused)
                && watched.first_node.as_deref() == Some(context.node())
            {
                self.channels.unused_jobs.send(watched.id.to_string());
            }
        }

        self.last_round = Instant::now();
        if self.jobs.is_empty() {
            return Ok(Next::WhenWoken);
        }
        Ok(Next::After(TICK))
    }

    fn delay_after_wakeup(&self) -> Duration {
        BETWEEN_ROUNDS.saturating_sub(self.last_round.elapsed())
    }
}

fn own_update(context: &Context, entry: &Entry, health: Option<&NodeHealth>) -> JobUpdate {
    let Entry { job, meter, .. } = entry;
    let node = context.node();
    let stall_after = context.config.goodput.stall_after;
    let impact = health.and_then(|health| {
        jobs::impact(health, job, node, meter.recent_activity(job), stall_after)
    });
    let stall = meter.stall(job, stall_after);
    let review_after = context.config.review_unused_after();
    let unused_gpus = review_after.map(|least| meter.count_unused(least));
    JobUpdate {
        job: job.id,
        node: node.to_owned(),
        checkpoint: meter.progress.checkpoint(),
        progress: meter.progress.latest(),
        unused_gpus: unused_gpus.filter(|&count| count > 0),
        unused_gpu_seconds: stall.is_some().then(|| meter.unused_gpu_seconds(job)),
        stall,
        impact,
    }
}

/// Sends this node's update to the job's first node, or on that node acts on all updates.
fn attend(round: &mut Round, key: JobKey, watched: &WatchedJob) -> Result<()> {
    let node = round.context.node();
    let Some(own) = watched.update_of(node) else {
        return Ok(());
    };
    if let Some(first) = &watched.first_node
        && first != node
    {
        return round.send(first, &Message::Report(own.clone()));
    }

    let outcome = first_node::act_on_updates(round, key, &watched.updates());

    // If this node dies, the second one merges the records, and has to know what was saved.
    if let Some(second) = &watched.second_node
        && watched.has_news
        && own.checkpoint.is_some()
    {
        let progress_only = JobUpdate {
            stall: None,
            impact: None,
            unused_gpus: None,
            ..own.clone()
        };
        report(round.send(second, &Message::Report(progress_only)));
    }
    outcome
}

/// Tells the job's owner, once, that its checkpoint path cannot be read.
fn tell_of_unreadable_path(round: &mut Round, key: JobKey, watched: &mut WatchedJob) {
    if watched.was_told_of_path {
        return;
    }
    let Some(why) = lasting_path_error(round, key) else {
        return;
    };
    watched.was_told_of_path = true;

    let job = watched.id;
    info!("job {job}: cannot read its checkpoint path: {why}");
    let text = format!("gpuvet: cannot read the checkpoint path: {why}");
    round.notify_owner(job, &text);
}

/// The first reading's error does not count, since the job has no output yet to be told in.
fn lasting_path_error(round: &Round, key: JobKey) -> Option<String> {
    let entries = round.job_table.lock();
    let entry = entries.get(&key)?;
    let age_when_read = entry.path_read?.since(entry.job.started.monotonic);
    if age_when_read < round.context.config.goodput.checkpoint_poll {
        return None;
    }
    entry.path_error.clone()
}
