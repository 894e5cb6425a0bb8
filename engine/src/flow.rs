//! Read, judge, decide, act, record.

use std::time::{Duration, Instant};

use gpuvet_model::config::Mode;
use gpuvet_model::finding::{Check, Finding, Severity};
use gpuvet_model::gres::Promise;
use gpuvet_model::memory::Memory;
use gpuvet_model::policy::{self, Action};
use gpuvet_model::reading::Probe;
use gpuvet_model::reason;
use gpuvet_node::store::{Durability, Store};
use gpuvet_node::wait;
use gpuvet_slurm::Client;
use tracing::{error, info, warn};

use crate::readings::Readings;
use crate::{Context, recall};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// A prolog or epilog. On a healthy node it sends nothing to slurmctld.
    Job,
    /// The health check. It also looks for a drain of ours that the node has forgotten.
    Interval,
    /// The watcher's own check. No job waits for it, so it can wait for a slow driver.
    Watcher,
    /// A line in the kernel log, or a drain still to be made. NVML is not asked: it may be what has hung.
    Event,
}

pub struct Pass {
    pub memory: Memory,
    pub promise: Option<Promise>,
    /// False if another pass held the lock throughout, so that this one neither acted nor recorded.
    pub had_turn: bool,
    pub slurm_answered: bool,
    pub confined: bool,
}

pub fn run(context: &Context, trigger: Trigger) -> Pass {
    let (mut readings, deadline) = read(context, trigger);
    let mut slurm = context.slurm();
    let enforcing = context.config.mode == Mode::Enforce;

    let (mut pass, idle) = judge_and_act(context, &mut readings, deadline, &mut slurm, |memory| {
        let mut draining = memory.ledger.draining();
        enforcing
            && match trigger {
                Trigger::Event => draining.any(|fault| !fault.shown),
                _ => draining.next().is_some() || memory.holding,
            }
    });
    // Asked without the lock, so that a slow slurmctld holds up no prolog.
    if idle && enforcing && trigger == Trigger::Interval {
        match slurm.node_state(&context.site.node, deadline) {
            Ok(node) if node.drained && reason::is_ours(&node.reason) => {
                pass = judge_and_act(context, &mut readings, deadline, &mut slurm, |_| true).0;
            }
            Ok(_) => {}
            Err(error) => error!("cannot read the node's state: {error}"),
        }
    }
    pass
}

/// Also returns the time by which the pass must be over.
fn read(context: &Context, trigger: Trigger) -> (Readings, Instant) {
    let probing = &context.config.probe;
    let mut deadline = Instant::now() + probing.timeout.mul_f64(0.95);
    let runtime = &context.config.paths.runtime;
    if let Err(error) = wait::create_private_directory(runtime) {
        error!("cannot create {}: {error}", runtime.display());
    }
    let mut readings = Readings::new(context);
    match trigger {
        Trigger::Event => {}
        _ if readings.confined => {}
        Trigger::Job | Trigger::Interval => readings.ask_driver(context, runtime, hook_patience(context)),
        Trigger::Watcher => {
            readings.ask_driver(context, runtime, probing.silent_after.max(probing.timeout));
            deadline = Instant::now() + probing.timeout;
        }
    }
    (readings, deadline)
}

/// The rest of the deadline is for draining.
fn hook_patience(context: &Context) -> Duration {
    context.config.probe.timeout.mul_f64(0.8)
}

fn halfway(deadline: Instant) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / 2
}

/// Also returns whether there was nothing to ask Slurm.
fn judge_and_act(
    context: &Context,
    readings: &mut Readings,
    deadline: Instant,
    slurm: &mut Client,
    needs_slurm: impl Fn(&Memory) -> bool,
) -> (Pass, bool) {
    // Slurm has no compare-and-swap, and a pass that read "not drained" too early would take it for a resume.
    let lock = wait::lock(&context.runtime("pass.lock"), halfway(deadline));
    let had_turn = !matches!(lock, Ok(None));

    let mut recalled = recall::load(context);
    let before = recalled.memory.clone();
    readings.unreadable.retain(|(check, _)| !matches!(check, Check::State | Check::KernelLog));
    readings.unreadable.extend(recalled.incomplete.clone().map(|why| (Check::State, why)));
    readings.read_log(context, before.cursor(&context.boot), halfway(deadline));
    if let Some(log) = readings.log.as_mut().filter(|_| recalled.blank) {
        log.forget_events();
    }
    readings.judge(context, &mut recalled.memory);

    let idle = !needs_slurm(&recalled.memory);
    let mut slurm_answered = false;
    if had_turn {
        log_changes(context, &before, &recalled.memory);
        if !idle {
            let outcome = act(context, &mut recalled.memory, slurm, deadline);
            slurm_answered = outcome.inspect_err(|error| error!("cannot update the node in Slurm: {error}")).is_ok();
        }
        blame_jobs(context, &recalled.memory);
        let grave =
            |memory: &Memory| memory.ledger.draining().map(|fault| (fault.opened, fault.shown)).collect::<Vec<_>>();
        recalled.save(
            context,
            if grave(&before) == grave(&recalled.memory) { Durability::Cached } else { Durability::Flushed },
        );
    } else {
        warn!("another check is still waiting for Slurm; this one changes nothing");
    }
    (
        Pass {
            memory: recalled.memory,
            promise: readings.promise.clone(),
            had_turn,
            slurm_answered,
            confined: readings.confined,
        },
        idle,
    )
}

fn act(
    context: &Context,
    memory: &mut Memory,
    slurm: &mut Client,
    deadline: Instant,
) -> Result<(), gpuvet_slurm::Error> {
    let node = &context.site.node;
    let was_holding = memory.holding;
    let action = policy::decide(memory, &slurm.node_state(node, deadline)?);
    if was_holding && !memory.holding {
        info!("{node} was resumed, which acknowledges its past events");
    }
    match &action {
        Action::Drain(reason) => slurm.drain(node, reason, deadline).map(|()| warn!("drained {node}: {reason}"))?,
        Action::Release => {
            slurm.undrain(node, deadline).map(|()| info!("undrained {node}: its faults have cleared"))?
        }
        Action::Wait(why) => info!("leaving {node} as it is: {why}"),
        Action::Nothing | Action::KeepDrained => {}
    }
    policy::done(memory, &action);
    Ok(())
}

fn blame_jobs(context: &Context, memory: &Memory) {
    if memory.ledger.draining().next().is_none() {
        return;
    }
    let blamed = context.store(|store| {
        store.change_jobs(Durability::Flushed, |job| {
            job.started.boot == context.boot
                && policy::fault_touching(memory, &job.gpus).is_some_and(|fault| job.hit_by(fault))
        })
    });
    blamed.unwrap_or_else(|error| error!("{error}"));
}

fn log_changes(context: &Context, before: &Memory, after: &Memory) {
    let (before, after) = (before.findings(), after.findings());
    let lacks = |others: &[&Finding], finding: &Finding| {
        !others
            .iter()
            .any(|other| other.severity == finding.severity && other.concerns(finding.check, finding.gpu.as_ref()))
    };
    for finding in before.iter().filter(|finding| lacks(&after, finding)) {
        info!(check = %finding.check, "over: {finding}");
    }
    for finding in after.iter().filter(|finding| lacks(&before, finding)) {
        let (check, severity, remedy) = (finding.check, finding.severity, finding.remedy);
        match (severity, context.config.mode) {
            (Severity::Warn | Severity::Unknown, _) => warn!(%check, %severity, "{finding}"),
            (_, Mode::Enforce) => error!(%check, %severity, %remedy, "{finding}"),
            (_, Mode::Observe) => {
                error!(%check, %severity, %remedy, "observe mode, would drain: {}", reason::format(finding))
            }
        }
    }
}

/// Reads and judges, but stores nothing and tells Slurm nothing.
pub fn look(context: &Context) -> anyhow::Result<(Option<Probe>, Memory)> {
    let deadline = Instant::now() + context.config.probe.timeout;
    let mut readings = Readings::new(context);
    let shared = &context.config.paths.runtime;
    let can_share = wait::create_private_directory(shared).is_ok()
        && rustix::fs::access(shared, rustix::fs::Access::WRITE_OK).is_ok();
    let private = if can_share && !readings.confined { None } else { Some(tempfile::tempdir()?) };
    readings.ask_driver(context, private.as_ref().map_or(shared, |private| private.path()), hook_patience(context));
    if readings.confined {
        readings.promise = None;
        readings.unreadable.push((Check::GpuCount, "inside a job, only its own GPUs can be seen".into()));
    }

    let state = &context.config.paths.state;
    let mut memory = match recall::unsaved(context).map_or_else(|| Store::peek(state), Ok) {
        Ok(memory) => {
            readings.read_log(context, memory.cursor(&context.boot), deadline);
            memory
        }
        Err(error) => {
            readings
                .unreadable
                .push((Check::State, format!("cannot read {}, so past events are left out: {error}", state.display())));
            Memory::default()
        }
    };
    readings.judge(context, &mut memory);
    Ok((readings.probe, memory))
}
