//! Marks the jobs whose records were all lost, so that they say `seen=0%` and not nothing.
//!
//! A late record replaces that mark.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_model::goodput::{self, Attempt, MergeSettings, Update};
use gpuvet_model::messages::FinishedJob;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::backoff::jittered;
use gpuvet_os::task::{Next, Task};
use tracing::warn;

use super::kept_records;
use super::lock::lock_comments;
use super::merger::JobArchive;
use crate::Context;
use crate::background::{report, scheduler_deadline};

const QUERY_TIMEOUT: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_mins(30);
const LEAST_LOOK_BACK: Duration = Duration::from_hours(24);
/// Records that are on their way go first, even if their first merger is passed over.
const MERGE_WAITS_BEFORE_MARKING: u32 = 7;

/// The task that looks for jobs without a comment, once in `goodput.sweep_every`.
///
/// It counts on its pauses, so nothing may wake it.
pub struct MissingRecords<'a> {
    hub: Option<&'a dyn JobArchive>,
    context: &'a Context,
    nodes: Box<dyn Fn() -> Vec<String> + Send + 'a>,
    running_since: UnixTime,
    /// When the last search that slurmdbd answered began, or else this task did.
    last_search: UnixTime,
    retry_after: Duration,
    next_step: Step,
}

enum Step {
    Start,
    Query,
    Mark(Vec<Attempt>),
}

impl<'a> MissingRecords<'a> {
    /// `nodes` gives the nodes to look after: this one, or all that the hub knows.
    pub fn new(context: &'a Context, nodes: Box<dyn Fn() -> Vec<String> + Send + 'a>) -> Self {
        Self {
            hub: None,
            context,
            nodes,
            running_since: context.now().wall,
            last_search: context.now().wall,
            retry_after: FIRST_RETRY,
            next_step: Step::Start,
        }
    }

    /// Has the hub archive each job that is marked, so that its metrics count those hours too.
    pub fn on_hub(mut self, hub: &'a dyn JobArchive) -> Self {
        self.hub = Some(hub);
        self
    }

    fn query(&self) -> Result<Vec<Attempt>> {
        let settings = &self.context.config.goodput;
        let look_back = LEAST_LOOK_BACK.max(settings.sweep_every * 2);
        // After an outage of slurmdbd, that would leave a gap.
        let ended_after = self
            .context
            .now()
            .wall
            .minus(look_back)
            .min(self.last_search);
        self.context
            .scheduler()
            .unrecorded(
                (self.nodes)(),
                self.running_since,
                ended_after,
                settings.field,
                Instant::now() + QUERY_TIMEOUT,
            )
            .context("looking for jobs without a comment")
    }

    fn mark(&self, found: &Attempt) -> Result<()> {
        let config = &self.context.config;
        let _comments = lock_comments();
        // A connection that has read before would go on seeing the rows as they were then.
        let mut scheduler = self.context.scheduler();
        let attempts = scheduler.attempts(found.job, config.goodput.field, scheduler_deadline())?;

        for attempt in &attempts {
            if attempt.end != found.end || attempt.figures(config.goodput.field).is_some() {
                continue;
            }
            let comment =
                goodput::merge(attempt, &[], MergeSettings::new(config, attempt, &attempts));
            if let Some(hub) = self.hub
                && let Some(job) = FinishedJob::new(attempt, &[], &comment)
            {
                hub.archive_job(&job)?;
            }
            if let Update::Write(text) = attempt.update(&comment, config.goodput.field) {
                scheduler.write_comment(
                    attempt,
                    config.goodput.field,
                    &text,
                    scheduler_deadline(),
                )?;
                warn!(
                    "{}: no node has a record of it, so it is marked as not seen",
                    self.context.job_name(found.job)
                );
                kept_records::ask_after_write(self.context, &mut *scheduler, attempt);
            }
        }
        Ok(())
    }
}

impl Task for MissingRecords<'_> {
    fn step(&mut self) -> Result<Next> {
        let settings = &self.context.config.goodput;
        match mem::replace(&mut self.next_step, Step::Query) {
            // The query is a heavy one, and a whole cluster's watchers may start together.
            Step::Start => Ok(Next::After(settings.sweep_every.mul_f64(fastrand::f64()))),
            Step::Query => {
                let began = self.context.now().wall;
                let found = self.query()?;
                self.last_search = began;
                self.retry_after = FIRST_RETRY;
                if found.is_empty() {
                    return Ok(Next::After(settings.sweep_every));
                }
                self.next_step = Step::Mark(found);
                Ok(Next::After(
                    settings.merge_wait * MERGE_WAITS_BEFORE_MARKING,
                ))
            }
            Step::Mark(found) => {
                for attempt in &found {
                    report(self.mark(attempt));
                }
                Ok(Next::After(settings.sweep_every))
            }
        }
    }

    /// The query may have failed because slurmdbd has too much to do, so the pauses grow quickly.
    fn after_error(&mut self) -> Next {
        let pause = self
            .retry_after
            .min(self.context.config.goodput.sweep_every);
        self.retry_after = pause * 4;
        Next::After(jittered(pause))
    }
}
