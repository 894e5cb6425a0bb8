//! The open faults, and what it takes to close each.
//!
//! | Fault | Closed by |
//! |---|---|
//! | needs service | another GPU in its place, or an admin's resume |
//! | a past event | its remedy and then a clean probe, or an admin's resume |
//! | an Xid from before gpuvet came | the same; a sign of health makes it a warning |
//! | a condition | its check passing |
//! | on a host part that has vanished | that part or a new one, or an admin's resume |

mod awaited;
mod evidence;
mod fault;
mod incident;
mod pause;
mod proof;
mod rulings;
mod vanished;

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding};
use crate::readings::gpu::Devices;
use crate::types::cause::Cause;
use crate::types::id::GpuRef;
use crate::types::severity::Remedy;
use crate::types::time::Moment;
use fault::{Gravity, IncidentEvent, OldFault, Repair};

pub(crate) use awaited::SeenDevices;
pub use fault::{Fault, Keeping, Role};
pub(crate) use fault::{GONE, GONE_DETAIL, Logged, XidCount};

/// A log can name any number of devices.
const MOST_FAULTS: usize = 256;
const KEEP_WARNINGS: Duration = Duration::from_hours(24);
/// Xid 154 follows its cause at once.
const BLAME_WINDOW: Duration = Duration::from_mins(1);

/// A node's open faults, with at most one for each check and device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(Vec<Fault>);

impl Ledger {
    /// All faults but the ignored, worst first. Of equals, the one that explains the others comes
    /// first.
    pub fn faults(&self) -> Vec<&Fault> {
        let mut faults: Vec<&Fault> = self.0.iter().collect();
        faults.retain(|fault| !fault.finding.is_ignored());
        faults.sort_by_key(|fault| {
            (
                Reverse(fault.finding.severity),
                fault.finding.is_under_budget(),
                fault.finding.is_software(),
                fault.role != Role::Cause,
                Reverse(fault.remedy()),
                fault.finding.check.spec().rank,
            )
        });
        faults
    }

    /// The faults that take the node out of service, worst first.
    pub fn draining(&self) -> impl Iterator<Item = &Fault> {
        self.faults().into_iter().filter(|fault| fault.drains())
    }

    /// The fault that the drain reason names. One that the budget does not cover comes first, since
    /// it decides, and a drill's comes last.
    pub fn worst(&self) -> Option<Finding> {
        self.worst_fault().map(Fault::in_effect)
    }

    /// The fault whose finding is [`Self::worst`].
    pub(crate) fn worst_fault(&self) -> Option<&Fault> {
        self.draining().min_by_key(|fault| {
            let is_drill = fault.finding.check == Check::Drill;
            (is_drill, fault.finding.is_under_budget())
        })
    }

    /// Whether a fault that drains, or may do so, has been found since the last probe.
    pub fn awaits_probe(&self) -> bool {
        self.0.iter().any(|fault| {
            let is_fresh = fault.drains() && fault.repair == Repair::TooFresh;
            is_fresh || fault.old == Some(OldFault::AwaitsProbe)
        })
    }

    pub(crate) fn has_fault_of(&self, check: Check) -> bool {
        self.0.iter().any(|fault| fault.finding.check == check)
    }

    /// Enters what a rule has found. [`Self::apply_overrides`] then gives it the site's verdict.
    pub(crate) fn record_finding(&mut self, finding: Finding, now: &Moment) {
        let role = match finding.check {
            Check::RecoveryAction => Role::Consequence,
            _ => Role::Cause,
        };
        let fault = self.find_or_open(&finding, role, now);
        let before = Gravity::of(&fault.finding.without_override());
        let new = Gravity::of(&finding.without_override());
        if fault.outlasts_its_symptom() && new < before {
            return;
        }

        if fault.is_event() || new > before {
            fault.recur(now);
        }
        let may_drain = new.severity.drains() || fault.finding.overridden.is_some();
        fault.finding = Finding {
            proved_by: fault.finding.proved_by.filter(|_| may_drain),
            ..finding
        };
        fault.last_seen = now.wall;
        fault.present = !fault.is_event();
        fault.awaits_recheck = false;
    }

    /// Enters a log event. All of a GPU's Xids make one incident, named after the gravest cause.
    pub(crate) fn record_log_event(
        &mut self,
        finding: Finding,
        role: Role,
        xid: Option<XidCount>,
        logged: Logged,
        now: &Moment,
    ) {
        let mut event = IncidentEvent::new(&finding, role, logged.is_old);
        event.line = logged.line.map(String::from);
        let cause = match role {
            Role::Consequence => self.position_of_cause(&finding, logged),
            _ => None,
        };
        let fault = match cause {
            Some(position) => {
                let cause = &mut self.0[position];
                cause.date(&finding, logged);
                cause.escalate(Gravity::of(&finding), now);
                cause
            }
            None => self.join_incident(finding, role, logged, now),
        };

        fault.add_event(event);
        if let Some(xid) = xid {
            fault.count_xid(xid, now);
            if role == Role::Application {
                fault.note_application_xid(xid.code, now);
            }
        }
    }

    /// Adds an event to the incident of its device, or begins a new one.
    fn join_incident(
        &mut self,
        event: Finding,
        role: Role,
        logged: Logged,
        now: &Moment,
    ) -> &mut Fault {
        let is_new = self.position_of(&event).is_none();
        let fault = self.find_or_open(&event, role, now);
        let is_over = fault.is_repaired() || fault.old == Some(OldFault::Over);
        if is_new || (is_over && event.severity.drains()) {
            *fault = Fault::logged(event, role, logged, now);
        } else {
            fault.date(&event, logged);
            fault.absorb(event, role, now);
        }
        fault
    }

    fn position_of(&self, finding: &Finding) -> Option<usize> {
        let mut faults = self.0.iter();
        faults.position(|fault| fault.finding.is_same_matter(finding))
    }

    fn find_or_open(&mut self, finding: &Finding, role: Role, now: &Moment) -> &mut Fault {
        if let Some(position) = self.position_of(finding) {
            return &mut self.0[position];
        }

        if self.0.len() >= MOST_FAULTS {
            self.drop_newest_of_the_mildest();
        }
        let position = self.0.len();
        self.0.push(Fault::new(finding.clone(), role, now));
        &mut self.0[position]
    }

    fn drop_newest_of_the_mildest(&mut self) {
        let newest_first = self.0.iter().enumerate().rev();
        // No number of addresses that are not known as GPUs may push out one that is.
        let worth = |finding: &Finding| (finding.severity, finding.gpu_uuid().is_some());
        if let Some((position, _)) = newest_first.min_by_key(|(_, fault)| worth(&fault.finding)) {
            self.0.remove(position);
        }
    }

    /// The recent incident that explains a consequence, such as Xid 154.
    fn position_of_cause(&self, consequence: &Finding, logged: Logged) -> Option<usize> {
        let may_be_the_cause = |fault: &Fault| {
            fault.finding.check == Check::Xid
                && fault.role != Role::Application
                && !fault.is_repaired()
                && fault.old != Some(OldFault::Over)
                && logged.first.since(fault.last_struck()) <= BLAME_WINDOW
        };

        // "Node Reboot Required" is logged for healthy neighbours too, so any GPU may be its cause.
        if consequence.remedy == Remedy::Reboot
            && let Some(position) = self
                .0
                .iter()
                .position(|fault| may_be_the_cause(fault) && fault.finding.severity.drains())
        {
            return Some(position);
        }
        let gpu = consequence.gpu.as_ref();
        self.0
            .iter()
            .position(|fault| may_be_the_cause(fault) && fault.finding.concerns(Check::Xid, gpu))
    }

    /// Takes the conditions of the checks that `ran` for absent, until their results are entered.
    pub(crate) fn mark_absent(&mut self, ran: impl Fn(Check) -> bool) {
        for fault in &mut self.0 {
            if ran(fault.finding.check) {
                fault.present = false;
            }
        }
    }

    /// The same, while a slow driver has yet to answer. An admin may have mended any fault of the
    /// GPUs since the last answer, but for worn-out memory, which takes a new GPU and so a reboot.
    pub(crate) fn mark_mendable_absent(&mut self) {
        for fault in &mut self.0 {
            let Finding { check, remedy, .. } = fault.finding;
            let is_of_memory = matches!(
                check,
                Check::RowRemap | Check::RetiredPages | Check::SramThreshold
            );
            let is_for_good = is_of_memory && remedy == Remedy::Service;
            if !is_for_good && !check.spec().source.is_host() {
                fault.present = false;
            }
        }
    }

    /// Closes the conditions that are over. Past events and whatever needs service stay.
    pub(crate) fn close_conditions(&mut self, is_over: impl Fn(&Fault) -> bool) {
        self.0
            .retain(|fault| fault.outlasts_its_symptom() || !is_over(fault));
    }

    /// Closes every fault of this check, whatever its kind.
    pub(crate) fn close_all_of(&mut self, check: Check) {
        self.0.retain(|fault| fault.finding.check != check);
    }

    /// Closes a failure to initialise this GPU, which has answered after all.
    pub(crate) fn close_failed_init(&mut self, gpu: &GpuRef) {
        self.0.retain(|fault| {
            let is_only_init = fault.finding.cause == Cause::InitFailed && fault.xids.is_empty();
            !(is_only_init && fault.finding.concerns(Check::Xid, Some(gpu)))
        });
    }

    /// Closes this GPU's incident, if it has had no other Xid than `code`.
    pub(crate) fn withdraw_xid(&mut self, gpu: &GpuRef, code: u32) {
        self.0.retain(|fault| {
            let has_only_that_code = fault.xids.keys().eq([&code]);
            !(has_only_that_code && fault.finding.concerns(Check::Xid, Some(gpu)))
        });
    }

    /// Every GPU that should be there has answered. Closes the faults that have been repaired, and
    /// those whose GPU has been taken out. The others learn where their GPU sits today.
    pub(crate) fn close_mended(&mut self, devices: &Devices, now: &Moment) {
        let present: Vec<GpuRef> = devices.gpus.iter().map(|gpu| (&gpu.id).into()).collect();
        self.0.retain_mut(|fault| {
            if fault.is_repaired() && fault.awaited.is_none() {
                return false;
            }
            let Some(faulty) = &mut fault.finding.gpu else {
                return true;
            };
            if let Some(current) = present.iter().find(|gpu| gpu.is(faulty)) {
                faulty.clone_from(current);
                return true;
            }

            // A GPU that has vanished in this boot, with no other in its slot, is not mended.
            let is_replaced = present.iter().any(|gpu| gpu.pci == faulty.pci);
            !is_replaced && fault.boot == now.boot && fault.outlasts_its_symptom()
        });
    }

    /// A probe's results have been entered. From here on a reset counts as a repair, and warnings
    /// that have not been seen for a day are closed.
    pub(crate) fn finish_probe(&mut self, now: &Moment) {
        for fault in &mut self.0 {
            if fault.repair == Repair::TooFresh {
                fault.repair = Repair::Awaited;
            }
        }
        self.0.retain(|fault| {
            let since = fault.last_seen.max(fault.lowered_at.unwrap_or_default());
            fault.finding.severity.drains() || now.wall.since(since) <= KEEP_WARNINGS
        });
    }

    /// A load test has run. Closes and returns the faults that it `clears`.
    pub(crate) fn record_load_test(&mut self, clears: impl Fn(&Fault) -> bool) -> Vec<Finding> {
        for fault in &mut self.0 {
            fault.tested = true;
        }
        self.0
            .extract_if(.., |fault| fault.finding.severity.drains() && clears(fault))
            .map(|fault| fault.finding)
            .collect()
    }

    /// A probe has looked at the GPUs. Each old fault is over if `sign_of_health` names a sign for
    /// it, and otherwise drains.
    pub(crate) fn review_old_faults(
        &mut self,
        sign_of_health: impl Fn(&Fault) -> Option<&'static str>,
    ) {
        for fault in &mut self.0 {
            if fault.old != Some(OldFault::AwaitsProbe) {
                continue;
            }
            match sign_of_health(fault) {
                Some(sign) => fault.mark_over(sign),
                None => fault.old = Some(OldFault::AwaitsTest),
            }
        }
    }

    /// A load test of any level has run. Returns the old faults whose GPU `has_passed`, as they
    /// were before they became warnings.
    pub(crate) fn record_test_of_old_faults(
        &mut self,
        has_passed: impl Fn(&Fault) -> bool,
    ) -> Vec<Finding> {
        let mut over = Vec::new();
        for fault in &mut self.0 {
            if !fault.is_old_and_untested() {
                continue;
            }
            fault.tested = true;
            if has_passed(fault) {
                over.push(fault.finding.clone());
                fault.mark_over("has passed a load test since");
            }
        }
        over
    }

    /// This GPU has been reset since the last probe.
    pub(crate) fn record_reset(&mut self, gpu: &GpuRef) {
        self.mark_repaired(|fault| {
            let is_on_this_gpu = fault.finding.gpu.as_ref().is_some_and(|own| own.is(gpu));
            is_on_this_gpu && fault.needs_only_reset() && fault.repair == Repair::Awaited
        });
    }

    /// The log says that this GPU has recovered, or with `None` that the driver was loaded again.
    pub(crate) fn record_recovery(&mut self, gpu: Option<&GpuRef>) {
        self.mark_repaired(|fault| {
            let is_covered = gpu.is_none() || fault.finding.concerns(Check::Xid, gpu);
            is_covered && fault.needs_only_reset()
        });
    }

    /// The node has rebooted, which closes its warnings and repairs all that needs no service.
    pub(crate) fn record_reboot(&mut self) {
        self.mark_absent(|_| true);
        self.forget_that_jobs_fail();
        self.0.retain(|fault| {
            fault.finding.severity.drains() && fault.old != Some(OldFault::AwaitsProbe)
        });
        self.mark_repaired(|fault| fault.remedy() != Remedy::Service);
    }

    fn mark_repaired(&mut self, applies: impl Fn(&Fault) -> bool) {
        for fault in &mut self.0 {
            if fault.is_event() && applies(fault) {
                fault.repair = Repair::Done;
            }
        }
    }

    /// Moves each fault up to the remedy that `next_rung` gives it, with the reason why.
    pub(crate) fn raise_remedies(
        &mut self,
        next_rung: impl Fn(&Fault) -> Option<(Remedy, &'static str)>,
    ) {
        for fault in &mut self.0 {
            // A bad upgrade is no cause for service.
            if !fault.finding.severity.drains() || fault.finding.is_software() {
                continue;
            }
            if fault.awaits_recheck {
                continue;
            }
            // Nor does a user's process show that an earlier repair of its GPU was in vain.
            if fault.finding.check == Check::Leftovers && fault.finding.remedy == Remedy::None {
                continue;
            }
            if let Some((remedy, why)) = next_rung(fault)
                && remedy > fault.remedy()
            {
                fault.raised = Some((remedy, why.into()));
                fault.drained_for = false;
            }
        }
    }

    /// The node is drained, so a resume would answer each fault that drains.
    pub(crate) fn mark_drained_for(&mut self) {
        for fault in &mut self.0 {
            fault.drained_for = fault.drains();
        }
    }

    /// The node is in service, so no fault has a drain that a resume could answer.
    pub(crate) fn clear_drained_for(&mut self) {
        for fault in &mut self.0 {
            fault.drained_for = false;
        }
    }

    /// The drain reason names `headline`, and with it every fault of that check or on that GPU.
    pub(crate) fn mark_named_in_reason(&mut self, headline: &Finding) {
        for fault in &mut self.0 {
            let is_same_gpu = match (&fault.finding.gpu, &headline.gpu) {
                (Some(own), Some(named)) => own.is(named),
                _ => false,
            };
            if is_same_gpu || fault.finding.check == headline.check {
                fault.named_in_reason = true;
            }
        }
    }

    /// An admin has resumed the node. Closes and returns the faults that it was drained for.
    ///
    /// A condition that is still there stays open. So does a need for service that another fault
    /// hid from the drain reason.
    pub(crate) fn acknowledge(&mut self) -> Vec<Finding> {
        let answered = self.0.extract_if(.., |fault| {
            let was_hidden = fault.remedy() == Remedy::Service && !fault.named_in_reason;
            fault.drained_for && !fault.present && !was_hidden
        });
        let answered = answered.map(|fault| fault.in_effect()).collect();

        self.forget_that_jobs_fail();
        self.share_proofs();
        self.clear_drained_for();
        answered
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::kernel_log::LogEvent;
    use crate::readings::Reading::Value;
    use crate::readings::gpu::{Celsius, Driver, Millijoules};
    use crate::testing::{Node, recovery_action, xid};
    use crate::types::id::GpuUuid;

    #[test]
    fn the_many_codes_of_one_fault_are_one_incident() {
        let mut node = Node::new();
        node.log([
            xid(1, 13),
            xid(1, 48),
            xid(1, 171),
            xid(1, 63),
            xid(1, 45),
            recovery_action(1, 4),
            xid(1, 94),
        ]);
        assert_eq!(node.pass(), "xid failed reset");
        assert!(
            node.reason()
                .starts_with("gpuvet: GPU1 Xid 48 uncorrectable ECC error;")
        );
        assert!(
            node.health.ledger.faults()[0]
                .xids
                .keys()
                .eq(&[13, 48, 63, 94, 154, 171])
        );
    }

    #[test]
    fn healthy_neighbours_are_not_blamed_for_a_needed_reboot() {
        let mut node = Node::new();
        node.log([
            xid(3, 119),
            recovery_action(0, 2),
            recovery_action(1, 2),
            recovery_action(3, 2),
        ]);
        assert_eq!(node.pass(), "xid failed reboot");
        assert!(node.reason().starts_with("gpuvet: GPU3 Xid 119 "));
    }

    #[test]
    fn an_application_is_not_blamed_for_a_needed_reset() {
        let mut node = Node::new();
        node.log([xid(0, 31), recovery_action(0, 1)]);
        assert_eq!(node.pass(), "xid failed reset");
        assert!(
            node.reason()
                .starts_with("gpuvet: GPU0 Xid 154 asks for a GPU reset;")
        );
    }

    #[test]
    fn an_event_stays_until_its_remedy() {
        type Step = fn(&mut Node);
        let reset: Step = |node| node.gpus[0].energy = Value(Millijoules(1));
        let reset_another: Step = |node| node.gpus[1].energy = Value(Millijoules(1));
        let reload: Step = |node| node.log([LogEvent::DriverLoaded]);
        let recover: Step = |node| node.log([recovery_action(0, 0)]);
        let wait: Step = |node| _ = node.after(1_000_000);
        let replace: Step = |node| {
            node.gpus[0].id.uuid = GpuUuid("GPU-new".into());
            node.reboot();
        };
        for (name, step, closes) in [
            ("wait", wait, [false, false, false]),
            ("reset another", reset_another, [false, false, false]),
            ("reset", reset, [true, false, false]),
            ("reload", reload, [true, false, false]),
            ("recover", recover, [true, false, false]),
            ("reboot", Node::reboot, [true, true, false]),
            ("replace", replace, [true, true, true]),
        ] {
            for (code, closed) in [119, 79, 64].into_iter().zip(closes) {
                let mut node = Node::new();
                node.log([xid(0, code)]);
                node.pass();
                step(&mut node);
                assert_eq!(node.pass().is_empty(), closed, "Xid {code}, then {name}");
            }
        }
    }

    #[test]
    fn a_reset_does_not_answer_an_xid_that_came_after_it() {
        let mut node = Node::new();
        node.log([xid(0, 119)]);
        node.pass();
        node.gpus[0].energy = Value(Millijoules(1));
        node.log([xid(0, 119)]);
        node.pass_without_probe();
        assert_eq!(node.pass(), "xid failed reset");
    }

    #[test]
    fn a_reboot_counts_only_once_all_gpus_answer() {
        let mut node = Node::new();
        node.log([xid(3, 79)]);
        node.pass();
        node.reboot();
        node.cold = true;
        node.driver = Some(Driver::NotLoaded);
        assert_eq!(node.pass(), "xid failed reboot, driver unknown none");
        node.driver = None;
        let missing = node.gpus.remove(3);
        assert_eq!(node.pass(), "xid failed reboot, gpu_count failed reboot");
        node.gpus.push(missing);
        assert_eq!(node.pass(), "");
    }

    #[test]
    fn a_failed_init_is_over_once_the_gpu_answers() {
        let mut node = Node::new();
        let failure = LogEvent::InitFailed {
            pci: Some(node.gpus[3].id.pci),
        };
        node.log([failure.clone()]);
        assert_eq!(node.pass(), "", "an old line, at the first run");
        let absent = node.gpus.remove(3);
        node.log([failure]);
        assert!(node.pass().contains("xid failed reboot"));
        node.gpus.push(absent);
        assert_eq!(node.pass(), "");
    }

    #[test]
    fn cooling_down_mends_nothing() {
        let mut node = Node::new();
        for celsius in [90, 87, 30] {
            node.gpus[0].thermal.gpu = Value(Celsius(celsius));
            assert_eq!(node.pass(), "temperature degraded service");
        }
    }

    #[test]
    fn a_fault_follows_its_gpu_to_another_slot() {
        let mut node = Node::new();
        node.log([xid(0, 64)]);
        node.pass();
        let [first, second, ..] = &mut node.gpus[..] else {
            unreachable!()
        };
        std::mem::swap(&mut first.id.uuid, &mut second.id.uuid);
        node.reboot();
        node.pass();
        assert!(node.reason().starts_with("gpuvet: GPU1 Xid 64 "));
    }

    #[test]
    fn a_warning_is_kept_for_a_day() {
        let mut node = Node::new();
        node.log([xid(0, 31)]);
        assert_eq!(node.pass(), "xid warn none");
        assert_eq!(node.after(86_000).pass(), "xid warn none");
        assert_eq!(node.after(1_000).pass(), "");
    }
}
