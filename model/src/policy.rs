//! From the open faults and the node's state in Slurm to an action.

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, Remedy, Severity};
use crate::gres::JobGpus;
use crate::memory::Memory;
use crate::reason::{self, Written};

/// The node as slurmctld sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    pub drained: bool,
    /// DOWN or FAIL.
    pub down: bool,
    /// A reboot has been requested or issued.
    pub rebooting: bool,
    /// INVALID_REG: it registered with less than slurm.conf promises.
    pub invalid: bool,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Nothing,
    /// The node is already drained for what is wrong with it.
    KeepDrained,
    Drain(String),
    Release,
    /// The node should change, but not now, for this reason.
    Wait(String),
}

/// Takes note of an admin's resume, and chooses what to do.
pub fn decide(memory: &mut Memory, node: &NodeState) -> Action {
    if memory.holding && !node.drained && !node.down {
        memory.ledger.acknowledge();
        memory.holding = false;
    }
    match memory.ledger.draining().next() {
        Some(worst) => hold(&worst.finding, node),
        None => release(memory, node),
    }
}

/// Call once `action` has been carried out.
pub fn done(memory: &mut Memory, action: &Action) {
    match action {
        Action::Drain(reason) if !reason::is_ours(reason) => {}
        Action::Drain(_) | Action::KeepDrained => {
            memory.ledger.mark_shown();
            memory.holding = true;
        }
        Action::Release => memory.holding = false,
        Action::Nothing | Action::Wait(_) => {}
    }
}

fn hold(worst: &Finding, node: &NodeState) -> Action {
    if node.reason.is_empty() {
        return Action::Drain(reason::format(worst));
    }
    match Written::parse(&node.reason) {
        Some(written) if node.drained && written.reports(worst) => Action::KeepDrained,
        Some(written) => Action::Drain(reason::format(worst) + written.appended),
        // An admin has edited our reason, so has seen it.
        None if node.drained && reason::is_ours(&node.reason) => Action::KeepDrained,
        None if node.drained || node.down || node.rebooting => {
            Action::Wait(format!("the node is out of service for another reason: {}", node.reason))
        }
        // Someone's note on a node that takes jobs: drain it, and keep the note.
        None => Action::Drain(node.reason.clone()),
    }
}

fn release(memory: &Memory, node: &NodeState) -> Action {
    if !node.drained || !reason::is_ours(&node.reason) {
        return Action::Nothing;
    }
    let needed_service = Written::parse(&node.reason).is_some_and(|written| written.remedy == Remedy::Service);
    if let Some(unknown) = memory.unknown.first() {
        Action::Wait(format!("the node is not known to be healthy: {unknown}"))
    } else if needed_service && !memory.holding {
        Action::Wait("the node needed service, and the record of which GPU did is gone".into())
    } else if node.rebooting {
        Action::Wait("a reboot is pending, and needs the node to empty".into())
    } else if node.invalid {
        Action::Wait("slurmd has to register again first".into())
    } else {
        Action::Release
    }
}

/// The worst draining fault that touches a job with these GPUs.
pub fn fault_touching<'a>(memory: &'a Memory, gpus: &JobGpus) -> Option<&'a Finding> {
    memory.ledger.draining().map(|fault| &fault.finding).find(|finding| touches(finding, gpus, false))
}

/// Why a job must not start here. If Slurm could not be asked, a past event may have been answered by a resume.
pub fn refusal<'a>(memory: &'a Memory, gpus: &JobGpus, slurm_answered: bool) -> Option<&'a Finding> {
    let certain = memory.ledger.draining().filter(|fault| slurm_answered || fault.present || !fault.shown);
    certain
        .map(|fault| &fault.finding)
        .find(|finding| finding.severity == Severity::Failed && touches(finding, gpus, true))
}

fn touches(finding: &Finding, gpus: &JobGpus, if_in_doubt: bool) -> bool {
    let faulty = finding.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref());
    gpus.iter().any(|gpu| finding.touches_every_gpu() || gpu.as_ref().map_or(if_in_doubt, |gpu| Some(gpu) == faulty))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reading::Reading::{Unknown, Value};
    use crate::reading::{Celsius, Fabric, RemappedRows};
    use crate::testing::{Node, h100, xid};

    fn drained(reason: &str) -> NodeState {
        NodeState { drained: true, reason: reason.into(), ..NodeState::default() }
    }

    /// A whole pass, against a Slurm that does as it is told.
    fn act(node: &mut Node, slurm: &mut NodeState) -> Action {
        node.pass();
        let action = decide(&mut node.memory, slurm);
        match &action {
            Action::Drain(reason) => *slurm = drained(reason),
            Action::Release => *slurm = NodeState::default(),
            _ => {}
        }
        done(&mut node.memory, &action);
        action
    }

    fn drained_for_xid(code: u32) -> (Node, NodeState) {
        let (mut node, mut slurm) = (Node::new(), NodeState::default());
        node.log([xid(0, code)]);
        assert!(matches!(act(&mut node, &mut slurm), Action::Drain(_)));
        (node, slurm)
    }

    #[test]
    fn another_reason_is_neither_overwritten_nor_released() {
        let down = NodeState { down: true, reason: "Not responding".into(), ..NodeState::default() };
        for mut slurm in [drained("fan swap"), drained("see gpuvet: logs"), down] {
            let mut node = Node::new();
            assert_eq!(act(&mut node, &mut slurm), Action::Nothing);
            node.log([xid(0, 79)]);
            assert!(matches!(act(&mut node, &mut slurm), Action::Wait(_)));
            // Whoever brings the node back has not been told of this fault.
            assert!(matches!(act(&mut node, &mut NodeState::default()), Action::Drain(_)));
        }
    }

    #[test]
    fn a_note_on_a_working_node_is_kept() {
        let mut node = Node::new();
        node.log([xid(0, 79)]);
        let mut slurm = NodeState { reason: "new cable".into(), ..NodeState::default() };
        assert_eq!(act(&mut node, &mut slurm), Action::Drain("new cable".into()));
    }

    #[test]
    fn a_worse_fault_takes_over_the_reason_and_keeps_what_was_appended() {
        let (mut node, mut slurm) = drained_for_xid(119);
        slurm.reason += " ticket 42";
        assert_eq!(act(&mut node, &mut slurm), Action::KeepDrained);
        node.log([xid(2, 64)]);
        act(&mut node, &mut slurm);
        assert!(slurm.reason.starts_with("gpuvet: GPU2 Xid 64 ") && slurm.reason.ends_with("] ticket 42"));
    }

    #[test]
    fn a_resume_answers_past_events_only() {
        let (mut node, _) = drained_for_xid(64);
        assert_eq!(act(&mut node, &mut NodeState::default()), Action::Nothing);

        let (mut node, _) = drained_for_xid(64);
        node.log([xid(0, 64)]);
        assert!(matches!(act(&mut node, &mut NodeState::default()), Action::Drain(_)), "it happened again");

        let mut node = Node::new();
        node.gpus[0].ecc.remapped_rows = Value(RemappedRows { failed: true, ..RemappedRows::default() });
        for _ in 0..2 {
            assert!(matches!(act(&mut node, &mut NodeState::default()), Action::Drain(_)), "it is still there");
        }
    }

    #[test]
    fn a_resume_answers_a_gpu_that_was_hot() {
        let (mut node, mut slurm) = (Node::new(), NodeState::default());
        node.gpus[0].thermal.gpu = Value(Celsius(92));
        act(&mut node, &mut slurm);
        node.gpus[0].thermal.gpu = Value(Celsius(35));
        assert_eq!(act(&mut node, &mut slurm), Action::KeepDrained);
        assert_eq!(act(&mut node, &mut NodeState::default()), Action::Nothing);
    }

    #[test]
    fn release_waits_for_certainty() {
        let (mut node, mut slurm) = drained_for_xid(79);
        node.reboot();
        for mut held in [NodeState { rebooting: true, ..slurm.clone() }, NodeState { invalid: true, ..slurm.clone() }] {
            assert!(matches!(act(&mut node, &mut held), Action::Wait(_)));
        }
        node.gpus[1].ecc.uncorrectable = Unknown("timeout".into());
        assert!(matches!(act(&mut node, &mut slurm), Action::Wait(_)));
        node.gpus[1].ecc.uncorrectable = Value(0);
        assert_eq!(act(&mut node, &mut slurm), Action::Release);
    }

    #[test]
    fn a_node_that_has_lost_its_state_does_not_forget_a_need_for_service() {
        assert!(matches!(act(&mut Node::new(), &mut drained_for_xid(64).1), Action::Wait(_)));
        assert_eq!(act(&mut Node::new(), &mut drained_for_xid(79).1), Action::Release);
    }

    #[test]
    fn only_jobs_that_a_failure_touches_are_refused() {
        let job = |index| vec![Some(h100(index).id.uuid)];
        type Fault = fn(&mut Node);
        let cases: [(Fault, [bool; 4]); 5] = [
            (|node| node.log([xid(0, 48)]), [true, false, true, false]),
            (|node| node.log([xid(0, 79)]), [true, true, true, false]),
            (|node| node.gpus[0].nvlink.fabric = Value(Fabric::Unhealthy), [true, true, true, false]),
            (|node| node.gpus[0].thermal.gpu = Value(Celsius(92)), [false; 4]),
            (|node| node.log([xid(0, 13)]), [false; 4]),
        ];
        for (fault, refused) in cases {
            let mut node = Node::new();
            fault(&mut node);
            let findings = node.pass();
            let jobs = [job(0), job(1), vec![None], vec![]];
            assert_eq!(jobs.map(|gpus| refusal(&node.memory, &gpus, true).is_some()), refused, "{findings}");
        }
    }

    #[test]
    fn without_slurmctld_an_event_that_may_have_been_answered_refuses_no_job() {
        let (node, _) = drained_for_xid(79);
        assert_eq!(refusal(&node.memory, &vec![None], false), None);
    }
}
