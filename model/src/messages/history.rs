//! The events in the history of a node and its GPUs. The hub stores them as they are, so a kind or
//! a field is never taken away.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Status;
use super::notice::NotifyEvent;
use crate::checks::{Check, Finding};
use crate::config::Level;
use crate::health::ledger::Fault;
use crate::health::node_health::{NodeHealth, WhyOver, WouldDo};
use crate::jobs::Choice;
use crate::load_test::{Grade, Outcome, Test};
use crate::types::id::{GpuUuid, JobId, PciAddress};
use crate::types::severity::Remedy;
use crate::types::time::UnixTime;

/// What a node sends to the hub.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "most messages are statuses")]
pub enum HubMessage {
    /// How the node stands now.
    Status(Status),
    /// Something that has happened to it.
    #[serde(rename = "happening")]
    Event(HistoryEvent),
}

/// One entry in the history of a node or of a GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HistoryEvent {
    /// When it happened.
    pub at: UnixTime,
    /// The GPU that it concerns. `None` where it concerns the node.
    pub gpu: Option<GpuUuid>,
    /// One line for people.
    pub text: String,
    /// What happened.
    #[serde(flatten)]
    pub what: HistoryKind,
}

/// What can happen to a node or a GPU. Nodes report the kinds up to `Test`, and the hub adds the
/// others itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum HistoryKind {
    /// A fault opened, or changed in its severity, remedy or cause.
    Found {
        /// The fault as it is now.
        finding: Finding,
    },
    /// A fault closed.
    Over {
        /// The fault as it last was.
        finding: Finding,
    },
    /// gpuvet drained the node, or changed the reason.
    Drain {
        /// The reason, as `sinfo` shows it.
        reason: String,
        /// The first sign of the fault that the reason names.
        noticed: Option<UnixTime>,
    },
    /// gpuvet's drain ended.
    Return,
    /// gpuvet tried a repair.
    Repair {
        /// What it tried.
        repair: Remedy,
        /// Whether the repair could be made. The fault may still be there.
        succeeded: bool,
    },
    /// gpuvet decided about a running job that a fault had hit.
    Decision {
        /// The job's id.
        job: JobId,
        /// The best choice.
        advised: Choice,
        /// The best of the choices that the site had switched on.
        taken: Choice,
    },
    /// In observe mode, gpuvet would have drained the node if the budget allowed, or would have
    /// changed the reason.
    WouldDrain {
        /// The fault that the reason would have named.
        finding: Finding,
    },
    /// That drain would have ended.
    WouldReturn {
        /// What has ended it.
        why: WhyOver,
    },
    /// In observe mode, a job has started that a drained node would have refused.
    WouldRefuse {
        /// The job's id.
        job: JobId,
    },
    /// A load test ran.
    Test {
        /// How thorough it was.
        level: Level,
        /// The worst grade among `results`.
        grade: Grade,
        /// One for each test, worst first.
        results: Vec<TestResult>,
    },
    /// Slurm shows the node drained or down, by whomever.
    Out {
        /// The reason, as `sinfo` shows it.
        reason: String,
    },
    /// Slurm shows the node in service again.
    In,
    /// The node made no status for a while.
    Gap {
        /// The time of its last status before this one.
        since: UnixTime,
    },
    /// The node has booted.
    Boot,
    /// A GPU that was waiting for a reset has restarted its counters.
    Reset,
    /// A GPU has appeared in a slot.
    Installed {
        /// That slot.
        place: Place,
    },
    /// A GPU has left its slot.
    Removed,
    /// A part has another version of its firmware or driver.
    Firmware {
        /// The part's name.
        part: String,
        /// The version before.
        from: String,
        /// The version now.
        to: String,
    },
    /// The hub has put the node in a reservation.
    Reserved {
        /// The reservation's name.
        reservation: String,
    },
    /// An admin has marked the GPU for return to its vendor.
    Rma {
        /// The vendor's ticket, if the admin named one.
        ticket: Option<String>,
    },
    /// An admin has taken that mark back.
    RmaCancelled,
}

/// What the history keeps of one test's [`Outcome`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    /// What was tested.
    pub test: Test,
    /// How it came out.
    pub grade: Grade,
    /// What was measured, in the test's [unit](Test::unit).
    pub value: Option<f64>,
    /// The evidence, in one line for people.
    pub detail: String,
}

/// The slot that a GPU is in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The node's name.
    pub node: String,
    /// The GPU's number on that node.
    pub index: u32,
    /// The slot's PCI address, if the node told it.
    pub pci: Option<PciAddress>,
}

impl HistoryKind {
    /// Its name, as in its JSON.
    pub fn kind(&self) -> String {
        let json = serde_json::to_value(self).unwrap_or_default();
        json["kind"].as_str().unwrap_or_default().into()
    }
}

impl HistoryEvent {
    /// An event of `gpu`, or of the node if that is `None`.
    pub fn new(
        at: UnixTime,
        gpu: Option<&GpuUuid>,
        what: HistoryKind,
        text: impl Into<String>,
    ) -> Self {
        Self {
            at,
            gpu: gpu.cloned(),
            text: text.into(),
            what,
        }
    }

    /// An event for each fault that has closed, and then for each that has opened or changed.
    pub fn between(before: &NodeHealth, after: &NodeHealth, now: UnixTime) -> Vec<Self> {
        let before = real_faults(before);
        let after = real_faults(after);

        let mut events = Vec::new();
        for (old, fault) in &before {
            let is_still_open = after.iter().any(|(new, _)| new.is_same_matter(old));
            if !is_still_open {
                let text = format!("over: {}{}", old.headline(), xid_counts(fault));
                let what = HistoryKind::Over {
                    finding: old.clone(),
                };
                events.push(Self::new(now, old.gpu_uuid(), what, text));
            }
        }
        for (new, fault) in &after {
            let is_known = before.iter().any(|(old, _)| is_unchanged(old, new));
            if !is_known {
                let text = format!("{}: {new}", new.severity);
                let what = HistoryKind::Found {
                    finding: new.clone(),
                };
                events.push(Self::new(fault.last_struck(), new.gpu_uuid(), what, text));
            }
        }
        events
    }

    /// The entry for an event of which the site's hook is told, if the hub keeps that kind.
    pub fn of_event(event: &NotifyEvent, text: &str, at: UnixTime) -> Option<Self> {
        let entry = match *event {
            NotifyEvent::Withheld { .. }
            | NotifyEvent::SharedCause { .. }
            | NotifyEvent::HungJob { .. }
            | NotifyEvent::IdleJob(_)
            | NotifyEvent::GiveBack { .. }
            | NotifyEvent::Pause { .. }
            | NotifyEvent::Unpause { .. } => return None,
            NotifyEvent::Drain {
                ref reason,
                noticed,
                ref gpu,
                ..
            } => {
                let reason = reason.clone();
                Self::new(
                    at,
                    gpu.as_ref(),
                    HistoryKind::Drain { reason, noticed },
                    text,
                )
            }
            NotifyEvent::Repair {
                repair,
                ref gpu,
                ref error,
            } => {
                let uuid = gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref());
                let succeeded = error.is_none();
                Self::new(at, uuid, HistoryKind::Repair { repair, succeeded }, text)
            }
            NotifyEvent::Return { .. } => Self::new(at, None, HistoryKind::Return, text),
            NotifyEvent::Job {
                job,
                advised,
                taken,
                ..
            } => {
                let what = HistoryKind::Decision {
                    job,
                    advised,
                    taken,
                };
                Self::new(at, None, what, text)
            }
        };
        Some(entry)
    }

    /// The entry for what a node in observe mode would do. It is the node's, and no GPU's.
    pub fn of_would_do(would_do: WouldDo, at: UnixTime) -> Self {
        match would_do {
            WouldDo::Drain(finding) => {
                let text = format!("would drain: {finding}");
                Self::new(at, None, HistoryKind::WouldDrain { finding }, text)
            }
            WouldDo::Return(why) => {
                let text = format!("would no longer drain: {why}");
                Self::new(at, None, HistoryKind::WouldReturn { why }, text)
            }
        }
    }

    /// The entries for a load test: one for each GPU, and one for the node's own tests.
    pub fn of_test(level: Level, outcomes: &[Outcome], at: UnixTime) -> Vec<Self> {
        let mut events = Vec::new();
        for (gpu, results) in results_by_gpu(outcomes) {
            let worst = &results[0];
            let grade = worst.grade;
            let text = if grade == Grade::Pass {
                format!("{level} test: {grade}{}", main_figures(&results))
            } else {
                format!("{level} test: {grade}, {}: {}", worst.test, worst.detail)
            };
            let what = HistoryKind::Test {
                level,
                grade,
                results,
            };
            events.push(Self::new(at, gpu, what, text));
        }
        events
    }
}

/// The open faults but a drill's, each with its finding as it is in effect.
fn real_faults(health: &NodeHealth) -> Vec<(Finding, &Fault)> {
    health
        .ledger
        .faults()
        .into_iter()
        .filter(|fault| fault.finding.check != Check::Drill)
        .map(|fault| (fault.in_effect(), fault))
        .collect()
}

/// A change of the detail alone, such as a count that has risen, is no event.
fn is_unchanged(old: &Finding, new: &Finding) -> bool {
    old.is_same_matter(new)
        && old.severity == new.severity
        && old.remedy == new.remedy
        && old.cause == new.cause
}

fn xid_counts(fault: &Fault) -> String {
    fault
        .xids
        .iter()
        .map(|(code, count)| format!(", Xid {code} x{count}"))
        .collect()
}

/// Each GPU's results, worst first. Of a test that it took with several peers, the worst is kept.
fn results_by_gpu(outcomes: &[Outcome]) -> BTreeMap<Option<&GpuUuid>, Vec<TestResult>> {
    let mut worst_first: Vec<&Outcome> = outcomes.iter().collect();
    worst_first.sort_by(|a, b| {
        let slower_first = a.value.unwrap_or(0.0).total_cmp(&b.value.unwrap_or(0.0));
        b.grade.cmp(&a.grade).then(slower_first)
    });

    let mut by_gpu: BTreeMap<_, Vec<TestResult>> = BTreeMap::new();
    for outcome in worst_first {
        let uuid = outcome.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref());
        let results = by_gpu.entry(uuid).or_default();
        if results.iter().all(|result| result.test != outcome.test) {
            results.push(TestResult {
                test: outcome.test,
                grade: outcome.grade,
                value: outcome.value,
                detail: outcome.detail.clone(),
            });
        }
    }
    by_gpu
}

/// The speeds of memory and arithmetic, each after a comma.
fn main_figures(results: &[TestResult]) -> String {
    let mut figures = String::new();
    for TestResult { test, value, .. } in results {
        if matches!(test, Test::MemoryBandwidth | Test::Matmul)
            && let Some(value) = value
        {
            figures += &format!(", {test} {value:.0} {}", test.unit());
        }
    }
    figures
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::drill::Drill;
    use crate::testing::{Node, xid};

    #[test]
    fn a_fault_is_told_when_it_opens_worsens_and_closes_and_a_drill_never() {
        let mut node = Node::new();
        let mut told = |change: fn(&mut Node)| {
            let before = node.health.clone();
            change(&mut node);
            node.pass();
            let texts = HistoryEvent::between(&before, &node.health, node.now.wall)
                .into_iter()
                .map(|told| told.text);
            texts.collect::<Vec<_>>().join("; ")
        };
        assert!(told(|node| node.log([xid(1, 31)])).starts_with("warn: GPU1 Xid 31 "));
        assert_eq!(told(|node| node.log([xid(1, 31)])), "");
        assert!(told(|node| node.log([xid(1, 79)])).starts_with("failed: GPU1 Xid 79 "));
        assert_eq!(
            told(|node| node.health.rehearse(
                Drill {
                    job: None,
                    is_on: true
                },
                &node.now
            )),
            ""
        );
        assert_eq!(
            told(|node| node.reboot()),
            "over: GPU1 Xid 79, Xid 31 x2, Xid 79 x1"
        );
    }
}
