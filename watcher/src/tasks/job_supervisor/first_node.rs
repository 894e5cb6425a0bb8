//! What a job's first node does: it tells the owner of a stall, decides what to do about a fault,
//! and carries that out.

use anyhow::Result;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_engine::job::orders;
use gpuvet_engine::job::orphans::is_this_attempt;
use gpuvet_engine::live::stall::{self, NewStall};
use gpuvet_engine::watcher_client::message::Message;
use gpuvet_engine::{notify, pause, programs};
use gpuvet_model::config::job_options::Signal;
use gpuvet_model::config::{Mode, Permit};
use gpuvet_model::goodput::{Progress, Source};
use gpuvet_model::jobs::{self, DecisionRecord, Inputs, JobImpact, JobOrders, JobUpdate};
use gpuvet_model::messages::NotifyEvent;
use gpuvet_model::readings::job::{Harm, Job};
use gpuvet_model::types::time::UnixTime;
use gpuvet_node::store::JobKey;
use gpuvet_os::child::{self, Run};
use gpuvet_os::threads;
use tracing::{error, info};

use super::round::Round;
use crate::checkpoint_path;

/// All that the first node knows of a job with a stall or a fault.
struct KnownJob<'a> {
    key: JobKey,
    job: Job,
    /// Each node's latest.
    updates: &'a [JobUpdate],
    progress: Progress,
    /// The latest checkpoint or step on any node.
    latest_progress: Option<UnixTime>,
    orders: JobOrders,
    /// Its tasks stand still, as in a suspension, which a node without any cannot tell.
    is_stopped: bool,
}

/// Acts on any stall or fault in `updates`, which are each node's latest.
pub fn act_on_updates(round: &mut Round, key: JobKey, updates: &[JobUpdate]) -> Result<()> {
    let impact = JobUpdate::worst_impact(updates);
    let is_stalled = updates.iter().any(|update| update.stall.is_some());
    if impact.is_none() && !is_stalled {
        return Ok(());
    }
    // A fresh checkpoint can explain a stall or change the decision, unless the job is dead.
    if impact.is_none_or(|impact| impact.harm != Harm::Fatal) {
        checkpoint_path::read(round.context, round.job_table, key);
    }

    let Some(mut known) = load_job(round, key, updates)? else {
        return Ok(());
    };
    if !known.is_stopped || (is_stalled && is_running(round, &known.job)?) {
        tell_of_stall(round, &mut known)?;
    }
    match impact {
        Some(impact) if !known.orders.requeued => act_on_fault(round, &known, impact),
        _ => Ok(()),
    }
}

/// Tasks that stand still here, in a job that is not suspended, may be what the rest wait for.
fn is_running(round: &mut Round, job: &Job) -> Result<bool> {
    let running = round.scheduler.running_job(job.id, scheduler_deadline())?;
    Ok(running.is_some_and(|running| running.running))
}

/// Returns `None` if the job has left the table meanwhile.
fn load_job<'a>(
    round: &Round,
    key: JobKey,
    updates: &'a [JobUpdate],
) -> Result<Option<KnownJob<'a>>> {
    let entries = round.job_table.lock();
    let Some(entry) = entries.get(&key) else {
        return Ok(None);
    };
    let job = entry.job.clone();
    let progress = entry.meter.progress.clone();
    let is_stopped = entry.meter.is_stopped();
    drop(entries);

    let latest_reported = updates.iter().filter_map(|update| update.progress).max();
    Ok(Some(KnownJob {
        key,
        job,
        updates,
        latest_progress: latest_reported.max(progress.latest()),
        progress,
        orders: round.context.store(|store| store.job_orders(key))?,
        is_stopped,
    }))
}

fn tell_of_stall(round: &mut Round, known: &mut KnownJob) -> Result<()> {
    let context = round.context;
    let stall_after = context.config.goodput.stall_after;
    let now = context.now().wall;
    let orders = &mut known.orders;
    let notice = orders.handle_stalls(known.updates, known.latest_progress, stall_after, now);
    let Some(notice) = notice else {
        return Ok(());
    };

    context.store(|store| store.save_job_orders(known.key, orders))?;
    let job = known.job.id;
    info!(
        "{}: {}",
        context.job_name(job),
        notice.trim_start_matches("gpuvet: ")
    );
    round.notify_owner(job, &notice);
    let updates = known.updates.to_vec();
    look_into(
        round,
        &NewStall {
            job,
            notice,
            updates,
        },
    )
}

/// Has a child find the hung rank and tell the site's hook, while the supervisor goes on.
fn look_into(round: &Round, new: &NewStall) -> Result<()> {
    let (job, input) = (round.context.job_name(new.job), serde_json::to_string(new)?);
    let mut command = programs::gpuvet_command(&round.context.installation);
    command.arg("look-into-stall");
    let notifier = round.channels.notifier.wakeup().clone();
    let work = move || {
        let finished = Run::new(stall::TIMEOUT).input(&input).run(&mut command);
        if let Err(why) = child::succeeded(finished) {
            error!("{job}: cannot look into its stall: {why}");
        }
        notifier.wake();
    };
    threads::spawn("stall", Box::new(work))
}

fn act_on_fault(round: &mut Round, known: &KnownJob, impact: &JobImpact) -> Result<()> {
    let context = round.context;
    let mode = pause::mode_for_job(context, round.scheduler.as_mut(), &impact.node);
    let Some(inputs) = gather_inputs(round, known, impact, mode)? else {
        return Ok(());
    };
    let decision = jobs::decide(inputs);
    let scheduler = round.scheduler.as_mut();
    let carried_out = orders::carry_out(
        context,
        scheduler,
        known.key,
        &known.orders,
        &decision,
        mode,
    );

    let mut others_with_fault = Vec::new();
    for update in known.updates {
        if update.node == context.node() {
            round.cap_hot_gpus(&decision, update);
        } else if update.impact.is_some() {
            others_with_fault.push(update.node.as_str());
        }
    }

    let record = DecisionRecord {
        decision,
        error: carried_out.as_ref().err().map(ToString::to_string),
    };
    let is_new = round.store_decision(&record)?;
    if is_new {
        announce(round, &record);
    }
    if !others_with_fault.is_empty() {
        let message = Message::Decided(Box::new(record));
        round.send(&others_with_fault.join(","), &message)?;
    }
    carried_out
}

/// Returns `None` if this attempt is over, or suspended.
fn gather_inputs(
    round: &mut Round,
    known: &KnownJob,
    impact: &JobImpact,
    mode: Mode,
) -> Result<Option<Inputs>> {
    let config = &round.context.config;
    let scheduler = round.scheduler.as_mut();
    let Some(running) = scheduler.running_job(known.job.id, scheduler_deadline())? else {
        return Ok(None);
    };
    if !running.running || !is_this_attempt(&known.job, &running) {
        return Ok(None);
    }

    let mut capacity = scheduler.restart_capacity(&running, impact, scheduler_deadline())?;
    let mut permits = config.permitted();
    // Observe mode shows what would be advised after the drain.
    if mode == Mode::Observe {
        capacity.drained = true;
        permits.clear();
    }

    let mut policy = config.job_policy(&running.class, &known.job.options);
    // A drill's job is its own, so the site's switches and protections are not for it.
    if impact.drill {
        policy.signal = Some(Signal::BATCH_USR1);
        policy.protected = false;
        permits = vec![Permit::CheckpointRequeue];
    }

    let now = round.context.now().wall;
    let checkpoint = known.progress.checkpoint();
    let is_being_written = checkpoint.is_some_and(|newest| {
        newest.source == Source::Path && now.since(newest.at) < config.goodput.checkpoint_settle
    });
    let mut checkpoints = known.progress.checkpoints.iter();
    let before_fault = checkpoints.rfind(|checkpoint| checkpoint.at < impact.since);

    Ok(Some(Inputs {
        now,
        impact: impact.clone(),
        capacity,
        policy,
        job: running,
        checkpoint,
        checkpoint_before: before_fault.copied(),
        writing: is_being_written,
        progress: known.latest_progress,
        asked: known.orders.asked,
        checkpoint_takes: config.policy.checkpoint_takes,
        least_gain: config.policy.least_gain,
        permits,
    }))
}

/// Queues the decision for the site's hook program and the hub.
fn announce(round: &Round, record: &DecisionRecord) {
    let decision = &record.decision;
    let job = decision.inputs.job.id;
    let mut text = format!("{}: {}", decision.inputs.job.name(), decision.summary());
    if let Some(error) = &record.error {
        text += &format!("; but that failed: {error}");
    }

    let impact = &decision.inputs.impact;
    let event = NotifyEvent::Job {
        job,
        owner: decision.inputs.job.owner.clone(),
        cause: impact.cause.clone(),
        advised: decision.advised,
        taken: decision.taken,
    };
    notify::post_about(round.context, &impact.node, event, impact.drill, &text);
    round.channels.notifier.wakeup().wake();
}
