//! Lists, adds and removes a node's silences.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpuvet_model::health::ledger::Fault;
use gpuvet_model::health::new_silence::NewSilence;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::health::silence::{EndedSilence, Silence};
use gpuvet_model::messages::admin::{AdminAnswer, SilenceAnswer};
use gpuvet_node::store::Store;

use crate::{Context, state};

/// An admin is waiting, and the next health check makes up for a call that fails.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(3);

/// The silences in force. It takes no lock and writes nothing, so it cannot hold up a prolog.
pub fn list(context: &Context) -> Result<SilenceAnswer> {
    let mut loaded = state::load_with(context, || peek_at_store(context));
    if let Some(why) = &loaded.incomplete
        && loaded.health.silences.is_empty()
    {
        bail!("{why}");
    }
    drop_expired(context, &mut loaded.health);
    Ok(answer_from(context, &loaded.health))
}

/// Whether a hook has run here since the boot. It writes nothing either.
pub(super) fn is_checked_in_this_boot(context: &Context) -> bool {
    let loaded = state::load_with(context, || peek_at_store(context));
    loaded.health.cursor(&context.boot).is_some()
}

fn peek_at_store(context: &Context) -> Result<NodeHealth, String> {
    let directory = &context.config.paths.state;
    let (health, _jobs) = Store::peek(directory).map_err(|error| {
        let why = error.explained(&Store::file(directory));
        format!("cannot read the state in {}: {why}", directory.display())
    })?;
    Ok(health)
}

/// Checks the silence, and stores it.
pub fn add(context: &Context, new: NewSilence) -> Result<SilenceAnswer> {
    change(context, |health| {
        let silence = new.resolve(health, context.now().wall)?;
        let mut findings = health.findings();
        findings.extend(health.ledger.faults().into_iter().flat_map(Fault::parts));
        let covers_a_finding = findings.iter().any(|finding| silence.covers(finding));
        health.add_silence(silence);

        Ok(SilenceAnswer {
            added_covers_nothing: !covers_a_finding,
            ..answer_from(context, health)
        })
    })
}

/// Ends the silence with this number. It fails if none is in force.
pub fn remove(context: &Context, id: u32) -> Result<SilenceAnswer> {
    change(context, |health| {
        ensure!(health.remove_silence(id), "there is no silence {id}");
        Ok(answer_from(context, health))
    })
}

/// Stores a silence from another host. It does not ask the scheduler, since every node may be
/// doing this at once.
pub(super) fn take(context: &Context, silence: &Silence) -> Result<AdminAnswer> {
    let lacks_gpu = state::update_silences(context, |health| {
        health.take_silence(silence);
        Ok(health.lacks_gpu_of(silence))
    })?;
    ensure!(!lacks_gpu, silence.refusal());
    Ok(AdminAnswer::SilenceTaken)
}

/// Ends silences for another host, likewise.
pub(super) fn end(context: &Context, ended: &[EndedSilence]) -> Result<AdminAnswer> {
    let end_all = |health: &mut NodeHealth| {
        ended.iter().for_each(|&ended| health.end_silence(ended));
        Ok(())
    };
    let is_on_disk = state::update_durably(context, end_all).is_ok();
    if !is_on_disk {
        state::update_silences(context, end_all)?;
    }
    Ok(AdminAnswer::SilencesEnded { is_on_disk })
}

/// Makes a change on the node, and then in the scheduler's copy. The scheduler is asked without the
/// lock, so that it holds up no prolog.
fn change(
    context: &Context,
    change: impl FnOnce(&mut NodeHealth) -> Result<SilenceAnswer>,
) -> Result<SilenceAnswer> {
    let deadline = || Instant::now() + SCHEDULER_TIMEOUT;
    let mut scheduler = context.scheduler();
    let node = scheduler.node(context.node(), deadline());

    let (mut answer, health) = state::update_silences(context, |health| {
        if let Ok(node) = &node {
            health.restore_silences(&SchedulerCopy::of(node), &context.now());
        }
        drop_expired(context, health);
        Ok((change(health)?, health.clone()))
    })?;

    let copied = node.and_then(|_| {
        let change = |copy: &mut SchedulerCopy| health.copy_silences(copy, context.now().wall);
        state::copy_to_scheduler(context, scheduler.as_mut(), change, deadline())
    });
    answer.not_in_scheduler = copied.err().map(|error| error.to_string());
    Ok(answer)
}

/// A pass drops them too, but none may have run since they expired.
fn drop_expired(context: &Context, health: &mut NodeHealth) {
    let now = context.now().wall;
    health.silences.retain(|silence| silence.until > now);
}

fn answer_from(context: &Context, health: &NodeHealth) -> SilenceAnswer {
    SilenceAnswer {
        node: context.node().into(),
        silences: health.silences.clone(),
        added_covers_nothing: false,
        not_in_scheduler: None,
    }
}
