//! Reads the node, and has the model judge that.

use std::borrow::Cow;
use std::path::Path;
use std::time::{Duration, Instant};

use gpuvet_model::checks::Check;
use gpuvet_model::checks::kernel_log::{Batch, Cursor};
use gpuvet_model::config::Paths;
use gpuvet_model::health::node_health::{NodeHealth, Observation};
use gpuvet_model::install;
use gpuvet_model::readings::expected_gpus::ExpectedGpus;
use gpuvet_model::readings::gpu::{Driver, Probe};
use gpuvet_model::readings::host::Host;
use gpuvet_model::readings::job::{EndStage, Job};
use gpuvet_model::types::id::JobId;
use gpuvet_node::gpu::{Depth, ProbeRequest};
use gpuvet_node::host::sysfs;
use gpuvet_scheduler::{Freshness, NodeConfig};

use super::log_reading::LogReading;
use super::{Scope, host_readings};
use crate::Context;

/// Whoever is no hook can wait for another's probe, for its own, and for one more.
const PROBES_TO_WAIT_FOR: u32 = 3;

/// All that one pass has read so far.
#[derive(Default)]
pub struct Readings {
    pub node_config: NodeConfig,
    /// Those of `node_config`, as far as they are gpuvet's to check.
    pub expected_gpus: Option<ExpectedGpus>,
    /// This process runs in a job's cgroup, and sees only that job's GPUs.
    pub confined: bool,
    pub a_job_waits: bool,
    /// Where the reading of the log is likely to begin, if it is to begin while the probe runs.
    pub likely_cursor: Option<Cursor>,
    pub probe: Option<Probe>,
    pub host: Host,
    /// The first batch of the log.
    log: Option<Batch>,
    log_reading: Option<LogReading>,
    /// The log's events may all have been answered, so only its end counts.
    skips_log: bool,
    /// The sources that could not be read, and why.
    unreadable: Vec<(Check, String)>,
}

impl Readings {
    /// Begins with what the scheduler expects of the node.
    pub fn new(context: &Context, freshness: Freshness) -> Self {
        let mut readings = Self {
            node_config: context.node_config(freshness),
            ..Self::default()
        };
        match readings.node_config.expected_gpus.clone() {
            Ok(expected) => readings.expected_gpus = expected,
            Err(why) => readings.set_unreadable(Check::SlurmConfig, Some(why)),
        }

        let paths = &context.config.paths;
        if let Some(expected) = &mut readings.expected_gpus {
            if expected.any_vendor && !has_kernel_module(paths) && gpus_on_bus(paths) == 0 {
                // They are another vendor's.
                *expected = ExpectedGpus::default();
            }
            readings.confined = gpus_are_hidden(expected);
        }
        readings
    }

    /// Asks all sources at once, each through a child that is abandoned after `patience`.
    pub fn gather(&mut self, context: &Context, runtime: &Path, scope: Scope, patience: Duration) {
        let depth = match scope {
            Scope::Gpus | Scope::Job => Depth::Judged,
            Scope::Node | Scope::Tools => Depth::Readings,
            Scope::Sensors => Depth::Nameplates,
            Scope::Everything => Depth::Inforom,
        };
        let is_hook = patience <= context.hook_patience();
        let probes = if is_hook { 1 } else { PROBES_TO_WAIT_FOR };
        let request = ProbeRequest {
            depth,
            patience,
            deadline: Instant::now() + patience * probes,
            runtime,
        };
        let (host, mut probe) = host_readings::beside(context, runtime, scope, || {
            context.gpu_driver().probe(&request, &mut || {
                if self.a_job_waits {
                    // Opening the store takes a while, and the pass will need it.
                    let _ = context.store(|store| store.jobs());
                } else if let Some(from) = self.likely_cursor {
                    let deadline = Instant::now() + context.hook_patience() / 4;
                    self.log_reading = LogReading::ahead(context, from, deadline);
                }
            })
        });

        // Where the kernel's half of the driver is loaded, a library that the config names and
        // that is not there is a typo, and no fault of the node.
        let paths = &context.config.paths;
        if let Driver::NoLibrary(why) = &probe.driver
            && paths.nvml != Paths::default().nvml
            && has_kernel_module(paths)
        {
            probe.driver = Driver::OutOfReach(format!("paths.nvml is wrong: {why}"));
        }
        if let Some(learnt) = &mut self.node_config.learnt_gpus {
            learnt.passed_through = sysfs::passed_through(&paths.sysfs);
        }
        self.host = host;
        self.probe = Some(probe);
    }

    /// Whether the driver was asked, and has not answered yet.
    pub fn driver_is_silent(&self) -> bool {
        let probe = self.probe.as_ref();
        probe.is_some_and(|probe| matches!(probe.driver, Driver::Silent(_)))
    }

    /// Reads the log's first batch. [`Self::judge`] reads any others, by the same deadline.
    pub fn read_log(&mut self, context: &Context, cursor: Cursor, deadline: Instant) {
        self.skips_log = false;
        let opened = LogReading::open(context, cursor, self.log_reading.take(), deadline);
        match opened.and_then(|mut reading| Ok((reading.read(context)?, reading))) {
            Ok((batch, reading)) => {
                self.log = Some(batch);
                self.log_reading = Some(reading);
                self.set_unreadable(Check::KernelLog, None);
            }
            Err(error) => {
                // A state that is new must still learn where to go on from.
                self.log = Some(Batch::at(cursor));
                let path = context.config.paths.kernel_log.display();
                let why = format!("cannot read {path}: {error}");
                self.set_unreadable(Check::KernelLog, Some(why));
            }
        }
    }

    /// Keeps only the place up to which the log has been read.
    pub fn forget_log_events(&mut self) {
        self.skips_log = true;
    }

    /// Makes a batch ready to be judged.
    fn complete(&mut self, context: &Context, batch: &mut Batch, health: &NodeHealth) {
        match &self.log_reading {
            _ if self.skips_log => batch.forget_events(),
            Some(reading) => reading.recover(context, batch, health),
            None => batch.add_earlier_gaps(health.log_gaps(&context.boot)),
        }
        if batch.has_pcie_errors() {
            self.host.endpoints = sysfs::endpoints(&context.config.paths.sysfs);
        }
    }

    /// The batch after `last`, if the log has one and there is time. An error is left for the next
    /// pass to meet.
    fn next_batch(&mut self, context: &Context, last: &Batch) -> Option<Batch> {
        let reading = self.log_reading.as_mut()?;
        if !reading.goes_on_after(last) {
            return None;
        }
        reading.read(context).ok()
    }

    /// Says why a source cannot be read, or with `None` that it can.
    pub fn set_unreadable(&mut self, check: Check, why: Option<String>) {
        self.unreadable.retain(|(source, _)| *source != check);
        self.unreadable.extend(why.map(|why| (check, why)));
    }

    /// Enters the readings in `health`. `jobs` is `None` if the store cannot tell.
    pub fn judge(&mut self, context: &Context, jobs: Option<&[Job]>, health: &mut NodeHealth) {
        let missing = install::missing_site_checks(&context.config, &self.node_config.site_checks);
        health.note_stopped_site_checks(&missing);
        let config_file = context.installation.config_file();
        health.note_config_mistake(config_file, context.config_mistake.as_ref());

        let holders = jobs.map(|jobs| possible_holders(context, jobs));
        let jobs = holders.as_deref();
        self.enter_late_answer(context, jobs, health);
        let mut log = self.log.take();
        if let Some(batch) = &mut log {
            self.complete(context, batch, health);
        }
        self.observe(context, jobs, log.as_ref(), &self.host, health);

        while let Some(mut batch) = log.and_then(|last| self.next_batch(context, &last)) {
            self.complete(context, &mut batch, health);
            // The host's readings must count only once. A probe that has been judged is ignored.
            let bus = Host {
                endpoints: self.host.endpoints.clone(),
                ..Host::default()
            };
            self.observe(context, jobs, Some(&batch), &bus, health);
            log = Some(batch);
        }
        self.log_reading = None;
    }

    /// Enters an answer that came after whoever asked had given up, unless this pass has a newer
    /// one. The log's events come after it, and are left for the next step.
    fn enter_late_answer(
        &mut self,
        context: &Context,
        jobs: Option<&[Job]>,
        health: &mut NodeHealth,
    ) {
        let lacks_answer = match &self.probe {
            Some(_) => self.driver_is_silent(),
            None => health.awaits_answer(),
        };
        if !lacks_answer || self.confined {
            return;
        }
        // Any other answer may have to be corrected as `gather` does, and comes again at once.
        let answer = context.gpu_driver().last_answer();
        let Some(answer) = answer.filter(|answer| matches!(answer.driver, Driver::Ready(_))) else {
            return;
        };
        if health.has_outdated(&answer, &context.now()) {
            return;
        }
        let own = self.probe.replace(answer);
        self.observe(context, jobs, None, &Host::default(), health);
        self.probe = own;
    }

    fn observe(
        &self,
        context: &Context,
        jobs: Option<&[Job]>,
        log: Option<&Batch>,
        host: &Host,
        health: &mut NodeHealth,
    ) {
        let driver_is_absent = self
            .probe
            .as_ref()
            .is_some_and(|probe| !matches!(probe.driver, Driver::Ready(_)));
        let only_the_bus_can_tell = driver_is_absent && self.expected_gpus.is_none();
        let learnt_gpus = self.node_config.learnt_gpus.as_ref();
        let passed_through = learnt_gpus.map_or(0, |it| it.passed_through.len());
        let observation = Observation {
            node: context.node(),
            host,
            jobs,
            now: &context.now(),
            cold: context.just_booted(),
            probe: self.probe.as_ref(),
            log,
            expected_gpus: self.expected_gpus.as_ref(),
            learnt_gpus,
            gpus_on_bus: only_the_bus_can_tell
                && gpus_on_bus(&context.config.paths) > passed_through,
            unreadable: &self.unreadable,
        };
        health.observe(&observation, &context.config);
    }
}

/// The jobs by which whatever is on a GPU is judged.
fn possible_holders<'a>(context: &Context, jobs: &'a [Job]) -> Cow<'a, [Job]> {
    let mut holders = Cow::Borrowed(jobs);
    if !context.jobs_leave_processes() {
        // What is on a GPU after such a job is not that job's, so no rule hears of its end.
        holders.to_mut().retain_mut(|job| {
            let end = job.end.take();
            end.is_none_or(|end| end.stage == EndStage::Checking)
        });
    }
    if context.has_unknown_jobs() {
        let on_any_gpu = Job::new(JobId::default(), vec![None], context.now());
        holders.to_mut().push(on_any_gpu);
    }
    holders
}

fn has_kernel_module(paths: &Paths) -> bool {
    paths.procfs.join("driver/nvidia/version").exists()
}

fn gpus_on_bus(paths: &Paths) -> usize {
    let endpoints = sysfs::endpoints(&paths.sysfs);
    endpoints.iter().filter(|device| device.is_gpu).count()
}

/// Whether this process is in a job's device cgroup, where NVML shows only that job's GPUs.
fn gpus_are_hidden(expected: &ExpectedGpus) -> bool {
    let named = expected.files.iter().map(|file| file.path.clone());
    let detected = (0..expected.detected).map(|minor| format!("/dev/nvidia{minor}"));
    // Unlike open(), this does not wake the driver.
    named.chain(detected).any(|path| {
        rustix::fs::access(path, rustix::fs::Access::READ_OK) == Err(rustix::io::Errno::PERM)
    })
}
