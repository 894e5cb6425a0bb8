//! Runs the rules on a probe, and enters what they find in the ledger.

use std::time::Duration;

use super::{NodeHealth, Observation};
use crate::checks::rules::presence::{self, DriverCase};
use crate::checks::rules::{GpuCase, Outcome};
use crate::checks::{self, Check, Finding};
use crate::config::{Config, Permit};
use crate::readings::expected_gpus::ExpectedGpus;
use crate::readings::gpu::{Devices, Driver, Gpu, Probe};
use crate::readings::trend::{GpuCounters, Trend};
use crate::types::id::{GpuIdentity, GpuRef};
use crate::types::severity::Remedy;
use crate::types::time::Monotonic;

/// One check's outcome for one GPU, or for all of them together.
pub(super) struct Judgement {
    check: Check,
    gpu: Option<GpuRef>,
    outcome: Outcome,
}

impl Judgement {
    fn new(check: Check, gpu: Option<GpuRef>, outcome: Outcome) -> Self {
        Self {
            check,
            gpu,
            outcome,
        }
    }
}

impl NodeHealth {
    pub(super) fn judge_probe(
        &mut self,
        probe: &Probe,
        seen: &Observation,
        config: &Config,
    ) -> Vec<Judgement> {
        self.review_known_gpus(seen);
        let mut judgements = vec![self.judge_driver(probe, seen, config)];
        let Driver::Ready(devices) = &probe.driver else {
            return judgements;
        };

        let known = seen.learnt_gpus.map(|_| self.expected_of_known(devices));
        for gpu in &devices.gpus {
            self.record_slot(&gpu.id);
            let trend = self.record_counters(gpu, probe.taken);
            judgements.extend(self.judge_gpu(gpu, &trend, devices, seen, config));
        }
        judgements.extend(self.judge_absent(devices, seen.expected_gpus));
        if let Some(known) = known {
            let outcome = self.judge_known_gpus(devices, known);
            judgements.push(Judgement::new(Check::GpuCount, None, outcome));
        }
        judgements
    }

    fn judge_driver(&mut self, probe: &Probe, seen: &Observation, config: &Config) -> Judgement {
        let silent_after = config.probe.silent_after;
        let is_failing = matches!(probe.driver, Driver::Failing(_));
        let failing_for = self.boot.driver_failing.advance(is_failing, probe.taken);

        let has_had_gpus = match seen.learnt_gpus {
            Some(_) => !self.slots.is_empty(),
            None => !self.boot.gpus.is_empty(),
        };
        let outcome = presence::driver(&DriverCase {
            driver: &probe.driver,
            expected_gpus: seen.expected_gpus,
            learnt_gpus: seen.learnt_gpus,
            gpus_seen: seen.gpus_on_bus || has_had_gpus,
            cold: seen.cold,
            failing_for: failing_for.unwrap_or_default(),
            silent_after,
            patience: self.patience_with_driver(config),
        });
        self.record_probe(probe, config);
        Judgement::new(Check::Driver, None, outcome)
    }

    /// Whether this finding needs a reset that the GPU's counters would not show.
    pub fn would_miss_reset_for(&self, finding: &Finding) -> bool {
        let mut gpus = self.boot.gpus.iter();
        let counters = gpus.find(|gpu| {
            let faulty = finding.gpu.as_ref();
            faulty.is_some_and(|faulty| faulty.is(&GpuRef::from(&gpu.id)))
        });
        finding.remedy == Remedy::Reset && counters.is_some_and(GpuCounters::hide_resets)
    }

    /// Whether a fault of the driver itself drains the node.
    pub fn has_driver_fault(&self) -> bool {
        let mut faults = self.ledger.draining();
        faults.any(|fault| fault.finding.check == Check::Driver)
    }

    /// How long the driver may go without an answer before the node takes no more jobs.
    pub fn patience_with_driver(&self, config: &Config) -> Duration {
        presence::patience(&config.probe, self.boot.slowest_answer)
    }

    /// Notes where a GPU sits. One that has replaced another inherits what the slot could do.
    fn record_slot(&mut self, id: &GpuIdentity) {
        let predecessor = self
            .slots
            .iter()
            .find(|(pci, uuid)| *pci == id.pci && *uuid != id.uuid);
        if let Some((_, uuid)) = predecessor
            && let Some(earlier) = self.gpu_histories.get(uuid).cloned()
        {
            let history = self.gpu_histories.entry(id.uuid.clone()).or_default();
            history.inherit(&earlier, &format!(" at {}", id.pci));
        }

        self.slots
            .retain(|(pci, uuid)| *pci != id.pci && *uuid != id.uuid);
        self.slots.push((id.pci, id.uuid.clone()));
    }

    /// Compares a GPU's counters with its last ones, and tells the ledger if they show a reset.
    fn record_counters(&mut self, gpu: &Gpu, taken: Monotonic) -> Trend {
        let id = &gpu.id;
        let known = &mut self.boot.gpus;
        // Another GPU at this address has been replaced.
        known.retain(|other| other.id.uuid == id.uuid || other.id.pci != id.pci);

        let position = known.iter().position(|other| other.id.uuid == id.uuid);
        let position = position.unwrap_or(known.len());
        if position == known.len() {
            known.push(GpuCounters::new(id.clone()));
        }
        let counters = &mut known[position];
        let recalled = &mut self.boot.recalled_links;
        if let Some((_, links)) = recalled.take_if(|(uuid, _)| uuid == id.uuid.short()) {
            counters.recall_links(links);
        }
        let trend = counters.advance(gpu, taken);
        if trend.was_reset {
            self.ledger.record_reset(&id.into());
            self.return_gate.record_repair();
        }
        trend
    }

    fn judge_gpu(
        &mut self,
        gpu: &Gpu,
        trend: &Trend,
        devices: &Devices,
        seen: &Observation,
        config: &Config,
    ) -> Vec<Judgement> {
        let uuid = &gpu.id.uuid;
        let our_cap = self.boot.caps.iter().find(|cap| cap.gpu == *uuid);
        let case = GpuCase {
            gpu,
            trend,
            node: devices,
            cold: seen.cold,
            config,
            expect: &config.expected(seen.node, &gpu.name),
            jobs: seen.jobs,
            is_left_out: self.is_left_out(Some(&(&gpu.id).into()), seen),
            shared: seen.expected_gpus.is_some_and(|expected| expected.shares),
            kills_leftovers: self.permits(Permit::KillLeftovers, config),
            our_cap: our_cap.map(|cap| cap.to),
            now: seen.now,
        };

        let history = self.gpu_histories.entry(uuid.clone()).or_default();
        let mut outcomes = checks::judge_gpu(&case, history);
        outcomes.push((Check::GpuLost, Outcome::Pass));
        outcomes
            .into_iter()
            .map(|(check, outcome)| Judgement::new(check, Some((&gpu.id).into()), outcome))
            .collect()
    }

    /// Judges the GPUs that gave no readings, and those that the driver does not even count.
    fn judge_absent(
        &self,
        devices: &Devices,
        expected_gpus: Option<&ExpectedGpus>,
    ) -> Vec<Judgement> {
        let mut vanished = self.inventory();
        vanished.retain(|known| devices.gpus.iter().all(|gpu| gpu.id.uuid != known.uuid));

        let mut judgements = Vec::new();
        for unreadable in &devices.unreadable {
            // An earlier probe knows more of its names than the driver gives now.
            let mut known = vanished.iter().map(|&gpu| GpuRef::from(gpu));
            let gpu = known
                .find(|gpu| gpu.is(&unreadable.gpu))
                .unwrap_or_else(|| unreadable.gpu.clone());
            let outcome = presence::unreadable(&unreadable.trouble);
            judgements.push(Judgement::new(Check::GpuLost, Some(gpu), outcome));
        }
        if let Some(expected_gpus) = expected_gpus {
            let outcome = presence::count(devices, expected_gpus, &vanished);
            judgements.push(Judgement::new(Check::GpuCount, None, outcome));
        }
        judgements
    }

    pub(super) fn enter_judgements(&mut self, judgements: Vec<Judgement>, seen: &Observation) {
        if self.awaits_slow_answer() {
            self.ledger.mark_mendable_absent();
        } else {
            self.ledger
                .mark_absent(|check| !check.spec().source.is_host());
        }
        self.unknown
            .retain(|finding| finding.check.spec().source.is_host());
        for (check, why) in seen.unreadable {
            self.unknown.push(Finding::unknown(*check, None, why));
        }

        let lacks_a_gpu = judgements
            .iter()
            .any(|judgement| self.shows_an_absence(judgement, seen));
        for judgement in judgements {
            self.enter_judgement(judgement, seen);
        }
        // Without gres.conf, a missing GPU shows only as a count that an earlier pass found short.
        let all_answered = !lacks_a_gpu && !self.ledger.has_fault_of(Check::GpuCount);

        if let Some(devices) = seen.devices() {
            for gpu in &devices.gpus {
                self.ledger.close_failed_init(&GpuRef::from(&gpu.id));
            }
            if all_answered {
                self.ledger.close_mended(devices, seen.now);
                self.forget_removed_gpus();
            }
        }
        if !self.awaits_slow_answer() {
            self.ledger.finish_probe(seen.now);
        }
    }

    /// Whether it shows that a GPU which jobs can get has not answered.
    fn shows_an_absence(&self, judgement: &Judgement, seen: &Observation) -> bool {
        matches!(judgement.check, Check::GpuLost | Check::GpuCount)
            && matches!(judgement.outcome, Outcome::Found(_) | Outcome::Unknown(_))
            && !self.is_left_out(judgement.gpu.as_ref(), seen)
    }

    fn enter_judgement(&mut self, judgement: Judgement, seen: &Observation) {
        let Judgement {
            check,
            gpu,
            outcome,
        } = judgement;
        match outcome {
            Outcome::Pass | Outcome::NotApplicable => {
                self.ledger
                    .close_conditions(|fault| fault.finding.concerns(check, gpu.as_ref()));
            }
            Outcome::Unknown(why) => self.unknown.push(Finding::unknown(check, gpu, &why)),
            Outcome::Found(symptom) => {
                let finding = self.finding(check, gpu, symptom, seen);
                self.ledger.record_finding(finding, seen.now);
            }
        }
    }

    fn forget_removed_gpus(&mut self) {
        self.gpu_histories
            .retain(|uuid, _| self.slots.iter().any(|(_, installed)| installed == uuid));
    }
}
