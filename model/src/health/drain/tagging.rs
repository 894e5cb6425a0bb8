//! The last step of a transition, which gives the reason the site's tag for its remedy.
//!
//! A tag has an operator reboot or replace the machine, with no check of its own. So a reason has
//! one only while that repair is due.

use super::{DrainState, Effect, Transition, View};
use crate::checks::{Check, Finding};
use crate::health::ledger::Fault;
use crate::health::reason::{self, ParsedReason};
use crate::types::severity::Remedy;

impl Transition {
    /// Tags each reason that is about to be written. With none, it mends the present one's tag.
    pub(super) fn tag_reason(&mut self, view: &View) {
        let due = self.due_repair(view);
        let retag = |reason: &mut String| {
            let Some(parsed) = ParsedReason::parse(reason) else {
                return;
            };
            let named = due.as_ref().filter(|due| parsed.reports(due));
            let tag = named.and_then(|due| view.config.reason_tags.get(due.remedy.name()));
            let tag = tag.map_or("", String::as_str);
            if parsed.tag != tag {
                *reason = parsed.with_tag(tag);
            }
        };

        let mut is_written = false;
        for effect in &mut self.effects {
            if let Effect::Drain(reason) | Effect::RepeatDrain(reason) = effect {
                retag(reason);
                is_written = true;
            }
        }
        match &mut self.health.drain.state {
            DrainState::Draining { request, .. } => return retag(&mut request.reason),
            DrainState::Restating { reason, .. } => return retag(reason),
            DrainState::Releasing { .. } => return,
            DrainState::InService | DrainState::Drained(_) | DrainState::Withheld { .. } => {}
        }

        let node = view.node;
        if is_written || !view.is_exclusive || !node.drained || node.rebooting {
            return;
        }
        let mut reason = node.reason.clone();
        retag(&mut reason);
        if reason == node.reason {
            return;
        }
        // The operator may put its own reason in place of this one before the next look.
        if reason::is_tagged(&reason) {
            self.health.drain.last_seen.show(&reason);
        }
        self.effects.push(Effect::RepeatDrain(reason));
    }

    /// The fault whose remedy an operator may now carry out.
    fn due_repair(&self, view: &View) -> Option<Finding> {
        let health = &self.health;
        let fault = health.ledger.worst_fault()?;
        let finding = fault.in_effect();

        let is_users_doing = finding.check == Check::Leftovers && finding.remedy == Remedy::None;
        let is_made_up = finding.check == Check::Drill;
        let may_be_taken_back = match &health.drain.state {
            DrainState::Draining { request, .. } => request.is_provisional,
            state => state.drain().is_some_and(|drain| drain.is_provisional),
        };
        let awaits_test = view.config.diag.gate && health.test_could_clear_all(false);
        let must_wait = may_be_taken_back || awaits_test || self.may_be_mended(fault, view);

        let is_due = !is_users_doing && !is_made_up && !must_wait && !self.may_loop(fault);
        is_due.then_some(finding)
    }

    /// Whether there has been a repair, or maybe a new machine, since the fault last showed.
    fn may_be_mended(&self, fault: &Fault, view: &View) -> bool {
        let mut gpus = self.health.inventory().into_iter();
        let gpu_is_here = gpus.any(|gpu| Some(&gpu.uuid) == fault.finding.gpu_uuid());
        let outlasts_reboots = fault.remedy() == Remedy::Service && gpu_is_here;
        fault.is_repaired() || !(fault.has_shown_in(&view.now.boot) || outlasts_reboots)
    }

    /// Whether the same repair may have been made in vain already.
    fn may_loop(&self, fault: &Fault) -> bool {
        let has_lost_repairs = self.health.drain.lost_repairs_at.is_some();
        if fault.remedy() == Remedy::Service {
            return has_lost_repairs && fault.finding.is_under_budget();
        }
        // The remedy does not rise in a boot's first minutes, nor for a bad upgrade.
        let ladder = &self.health.ladder;
        let next_rung = ladder.next_rung(fault);
        let was_in_vain = next_rung.is_some_and(|(remedy, _)| remedy > fault.remedy());
        has_lost_repairs || was_in_vain || ladder.has_had_most_reboots()
    }
}
