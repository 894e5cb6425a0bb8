//! The cases for a vendor: what the hub knows of bad GPUs, joined with the nodes' evidence.

use std::collections::BTreeMap;

use gpuvet_model::health::budget::Peer;
use gpuvet_model::health::cases::BugReport;
use gpuvet_model::messages::cases::KeptCase;
use gpuvet_model::named;
use gpuvet_model::readings::scheduler::our_words;
use gpuvet_model::types::id::{GpuRef, GpuUuid};
use gpuvet_model::types::time::UnixTime;
use serde::Serialize;

use crate::history::{GpuRecord, Mark};

/// Each node's cases, oldest first, or why it has not given them.
pub type CasesByNode = BTreeMap<String, Result<Vec<KeptCase>, String>>;

named! {
    /// How far a case has come.
    CaseState {
        /// A fault of the hardware keeps its node out of service.
        Drained = "drained",
        /// gpuvet has drained the node, which does not say whether it was for its hardware.
        Unknown = "unknown",
        /// The hub knows the GPU as bad, and no return is recorded.
        Bad = "bad",
        /// Its return to the vendor is recorded.
        Returned = "returned",
        /// The fault is over, or an admin has closed the case.
        Closed = "closed",
    }
}

/// A GPU that the hub knows as bad.
pub struct BadGpu {
    /// Its record, which has a mark.
    pub record: GpuRecord,
    /// The ticket of its return.
    pub ticket: Option<String>,
}

impl BadGpu {
    /// Whether its case is open, and is from this node.
    pub fn was_found_in(&self, node: &str) -> bool {
        let mark = self.record.mark.as_ref();
        mark.is_some_and(|mark| !mark.closed && mark.node == node)
    }
}

/// One row of `gpuvet rma --list`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ListedCase {
    /// How far it has come.
    pub state: CaseState,
    /// When the fault struck, or else when the hub or Slurm learnt of it.
    pub since: UnixTime,
    /// The node that had the fault.
    pub node: String,
    /// The GPU, if it is about one whose UUID is known.
    pub uuid: Option<GpuUuid>,
    /// That GPU's serial number.
    pub serial: Option<String>,
    /// What is wrong.
    pub fault: String,
    /// The vendor's number for it.
    pub ticket: Option<String>,
    /// The directory on the node that has the newest evidence.
    pub evidence: Option<String>,
    /// What became of the bug report there.
    pub bug_report: Option<BugReport>,
    /// Whether the node has said what it keeps.
    pub node_answers: bool,
}

/// Lists every case, oldest first. `drained` are the nodes that are out under gpuvet's reason.
pub fn list_cases(bad_gpus: &[BadGpu], by_node: &CasesByNode, drained: &[Peer]) -> Vec<ListedCase> {
    let mut cases = Vec::new();
    for gpu in bad_gpus {
        let mark = gpu.record.mark.as_ref();
        cases.extend(mark.map(|mark| ListedCase::of_bad_gpu(gpu, mark, by_node)));
    }

    // Closing a GPU's case on the hub does not mend a node that is still drained for it.
    let on_hub = cases.clone();
    for (node, kept) in by_node {
        for case in kept
            .iter()
            .flatten()
            .map(|it| ListedCase::of_node(node, it))
        {
            let is_listed = on_hub.iter().any(|listed| {
                let hides_it = listed.state == CaseState::Closed && case.state != listed.state;
                listed.uuid == case.uuid && !hides_it
            });
            if !is_listed {
                cases.push(case);
            }
        }
    }

    for node in drained {
        let is_silent = matches!(by_node.get(&node.name), Some(Err(_)));
        if is_silent && !bad_gpus.iter().any(|gpu| gpu.was_found_in(&node.name)) {
            cases.push(ListedCase::of_silent(node));
        }
    }
    cases.sort_by_key(|case| case.since);
    cases
}

impl ListedCase {
    fn of_node(node: &str, kept: &KeptCase) -> Self {
        let first = kept.case.faults.first();
        Self {
            state: match kept.is_open {
                true => CaseState::Drained,
                false => CaseState::Closed,
            },
            since: first.map_or(kept.case.at, |fault| fault.first_struck),
            node: node.into(),
            uuid: first.and_then(|fault| fault.finding.gpu_uuid().cloned()),
            serial: first.and_then(|fault| fault.serial.clone()),
            fault: kept.case.headline(),
            ticket: kept.ticket.clone(),
            evidence: Some(kept.directory.clone()),
            bug_report: Some(kept.case.bug_report.clone()),
            node_answers: true,
        }
    }

    fn of_bad_gpu(gpu: &BadGpu, mark: &Mark, by_node: &CasesByNode) -> Self {
        let uuid = Some(gpu.record.uuid.clone());
        let by_uuid = GpuRef {
            uuid: uuid.clone(),
            ..GpuRef::default()
        };
        let answer = by_node.get(&mark.node).and_then(|it| it.as_ref().ok());
        let mut newest_first = answer.into_iter().flatten().rev();
        let newest = newest_first.find_map(|kept| Some((kept, kept.case.fault_on(&by_uuid)?)));
        Self {
            state: match mark {
                Mark { closed: true, .. } => CaseState::Closed,
                Mark { rma: true, .. } => CaseState::Returned,
                _ => CaseState::Bad,
            },
            since: newest.map_or(mark.at, |(_, fault)| fault.first_struck),
            node: mark.node.clone(),
            uuid,
            serial: gpu.record.nameplate.serial.clone(),
            fault: newest.map_or(mark.why.clone(), |(_, fault)| fault.finding.headline()),
            ticket: gpu.ticket.clone(),
            evidence: newest.map(|(kept, _)| kept.directory.clone()),
            bug_report: newest.map(|(kept, _)| kept.case.bug_report.clone()),
            node_answers: answer.is_some(),
        }
    }

    fn of_silent(node: &Peer) -> Self {
        let reason = our_words(&node.state.reason).unwrap_or(&node.state.reason);
        Self {
            state: CaseState::Unknown,
            since: node.state.reason_time,
            node: node.name.clone(),
            uuid: None,
            serial: None,
            fault: reason.split("; next: ").next().unwrap_or(reason).into(),
            ticket: None,
            evidence: None,
            bug_report: None,
            node_answers: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuvet_model::checks::{Check, Finding};
    use gpuvet_model::health::cases::{Case, CaseFault};
    use gpuvet_model::readings::scheduler::SchedulerNode;
    use gpuvet_model::types::severity::{Remedy, Severity};

    use super::*;

    fn kept(uuid: &str, is_open: bool) -> KeptCase {
        let mut finding = Finding::new(Check::Xid, Severity::Failed, Remedy::Service, "Xid 64", "");
        finding.gpu = Some(GpuRef {
            uuid: Some(GpuUuid(uuid.into())),
            ..GpuRef::default()
        });
        let fault = CaseFault {
            finding,
            opened: UnixTime(0),
            first_struck: UnixTime(0),
            xids: BTreeMap::new(),
            serial: None,
        };
        let case = Case {
            faults: vec![fault],
            ..Case::default()
        };
        KeptCase {
            is_open,
            case,
            ..KeptCase::default()
        }
    }

    fn states(gpus: &[BadGpu], cases: Result<Vec<KeptCase>, String>) -> Vec<CaseState> {
        let drained = Peer {
            name: "n1".into(),
            has_gpus: true,
            state: SchedulerNode::default(),
        };
        let listed = list_cases(gpus, &[("n1".into(), cases)].into(), &[drained]);
        listed.iter().map(|case| case.state).collect()
    }

    #[test]
    fn a_gpu_has_one_row_from_its_drain_until_its_case_is_closed() {
        use CaseState::{Bad, Closed, Drained, Returned, Unknown};
        let open = || Ok(vec![kept("GPU-a", true)]);
        let over = || Ok(vec![kept("GPU-a", false)]);
        assert_eq!(states(&[], open()), [Drained]);
        assert_eq!(states(&[], over()), [Closed]);
        assert_eq!(states(&[], Err("down".into())), [Unknown]);

        let mark = Mark {
            at: UnixTime(0),
            node: "n1".into(),
            why: String::new(),
            rma: false,
            untold: false,
            closed: false,
        };
        let record = GpuRecord {
            uuid: GpuUuid("GPU-a".into()),
            mark: Some(mark),
            ..GpuRecord::default()
        };
        let ticket = None;
        let mut gpus = [BadGpu { record, ticket }];
        assert_eq!(states(&gpus, open()), [Bad]);
        assert_eq!(states(&gpus, Ok(vec![kept("GPU-b", true)])), [Bad, Drained]);

        gpus[0].record.record_rma(None, None, UnixTime(0));
        assert_eq!(states(&gpus, over()), [Returned]);
        assert_eq!(states(&gpus, Err("down".into())), [Returned]);

        assert!(gpus[0].record.close_case(UnixTime(0)).is_some());
        assert!(gpus[0].record.close_case(UnixTime(0)).is_none());
        assert_eq!(states(&gpus, over()), [Closed]);
        assert_eq!(states(&gpus, open()), [Closed, Drained]);
    }
}
