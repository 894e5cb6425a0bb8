//! What a node remembers between passes, and how a new observation changes it.

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::finding::{Check, Finding, Remedy, Severity};
use crate::gres::Promise;
use crate::history::{GpuHistory, Streak};
use crate::id::{BootId, GpuIdentity, GpuRef, GpuUuid, PciAddress};
use crate::kernel_log::{Batch, Cursor, Entry, Event, XidDetail};
use crate::ledger::{Ledger, Role};
use crate::reading::{Devices, Driver, Probe};
use crate::rules::{Case, GPU_RULES, Outcome, Symptom, presence};
use crate::time::{Moment, Monotonic};
use crate::xid;

/// All that one pass read.
pub struct Observation<'a> {
    pub now: &'a Moment,
    /// See [`crate::rules::COLD_START`].
    pub cold: bool,
    /// `None` in a pass that only reads the log.
    pub probe: Option<&'a Probe>,
    pub log: Option<&'a Batch>,
    pub promise: Option<&'a Promise>,
    pub gpus_on_bus: bool,
    /// Sources that could not be read, and why.
    pub unreadable: &'a [(Check, String)],
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub ledger: Ledger,
    /// What the latest probing pass could not read.
    pub unknown: Vec<Finding>,
    /// The node was last seen drained for the faults in the ledger.
    pub holding: bool,
    boot: Boot,
}

/// What a reboot makes meaningless.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Boot {
    id: BootId,
    cursor: Cursor,
    last_probe: Option<Monotonic>,
    driver_failing: Streak,
    gpus: Vec<GpuHistory>,
    named_in_log: Vec<(PciAddress, GpuUuid)>,
}

type Results = Vec<(Check, Option<GpuRef>, Outcome)>;

impl Memory {
    /// Worst first.
    pub fn findings(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> =
            self.ledger.faults().into_iter().map(|fault| &fault.finding).chain(&self.unknown).collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    /// Where to go on reading the log: on a new boot, at its start.
    pub fn cursor(&self, boot: &BootId) -> Cursor {
        if *boot == self.boot.id { self.boot.cursor } else { Cursor::default() }
    }

    pub fn last_probe(&self, boot: &BootId) -> Option<Monotonic> {
        self.boot.last_probe.filter(|_| *boot == self.boot.id)
    }

    /// Every GPU that has answered in this boot.
    pub fn inventory(&self) -> Vec<&GpuIdentity> {
        self.boot.gpus.iter().map(|gpu| &gpu.id).collect()
    }

    pub fn observe(&mut self, seen: &Observation, config: &Config) {
        if self.boot.id != seen.now.boot {
            self.boot = Boot { id: seen.now.boot.clone(), ..Boot::default() };
            self.ledger.rebooted();
        }
        // Hooks share probes and finish in any order. An older probe's counters would look like a reset.
        let probe = seen.probe.filter(|probe| Some(probe.taken) > self.boot.last_probe);
        // Judging comes first, as it names the GPUs that the log speaks of.
        let results = probe.map(|probe| self.judge(probe, seen, config));
        if let Some(batch) = seen.log {
            for entry in batch.unseen(&mut self.boot.cursor) {
                self.enter_event(entry, seen);
            }
        }
        if let Some((probe, results)) = probe.zip(results) {
            self.enter_results(probe, results, seen);
        }
    }

    fn judge(&mut self, probe: &Probe, seen: &Observation, config: &Config) -> Results {
        self.boot.last_probe = Some(probe.taken);
        let failing = matches!(probe.driver, Driver::Failing(_));
        let driver = presence::driver(&presence::DriverCase {
            driver: &probe.driver,
            promise: seen.promise,
            gpus_seen: seen.gpus_on_bus || !self.boot.gpus.is_empty(),
            cold: seen.cold,
            failing_for: self.boot.driver_failing.advance(failing, probe.taken).unwrap_or_default(),
            silent_after: config.probe.silent_after,
        });
        let mut results = vec![(Check::Driver, None, driver)];
        let Driver::Ready(node) = &probe.driver else { return results };

        for gpu in &node.gpus {
            let name = GpuRef::from(&gpu.id);
            let trend = self.boot.history_of(&gpu.id).advance(gpu, probe.taken);
            if trend.was_reset {
                self.ledger.counters_restarted(&name);
            }
            let case = Case { gpu, trend: &trend, node, cold: seen.cold, config };
            results.extend(GPU_RULES.iter().map(|(check, rule)| (*check, Some(name.clone()), rule(&case))));
            results.push((Check::GpuLost, Some(name), Outcome::Pass));
        }
        results.extend(self.judge_absent(node, seen.promise));
        results
    }

    fn judge_absent(&self, node: &Devices, promise: Option<&Promise>) -> Results {
        let mut vanished = self.inventory();
        vanished.retain(|known| node.gpus.iter().all(|gpu| gpu.id.uuid != known.uuid));
        let mut results = Results::new();
        for unreadable in &node.unreadable {
            let known = vanished.iter().map(|&gpu| GpuRef::from(gpu)).find(|gpu| gpu.is(&unreadable.gpu));
            let name = known.unwrap_or_else(|| unreadable.gpu.clone());
            results.push((Check::GpuLost, Some(name), presence::unreadable(&unreadable.trouble)));
        }
        results.extend(promise.map(|promise| (Check::GpuCount, None, presence::count(node, promise, &vanished))));
        results
    }

    fn enter_results(&mut self, probe: &Probe, results: Results, seen: &Observation) {
        self.ledger.begin_probe();
        self.unknown = seen.unreadable.iter().map(|(check, why)| Finding::unknown(*check, None, why)).collect();
        let mut all_present = true;
        for (check, gpu, outcome) in results {
            let absent = matches!(check, Check::GpuLost | Check::GpuCount) && !self.left_out(gpu.as_ref(), seen);
            all_present &= !absent || matches!(outcome, Outcome::Pass | Outcome::NotApplicable);
            match outcome {
                Outcome::Pass | Outcome::NotApplicable => self.ledger.passed(check, gpu.as_ref()),
                Outcome::Unknown(why) => self.unknown.push(Finding::unknown(check, gpu, &why)),
                Outcome::Found(symptom) => self.ledger.found(self.finding(check, gpu, symptom, seen), seen.now),
            }
        }
        // Without gres.conf, a missing GPU shows only as a count that an earlier pass found short.
        all_present &= self.ledger.draining().all(|fault| fault.finding.check != Check::GpuCount);
        let whole = match &probe.driver {
            Driver::Ready(devices) if all_present => Some(devices),
            _ => None,
        };
        self.ledger.end_probe(whole, seen.now);
    }

    fn enter_event(&mut self, entry: &Entry, seen: &Observation) {
        let failed = |cause: &str, detail: &str| Symptom {
            severity: Severity::Failed,
            remedy: Remedy::Reboot,
            cause: cause.into(),
            detail: detail.into(),
        };
        let (pci, symptom, role, code) = match entry.event {
            Event::Named { pci, ref uuid } => {
                self.boot.named_in_log.retain(|(other, _)| *other != pci);
                return self.boot.named_in_log.push((pci, uuid.clone()));
            }
            Event::DriverLoaded => return self.ledger.recovery_logged(None),
            Event::Xid { pci, detail: XidDetail::RecoveryAction(0), .. } => {
                return self.ledger.recovery_logged(Some(&self.boot.gpu_at(pci)));
            }
            Event::OffBus { pci } => (pci, failed("off bus", "and not responding"), Role::Cause, None),
            Event::InitFailed { pci } => (pci, failed("init", "of the adapter failed"), Role::Cause, None),
            Event::Xid { code, pci, detail } => {
                let Some(meaning) = xid::meaning(code, detail) else { return };
                let role = match code {
                    xid::RECOVERY_ACTION => Role::Consequence,
                    _ if meaning.application => Role::Application,
                    _ => Role::Cause,
                };
                let xid::Meaning { severity, remedy, text, .. } = meaning;
                (pci, Symptom { severity, remedy, cause: format!("Xid {code}"), detail: text.into() }, role, Some(code))
            }
        };
        let finding = self.finding(Check::Xid, Some(self.boot.gpu_at(pci)), symptom, seen);
        self.ledger.logged(finding, role, code.map(|code| (code, entry.repeats)), seen.now);
    }

    fn finding(&self, check: Check, gpu: Option<GpuRef>, symptom: Symptom, seen: &Observation) -> Finding {
        let Symptom { mut severity, mut remedy, cause, mut detail } = symptom;
        if severity.drains() && self.left_out(gpu.as_ref(), seen) {
            (severity, remedy) = (Severity::Warn, Remedy::None);
            detail += " (Slurm does not hand out this GPU)";
        }
        Finding { check, gpu, severity, remedy, cause, detail }
    }

    fn left_out(&self, gpu: Option<&GpuRef>, seen: &Observation) -> bool {
        gpu.zip(seen.promise).is_some_and(|(gpu, promise)| {
            let known = self.inventory().into_iter().find(|known| Some(&known.uuid) == gpu.uuid.as_ref());
            promise.leaves_out(known.and_then(|known| known.minor))
        })
    }
}

impl Boot {
    fn history_of(&mut self, id: &GpuIdentity) -> &mut GpuHistory {
        self.gpus.retain(|known| known.id.uuid == id.uuid || known.id.pci != id.pci);
        let at = self.gpus.iter().position(|known| known.id.uuid == id.uuid).unwrap_or_else(|| {
            self.gpus.push(GpuHistory::new(id.clone()));
            self.gpus.len() - 1
        });
        &mut self.gpus[at]
    }

    fn gpu_at(&self, pci: Option<PciAddress>) -> GpuRef {
        let probed = self.gpus.iter().find(|gpu| Some(gpu.id.pci) == pci).map(|gpu| GpuRef::from(&gpu.id));
        probed.unwrap_or_else(|| {
            let named = self.named_in_log.iter().find(|(named, _)| Some(*named) == pci);
            GpuRef { index: None, uuid: named.map(|(_, uuid)| uuid.clone()), pci }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reading::Millijoules;
    use crate::reading::Reading::Value;
    use crate::testing::{Node, h100, promise, xid};

    #[test]
    fn a_probe_that_arrives_late_is_not_taken_for_a_reset() {
        let mut node = Node::new();
        node.log([xid(0, 119)]);
        node.after(10).pass();
        node.now.monotonic.0 -= 5_000_000;
        node.gpus[0].energy = Value(Millijoules(1));
        assert_eq!(node.pass(), "xid failed reset");
    }

    #[test]
    fn a_gpu_that_no_job_can_get_drains_nothing() {
        let mut node = Node::new();
        node.promise = promise("", "Name=gpu File=/dev/nvidia[0-2]");
        node.log([xid(3, 48)]);
        assert_eq!(node.pass(), "xid warn none");
    }

    #[test]
    fn the_log_names_a_gpu_that_was_gone_before_the_first_probe() {
        let mut node = Node::new();
        let gone = node.gpus.remove(3).id;
        node.log([Event::Named { pci: gone.pci, uuid: gone.uuid }, xid(3, 79), Event::OffBus { pci: Some(gone.pci) }]);
        assert_eq!(node.pass(), "xid failed reboot, gpu_count failed reboot");
        assert_eq!(node.reason(), "gpuvet: GPU Xid 79 fell off the bus; next: reboot [GPU-b850f463 0000:4e:00]");
    }

    #[test]
    fn memory_survives_being_stored() {
        let mut node = Node::new();
        node.log([xid(0, 48), Event::Named { pci: h100(9).id.pci, uuid: h100(9).id.uuid }]);
        node.pass();
        assert_eq!(serde_json::from_str::<Memory>(&serde_json::to_string(&node.memory).unwrap()).unwrap(), node.memory);
    }
}
