//! The first step of the flow: read the node.

use std::path::Path;
use std::time::{Duration, Instant};

use gpuvet_model::finding::Check;
use gpuvet_model::gres::Promise;
use gpuvet_model::kernel_log::{Batch, Cursor};
use gpuvet_model::memory::{Memory, Observation};
use gpuvet_model::reading::{Driver, Probe};
use gpuvet_model::rules::COLD_START;
use gpuvet_node::host;
use gpuvet_node::kernel_log::KernelLog;
use gpuvet_node::prober::Prober;
use gpuvet_slurm::conf;

use crate::Context;

#[derive(Default)]
pub struct Readings {
    pub promise: Option<Promise>,
    /// This process runs in a job's cgroup, and sees only that job's GPUs.
    pub confined: bool,
    pub probe: Option<Probe>,
    pub log: Option<Batch>,
    pub unreadable: Vec<(Check, String)>,
}

impl Readings {
    /// Begins with what Slurm expects of the node.
    pub fn new(context: &Context) -> Self {
        let mut readings = Self::default();
        match context.site.slurm_conf.as_deref().map(|path| conf::promise(path, &context.site.node)) {
            Some(Ok(promise)) => readings.promise = promise,
            Some(Err(error)) => readings.unreadable.push((Check::SlurmConfig, error.to_string())),
            None => {}
        }
        readings.confined = readings.promise.as_ref().is_some_and(conf::gpus_are_hidden);
        readings
    }

    pub fn ask_driver(&mut self, context: &Context, runtime: &Path, patience: Duration) {
        let prober = Prober {
            program: &context.site.libexec.join("gpuvet-nvml"),
            library: &context.config.paths.nvml,
            runtime,
            boot: &context.boot,
            stop_after: context.config.probe.silent_after.max(context.config.probe.timeout),
        };
        self.probe = Some(prober.probe(patience));
    }

    pub fn read_log(&mut self, context: &Context, cursor: Cursor, deadline: Instant) {
        let path = &context.config.paths.kernel_log;
        match KernelLog::open(path, cursor).and_then(|mut log| log.read(deadline)) {
            Ok(batch) => self.log = Some(batch),
            Err(error) => self.unreadable.push((Check::KernelLog, format!("cannot read {}: {error}", path.display()))),
        }
    }

    pub fn judge(&self, context: &Context, memory: &mut Memory) {
        let paths = &context.config.paths;
        let driver_is_absent = self.probe.as_ref().is_some_and(|probe| !matches!(probe.driver, Driver::Ready(_)));
        let observation = Observation {
            now: &context.now(),
            cold: host::uptime(&paths.procfs).is_some_and(|uptime| uptime < COLD_START),
            probe: self.probe.as_ref(),
            log: self.log.as_ref(),
            promise: self.promise.as_ref(),
            gpus_on_bus: self.promise.is_none() && driver_is_absent && host::has_nvidia_gpu(&paths.sysfs),
            unreadable: &self.unreadable,
        };
        memory.observe(&observation, &context.config);
    }
}
