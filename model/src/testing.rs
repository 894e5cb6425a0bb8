//! Fixtures for this crate's tests.

use std::time::Duration;

use crate::checks::kernel_log::{Batch, LogClock, LogEvent, Parser};
use crate::checks::xid::XidDetail;
use crate::checks::{Check, Finding, catalog};
use crate::config::job_options::JobOptions;
use crate::config::{Config, Permit};
use crate::goodput::{
    Attempt, Checkpoint, Ending, GpuSample, GpuUse, Interval, Meter, Record, Sample, Source,
    UnusedGpu,
};
use crate::health::budget::Peer;
use crate::health::explain::explain;
use crate::health::node_health::{NodeHealth, Observation};
use crate::health::reason;
use crate::install::gres;
use crate::install::slurm_conf::{Conf, File, Mistake, logical_lines};
use crate::jobs::{Inputs, JobImpact, RestartCapacity, RunningJob};
use crate::messages::admin::NodeEvidence;
use crate::messages::report::{NodeReport, ReportedNode};
use crate::readings::Reading::Value;
use crate::readings::expected_gpus::{DeviceFile, ExpectedGpus, LearntGpus};
use crate::readings::gpu::*;
use crate::readings::host::{Host, Sysfs};
use crate::readings::job::{End, EndStage, Harm, Job, Unused};
use crate::types::id::{BootId, GpuRef, JobId};
use crate::types::pause::Pause;
use crate::types::severity::{Remedy, Severity};
use crate::types::time::{Moment, Monotonic, UnixTime};

pub use crate::readings::example::h100;

/// An Xid on the GPU that [`h100`] gives this index.
pub fn xid(index: u32, code: u32) -> LogEvent {
    LogEvent::Xid {
        code,
        pci: Some(h100(index).id.pci),
        detail: XidDetail::Plain,
    }
}

/// Xid 154, with the driver's new advice for that GPU.
pub fn recovery_action(index: u32, action: u32) -> LogEvent {
    LogEvent::Xid {
        code: 154,
        pci: Some(h100(index).id.pci),
        detail: XidDetail::RecoveryAction(action),
    }
}

/// The finding for Xid 79 on that GPU.
pub fn off_the_bus(index: u32) -> Finding {
    Finding {
        check: Check::Xid,
        gpu: Some(GpuRef::from(&h100(index).id)),
        part: None,
        severity: Severity::Failed,
        remedy: Remedy::Reboot,
        raised_from: None,
        proved_by: None,
        overridden: None,
        cause: "Xid 79".into(),
        detail: "fell off the bus".into(),
    }
}

/// A pause with no end.
pub fn pause() -> Pause {
    Pause {
        note: "driver upgrade".into(),
        author: "ana".into(),
        since: UnixTime(0),
        until: None,
    }
}

/// What these two files give node `n1`.
pub fn expected_gpus(slurm_conf: &str, gres_conf: &str) -> Option<ExpectedGpus> {
    gres::expected_gpus(
        "n1",
        None,
        &logical_lines(slurm_conf),
        &logical_lines(gres_conf),
        DeviceFile::named,
    )
    .unwrap()
}

fn moment(seconds: f64) -> Moment {
    Moment {
        boot: BootId("first".into()),
        monotonic: Monotonic((seconds * 1e6) as u64),
        wall: UnixTime((seconds * 1e3) as u64),
    }
}

/// Four healthy H100s, to be broken by a test.
pub struct Node {
    pub gpus: Vec<Gpu>,
    /// Stands in for the answer that `gpus` would give.
    pub driver: Option<Driver>,
    pub expected_gpus: Option<ExpectedGpus>,
    pub learnt_gpus: Option<LearntGpus>,
    pub cold: bool,
    pub config: Config,
    pub now: Moment,
    pub health: NodeHealth,
    pub host: Host,
    pub jobs: Vec<Job>,
    pub store_is_unreadable: bool,
    lost: Vec<Unreadable>,
    log: Batch,
}

impl Node {
    pub fn new() -> Self {
        Self {
            gpus: (0..4).map(h100).collect(),
            driver: None,
            expected_gpus: expected_gpus("", "Name=gpu File=/dev/nvidia[0-3]"),
            learnt_gpus: None,
            cold: false,
            config: Config::default(),
            now: moment(1000.0),
            health: NodeHealth::default(),
            host: Host::default(),
            jobs: Vec::new(),
            store_is_unreadable: false,
            lost: Vec::new(),
            log: Batch::default(),
        }
    }

    /// Logs events for the next pass to read.
    pub fn log(&mut self, events: impl IntoIterator<Item = LogEvent>) {
        for event in events {
            self.log.push(self.log.end.next, event);
            self.log.end.next += 1;
        }
    }

    /// As [`Self::log`], in records that have the present time.
    pub fn log_with_time(&mut self, events: impl IntoIterator<Item = LogEvent>) {
        for event in events {
            let logged = Some(self.now.monotonic);
            self.log.push_logged(self.log.end.next, logged, event);
            self.log.end.next += 1;
        }
    }

    /// What sysfs gives from here on. Until this is called, passes do not read it.
    pub fn sysfs(&mut self) -> &mut Sysfs {
        match self.host.sysfs.get_or_insert(Value(Default::default())) {
            Value(sysfs) => sysfs,
            _ => unreachable!(),
        }
    }

    /// Replaces the config.
    pub fn configure(&mut self, config: &str) {
        self.config = Config::parse(config).unwrap();
        self.config.overrides.set_node("n1");
    }

    /// Logs lines as a saved log would have them.
    pub fn log_lines(&mut self, text: &str) {
        let mut parser = Parser::default();
        self.log(text.lines().filter_map(|line| parser.line(line)));
    }

    /// Puts every GPU under full load.
    pub fn busy(&mut self) -> &mut Self {
        for gpu in &mut self.gpus {
            gpu.busy_percent = Value(100);
            gpu.power = Value(Milliwatts(680_000));
            gpu.sm_clock = Value(Megahertz(1800));
            gpu.thermal.gpu = Value(Celsius(55));
        }
        self
    }

    /// The driver still counts this GPU, but cannot read it.
    pub fn lose(&mut self, index: u32) {
        self.gpus.remove(index as usize);
        self.lost.push(Unreadable {
            gpu: GpuRef {
                index: Some(index),
                ..GpuRef::default()
            },
            trouble: Trouble::Lost,
        });
    }

    pub fn reboot(&mut self) {
        self.now.boot.0.push('+');
        self.log = Batch::default();
    }

    /// Lets time pass.
    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now.monotonic.0 += seconds * 1_000_000;
        self.now.wall = self.now.wall.plus(Duration::from_secs(seconds));
        self
    }

    /// The findings after one more pass, as `check severity remedy`.
    pub fn pass(&mut self) -> String {
        self.now.monotonic.0 += 1;
        let devices = Devices {
            gpus: self.gpus.clone(),
            unreadable: self.lost.clone(),
            ..Devices::default()
        };
        self.observe(Some(&Probe {
            taken: self.now.monotonic,
            driver: self.driver.clone().unwrap_or(Driver::Ready(devices)),
        }));
        let brief = |finding: &Finding| {
            format!("{} {} {}", finding.check, finding.severity, finding.remedy)
        };
        self.health
            .findings()
            .iter()
            .map(brief)
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn pass_without_probe(&mut self) {
        self.observe(None);
    }

    fn observe(&mut self, probe: Option<&Probe>) {
        let mut batch = self.log.clone();
        batch.clock = Some(LogClock {
            uptime: self.now.monotonic,
            wall: self.now.wall,
        });
        self.log = Batch::default();
        self.log.end = batch.end;
        let seen = Observation {
            now: &self.now,
            cold: self.cold,
            probe,
            log: Some(&batch),
            expected_gpus: self.expected_gpus.as_ref(),
            learnt_gpus: self.learnt_gpus.as_ref(),
            gpus_on_bus: false,
            node: "n1",
            host: &self.host,
            jobs: (!self.store_is_unreadable).then_some(&self.jobs),
            unreadable: &[],
        };
        self.health.observe(&seen, &self.config);

        for fault in self.health.ledger.faults() {
            let finding = &fault.finding;
            let was_reduced = finding.detail.contains("(Slurm ") || finding.overridden.is_some();
            assert!(
                was_reduced || catalog::signal_of(finding).is_some(),
                "the check's row in checks/table.rs has no signal for {finding:?}"
            );
        }
    }

    /// The drain reason for the worst finding.
    pub fn reason(&self) -> String {
        reason::format(&self.health.findings()[0])
    }

    /// What its agent would publish now.
    pub fn report(&self) -> NodeReport {
        let evidence = NodeEvidence {
            findings: explain(&self.health, &self.config),
            ..NodeEvidence::default()
        };
        NodeReport::new(&self.health, evidence, &self.config, &self.now)
    }

    /// The node as a command would find it under this name, in service and with that report.
    pub fn reported(&self, name: &str) -> ReportedNode {
        ReportedNode {
            peer: Peer {
                name: name.into(),
                has_gpus: true,
                state: Default::default(),
            },
            revision: String::new(),
            gpus: self.gpus.len() as u32,
            heartbeat: Some(self.now.wall),
            report: Ok(self.report()),
        }
    }
}

type Change = fn(&mut Gpu);

/// Each case changes one GPU of a healthy node, and names the findings of the first pass.
pub fn assert_cases(cases: &[(Change, &str)]) {
    for (number, (change, expected)) in cases.iter().enumerate() {
        let mut node = Node::new();
        change(&mut node.gpus[0]);
        assert_eq!(node.pass(), *expected, "case {number}");
        for finding in node
            .health
            .findings()
            .iter()
            .filter(|finding| finding.severity.drains())
        {
            assert!(
                reason::format(finding)[..20].contains(&finding.headline()),
                "sinfo -R cuts {finding}"
            );
        }
    }
}

/// GPU 0, drawing 360 W.
pub fn sample(second: u64, busy_percent: u32) -> Sample {
    let gpu = GpuSample {
        uuid: h100(0).id.uuid,
        busy_percent: Some(busy_percent),
        sm_clock: Some(Megahertz(1980)),
        max_sm_clock: Some(Megahertz(1980)),
        clock_reasons: Some(ClockReasons(0)),
        power: Some(Milliwatts(360_000)),
        power_limit: Some(Milliwatts(700_000)),
        default_power_limit: Some(Milliwatts(700_000)),
        pci_device_id: 0x2330,
        memory_percent: Some(busy_percent / 2),
        ..GpuSample::default()
    };
    Sample {
        taken: Monotonic(second * 1_000_000),
        gpus: vec![gpu],
        stopped_jobs: Vec::new(),
    }
}

/// A finished job on GPU 0.
pub fn job(from: f64, to: f64) -> Job {
    let end = Some(End {
        at: moment(to),
        stage: EndStage::Checked,
        awaits_driver: false,
    });
    Job {
        id: JobId(7),
        user: Some(1000),
        group: Some(1000),
        restarts: Some(0),
        options: JobOptions::default(),
        portions: Vec::new(),
        nodes: "n[1-2]".into(),
        gpus: vec![Some(h100(0).id.uuid)],
        started: moment(from),
        end,
        fault: None,
        hung_rank: None,
        late_rank: None,
        unidentified: None,
        given_back: None,
        preflight: None,
        had_no_prolog: false,
    }
}

pub fn metered(node: &str, job: &Job, busy_percent: fn(u64) -> u32) -> Record {
    let mut meter = Meter::default();
    let mut second = job.started.wall.as_secs();
    while !meter.is_complete(job) {
        second += 1;
        meter.count(
            job,
            &Interval::ending_with(&sample(second, busy_percent(second)), None, None),
            Duration::MAX,
            &[],
        );
    }
    meter.record(job, node)
}

/// A node with this many of a job's GPUs, of which these have been unused for so many seconds.
pub fn gpu_use(gpus: u32, unused: &[(Unused, u32)]) -> GpuUse {
    let whole_gpu = |&(state, seconds): &(Unused, u32)| UnusedGpu {
        state,
        seconds: seconds.into(),
        share: 1.0,
    };
    GpuUse {
        gpus,
        unused: unused.iter().map(whole_gpu).collect(),
        since_progress_s: None,
    }
}

/// The same GPU in a collective that never ends.
pub fn hung(gpu: GpuSample) -> GpuSample {
    GpuSample {
        busy_percent: Some(100),
        memory_percent: Some(0),
        power: Some(Milliwatts(104_000)),
        ..gpu
    }
}

/// The same GPU, too hot for more than half of its clock.
pub fn throttled(gpu: GpuSample) -> GpuSample {
    GpuSample {
        clock_reasons: Some(ClockReasons(ClockReasons::SOFTWARE_THERMAL)),
        sm_clock: Some(Megahertz(990)),
        ..gpu
    }
}

/// A completed attempt.
pub fn attempt(start: u64, end: u64, node_count: u32) -> Attempt {
    let start = UnixTime::from_secs(start);
    let end = Some(UnixTime::from_secs(end));
    let ending = Some(Ending::Completed);
    Attempt {
        eligible: start,
        start,
        end,
        ending,
        nodes: "n[1-2]".into(),
        node_count,
        ..Attempt::default()
    }
}

pub fn mark_at(at: UnixTime) -> Option<Checkpoint> {
    Some(Checkpoint {
        at,
        source: Source::Mark,
    })
}

pub fn slow_impact(speed_percent: u32) -> JobImpact {
    let node = "n1".into();
    let what = "GPU0 power".into();
    let since = UnixTime(0);
    JobImpact {
        node,
        what,
        cause: "power".into(),
        harm: Harm::Slow,
        since,
        drains: true,
        speed_percent,
        alive: true,
        hot: Vec::new(),
        gpus: 8,
        drill: false,
        own_gpu_has_failed: false,
    }
}

/// A job on 16 GPUs that has run for 100 h and has a spare node, at a site that permits all.
pub fn inputs(unsaved_minutes: u64, minutes_left: u64, speed_percent: u32) -> Inputs {
    let config = Config::default();
    let minute = |minutes: u64| UnixTime::from_secs(minutes * 60);
    let now = minute(6000);
    let checkpoint = mark_at(minute(6000 - unsaved_minutes));
    let end = Some(minute(6000 + minutes_left));
    Inputs {
        now,
        impact: JobImpact {
            since: now,
            ..slow_impact(speed_percent)
        },
        job: RunningJob {
            id: JobId(7),
            end,
            running: true,
            requeueable: true,
            node_count: 2,
            ..RunningJob::default()
        },
        capacity: RestartCapacity {
            drained: true,
            nodes_out: 1,
            spare_nodes: 1,
            pinned: false,
        },
        policy: config.job_policy(&Default::default(), &JobOptions::default()),
        checkpoint,
        checkpoint_before: checkpoint,
        writing: false,
        progress: None,
        asked: None,
        checkpoint_takes: config.policy.checkpoint_takes,
        least_gain: config.policy.least_gain,
        permits: Permit::ALL.into(),
    }
}

/// The first of these files under `/etc/slurm`, which may include the others.
pub fn try_conf(files: &[(&str, &str)]) -> Result<Conf, Mistake> {
    let file = |(name, text): &(&str, &str)| File {
        path: format!("/etc/slurm/{name}").into(),
        bytes: text.as_bytes().into(),
    };
    Conf::read(file(&files[0]), "", &|path| {
        let found = files.iter().map(file).find(|file| file.path == path);
        Ok(vec![
            found.ok_or(format!("cannot read {}", path.display()))?,
        ])
    })
}

pub fn conf(files: &[(&str, &str)]) -> Conf {
    try_conf(files).unwrap()
}
