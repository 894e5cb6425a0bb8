//! When a drained node is to have a load test, and what the results of one change.

use super::{NodeHealth, Observation};
use crate::checks::Check;
use crate::config::{Config, Level, Mode, Untested};
use crate::health::ledger::Fault;
use crate::health::repair::Ladder;
use crate::health::return_gate::GateResult;
use crate::load_test::{Grade, Outcome, Test};
use crate::types::time::{Moment, UnixTime};

impl NodeHealth {
    /// Whether to start a standard load test, once the node is empty.
    pub fn test_is_due(&self, config: &Config) -> bool {
        if !config.diag.gate || self.mode(config) == Mode::Observe {
            return false;
        }
        let is_drained = self.drain.state().is_drained();
        let retry_is_due = self.return_gate.retry_is_due();
        if self.ledger.draining().next().is_none() {
            let is_held = self.drain.has_reason() && config.diag.untested == Untested::Hold;
            return self.return_gate.is_awaited || (is_held && retry_is_due);
        }
        self.test_could_clear_all(retry_is_due) && is_drained
    }

    /// Whether a load test may make every repair needless.
    pub(crate) fn test_could_clear_all(&self, retry_is_due: bool) -> bool {
        self.ledger.draining().all(|fault| {
            let has_its_turn = !fault.tested || retry_is_due;
            let can_clear = !fault.present && test_can_clear(fault, &self.ladder);
            has_its_turn && (can_clear || fault.is_old_and_untested())
        })
    }

    /// A test that was due gave no results at all.
    pub fn could_not_test(&mut self, why: &str) {
        self.ledger.record_load_test(|_| false);
        self.return_gate
            .record_result(GateResult::Untested(why.into()));
    }

    /// Enters the results of a test of all of the node's GPUs.
    pub fn enter_test(
        &mut self,
        level: Level,
        outcomes: &[Outcome],
        began: UnixTime,
        now: &Moment,
    ) {
        self.learn_baselines(outcomes);
        self.enter_test_of_old_xids(outcomes, began);
        if level >= Level::Standard {
            self.close_faults_that_passed(outcomes, began, now);
            self.return_gate.record_result(gate_result(outcomes));
        }
        for outcome in outcomes {
            // An Xid is a fault of its own already, with the remedy that suits it.
            if outcome.test != Test::Xids
                && let Some(finding) = outcome.finding()
            {
                self.ledger.record_finding(finding, now);
            }
        }
    }

    /// An old Xid whose GPU has passed never needed a repair, so no further test is owed for it.
    fn enter_test_of_old_xids(&mut self, outcomes: &[Outcome], began: UnixTime) {
        let over = self.ledger.record_test_of_old_faults(|fault| {
            fault.last_seen < began && has_passed(fault, outcomes)
        });
        let is_all_that_was_owed = !over.is_empty() && self.return_gate.is_owed_only_for(&over);
        if is_all_that_was_owed && gate_result(outcomes) == GateResult::Passed {
            self.return_gate.record_result(GateResult::Passed);
        }
    }

    /// Called at the end of each observation.
    pub(super) fn update_gate(&mut self, seen: &Observation) {
        self.return_gate.note_time(seen.now.wall);
        if let Some(expected) = seen.expected_gpus {
            self.return_gate.has_no_gpus = expected.is_empty();
        }
        if self.is_paused_in_service() {
            return;
        }
        for fault in self.ledger.draining() {
            if fault.finding.check != Check::Drill {
                self.return_gate.invalidate(&fault.raised_finding());
            }
        }
    }

    fn learn_baselines(&mut self, outcomes: &[Outcome]) {
        self.baselines.learn(outcomes);
        let installed: Vec<String> = self
            .inventory()
            .iter()
            .map(|gpu| gpu.uuid.short().into())
            .collect();
        self.baselines.retain(|name| {
            !name.starts_with("GPU-") || installed.iter().any(|gpu| name.starts_with(gpu))
        });
    }

    fn close_faults_that_passed(&mut self, outcomes: &[Outcome], began: UnixTime, now: &Moment) {
        let cleared = self.ledger.record_load_test(|fault| {
            fault.last_seen < began
                && test_can_clear(fault, &self.ladder)
                && has_passed(fault, outcomes)
        });
        for finding in &cleared {
            self.ladder.cleared(finding, now.wall);
        }
    }
}

/// A test can clear a fault that shows only under load, but only once. The next time it is left to
/// an admin.
fn test_can_clear(fault: &Fault, ladder: &Ladder) -> bool {
    fault.finding.check.spec().needs_load && !ladder.was_cleared(&fault.finding)
}

/// Whether the fault's GPU took the built-in tests, and passed them all.
fn has_passed(fault: &Fault, outcomes: &[Outcome]) -> bool {
    let finding = &fault.finding;
    let own: Vec<&Outcome> = outcomes
        .iter()
        .filter(|outcome| outcome.test.is_built_in())
        .filter(|outcome| finding.concerns(finding.check, outcome.gpu.as_ref()))
        .collect();
    !own.is_empty() && own.iter().all(|outcome| outcome.grade == Grade::Pass)
}

fn gate_result(outcomes: &[Outcome]) -> GateResult {
    if let Some(why) = first_with_grade(outcomes, Grade::Unfinished) {
        GateResult::Unfinished(why)
    } else if let Some(why) = first_with_grade(outcomes, Grade::Unknown) {
        GateResult::Untested(why)
    } else if outcomes.iter().any(|outcome| outcome.test.is_built_in()) {
        GateResult::Passed
    } else {
        GateResult::Untested("no GPU was found".into())
    }
}

fn first_with_grade(outcomes: &[Outcome], grade: Grade) -> Option<String> {
    let outcome = outcomes
        .iter()
        .find(|outcome| outcome.grade == grade && gate_needs_a_result(outcome.test))?;
    Some(format!("{}: {}", outcome.test, outcome.detail))
}

/// Storage is not the node's. DCGM gives no result whenever its daemon is off, and the passive
/// checks judge the heat of a GPU that did not give it in the test.
fn gate_needs_a_result(test: Test) -> bool {
    !matches!(test, Test::Storage | Test::Dcgm | Test::Heat)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::drain::tests::{Action, carry_out};
    use crate::load_test::judge::tests::{healthy, outcomes};
    use crate::load_test::{Measured, NO_LIBCUDA, TestedGpu};
    use crate::readings::Reading::Value;
    use crate::readings::gpu::Celsius;
    use crate::readings::scheduler::SchedulerNode;
    use crate::testing::{Node, expected_gpus, xid};

    /// Two passes, each followed by any test that is due. Says how the node stands.
    fn step(node: &mut Node, slurm: &mut SchedulerNode, change: fn(&mut [TestedGpu])) -> String {
        let mut said = String::new();
        for _ in 0..2 {
            node.after(60).pass();
            if let Action::Wait(why) = carry_out(node, slurm, &[]) {
                said = why.replace("leaving n1 as it is: ", "");
            }
            if node.health.test_is_due(&node.config) {
                let mut gpus = healthy(4);
                change(&mut gpus);
                let began = node.after(1).now.wall;
                let outcomes = outcomes(&gpus, &node.health, &node.health);
                node.health
                    .enter_test(Level::Standard, &outcomes, began, &node.now);
                said = "tested".into();
            }
        }
        let stands = if slurm.drained {
            &slurm.reason
        } else {
            "in service"
        };
        format!("{said}; {stands}")
    }

    fn stop(gpus: &mut [TestedGpu], grade: Grade) {
        for gpu in gpus {
            gpu.measured[1] = Measured::Stopped {
                test: Test::Burn,
                grade,
                why: "why".into(),
            };
        }
    }

    #[test]
    fn a_repaired_node_returns_only_after_a_load_test() {
        type Change = fn(&mut [TestedGpu]);
        let cases: [(&str, Change, &str); 6] = [
            ("", |_| (), "tested; in service"),
            ("diag.gate = false", |_| (), "; in service"),
            (
                "",
                |gpus| {
                    gpus[2].measured[2] = Measured::Host {
                        to_gb_s: 50.0,
                        from_gb_s: 50.0,
                        wrong_bits: 1,
                    }
                },
                "tested; gpuvet: GPU2 test host",
            ),
            (
                "diag.untested = 'release'",
                |gpus| stop(gpus, Grade::Unknown),
                "tested; in service",
            ),
            (
                "",
                |gpus| stop(gpus, Grade::Unknown),
                "its load test could not run",
            ),
            (
                "",
                |gpus| stop(gpus, Grade::Unfinished),
                "its load test did not finish: burn: why",
            ),
        ];
        for (config, change, expected) in cases {
            let mut node = Node::new();
            let mut slurm = SchedulerNode::default();
            node.configure(config);
            node.log([xid(0, 79)]);
            assert!(step(&mut node, &mut slurm, change).starts_with("; gpuvet: GPU0 Xid 79"));
            node.reboot();
            let stands = step(&mut node, &mut slurm, change);
            assert!(stands.starts_with(expected), "{config}: {stands}");
        }
    }

    fn lack_libcuda(gpus: &mut [TestedGpu]) {
        for gpu in gpus {
            gpu.measured = vec![Measured::Stopped {
                test: Test::Memory,
                grade: Grade::Unknown,
                why: NO_LIBCUDA.into(),
            }];
        }
    }

    #[test]
    fn a_test_that_cannot_run_is_tried_ever_less_often_until_it_does() {
        let mut node = Node::new();
        let mut slurm = SchedulerNode::default();
        node.log([xid(0, 79)]);
        step(&mut node, &mut slurm, lack_libcuda);
        node.reboot();
        for _ in 0..30 {
            step(&mut node, &mut slurm, lack_libcuda);
            assert!(slurm.drained);
        }
        let objection = node.health.return_gate.objection(false, &node.config);
        assert_eq!(objection.unwrap().short_cause(), Some("no libcuda"));

        node.health.could_not_test(NO_LIBCUDA);
        node.pass();
        node.after(599).pass();
        assert!(!node.health.test_is_due(&node.config));
        assert_eq!(step(&mut node, &mut slurm, |_| ()), "tested; in service");
    }

    #[test]
    fn a_fault_seen_under_load_gets_its_test_once_that_can_run() {
        let mut node = Node::new();
        let mut slurm = SchedulerNode::default();
        node.gpus[2].thermal.gpu = Value(Celsius(92));
        step(&mut node, &mut slurm, lack_libcuda);
        node.gpus[2].thermal.gpu = Value(Celsius(30));
        assert!(step(&mut node, &mut slurm, lack_libcuda).starts_with("tested; gpuvet: GPU2 hot"));
        assert_eq!(step(&mut node, &mut slurm, |_| ()), "tested; in service");
    }

    #[test]
    fn a_node_without_gpus_owes_no_test() {
        let mut node = Node::new();
        node.expected_gpus = expected_gpus("NodeName=n1", "");
        node.pass();
        assert_eq!(node.health.return_gate.objection(true, &node.config), None);
    }

    #[test]
    fn the_gate_needs_no_result_from_dcgm_and_no_reading_of_the_heat() {
        let health = NodeHealth::default();
        let mut gpus = healthy(4);
        gpus[0].heat.clear();
        let mut outcomes = outcomes(&gpus, &health, &health);
        outcomes.push(Outcome::new(Test::Dcgm, None, Grade::Unknown, "no daemon"));
        assert_eq!(gate_result(&outcomes), GateResult::Passed);
    }

    #[test]
    fn a_tool_that_gave_no_result_is_no_pass() {
        let mut node = Node::new();
        let mut outcomes = outcomes(&healthy(4), &node.health, &node.health);
        outcomes.push(Outcome::new(
            Test::AllReduce,
            None,
            Grade::Unknown,
            "it hung",
        ));
        node.health
            .enter_test(Level::Standard, &outcomes, node.now.wall, &node.now);
        assert_eq!(
            node.health.return_gate.result,
            Some(GateResult::Untested("all_reduce: it hung".into()))
        );
    }

    #[test]
    fn a_fault_seen_under_load_is_cleared_by_a_full_pass_and_only_once() {
        let overheat = |node: &mut Node, slurm: &mut SchedulerNode, change| {
            node.gpus[2].thermal.gpu = Value(Celsius(92));
            assert!(
                step(node, slurm, change).starts_with("; gpuvet: GPU2 hot"),
                "not while it is still hot"
            );
            node.gpus[2].thermal.gpu = Value(Celsius(30));
            step(node, slurm, change)
        };
        let mut node = Node::new();
        let mut slurm = SchedulerNode::default();
        assert_eq!(
            overheat(&mut node, &mut slurm, |_| ()),
            "tested; in service"
        );
        assert!(overheat(&mut node, &mut slurm, |_| ()).starts_with("; gpuvet: GPU2 hot"));

        let mut node = Node::new();
        let mut slurm = SchedulerNode::default();
        assert!(
            overheat(&mut node, &mut slurm, |gpus| stop(gpus, Grade::Unknown))
                .starts_with("tested; gpuvet: GPU2 hot")
        );
        assert!(
            !node.health.test_is_due(&node.config),
            "it is not tested again at once"
        );
    }
}
