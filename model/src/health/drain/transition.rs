//! Decides the node's next state.

use super::last_seen::Lift;
use super::questions::needs_new_count;
use super::release::{self, Obstacle};
use super::{
    DrainRequest, DrainState, Effect, Missing, Return, View, copy, outcome, resume, shared_cause,
};
use crate::checks::Finding;
use crate::config::Mode;
use crate::health::node_health::NodeHealth;
use crate::health::reason::{self, ParsedReason};
use crate::health::return_gate::{GateObjection, ReturnGate};
use crate::readings::scheduler::Power;
use crate::types::severity::Remedy;

pub(super) const OUT_FOR_ANOTHER_REASON: &str = "the node is out of service for another reason";

/// The node's health after a decision, and what the engine is to do about it.
#[derive(Debug)]
pub struct Transition {
    /// With the next drain state, and without the faults that a resume has acknowledged.
    pub health: NodeHealth,
    /// In the order in which to carry them out.
    pub effects: Vec<Effect>,
}

/// What the worst fault calls for, if the budget has room.
enum Need {
    /// The node is already drained for it.
    Keep,
    Drain(String),
    Wait(String),
}

/// Decides what becomes of the node.
pub fn transition(health: &NodeHealth, view: &View) -> Result<Transition, Missing> {
    let mut next = Transition {
        health: health.clone(),
        effects: Vec::new(),
    };
    copy::restore_from_copy(&mut next.health, view.node);
    next.note_reboot_of_hung_driver(view);
    next.effects.extend(outcome::settle(
        &mut next.health,
        view.name,
        view.node,
        view.now.wall,
    ));
    next.effects
        .extend(resume::notice_resume(&mut next.health, view)?);

    next.health.drain.last_seen.update(view.node);

    match next.health.mode(view.config) {
        // An admin who drains a paused node, as for an upgrade, has not thereby seen its faults.
        Mode::Observe if view.config.mode == Mode::Enforce => next.forget_withheld_if_over(),
        Mode::Observe => resume::notice_admins_drain(&mut next.health, view),
        Mode::Enforce => {
            next.note_node(view);
            next.enforce(view)?;
            next.end_recount(view);
            next.correct_reason(view);
            next.tag_reason(view);
            shared_cause::follow_worst_fault(&mut next.health, view.now.wall);
        }
    }
    Ok(next)
}

impl Transition {
    fn note_node(&mut self, view: &View) {
        let record = &mut self.health.drain;
        let reason = ParsedReason::parse(&view.node.reason);
        let was_tagged = record.last_seen.was_tagged();
        let asked_for_repair = was_tagged || reason.is_some_and(|reason| reason.asks_for_test());
        if !record.predates_drain && asked_for_repair {
            record.lost_repairs_at = Some(view.now.wall);
        }
        if view.node.down {
            return;
        }
        if !view.node.is_drained_by_us() {
            record.predates_drain = true;
        }
        // An operator lifts a tagged drain that is older than the pod.
        let awaits_lift = was_tagged && view.node.drained && view.node.reason_time < view.first_run;
        if !view.node.is_drained_by_another() && !awaits_lift {
            record.drain_seen = Some(view.now.wall);
        }
    }

    fn enforce(&mut self, view: &View) -> Result<(), Missing> {
        // A withheld drain is decided afresh each time.
        let withheld = self.take_withheld();

        if view.node.lost_our_drain {
            self.effects
                .push(Effect::RepeatDrain(view.node.reason.clone()));
            self.effects.push(Effect::Warn(format!(
                "drained {} again: its reboot outlasted ResumeTimeout",
                view.name
            )));
            return Ok(());
        }
        if self.health.drain.last_seen.lift == Some(Lift::Noticed) {
            self.undo_lift(view);
            return Ok(());
        }
        if resume::awaits_acknowledgement(&self.health, view) {
            self.wait(
                view,
                "it seems to have been resumed, which takes the lock to acknowledge",
            );
            return Ok(());
        }
        if self.has_lost_a_need_for_service(view) {
            self.health.return_gate.is_awaited = false;
            self.wait(
                view,
                "the node needed service, and the record of which GPU did is gone",
            );
            return Ok(());
        }
        let replaced = self.replaced_reason(view);
        self.limit_leftovers(view, withheld.is_some())?;
        self.recall_fault(view);
        let Some(worst) = self.health.ledger.worst() else {
            match replaced {
                Some(reason) => self.restate(reason),
                // The fault has gone by itself, and the node never left service.
                None if withheld.is_some() => self.health.return_gate = ReturnGate::default(),
                None => self.release(view),
            }
            return Ok(());
        };

        let need = match replaced {
            Some(_) => Need::Drain(reason::format(&worst)),
            None => need(&worst, view),
        };
        if worst.is_under_budget() {
            let spends_budget = matches!(need, Need::Drain(_)) && !view.node.drained;
            let last = withheld.filter(|_| !needs_new_count(&self.health, view.occasion));
            if spends_budget && let Some(why) = self.budget_objection(view, last)? {
                let text = outcome::withhold(&mut self.health, view.name, why);
                self.effects.push(Effect::Warn(text));
                return Ok(());
            }
            let recount_is_due = self
                .health
                .drain
                .state
                .recount_at()
                .is_some_and(|at| at <= view.now.wall);
            let recounts = recount_is_due && view.node.is_drained_by_us() && !view.node.down;
            if recounts && let Some(why) = self.recount(view)? {
                let why = Return::OverBudget(why);
                if release::obstacle(&self.health, view, &why).is_none() {
                    self.ask_for_release(why, view);
                    return Ok(());
                }
            }
        }

        match need {
            Need::Keep => self.keep_drained(view),
            Need::Drain(reason) => {
                let is_provisional = worst.is_under_budget() && self.may_be_provisional(view);
                self.take_over_need_for_test(view);
                self.ask_for_drain(DrainRequest {
                    reason,
                    is_provisional,
                });
            }
            Need::Wait(why) => self.wait(view, &why),
        }
        Ok(())
    }

    /// Releases a node with no open fault, if its drain is ours and nothing is in the way.
    fn release(&mut self, view: &View) {
        if !view.node.is_drained_by_us() {
            return;
        }
        let why = release::why_it_returns(&self.health, view);
        let obstacle = release::obstacle(&self.health, view, &why);
        self.health.return_gate.is_awaited =
            matches!(obstacle, Some(Obstacle::Gate(GateObjection::NotRun)));
        if let Some(obstacle) = obstacle {
            if let Obstacle::Gate(objection) = &obstacle {
                self.say_why_untested(objection, view);
            }
            return self.wait(view, &obstacle.to_string());
        }

        if why == Return::Recovered
            && let Some(flapping) = release::check_flapping(&mut self.health, view)
        {
            // The node has passed the gate, so this drain is a new one, within the budget.
            self.health.return_gate = ReturnGate::default();
            if let Need::Drain(reason) = need(&flapping, view) {
                self.ask_for_drain(DrainRequest {
                    reason,
                    is_provisional: true,
                });
            } else {
                self.keep_drained(view);
            }
            return;
        }
        self.ask_for_release(why, view);
    }

    fn ask_for_drain(&mut self, request: DrainRequest) {
        let state = &mut self.health.drain.state;
        self.effects.push(Effect::Drain(request.reason.clone()));
        *state = DrainState::Draining {
            request,
            before: state.drain().cloned(),
        };
    }

    fn ask_for_release(&mut self, why: Return, view: &View) {
        let state = &mut self.health.drain.state;
        self.effects.push(if view.node.down {
            Effect::Resume
        } else {
            Effect::Release
        });
        *state = DrainState::Releasing {
            why,
            before: state.drain().cloned(),
        };
    }

    fn keep_drained(&mut self, view: &View) {
        let before = self.health.drain.state.drain().cloned();
        let drain = outcome::renew(&mut self.health, before, view.now.wall);
        self.health.drain.state = DrainState::Drained(drain);
    }

    pub(super) fn wait(&mut self, view: &View, why: &str) {
        self.effects.push(Effect::Inform(format!(
            "leaving {} as it is: {why}",
            view.name
        )));
    }

    /// A paused node must not go on saying that it has a fault which is over, or silenced.
    fn forget_withheld_if_over(&mut self) {
        if self.health.ledger.worst().is_none() && self.take_withheld().is_some() {
            self.health.return_gate = ReturnGate::default();
        }
    }

    fn take_withheld(&mut self) -> Option<String> {
        let state = &mut self.health.drain.state;
        let why = state.withheld()?.to_owned();
        *state = DrainState::InService;
        Some(why)
    }

    /// Whether the reason is the only record that a GPU needs service. Then no other fault may
    /// take its place.
    fn has_lost_a_need_for_service(&self, view: &View) -> bool {
        let Some(reason) = ParsedReason::parse(&view.node.reason) else {
            return false;
        };
        if !view.node.drained || reason.remedy != Remedy::Service {
            return false;
        }
        let is_our_last =
            self.health
                .drain
                .state
                .drain()
                .is_some_and(|drain| match &drain.reason_gave {
                    Some((headline, remedy)) => reason.names(headline) && reason.remedy == *remedy,
                    None => true,
                });
        let is_open = self
            .health
            .ledger
            .draining()
            .any(|fault| reason.reports(&fault.in_effect()));
        !is_our_last && !is_open && !reason.gpu_is_replaced(&self.health.inventory())
    }

    /// Opens the fault that only the reason remembers, if its part may have vanished meanwhile.
    fn recall_fault(&mut self, view: &View) {
        let record = &self.health.drain;
        let is_on_record = record.predates_drain || record.state.drain().is_some();
        if view.node.drained
            && !is_on_record
            && let Some(reason) = ParsedReason::parse(&view.node.reason)
        {
            self.health.recall_fault(&reason, view.now);
        }
    }

    /// Writes the reason again without the scheduler's stale notes, unless it is changing anyway.
    fn correct_reason(&mut self, view: &View) {
        if let Some(reason) = &view.node.corrected_reason
            && !self.health.drain.state.is_changing()
        {
            self.effects.push(Effect::RepeatDrain(reason.clone()));
        }
    }
}

fn need(worst: &Finding, view: &View) -> Need {
    let node = view.node;
    if node.transient && node.power == Power::Off && !node.drained {
        // Slurm never powers up a drained node, so its name would get no new machine.
        return Need::Wait("it is powering down, and may come back with other GPUs".into());
    }
    let present = node.corrected_reason.as_ref().unwrap_or(&node.reason);
    if present.is_empty() {
        return Need::Drain(reason::format(worst));
    }
    match ParsedReason::parse(present) {
        Some(ours) if node.drained && ours.reports(worst) => Need::Keep,
        Some(ours) => Need::Drain(reason::format(worst) + ours.appended),
        // An admin has edited our reason, so has seen it.
        None if node.is_drained_by_us() => Need::Keep,
        None if node.drained || node.down || node.rebooting => {
            Need::Wait(format!("{OUT_FOR_ANOTHER_REASON}: {present}"))
        }
        // Someone's note on a node that takes jobs: drain it, and keep the note.
        None => Need::Drain(present.clone()),
    }
}
