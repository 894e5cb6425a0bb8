//! One load test: it reserves the GPUs, tests them under guard, and records the result.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use gpuvet_engine::decisions;
use gpuvet_engine::pass::{self, Trigger};
use gpuvet_engine::state;
use gpuvet_engine::watcher_client::launch;
use gpuvet_engine::{Context, outbox};
use gpuvet_model::config::Level;
use gpuvet_model::health::repair::gate_test::STOPPED;
use gpuvet_model::load_test::{Outcome, summary};
use gpuvet_model::messages::HistoryEvent;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::{lock, logging};

use super::guard::{self, Guard, Interruption};
use super::request::{Purpose, Request};
use super::tester::{Results, Tester};
use crate::{process, slurm};

/// How long a test waits for another one, or a repair, to end.
const RESERVATION_PATIENCE: Duration = Duration::from_secs(2);

/// Runs the test. One that is stopped, or has to give way, is an error and records nothing.
pub fn run(context: &Context, request: &Request) -> Result<Results> {
    let purpose = request.purpose;
    ensure!(
        process::is_root() || !purpose.is_recorded(),
        "only root can record a test"
    );
    ensure!(
        !context.gpu_driver().is_detached(),
        "gpuvet is detached from the driver; run `gpuvet attach` first"
    );
    // The gate has had the scheduler's word that the node is empty.
    ensure!(
        purpose == Purpose::Gate || !context.has_unknown_jobs(),
        "gpuvet cannot tell which GPUs pods have, so it loads none; see the agent's log"
    );
    let scratch = tempfile::tempdir()?;
    let lock_directory = lock_directory(context, purpose, scratch.path());
    let reservation = context
        .gpu_driver()
        .reserve_for_test(lock_directory, Instant::now() + RESERVATION_PATIENCE)?
        .context("another test is running on this node, or a repair is")?;

    let began = context.now().wall;
    let mut jobs = guard::other_jobs(context);
    if let Purpose::Preflight { order, .. } = purpose {
        jobs.retain(|job| job.id != order.job);
    }
    ensure!(
        jobs.is_empty() || !purpose.is_recorded(),
        "a test is recorded only on a node with no GPU job"
    );
    let tester = Tester {
        context,
        request,
        lock_directory,
    };
    let (results, mut interruption) = test_under_guard(&tester, &jobs);
    // It may have come after the guard's last look, and have kept the test from its last readings.
    if context.gpu_driver().is_detached() {
        request.stop.store(true, Ordering::Relaxed);
        interruption = Some(Interruption::Detached);
    }
    drop(reservation);

    // What a preflight has found in its time counts, and the rest is unknown.
    if request.is_stopped() && !matches!(interruption, Some(Interruption::OutOfTime)) {
        // A cancelled job does not count as the node's turn.
        if purpose == Purpose::Idle
            && let Some(job) = process::own_job()
        {
            slurm::cancel(context, job)?;
        }
        match interruption {
            Some(why) => bail!("{STOPPED}, since {why}"),
            None => bail!("{STOPPED}"),
        }
    }
    let results = results?;
    if purpose.is_recorded() {
        record(context, request.level, &results.outcomes, began)?;
    }
    Ok(results)
}

/// The runtime directory, where a prolog sees the test's lock and waits for it, or else `scratch`.
///
/// A user cannot write there, and no prolog should wait for a job's test of its own GPUs.
fn lock_directory<'a>(context: &'a Context, purpose: Purpose, scratch: &'a Path) -> &'a Path {
    if !process::is_root() {
        return scratch;
    }
    let runtime = &context.config.paths.runtime;
    // If this fails, so does the lock, and that is reported.
    let _ = lock::create_private_directory(runtime);
    if purpose.is_in_an_ordinary_job() {
        return scratch;
    }
    runtime
}

/// Tests while a second thread watches for a cause to stop, and also returns that cause.
fn test_under_guard(tester: &Tester, jobs: &[Job]) -> (Result<Results>, Option<Interruption>) {
    let request = tester.request;
    let guard = Guard::new(tester.context, request.purpose, jobs);
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let watching = scope.spawn(|| {
            let interruption = guard.watch(&finished)?;
            request.stop.store(true, Ordering::Relaxed);
            Some(interruption)
        });
        let results = tester.test(jobs);
        finished.store(true, Ordering::Relaxed);
        (results, watching.join().ok().flatten())
    })
}

/// Stores the outcomes, tells the hub, and acts on them.
fn record(context: &Context, level: Level, outcomes: &[Outcome], began: UnixTime) -> Result<()> {
    logging::init_in_child();
    let decision = format!("{level} test of {}: {}", context.node(), summary(outcomes));
    state::update(context, |health| {
        health.enter_test(level, outcomes, began, &context.now());
        decisions::inform(context, health, &decision);
        Ok(())
    })?;
    let event = HistoryEvent::of_test(level, outcomes, context.now().wall);
    outbox::post(context, event);

    // In a job, the node must be drained before the next job can get it.
    pass::run(context, Trigger::Job);
    // The pass has acted already, and the next hook wakes the watcher too.
    let _ = launch::wake(context);
    Ok(())
}
