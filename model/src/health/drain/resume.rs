//! Tells an admin's resume from a drain that software has lifted or lost.

use super::last_seen::Lift;
use super::questions::{is_drill, owes_test_or_service};
use super::{Change, DrainState, Effect, Missing, View};
use crate::checks::Finding;
use crate::checks::rules::COLD_START;
use crate::config::Mode;
use crate::health::node_health::NodeHealth;
use crate::health::return_gate::ReturnGate;
use crate::readings::scheduler::{Power, is_ours};

/// Deals with a drain of ours that is gone. Only a person's resume acknowledges its faults.
pub(super) fn notice_resume(
    health: &mut NodeHealth,
    view: &View,
) -> Result<Option<Effect>, Missing> {
    if !drain_is_gone(health, view) {
        return Ok(None);
    }
    let was_shown = health.drain.state.is_drained() || health.drain.last_seen.was_shown;
    if was_lifted_by_software(health, view) || was_forgotten(health, view)? {
        notice_lift(health, view, was_shown);
        return Ok(None);
    }
    if !view.is_exclusive {
        return Ok(None);
    }
    if !was_shown {
        // The person has lifted a drain of their own, which answers none of our faults.
        health.drain.last_seen.forget_drain();
        if health.ledger.draining().next().is_none() {
            health.return_gate = ReturnGate::default();
        }
        return Ok(None);
    }

    health.drain.start_afresh();
    let answered: Vec<String> = health.acknowledge().iter().map(Finding::headline).collect();
    let what = if answered.is_empty() {
        "nothing".into()
    } else {
        answered.join(", ")
    };
    Ok(Some(Effect::Announce {
        change: Change::Resumed,
        text: format!("{} was resumed, which acknowledges {what}", view.name),
        is_drill: is_drill(health),
    }))
}

/// A node that owes something gets its drain back as it was, with its place in the budget. Any
/// other is judged afresh.
fn notice_lift(health: &mut NodeHealth, view: &View, was_shown: bool) {
    // A fault that has never had a place in the budget must ask for one. Otherwise a rolling
    // reboot would take out every node that has a false alarm.
    let needs_place = !was_shown && health.ledger.draining().next().is_some();
    // This goes by the config alone, so that a pause only puts off the node's test.
    let is_enforced = view.config.mode == Mode::Enforce;
    if is_enforced && !needs_place && owes_test_or_service(health, view.config) {
        health.drain.last_seen.lift = Some(Lift::Noticed);
        return;
    }
    health.drain.state = DrainState::InService;
    health.drain.last_seen.forget_drain();
    health.ledger.clear_drained_for();
}

/// Whether a resume that [`notice_resume`] had to leave would answer every fault. To drain again
/// would undo it.
pub(super) fn awaits_acknowledgement(health: &NodeHealth, view: &View) -> bool {
    let mut faults = health.ledger.draining();
    drain_is_gone(health, view) && faults.all(|fault| fault.drained_for && !fault.present)
}

fn drain_is_gone(health: &NodeHealth, view: &View) -> bool {
    let was_out = health.drain.state.is_drained() || health.drain.last_seen.reason.is_some();
    was_out && !view.node.drained && !view.node.down
}

fn was_lifted_by_software(health: &NodeHealth, view: &View) -> bool {
    let node = view.node;
    let last_seen = &health.drain.last_seen;
    // Power saving undrains a node as it powers it down, and clears the reason only as it powers
    // it up. A resume clears the reason at once.
    let by_power_saving =
        is_ours(&node.reason) || (view.undrains_on_power_down && node.power != Power::On);

    // An operator gives a node its own reason as it stops the pod, and undrains it when the new
    // pod is up.
    let pod_is_new = node.transient && view.now.wall.since(view.first_run) < COLD_START;
    let drained_in_old_pod = health
        .drain
        .drain_seen
        .is_some_and(|seen| seen < view.first_run);

    last_seen.lift == Some(Lift::Noticed)
        || last_seen.was_lifted_by_reboot(node)
        || last_seen.was_deleted(node)
        || by_power_saving
        || (pod_is_new && drained_in_old_pod)
}

/// A controller that dies before it has saved a drain forgets it.
fn was_forgotten(health: &NodeHealth, view: &View) -> Result<bool, Missing> {
    let Some(drained) = health
        .drain
        .state
        .drain()
        .and_then(|drain| drain.unsaved_since)
    else {
        return Ok(false);
    };
    let started = view.controller_start.ok_or(Missing::ControllerStart)?;
    Ok(started > drained)
}

/// In observe mode the drains are the admin's own. Whatever is open during one counts as seen, so
/// that their resume acknowledges it.
pub(super) fn notice_admins_drain(health: &mut NodeHealth, view: &View) {
    let open: Vec<Finding> = health
        .ledger
        .draining()
        .map(|fault| fault.finding.clone())
        .collect();
    if !view.node.drained || open.is_empty() {
        return;
    }
    let drain = health.drain.state.drain().cloned().unwrap_or_default();
    health.drain.state = DrainState::Drained(drain);
    health.ledger.mark_drained_for();
    for finding in &open {
        health.ledger.mark_named_in_reason(finding);
    }
}
