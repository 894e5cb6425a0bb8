//! Carries out the orders about a job with unused GPUs, and tells the log and the site's hook.

use anyhow::{Result, ensure};
use gpuvet_model::goodput::UnusedGpus;
use gpuvet_model::jobs::give_back::{Case, History, Order, Step};
use gpuvet_model::messages::{NotifyEvent, UnusedJob};
use gpuvet_model::readings::job::{Job, Unused};
use gpuvet_node::store::Durability;
use gpuvet_scheduler::Connection;
use tracing::{error, info, warn};

use crate::background::{report, scheduler_deadline};
use crate::{Context, notify};

/// One review's way to a job.
pub struct Orders<'a> {
    pub context: &'a Context,
    pub scheduler: &'a mut dyn Connection,
    pub case: &'a Case<'a>,
}

impl Orders<'_> {
    /// A warning that has been given is noted in `history`.
    pub fn carry_out(&mut self, order: Order, history: &mut History) -> Result<()> {
        let summary = order.summary(self.case);
        let (unused, step, withheld_by) = match order {
            Order::Spare(..) => {
                info!("{summary}");
                return Ok(());
            }
            Order::Report(unused) => {
                info!("{summary}");
                self.post(NotifyEvent::IdleJob(self.unused_job(unused)), &summary);
                return Ok(());
            }
            Order::Would(unused, step, obstacle) => (unused, step, Some(obstacle)),
            Order::Warn(unused, last_step) => {
                self.tell_owner(order)?;
                history.record_warning(self.case, last_step, self.context.now().monotonic);
                (unused, Step::Warn, None)
            }
            Order::End(unused, step) => (unused, step, None),
        };

        let mut error = None;
        if let Order::End(..) = order {
            error = self.end(order, unused.state, step).err();
        }
        let error = error.map(|error| format!("{error:#}"));
        let text = match &error {
            Some(error) => format!("{summary}; but that failed: {error}"),
            None => summary,
        };
        warn!("{text}");
        let event = NotifyEvent::GiveBack {
            job: self.unused_job(unused),
            step,
            withheld_by,
            error,
        };
        self.post(event, &text);
        Ok(())
    }

    /// No job is ended without this, so `goodput.tell_users` does not switch it off.
    fn tell_owner(&mut self, order: Order) -> Result<()> {
        if let Some(text) = order.notice(self.case) {
            let job = self.case.job.id;
            self.scheduler.notify(job, &text, scheduler_deadline())?;
        }
        Ok(())
    }

    fn end(&mut self, order: Order, why: Unused, step: Step) -> Result<()> {
        let Case { job, running, .. } = self.case;
        // The nodes may have taken seconds to answer, and an order names no attempt.
        let latest = self.scheduler.running_job(job.id, scheduler_deadline())?;
        ensure!(latest.as_ref() == Some(running), "the job has just changed");

        set_given_back(self.context, job, Some(why))?;
        if let Err(why) = self.tell_owner(order) {
            error!("{}: {why}", running.name());
        }
        let deadline = scheduler_deadline();
        let given = match step {
            Step::Cancel => self.scheduler.cancel(job.id, deadline),
            _ => self.scheduler.requeue(job.id, step == Step::Hold, deadline),
        };
        if given.as_ref().is_err_and(|it| !it.may_have_happened()) {
            report(set_given_back(self.context, job, None));
        }
        Ok(given?)
    }

    fn unused_job(&self, unused: UnusedGpus) -> UnusedJob {
        let running = self.case.running;
        UnusedJob {
            job: running.id,
            owner: running.owner.clone(),
            partition: running.class.partition.clone(),
            unused,
        }
    }

    fn post(&self, event: NotifyEvent, text: &str) {
        notify::post_about(self.context, &self.case.running.nodes, event, false, text);
    }
}

/// Stores with the attempt why gpuvet ends it, from where that goes to its comment.
pub fn set_given_back(context: &Context, job: &Job, why: Option<Unused>) -> Result<()> {
    context.store(|store| {
        store.change_jobs(Durability::Flushed, |stored| {
            let is_same_attempt = stored.id == job.id && stored.started == job.started;
            if is_same_attempt {
                stored.given_back = why;
            }
            is_same_attempt
        })
    })
}
