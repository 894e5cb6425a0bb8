//! What a node remembers between passes, and how a new observation changes it.

mod caps;
mod changes;
mod drills;
mod events;
mod failed_probes;
mod findings;
mod gpus;
mod host;
mod installation;
mod known_gpus;
mod load_tests;
mod log_progress;
mod occupants;
mod old_xids;
mod overrides;
#[cfg(test)]
mod overrides_tests;
mod passing_actions;
mod pauses;
mod proof;
mod recall;
mod silences;
mod slow_driver;
#[cfg(test)]
mod vanished_tests;
mod would_drain;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cap::Cap;
use super::drain::DrainRecord;
use super::failed_jobs::RecentJobs;
use super::ledger::{Ledger, SeenDevices};
use super::pause::PauseState;
use super::repair::Ladder;
use super::return_gate::ReturnGate;
use super::silence::Silence;
use crate::checks::history::RuleHistory;
use crate::checks::kernel_log::{Batch, Cursor, Gap};
use crate::checks::{Check, Finding};
use crate::config::{Config, Mode};
use crate::load_test::Baselines;
use crate::readings::expected_gpus::{ExpectedGpus, LearntGpus};
use crate::readings::gpu::{Devices, Driver, Probe};
use crate::readings::host::Host;
use crate::readings::job::Job;
use crate::readings::trend::GpuCounters;
use crate::types::id::{BootId, GpuIdentity, GpuUuid, PciAddress};
use crate::types::severity::Remedy;
use crate::types::time::{Moment, Monotonic, Streak};

pub use would_drain::{WhyOver, WouldDo};

/// All that one pass read.
pub struct Observation<'a> {
    /// The node's name, which chooses its `[[expect]]` entries.
    pub node: &'a str,
    /// The time of the pass.
    pub now: &'a Moment,
    /// The node booted less than [`crate::checks::rules::COLD_START`] ago.
    pub cold: bool,
    /// The driver's answer. `None` in a pass that only reads the log.
    pub probe: Option<&'a Probe>,
    /// The kernel log's new events. `None` in a pass that does not read it.
    pub log: Option<&'a Batch>,
    /// The host's sources.
    pub host: &'a Host,
    /// The jobs on this node. `None` if the store cannot tell.
    pub jobs: Option<&'a [Job]>,
    /// The GPUs that Slurm hands out here. `None` if its files do not say.
    pub expected_gpus: Option<&'a ExpectedGpus>,
    /// What stands in for them under a scheduler that has no such files.
    pub learnt_gpus: Option<&'a LearntGpus>,
    /// The PCI bus has an NVIDIA GPU. It is read only when neither Slurm nor the driver can say.
    pub gpus_on_bus: bool,
    /// Sources that could not be read, and why.
    pub unreadable: &'a [(Check, String)],
}

impl Observation<'_> {
    /// The GPUs, if this pass has a probe and the driver has answered it.
    fn devices(&self) -> Option<&Devices> {
        match &self.probe?.driver {
            Driver::Ready(devices) => Some(devices),
            _ => None,
        }
    }
}

/// All that a node knows of its own health. It is stored after each pass.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeHealth {
    /// The open faults.
    pub ledger: Ledger,
    /// What each check could not read when it last ran.
    pub unknown: Vec<Finding>,
    /// What is wrong with gpuvet's own installation here.
    pub installation: Vec<Finding>,
    /// Whether gpuvet has drained the node.
    #[serde(rename = "standing")]
    pub drain: DrainRecord,
    /// The silences that have not ended.
    pub silences: Vec<Silence>,
    /// Whether an admin has paused gpuvet here. See [`Self::mode`].
    #[serde(skip_serializing_if = "PauseState::is_empty")]
    pub pauses: PauseState,
    /// Each GPU's first results in load tests, which later ones are held against.
    pub baselines: Baselines,
    #[serde(rename = "proof")]
    pub(crate) return_gate: ReturnGate,
    pub(crate) ladder: Ladder,
    #[serde(skip_serializing_if = "RecentJobs::is_empty")]
    recent_jobs: RecentJobs,
    /// What the hub was last told that the node would be drained for.
    #[serde(skip_serializing_if = "Option::is_none")]
    would_drain: Option<Finding>,
    last_silence: u32,
    /// Those that an admin has ended early, so that no older copy brings them back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    removed_silences: Vec<Silence>,
    #[serde(rename = "pasts")]
    gpu_histories: BTreeMap<GpuUuid, RuleHistory>,
    #[serde(rename = "host_past")]
    host_history: RuleHistory,
    /// The GPU that was last seen at each address, in any boot.
    slots: Vec<(PciAddress, GpuUuid)>,
    /// The model of the first named GPU in the last probe that had one. It chooses the `[[expect]]`
    /// entries for the host, also in a pass whose probe has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_model: Option<String>,
    boot: Boot,
}

/// What a reboot makes meaningless.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Boot {
    id: BootId,
    cursor: Cursor,
    log: LogProgress,
    last_probe: Option<Monotonic>,
    /// The last one that was not silent.
    last_answer: Option<Monotonic>,
    /// There was no state from an earlier boot.
    is_first: bool,
    driver_failing: Streak,
    /// How long the driver had not answered at the last probe.
    driver_silent_for: Duration,
    /// The longest such silence that an answer has ended.
    slowest_answer: Duration,
    gpus: Vec<GpuCounters>,
    /// The short UUID and the count of links that the drain reason gives, until that GPU answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    recalled_links: Option<(String, u32)>,
    named_in_log: Vec<(PciAddress, GpuUuid)>,
    caps: Vec<Cap>,
    resetting: Option<GpuUuid>,
    asked_for_reboot: bool,
    devices: SeenDevices,
    #[serde(skip_serializing_if = "Option::is_none")]
    recheck_asked_at: Option<Monotonic>,
}

/// What is known of this boot's log, besides the cursor.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct LogProgress {
    /// The log's clock when it was last read to its end.
    read_at: Option<Monotonic>,
    gaps: Vec<Gap>,
    /// A gap has been found since the last probe.
    gap_awaits_probe: bool,
}

impl NodeHealth {
    /// All that is wrong or unknown on the node, worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let faults = self.ledger.faults();
        let mut findings: Vec<_> = faults.iter().map(|fault| fault.in_effect()).collect();
        findings.extend(self.unknown.iter().filter(|it| !it.is_ignored()).cloned());
        findings.extend_from_slice(&self.installation);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    /// Gives the silence its number, and returns that.
    pub fn add_silence(&mut self, silence: Silence) -> u32 {
        self.last_silence = self.last_silence.saturating_add(1);
        self.silences.push(Silence {
            id: self.last_silence,
            ..silence
        });
        self.last_silence
    }

    /// Takes the hardware as it is now for what it should be.
    pub fn forget_baselines(&mut self) {
        self.baselines = Baselines::default();
        self.ledger.close_learnt_and_gone();
        for history in self.histories() {
            history.forget_baselines();
        }
        for gpu in &mut self.boot.gpus {
            gpu.forget_baselines();
        }
        self.accept_unlike_ports();
    }

    /// An admin has resumed the node. Errors counted so far must not drain it again at the next
    /// one.
    pub(crate) fn acknowledge(&mut self) -> Vec<Finding> {
        if self.is_resetting() {
            self.ledger.clear_drained_for();
            return Vec::new();
        }
        self.histories().for_each(RuleHistory::forget_events);
        self.boot.asked_for_reboot = false;
        self.return_gate = ReturnGate::default();
        let answered = self.ledger.acknowledge();
        self.stop_missing_ports(&answered);
        answered
            .iter()
            .filter(|finding| finding.remedy == Remedy::Service)
            .for_each(|finding| self.ladder.serviced(finding));
        answered
    }

    fn histories(&mut self) -> impl Iterator<Item = &mut RuleHistory> {
        self.gpu_histories
            .values_mut()
            .chain([&mut self.host_history])
    }

    /// Where to go on reading the log. `None` if it knows nothing of this boot.
    pub fn cursor(&self, boot: &BootId) -> Option<Cursor> {
        if *boot != self.boot.id {
            return None;
        }
        Some(self.boot.cursor)
    }

    /// How far the log has been read, if no event up to there is still a cause to drain.
    pub fn settled_cursor(&self) -> Option<Cursor> {
        let mut draining = self.ledger.draining();
        if draining.any(|fault| fault.finding.check.spec().is_event) {
            return None;
        }
        Some(self.boot.cursor)
    }

    /// When the newest probe of this boot was taken.
    pub fn last_probe(&self, boot: &BootId) -> Option<Monotonic> {
        if *boot != self.boot.id {
            return None;
        }
        self.boot.last_probe
    }

    /// Whether the state has yet to outlast a reboot.
    pub(crate) fn may_be_diskless(&self) -> bool {
        self.boot.is_first
    }

    /// Every GPU that has answered in this boot.
    pub fn inventory(&self) -> Vec<&GpuIdentity> {
        self.boot.gpus.iter().map(|gpu| &gpu.id).collect()
    }

    /// Judges all that one pass has read, and brings the ledger up to date.
    pub fn observe(&mut self, seen: &Observation, config: &Config) {
        if self.boot.id != seen.now.boot {
            self.record_reboot(seen.now, config);
            if self.boot.is_first {
                self.drain.record_new_state(seen.cold);
            }
        }

        self.expire_pause(config, seen.now);
        // The config may have changed since the open faults were entered.
        self.apply_overrides(seen, config);
        self.note_ended_jobs(seen.jobs.unwrap_or_default());
        self.note_devices(seen);

        let mut judgements = None;
        if let Some(probe) = seen.probe
            && self.is_news(probe)
        {
            judgements = Some(self.judge_probe(probe, seen, config));
        }
        // The probe names the GPUs that the log speaks of. Its results are entered after the log's,
        // since it shows how things stand after those events.
        if let Some(batch) = seen.log {
            for entry in batch.advance(&mut self.boot.cursor) {
                self.enter_event(entry, seen, config);
            }
        }
        if let Some(judgements) = judgements {
            if !self.awaits_slow_answer() {
                self.boot.log.gap_awaits_probe = false;
                self.review_old_xids(seen);
            }
            self.enter_judgements(judgements, seen);
            self.review_failed_probes(seen, config);
            if !self.awaits_slow_answer() {
                self.finish_recheck(seen.devices().is_some());
            }
        }
        if let Some(batch) = seen.log {
            self.enter_log_progress(batch, seen);
        }
        self.judge_host(seen, config);
        self.apply_overrides(seen, config);

        self.expire_drills(seen.now);
        self.ladder.expire(config, seen.now.wall);
        // An admin's work under a pause does not show that an earlier repair was in vain.
        if !seen.cold && self.pause().is_none() {
            self.ledger
                .raise_remedies(|fault| self.ladder.next_rung(fault));
        }
        self.drain.expire(config, seen.now.wall);
        self.apply_silences(seen.now);
        self.update_proofs();
        self.drain
            .notice_repair_in_service(&self.ledger, &mut self.return_gate);
        self.update_gate(seen);
    }

    fn record_reboot(&mut self, now: &Moment, config: &Config) {
        let mode = self.mode(config);
        self.drain.record_reboot(&self.ledger, mode);
        self.ledger.await_devices(self.boot.devices.clone());
        self.boot = Boot {
            id: now.boot.clone(),
            is_first: self.boot.id == BootId::default(),
            ..Boot::default()
        };
        if mode == Mode::Enforce && config.repairs() {
            self.ladder.rebooted(self.ledger.draining(), now.wall);
        }
        self.ledger.record_reboot();
        self.return_gate.forget_result();
        self.return_gate.record_repair();
        for history in self.histories() {
            history.record_reboot();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kernel_log::LogEvent;
    use crate::readings::Reading::Value;
    use crate::readings::gpu::Millijoules;
    use crate::testing::{Node, expected_gpus, h100, xid};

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
        node.expected_gpus = expected_gpus("", "Name=gpu File=/dev/nvidia[0-2]");
        node.log([xid(3, 48)]);
        assert_eq!(node.pass(), "xid warn none");
        node.reboot();
        node.lose(3);
        node.log([xid(3, 79)]);
        assert!(
            !node.pass().contains("failed"),
            "it is dead from the start of this boot"
        );
    }

    #[test]
    fn the_log_names_a_gpu_that_was_gone_before_the_first_probe() {
        let mut node = Node::new();
        let gone = node.gpus.remove(3).id;
        node.log([
            LogEvent::Named {
                pci: gone.pci,
                uuid: gone.uuid,
            },
            xid(3, 79),
            LogEvent::OffBus {
                pci: Some(gone.pci),
            },
        ]);
        assert_eq!(node.pass(), "xid failed reboot, gpu_count failed reboot");
        assert_eq!(
            node.reason(),
            "gpuvet: GPU Xid 79 fell off the bus; next: reboot [GPU-b850f463 0000:4e:00]"
        );
    }

    #[test]
    fn the_health_survives_being_stored() {
        let mut node = Node::new();
        node.log([
            xid(0, 48),
            LogEvent::Named {
                pci: h100(9).id.pci,
                uuid: h100(9).id.uuid,
            },
        ]);
        node.pass();
        assert_eq!(
            serde_json::from_str::<NodeHealth>(&serde_json::to_string(&node.health).unwrap())
                .unwrap(),
            node.health
        );
    }
}
