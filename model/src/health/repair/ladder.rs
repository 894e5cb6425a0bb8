//! The repairs that have been tried, so that a fault that comes back gets the next one up.

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding};
use crate::config::Config;
use crate::health::ledger::Fault;
use crate::types::id::GpuUuid;
use crate::types::severity::Remedy;
use crate::types::time::UnixTime;

/// The most reboots within `repair.remember_for`, whatever they were for.
pub(super) const MOST_REBOOTS: usize = 3;

/// The repairs within `repair.remember_for`, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ladder(Vec<Tried>);

/// One repair.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Tried {
    at: UnixTime,
    /// [`Remedy::None`] for a load test that cleared a fault in place of a repair.
    remedy: Remedy,
    subjects: Vec<Subject>,
    /// The repair itself could not be made.
    failed: bool,
}

/// What a repair was for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Subject {
    /// One fault shows under many checks, so any fault on the same GPU counts as the same again.
    Gpu(GpuUuid),
    /// A fault that names no GPU.
    Node(Check),
}

impl Subject {
    fn of(finding: &Finding) -> Self {
        match finding.gpu_uuid() {
            Some(uuid) => Self::Gpu(uuid.clone()),
            None => Self::Node(finding.check),
        }
    }

    fn is_gpu(&self) -> bool {
        matches!(self, Self::Gpu(_))
    }
}

impl Tried {
    fn was_for(&self, finding: &Finding) -> bool {
        self.subjects.contains(&Subject::of(finding))
    }

    /// Whether this was a repair for `fault` that has not mended it.
    fn was_in_vain(&self, fault: &Fault) -> bool {
        if self.remedy == Remedy::None || !self.was_for(&fault.finding) {
            return false;
        }
        let was_seen_since = fault.last_seen >= self.at;
        // A driver that breaks anew has had another upgrade, which says nothing of the repair.
        let broke_anew = fault.finding.is_software() && fault.opened >= self.at;
        self.failed || (was_seen_since && !broke_anew)
    }
}

impl Ladder {
    /// Records a reset of `gpu`.
    pub(crate) fn reset(&mut self, gpu: &GpuUuid, failed: bool, at: UnixTime) {
        self.0.push(Tried {
            at,
            remedy: Remedy::Reset,
            subjects: vec![Subject::Gpu(gpu.clone())],
            failed,
        });
    }

    /// Records that a load test has stood in for a repair.
    pub(crate) fn cleared(&mut self, finding: &Finding, at: UnixTime) {
        self.0.push(Tried {
            at,
            remedy: Remedy::None,
            subjects: vec![Subject::of(finding)],
            failed: false,
        });
    }

    /// Whether a load test has stood in for a repair of the same part before.
    pub(crate) fn was_cleared(&self, finding: &Finding) -> bool {
        let mut load_tests = self.0.iter().filter(|tried| tried.remedy == Remedy::None);
        load_tests.any(|tried| tried.was_for(finding))
    }

    /// Records that the node has been rebooted with these faults open, whoever asked for it.
    pub(crate) fn rebooted<'a>(&mut self, open: impl Iterator<Item = &'a Fault>, at: UnixTime) {
        let mut subjects = Vec::new();
        for fault in open {
            let reboot_can_mend = matches!(fault.remedy(), Remedy::Reset | Remedy::Reboot);
            if reboot_can_mend && !fault.is_repaired() {
                subjects.push(Subject::of(&fault.finding));
            }
        }
        // A count that one GPU left short says nothing against the next GPU that does so.
        if subjects.iter().any(Subject::is_gpu) {
            subjects.retain(Subject::is_gpu);
        }
        if subjects.is_empty() {
            return;
        }
        self.0.push(Tried {
            at,
            remedy: Remedy::Reboot,
            subjects,
            failed: false,
        });
    }

    /// Forgets the repairs from before `repair.remember_for`.
    pub(crate) fn expire(&mut self, config: &Config, now: UnixTime) {
        let remember_for = config.repair.remember_for;
        self.0.retain(|tried| now.since(tried.at) < remember_for);
    }

    /// Records that someone has seen to the part, so that it starts at the bottom again.
    pub(crate) fn serviced(&mut self, finding: &Finding) {
        let serviced = Subject::of(finding);
        for tried in &mut self.0 {
            tried.subjects.retain(|subject| *subject != serviced);
        }
        self.0.retain(|tried| !tried.subjects.is_empty());
    }

    /// Whether one more reboot would be too many.
    pub(crate) fn has_had_most_reboots(&self) -> bool {
        let reboots = self.0.iter().filter(|tried| tried.remedy == Remedy::Reboot);
        reboots.count() >= MOST_REBOOTS
    }

    /// The remedy above the highest that has not helped, and words that say so.
    pub(crate) fn next_rung(&self, fault: &Fault) -> Option<(Remedy, &'static str)> {
        if fault.finding.remedy == Remedy::None || fault.is_repaired() {
            return None;
        }
        let in_vain = self.0.iter().filter(|tried| tried.was_in_vain(fault));
        let highest = in_vain.max_by_key(|tried| tried.remedy)?;
        Some(match highest.remedy {
            Remedy::Reset if highest.failed => (Remedy::Reboot, "and a reset failed"),
            Remedy::Reset => (Remedy::Reboot, "again after a reset"),
            _ => (Remedy::Service, "again after a reboot"),
        })
    }
}
