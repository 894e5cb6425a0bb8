//! What a node that is out of service, or should be, waits for, and what an admin can do about it.

use std::time::Duration;

use gpuvet_model::checks::Finding;
use gpuvet_model::health::pause::Pause;
use gpuvet_model::health::reason::ParsedReason;
use gpuvet_model::health::repair::{BetterTime, RepairPolicy, RepairStatus};
use gpuvet_model::readings::scheduler::{Power, SchedulerNode};
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::severity::{Remedy, Severity};
use gpuvet_model::types::time::UnixTime;
use jiff::civil::DateTime;

use super::command::Command;
use super::node_concerns::KeptBy;
use super::wait::{Wait, WaitKind};
use crate::history::NodeRecord;

/// A node that a reboot has mended is checked, tested and back within this time.
const RETURNS_WITHIN: Duration = Duration::from_mins(15);
/// A node keeps its log and its readings within this time, besides what the script takes.
const KEEPS_READINGS_WITHIN: Duration = Duration::from_mins(1);

/// What a node waits for, in order, and the command to type now.
pub(super) struct NextStep {
    pub waits: Vec<Wait>,
    pub command: Command,
}

/// All that is known of one node.
pub(super) struct Case<'a> {
    pub state: &'a SchedulerNode,
    /// It has no status if there is no hub, or the node has never reported.
    pub record: &'a NodeRecord,
    pub pause: Option<&'a Pause>,
    /// Its config has it in observe mode.
    pub observes: bool,
    /// That of this host's config, for a node that has not told its own.
    pub usual_policy: &'a RepairPolicy,
    /// The jobs that it still has.
    pub jobs: Vec<Wait>,
    pub maintenance: Vec<(UnixTime, UnixTime)>,
    /// The GPU of its fault is known as bad, with an open case and no return on record.
    pub gpu_is_to_go_back: bool,
    /// The command that gets its evidence from this host.
    pub why: Command,
    pub scheduler: SchedulerKind,
    pub now: UnixTime,
    pub local_time: DateTime,
}

impl Case<'_> {
    /// For a node that takes jobs in spite of a fault.
    pub fn in_service(&self, kept_by: KeptBy) -> NextStep {
        self.only(match (self.pause, kept_by) {
            (Some(pause), _) => end_of(pause),
            (_, KeptBy::ObserveMode) => person("to judge the fault, since gpuvet only observes"),
            (_, KeptBy::Budget) => Wait::new(WaitKind::Budget, "room in the budget, or proof"),
            _ => Wait::new(WaitKind::Check, "its next check, which drains it"),
        })
    }

    /// For a node that is out under a reason that is not gpuvet's.
    pub fn out(&self) -> NextStep {
        let command = match self.record.fault() {
            Some(_) => self.why.clone(),
            None => Command::Reasons,
        };
        let step = self.reboot_under_way().unwrap_or_else(|| {
            let is_only_unready =
                self.scheduler == SchedulerKind::Kubernetes && !self.state.drained;
            if is_only_unready {
                return self.only(person("to find out why it is not ready"));
            }
            self.once_empty([self.resume("to", "since the reason is not gpuvet's")])
        });
        NextStep { command, ..step }
    }

    /// For a node that gpuvet has drained.
    pub fn drained(&self) -> NextStep {
        if let Some(step) = self.reboot_under_way().or_else(|| self.unreachable()) {
            return step;
        }
        let Some(reason) = ParsedReason::parse(&self.state.reason) else {
            return self.once_empty([person("since someone has edited the reason")]);
        };
        if reason.is_untested() {
            return self.only(person("to mend what keeps its load test from running"));
        }
        if self.is_mended() {
            return self.mended(&reason);
        }
        if self.repair_status().is_some_and(|it| it.test_is_due) {
            return self.by_gpuvet(vec![load_test()]);
        }

        match reason.remedy {
            Remedy::None => self.only(Wait::new(WaitKind::Check, "the fault to clear")),
            Remedy::Service => self.after_evidence(self.service()),
            Remedy::Reset | Remedy::Reboot => self.after_evidence(self.repair(&reason)),
        }
    }

    /// gpuvet's own repairs wait for the evidence, and a person has to be told to.
    fn after_evidence(&self, mut step: NextStep) -> NextStep {
        let is_for_person = step.waits.iter().any(|it| it.kind == WaitKind::Person);
        if is_for_person && self.may_be_keeping_evidence() {
            let text = "its evidence, if the list of cases has that as `being kept`";
            step.waits.insert(0, Wait::new(WaitKind::Evidence, text));
            step.command = Command::Cases;
        }
        step
    }

    /// Reports are minutes apart, so until one has come the time alone tells.
    fn may_be_keeping_evidence(&self) -> bool {
        let Some(timeout) = self.policy().evidence_timeout.filter(|_| !self.observes) else {
            return false;
        };
        let mut last_sign = self.state.reason_time;
        // Slurm rounds its time down, and a report from that second may be older than the fault.
        let after_drain = last_sign.plus(Duration::from_secs(1));
        if let Some(status) = self.record.status_since(after_drain) {
            if !status
                .repair
                .as_ref()
                .is_some_and(|it| it.is_keeping_evidence)
            {
                return false;
            }
            last_sign = status.at;
        }
        self.now < last_sign.plus(timeout + KEEPS_READINGS_WITHIN)
    }

    fn reboot_under_way(&self) -> Option<NextStep> {
        let reboot = Wait::new(
            WaitKind::Reboot,
            format!("its reboot by {}", self.scheduler.rebooter()),
        );
        self.state.rebooting.then(|| self.once_empty([reboot]))
    }

    fn unreachable(&self) -> Option<NextStep> {
        let task = match self.state.power {
            Power::Off => "to power it up",
            Power::On if !self.state.responding => "to find out why it does not respond",
            Power::On | Power::Starting => return None,
        };
        Some(NextStep {
            waits: vec![person(task)],
            command: Command::ShowNode,
        })
    }

    /// The reason stays as it was until the node returns, so only the node's own word tells.
    fn is_mended(&self) -> bool {
        let left_service = self.record.out_since.unwrap_or(self.state.reason_time);
        // Slurm rounds its time down, and the fault may be told of just after the drain.
        let after_drain = left_service.plus(Duration::from_secs(1));
        self.record.fault().is_none() && self.record.findings_as_of() > Some(after_drain)
    }

    fn mended(&self, reason: &ParsedReason) -> NextStep {
        if self.observes {
            let wait = self.resume("to test and", "since gpuvet only observes");
            return self.by_person(wait, Command::TestAndResume);
        }
        let blocks_return = |finding: &&Finding| {
            finding.severity == Severity::Unknown && !finding.check.spec().source.is_host()
        };
        if let Some(unknown) = self.record.findings().iter().find(blocks_return) {
            let text = format!("a reading of {}, which has failed", unknown.check);
            return self.only(Wait::new(WaitKind::Check, text));
        }

        // A finding that is still there, and no longer drains, has been silenced or overridden.
        let mut findings = self.record.findings().iter();
        let is_waived = findings.any(|finding| reason.names(&finding.headline()));
        if is_waived {
            return self.release();
        }

        // Without a record of the fault, gpuvet cannot tell that the service was done.
        let may_be_lost = reason.remedy == Remedy::Service && self.pause.is_none();
        if may_be_lost && self.repair_status().is_some_and(|it| !it.test_is_due) {
            return self.only(self.resume("to", "unless a test is about to begin"));
        }
        if reason.asks_for_test() && self.policy().has_gate {
            return self.by_gpuvet(vec![load_test()]);
        }
        self.release()
    }

    fn release(&self) -> NextStep {
        let release = Wait::new(WaitKind::Check, "its next check, which returns it");
        let mut step = self.by_gpuvet(vec![release]);
        step.waits.retain(|wait| wait.kind != WaitKind::Job);
        step
    }

    fn service(&self) -> NextStep {
        let gpu = self.record.fault().and_then(Finding::gpu_uuid);
        match gpu.filter(|_| self.gpu_is_to_go_back) {
            Some(gpu) => NextStep {
                command: Command::Rma(gpu.clone()),
                ..self.once_empty([person("to replace the GPU")])
            },
            None => self.once_empty([person("to repair or replace the part")]),
        }
    }

    fn repair(&self, reason: &ParsedReason) -> NextStep {
        if let Some(wait) = self.possible_reboot(reason.remedy) {
            return self.once_empty([wait]);
        }
        if let Some(why) = self.repair_status().and_then(|it| it.objection.as_ref()) {
            return self.once_empty([person(&format!("since {why}"))]);
        }

        let gpu = self.gpu_to_reset(reason);
        let remedy = if gpu.is_some() {
            Remedy::Reset
        } else {
            Remedy::Reboot
        };
        if let Some(repair) = self.policy().repair_for(remedy).filter(|_| !self.observes) {
            let mut waits = Vec::from_iter(self.better_time());
            waits.push(Wait::new(
                WaitKind::Repair,
                format!("its {repair} by gpuvet"),
            ));
            return self.by_gpuvet(waits);
        }
        match gpu {
            Some(gpu) => self.by_person(person("to reset the GPU"), Command::Reset(gpu)),
            None if self.scheduler == SchedulerKind::Kubernetes => {
                self.by_person(person("to reboot it"), Command::Reboot)
            }
            // Slurm itself holds the reboot until the jobs have ended.
            None => NextStep {
                command: Command::Reboot,
                ..self.once_empty([person("to reboot it")])
            },
        }
    }

    /// What it waits for, if slurmd's start may have been a reboot that has mended it.
    fn possible_reboot(&self, remedy: Remedy) -> Option<Wait> {
        let (started, reason_time) = (self.state.slurmd_started, self.state.reason_time);
        if let Some(reported) = self.record.findings_as_of() {
            let text = match self.scheduler {
                SchedulerKind::Slurm => "its first report since slurmd started",
                SchedulerKind::Kubernetes => "its first report since it restarted",
            };
            let wait = Wait::new(WaitKind::Check, text);
            return (started > reported.max(reason_time)).then_some(wait);
        }
        // The reason is written again after a reboot, so its time does not tell which came first.
        let is_near = started.plus(RETURNS_WITHIN) > reason_time;
        let may_be_tested = self.now < started.max(reason_time).plus(RETURNS_WITHIN);
        let text = format!(
            "a {remedy}, or only its load test if it was rebooted for this at {} UTC",
            started.minute()
        );
        (is_near && may_be_tested).then(|| Wait::new(WaitKind::Check, text))
    }

    /// A GPU's number can shift, so it goes by its UUID, or else by its address.
    fn gpu_to_reset(&self, reason: &ParsedReason) -> Option<String> {
        if reason.remedy != Remedy::Reset {
            return None;
        }
        let mut findings = self.record.findings().iter();
        let named = findings.find(|finding| reason.names(&finding.headline()));
        match named.and_then(Finding::gpu_uuid) {
            Some(uuid) => Some(uuid.0.clone()),
            None => reason.pci().map(|address| format!("{address}.0")),
        }
    }

    fn better_time(&self) -> Option<Wait> {
        let policy = self.policy();
        let Some(fault) = self.record.fault() else {
            return self.possible_better_time();
        };
        policy.can_wait(fault.severity).then(|| self.window())?
    }

    /// The reason does not say how bad the fault is.
    fn possible_better_time(&self) -> Option<Wait> {
        let policy = self.policy();
        let mut wait = policy
            .can_wait(Severity::Degraded)
            .then(|| self.window())??;
        if !policy.can_wait(Severity::Failed) {
            wait.text += ", if the node is only degraded";
        }
        Some(wait)
    }

    fn window(&self) -> Option<Wait> {
        let policy = self.policy();
        let wait = match policy.better_time(self.now, self.local_time, &self.maintenance)? {
            BetterTime::Reservation(start) => {
                let text = format!("the maintenance reservation at {} UTC", start.minute());
                Wait {
                    until: Some(start),
                    ..Wait::new(WaitKind::Window, text)
                }
            }
            BetterTime::Window => {
                let windows = policy.windows.iter().cloned().map(String::from);
                let windows = Vec::from_iter(windows).join(" or ");
                Wait::new(WaitKind::Window, format!("a repair window: {windows}"))
            }
        };
        Some(wait)
    }

    fn policy(&self) -> &RepairPolicy {
        let status = self.record.status.as_ref();
        let own = status.and_then(|status| status.repair.as_ref());
        own.map_or(self.usual_policy, |repair| &repair.policy)
    }

    /// What the node has said since it got its present reason.
    fn repair_status(&self) -> Option<&RepairStatus> {
        let status = self.record.status_since(self.state.reason_time)?;
        status.repair.as_ref()
    }

    /// Such as "a person, to resume it, since …".
    fn resume(&self, before: &str, after: &str) -> Wait {
        let resume = self.scheduler.resume_verb();
        person(&format!("{before} {resume} it, {after}"))
    }

    fn only(&self, wait: Wait) -> NextStep {
        NextStep {
            waits: vec![wait],
            command: self.why.clone(),
        }
    }

    fn once_empty(&self, then: impl IntoIterator<Item = Wait>) -> NextStep {
        let mut waits = self.jobs.clone();
        if self.state.busy && waits.is_empty() {
            let text = match self.scheduler {
                SchedulerKind::Slurm => "its jobs to end",
                SchedulerKind::Kubernetes => "its GPU pods to end",
            };
            waits.push(Wait::new(WaitKind::Job, text));
        }
        waits.extend(then);
        NextStep {
            waits,
            command: self.why.clone(),
        }
    }

    /// For a command that must not run beside a job.
    fn by_person(&self, wait: Wait, command: Command) -> NextStep {
        NextStep {
            command: if self.state.busy {
                Command::Jobs
            } else {
                command
            },
            ..self.once_empty([wait])
        }
    }

    /// For what gpuvet does by itself, unless it is paused.
    fn by_gpuvet(&self, work: Vec<Wait>) -> NextStep {
        let Some(pause) = self.pause else {
            return self.once_empty(work);
        };
        NextStep {
            command: Command::Unpause,
            ..self.once_empty([end_of(pause)].into_iter().chain(work))
        }
    }
}

/// `task` reads on from "a person,".
pub(super) fn person(task: &str) -> Wait {
    Wait::new(WaitKind::Person, format!("a person, {task}"))
}

fn load_test() -> Wait {
    Wait::new(WaitKind::Test, "its load test, after which it returns")
}

fn end_of(pause: &Pause) -> Wait {
    let text = match pause.until {
        Some(end) => format!("the end of its pause, at {} UTC", end.minute()),
        None => "the end of its pause, which takes `gpuvet unpause`".into(),
    };
    Wait {
        until: pause.until,
        ..Wait::new(WaitKind::Pause, text)
    }
}
