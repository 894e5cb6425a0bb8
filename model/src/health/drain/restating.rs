//! The steps of a transition that keep a drain, and what it owes, through the scheduler's own
//! changes to it.

use std::time::Duration;

use super::transition::OUT_FOR_ANOTHER_REASON;
use super::{DrainState, Effect, Transition, View};
use crate::health::reason::{self, ParsedReason};
use crate::health::return_gate::GateObjection;
use crate::readings::scheduler::{OwnReason, Power};
use crate::types::severity::Remedy;

/// The scheduler stamps its reason by its own clock.
const CLOCKS_AGREE_WITHIN: Duration = Duration::from_mins(1);
/// How long after a refusal the scheduler may learn of it, if it was away.
const REFUSAL_ARRIVES_WITHIN: Duration = Duration::from_hours(1);

impl Transition {
    /// Drains the node again as it was.
    pub(super) fn undo_lift(&mut self, view: &View) {
        let present = &view.node.reason;
        if view.node.down && !present.is_empty() && !reason::is_ours(present) {
            return self.wait(view, &format!("{OUT_FOR_ANOTHER_REASON}: {present}"));
        }
        // The scheduler never powers up a drained node, so it would get no test, and a cloud
        // node's name no new machine.
        let may_be_sound = view.node.transient || self.health.ledger.worst().is_none();
        if view.node.power == Power::Off && may_be_sound {
            return self.wait(view, "it is powering down, and is tested when it is back");
        }
        if let Some(reason) = self.health.drain.last_seen.reason.clone() {
            self.restate(self.after_replacement(&reason).unwrap_or(reason));
        }
    }

    /// The reason for a machine that an operator has sent in answer to a need for service. If that
    /// named no GPU, nothing could show that it is another machine, so a load test must do.
    fn after_replacement(&self, reason: &str) -> Option<String> {
        let reason = ParsedReason::parse(reason)?;
        let was_asked_for = !reason.tag.is_empty() && reason.remedy == Remedy::Service;
        let is_new = self.health.drain.state.drain().is_none();
        (was_asked_for && is_new && reason.short_uuid().is_none())
            .then(|| reason.untested("new machine"))
    }

    /// Our reason, if the scheduler's own stands in its place and is about the same fault.
    pub(super) fn replaced_reason(&self, view: &View) -> Option<String> {
        let node = view.node;
        let last_seen = &self.health.drain.last_seen;
        match node.own_reason.filter(|_| node.drained)? {
            OwnReason::PrologFailed => {
                let refusal = view.refusal?;
                let is_its_result = refusal.at.since(node.reason_time) <= CLOCKS_AGREE_WITHIN
                    && node.reason_time.since(refusal.at) <= REFUSAL_ARRIVES_WITHIN;
                let reason = last_seen.reason.as_ref().unwrap_or(&refusal.reason);
                is_its_result.then(|| reason.clone())
            }
            // Until the GPUs are back, each registration would replace it again.
            OwnReason::GpusMissing if last_seen.is_still_ours && !node.invalid => {
                last_seen.reason.clone()
            }
            OwnReason::GpusMissing => None,
        }
    }

    /// A hang that the driver ends by answering needs no test. One that took a reboot does.
    pub(super) fn note_reboot_of_hung_driver(&mut self, view: &View) {
        let last_seen = &self.health.drain.last_seen;
        let reason = last_seen.reason.as_ref().unwrap_or(&view.node.reason);
        if last_seen.may_return_by_itself && reason::is_for_hung_driver(reason) {
            self.health.return_gate.owe_for_unknown_fault();
        }
    }

    /// Before a reason is replaced, takes over what only that reason remembers.
    pub(super) fn take_over_need_for_test(&mut self, view: &View) {
        let reason = ParsedReason::parse(&view.node.reason);
        let is_on_record = self.health.drain.state.drain().is_some();
        if view.node.drained && !is_on_record && reason.is_some_and(|it| it.asks_for_test()) {
            self.health.return_gate.owe_for_unknown_fault();
        }
    }

    pub(super) fn say_why_untested(&mut self, objection: &GateObjection, view: &View) {
        let Some(why) = objection.short_cause() else {
            return;
        };
        let present = view.node.corrected_reason.as_ref();
        let present = present.unwrap_or(&view.node.reason);
        if let Some(reason) = ParsedReason::parse(present).map(|reason| reason.untested(why))
            && reason != *present
        {
            self.restate(reason);
        }
    }

    pub(super) fn restate(&mut self, reason: String) {
        let state = &mut self.health.drain.state;
        self.effects.push(Effect::Drain(reason.clone()));
        *state = DrainState::Restating {
            reason,
            before: state.drain().cloned(),
        };
    }
}
