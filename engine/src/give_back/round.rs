//! Reviews each job whose time has come.

use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::jobs::give_back::Case;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::JobKey;

use super::gather;
use super::orders::{Orders, set_given_back};
use super::watched::{self, Watched};
use crate::Context;
use crate::background::{report, scheduler_deadline};
use crate::job::orphans::is_this_attempt;
use crate::job::{gpu_use, stored};

/// A node's answer is as of its last sample, so one that comes just in time would be too early.
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// Takes in the jobs that have `news` of another unused GPU, and reviews those that are due.
/// Returns the time until the next round, if one is needed.
pub fn round(context: &Context, news: &[JobId]) -> Result<Option<Duration>> {
    let weigh_every = context.config.policy.weigh_every;
    let now = || context.now().monotonic;
    let jobs = stored::all_running_with_keys(context)?;
    let mut all = watched::load(context);
    all.retain(|watched| jobs.iter().any(|(_, job)| watched.is(job)));

    for (key, job) in &jobs {
        if news.contains(&job.id) {
            note_news(&mut all, job, context);
        }
        let is_due = |it: &Watched| it.is(job) && it.due.is_some_and(|due| due <= now());
        let Some(place) = all.iter().position(is_due) else {
            continue;
        };
        // This stands if the review fails, or dies.
        all[place].due = Some(now().plus(weigh_every));
        all[place].reviewed = Some(now());
        let reviewed = review(context, &mut all, place, *key, job);
        report(reviewed.with_context(|| context.job_name(job.id)));
        watched::save(context, &all)?;
    }

    watched::save(context, &all)?;
    let next = all.iter().filter_map(|watched| watched.due).min();
    Ok(next.map(|due| due.since(now())))
}

/// Each of a large job's nodes may bring news, and each review asks all of them.
fn note_news(all: &mut Vec<Watched>, job: &Job, context: &Context) {
    if !all.iter().any(|watched| watched.is(job)) {
        all.push(Watched::new(job));
    }
    let weigh_every = context.config.policy.weigh_every;
    for watched in all.iter_mut().filter(|watched| watched.is(job)) {
        let soonest = match watched.reviewed {
            Some(last) => last.plus(weigh_every),
            None => context.now().monotonic,
        };
        watched.due = Some(watched.due.map_or(soonest, |due| due.min(soonest)));
    }
}

/// Reviews the job at this place in `all`.
fn review(
    context: &Context,
    all: &mut [Watched],
    place: usize,
    key: JobKey,
    job: &Job,
) -> Result<()> {
    let Some(own) = gpu_use::read(context, key, job)? else {
        return Ok(());
    };
    if job.given_back.is_none() && !all[place].history.needs_review(&own.gpu_use) {
        all[place].due = None;
        return Ok(());
    }
    let mut scheduler = context.scheduler();
    let running = scheduler.running_job(job.id, scheduler_deadline())?;
    let Some(running) = running.filter(|running| is_this_attempt(job, running)) else {
        all[place].due = None;
        return Ok(());
    };
    // An order whose answer was lost has had no effect.
    if job.given_back.is_some() && running.running {
        set_given_back(context, job, None)?;
    }

    let nodes = gather::each_node(context, scheduler.as_mut(), &running, own)?;
    let case = Case {
        config: &context.config,
        now: context.now(),
        job,
        running: &running,
        nodes,
    };
    let review = all[place].history.review(&case);
    // Orders are stored before they are given, so that a crash in between cannot give one twice.
    watched::save(context, all)?;

    let mut orders = Orders {
        context,
        scheduler: scheduler.as_mut(),
        case: &case,
    };
    for order in review.orders {
        orders.carry_out(order, &mut all[place].history)?;
    }
    let now = context.now().monotonic;
    all[place].due = review.again_in.map(|wait| now.plus(wait + SAMPLE_EVERY));
    Ok(())
}
