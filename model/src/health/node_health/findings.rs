//! Turns a rule's symptom into a finding, which drains only for hardware that jobs can get.

use super::{NodeHealth, Observation};
use crate::checks::rules::Symptom;
use crate::checks::{Check, Finding};
use crate::readings::expected_gpus::ExpectedGpus;
use crate::types::id::GpuRef;

impl NodeHealth {
    pub(super) fn finding(
        &self,
        check: Check,
        gpu: Option<GpuRef>,
        mut symptom: Symptom,
        seen: &Observation,
    ) -> Finding {
        if symptom.severity.drains()
            && let Some(why) = self.why_no_drain(check, gpu.as_ref(), seen)
        {
            symptom.reduce_to_warning(why);
        }

        let Symptom {
            severity,
            remedy,
            cause,
            detail,
        } = symptom;
        Finding {
            gpu,
            ..Finding::new(check, severity, remedy, cause, detail)
        }
    }

    /// Whether the finding is about hardware that jobs can get.
    pub(super) fn may_drain(&self, finding: &Finding, seen: &Observation) -> bool {
        self.why_no_drain(finding.check, finding.gpu.as_ref(), seen)
            .is_none()
    }

    fn why_no_drain(
        &self,
        check: Check,
        gpu: Option<&GpuRef>,
        seen: &Observation,
    ) -> Option<&'static str> {
        // A site's own checks are meant for every node that runs them.
        if seen.expected_gpus.is_some_and(ExpectedGpus::is_empty) && check != Check::Site {
            return Some("(Slurm has no NVIDIA GPU here)");
        }
        let has_none = seen.learnt_gpus.is_some() && self.return_gate.has_no_gpus;
        if has_none && check != Check::Site && gpu.is_none() {
            return Some("(the node has no NVIDIA GPU)");
        }
        self.is_left_out(gpu, seen)
            .then_some("(Slurm does not hand out this GPU)")
    }

    /// Whether this is certainly a GPU that no job can get.
    pub(super) fn is_left_out(&self, gpu: Option<&GpuRef>, seen: &Observation) -> bool {
        let (Some(gpu), Some(expected)) = (gpu, seen.expected_gpus) else {
            return false;
        };
        if expected.is_empty() {
            return true;
        }

        let inventory = self.inventory();
        if let Some(known) = inventory
            .iter()
            .find(|known| Some(&known.uuid) == gpu.uuid.as_ref())
        {
            return expected.leaves_out(known.minor);
        }

        // A dead GPU has no minor. If all of Slurm's GPUs have answered, it is none of them.
        let is_named = gpu.index.is_some() || gpu.uuid.is_some();
        let mut unanswered = expected.minors();
        unanswered.retain(|&minor| inventory.iter().all(|known| known.minor != Some(minor)));
        is_named && !expected.files.is_empty() && unanswered.is_empty()
    }
}
