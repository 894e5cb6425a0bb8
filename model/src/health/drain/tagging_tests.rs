//! Tags, with the test in the part of Soperator.

use super::*;
use crate::health::budget::{BudgetUsage, Peer};
use crate::health::drill::Drill;
use crate::health::node_health::NodeHealth;
use crate::health::return_gate::GateResult;
use crate::health::scheduler_copy::SchedulerCopy;
use crate::readings::Reading::Value;
use crate::readings::gpu::Celsius;
use crate::readings::scheduler::SchedulerNode;
use crate::testing::{Node, h100, xid};
use crate::types::time::UnixTime;

const TAGS: &str = "reason_tags = { none = '[N]', reset = '[X]', reboot = '[R]', service = '[S]' }";
const OPERATORS_REASON: &str = "[compute_maintenance] node reboot process";

struct Site {
    node: Node,
    slurm: SchedulerNode,
    first_run: UnixTime,
    /// Each reason that gpuvet has written since the last look at them.
    written: Vec<String>,
}

impl Site {
    /// A healthy node whose state has outlasted a reboot.
    fn new() -> Self {
        let mut node = Node::new();
        node.configure(TAGS);
        node.pass();
        node.reboot();
        let mut site = Self {
            first_run: node.now.wall,
            node,
            slurm: SchedulerNode::default(),
            written: Vec::new(),
        };
        site.check();
        site
    }

    fn with_xid(code: u32) -> Self {
        let mut site = Self::new();
        site.node.log([xid(3, code)]);
        site.check();
        site
    }

    fn budget_usage(&self) -> BudgetUsage {
        let this = Peer {
            name: "n1".into(),
            has_gpus: true,
            state: self.slurm.clone(),
        };
        BudgetUsage::around("n1", vec![this])
    }

    fn check(&mut self) {
        self.node.after(30).pass();
        self.act();
    }

    fn act(&mut self) {
        let (node, now) = (&self.node, self.node.now.wall);
        let view = View {
            name: "n1",
            node: &self.slurm,
            config: &node.config,
            now: &node.now,
            is_exclusive: true,
            undrains_on_power_down: false,
            first_run: self.first_run,
            occasion: Occasion::Check,
            refusal: None,
            controller_start: Some(UnixTime(0)),
            budget_usage: Some(self.budget_usage()),
        };
        let next = transition(&node.health, &view).unwrap();
        self.node.health = next.health;
        for effect in next.effects {
            match effect {
                Effect::Drain(reason) | Effect::RepeatDrain(reason) => {
                    self.drain(&reason);
                    self.written.push(reason);
                }
                Effect::Release => self.undrain(),
                _ => {}
            }
        }
        confirm(&mut self.node.health, "n1", now);

        let Node { health, config, .. } = &self.node;
        let fill = |copy: &mut _| fill_copy(copy, health, &self.slurm, config, now);
        if let Some(update) = SchedulerCopy::update(&self.slurm, fill) {
            update.apply_to(&mut self.slurm);
        }
    }

    fn drain(&mut self, reason: &str) {
        self.slurm.drained = true;
        self.slurm.reason = reason.into();
        self.slurm.reason_time = self.node.now.wall;
    }

    fn undrain(&mut self) {
        self.slurm.drained = false;
        self.slurm.reason.clear();
    }

    fn start_new_pod(&mut self) {
        self.first_run = self.node.after(60).now.wall;
    }

    /// It takes the drain over, reboots or replaces the machine, and lifts the drain much later.
    fn operator_repairs(&mut self, keeps_state: bool) {
        self.drain(OPERATORS_REASON);
        self.node.reboot();
        self.start_new_pod();
        if !keeps_state {
            self.node.health = NodeHealth::default();
        }
        self.written.clear();
        self.check();
        self.node.after(3600);
        self.undrain();
        self.check();
        self.check();
    }

    #[track_caller]
    fn assert_reason(&self, start: &str) {
        let reason = &self.slurm.reason;
        assert!(self.slurm.drained && reason.starts_with(start), "{reason}");
    }

    #[track_caller]
    fn assert_returns_only_with_a_test_and_no_tag(&mut self) {
        self.assert_reason("gpuvet: ");
        assert!(self.node.health.test_is_due(&self.node.config));
        let gate = &mut self.node.health.return_gate;
        gate.record_result(GateResult::Passed);
        self.check();
        assert!(!self.slurm.drained && self.slurm.extra.is_empty());
        let written = &self.written;
        assert!(!written.iter().any(|it| it.starts_with('[')), "{written:?}");
    }
}

#[test]
fn the_tag_follows_the_remedy_and_the_config_and_is_written_once() {
    let mut site = Site::with_xid(48);
    site.assert_reason("[X] via gpuvet: GPU3 Xid 48 ");
    site.slurm.reason += " ticket 42";
    site.node.log([xid(3, 79)]);
    site.check();
    site.assert_reason("[R] via gpuvet: GPU3 Xid 79 ");

    for (config, start) in [("reason_tags.reboot = '[new]'", "[new] via "), ("", "")] {
        site.node.configure(config);
        site.written.clear();
        site.check();
        site.check();
        site.assert_reason(&format!("{start}gpuvet: GPU3 Xid 79 "));
        assert!(site.slurm.reason.ends_with("] ticket 42"));
        assert_eq!(site.written.len(), 1);
    }
}

#[test]
fn a_drain_within_the_budget_is_tagged_once_it_stands_and_counts_under_the_operators_reason() {
    let mut site = Site::with_xid(119);
    site.assert_reason("gpuvet: GPU3 Xid 119 ");
    site.check();
    site.assert_reason("[X] via gpuvet: GPU3 Xid 119 ");
    assert_eq!(site.budget_usage().counted_nodes(), ["n1"]);

    site.drain(OPERATORS_REASON);
    assert_eq!(site.budget_usage().counted_nodes(), ["n1"]);
    site.check();
    assert_eq!(site.budget_usage().counted_nodes(), ["n1"]);
    assert_eq!(site.slurm.reason, OPERATORS_REASON);
}

#[test]
fn neither_a_drill_nor_a_fault_that_a_test_may_clear_is_tagged() {
    let mut site = Site::new();
    let (job, is_on) = (None, true);
    let Node { health, now, .. } = &mut site.node;
    health.rehearse(Drill { job, is_on }, now);
    site.check();
    site.check();
    site.assert_reason("gpuvet: DRILL");

    let mut site = Site::new();
    site.node.gpus[0].thermal.gpu = Value(Celsius(92));
    for _ in 0..10 {
        site.check();
    }
    site.assert_reason("[S] via gpuvet: GPU0 ");
    site.node.gpus[0].thermal.gpu = Value(Celsius(40));
    site.check();
    assert!(site.node.health.test_is_due(&site.node.config));
    site.assert_reason("gpuvet: GPU0 ");
}

#[test]
fn an_operators_reboot_does_not_skip_the_gate_and_is_not_asked_for_again() {
    for keeps_state in [true, false] {
        let mut site = Site::with_xid(79);
        site.operator_repairs(keeps_state);
        site.assert_returns_only_with_a_test_and_no_tag();
    }
}

#[test]
fn a_new_machine_is_tested_and_is_not_replaced_for_the_old_ones_fault() {
    for keeps_state in [true, false] {
        let mut site = Site::with_xid(64);
        site.assert_reason("[S] via gpuvet: GPU3 Xid 64 ");
        site.node.gpus[3].id.uuid = h100(9).id.uuid;
        site.operator_repairs(keeps_state);
        site.assert_returns_only_with_a_test_and_no_tag();
    }
}

#[test]
fn a_fault_of_the_last_boot_has_no_tag_until_it_shows_again() {
    let mut site = Site::with_xid(64);
    site.node.reboot();
    site.node.pass_without_probe();
    site.act();
    site.assert_reason("gpuvet: GPU3 Xid 64 ");
    site.check();
    site.assert_reason("[S] via gpuvet: GPU3 Xid 64 ");
}

#[test]
fn a_reboot_that_did_not_help_is_not_asked_for_twice() {
    for (keeps_state, start) in [(true, "[S] via gpuvet: 3 of 4"), (false, "gpuvet: 3 of 4")] {
        let mut site = Site::new();
        site.node.gpus.truncate(3);
        site.check();
        site.assert_reason("[R] via gpuvet: 3 of 4");
        site.operator_repairs(keeps_state);
        site.assert_reason(start);
        assert!(!site.written.iter().any(|it| it.starts_with("[R]")));
    }
}

#[test]
fn a_test_must_do_for_a_new_machine_where_the_reason_named_no_gpu() {
    let mut site = Site::new();
    site.node.gpus.truncate(3);
    site.check();
    site.operator_repairs(true);
    site.assert_reason("[S] via gpuvet: 3 of 4");

    site.node.gpus.push(h100(3));
    site.operator_repairs(false);
    site.assert_reason("gpuvet: untested (new machine) after 3 of 4");
    site.assert_returns_only_with_a_test_and_no_tag();
}

#[test]
fn nor_is_it_in_the_first_minutes_of_the_boot() {
    let mut site = Site::with_xid(79);
    site.node.reboot();
    site.node.cold = true;
    site.check();
    site.node.log([xid(3, 79)]);
    site.check();
    site.assert_reason("gpuvet: GPU3 Xid 79 ");
    site.node.cold = false;
    site.check();
    site.assert_reason("[S] via gpuvet: GPU3 Xid 79 ");
}

#[test]
fn a_lift_for_a_new_pod_answers_no_fault_but_a_persons_resume_does() {
    let mut site = Site::with_xid(64);
    site.start_new_pod();
    site.check();
    site.node.after(3600);
    site.undrain();
    site.check();
    site.assert_reason("[S] via gpuvet: GPU3 Xid 64 ");

    site.check();
    site.undrain();
    site.check();
    assert!(!site.slurm.drained);
}
