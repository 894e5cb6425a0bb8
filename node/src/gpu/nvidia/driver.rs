//! [`GpuDriver`] for NVIDIA's GPUs, through the helpers and `nvidia-smi`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use gpuvet_model::config::Config;
use gpuvet_model::readings::Reading;
use gpuvet_model::readings::gpu::{Driver, Milliwatts, Probe};
use gpuvet_model::types::id::{BootId, GpuUuid};
use gpuvet_model::types::text::one_line;
use gpuvet_os::child;

use super::load::load_command;
use super::module::KernelModule;
use super::monitor::MonitorProcess;
use super::numa;
use super::prober::{self, Prober};
use super::protocol::{self, LimitAnswer, LimitRequest};
use super::sampler::SamplerProcess;
use crate::gpu::detach::Detachments;
use crate::gpu::driver::{
    GpuDriver, Monitor, OnSample, PowerLimit, ProbeRequest, Reservation, SampledGpus, Sampler,
};
use crate::gpu::locks;
use crate::job_tasks::ProcessTree;
use crate::process;

/// The status with which `gpuvet-load --start-only` says that CUDA does not start.
const CUDA_FAILED: i32 = 1;

/// NVIDIA's driver on this node.
#[derive(Debug)]
pub struct Nvidia {
    /// The path of `gpuvet-nvml`.
    helper: PathBuf,
    /// The path of `gpuvet-sampler`.
    sampler: PathBuf,
    /// The path of `gpuvet-load`.
    load: PathBuf,
    /// The path of NVML.
    library: PathBuf,
    nvidia_smi: PathBuf,
    runtime: PathBuf,
    procfs: PathBuf,
    sysfs: PathBuf,
    module: KernelModule,
    boot: BootId,
    use_gpm: bool,
    /// How long the helper may take over one question.
    helper_timeout: Duration,
    /// How long a reset waits for the helpers that are running.
    wait_before_reset: Duration,
    reset_timeout: Duration,
}

impl Nvidia {
    /// The driver as `config` describes it, with the helpers in `libexec`. It starts nothing.
    pub fn new(libexec: &Path, config: &Config, boot: BootId) -> Self {
        Self {
            helper: libexec.join("gpuvet-nvml"),
            sampler: libexec.join("gpuvet-sampler"),
            load: libexec.join("gpuvet-load"),
            library: config.paths.nvml.clone(),
            nvidia_smi: config.tools.nvidia_smi.clone(),
            runtime: config.paths.runtime.clone(),
            procfs: config.paths.procfs.clone(),
            sysfs: config.paths.sysfs.clone(),
            module: KernelModule::new(&config.paths.procfs, &config.paths.runtime, &boot),
            boot,
            use_gpm: config.goodput.gpm,
            helper_timeout: config.probe.longest_wait(),
            wait_before_reset: config.probe.timeout * 3,
            reset_timeout: config.repair.reset_timeout,
        }
    }

    fn detachments(&self) -> Detachments<'_> {
        Detachments {
            runtime: &self.runtime,
            boot: &self.boot,
        }
    }

    /// What stands in for the driver's answer, if an admin's work forbids asking it.
    fn reason_to_keep_off(&self) -> Option<Driver> {
        let is_loaded = self.module.note_if_loaded();
        if let Err(why) = self.detachments().ensure_none() {
            return Some(Driver::OutOfReach(why.to_string()));
        }
        (!is_loaded && self.module.was_seen()).then_some(Driver::NotLoaded)
    }

    pub(super) fn runtime(&self) -> &Path {
        &self.runtime
    }

    pub(super) fn ensure_it_may_be_opened(&self) -> io::Result<()> {
        match self.reason_to_keep_off() {
            None => Ok(()),
            Some(Driver::OutOfReach(why)) => Err(io::Error::other(format!("the driver: {why}"))),
            Some(_) => Err(io::Error::other("the driver's module has been removed")),
        }
    }

    /// Gives a helper what it needs to open the driver and to keep it open.
    fn for_staying_open(&self, command: &mut Command, runtime: &Path) {
        command.args([&self.library, runtime]);
        command.env(protocol::BOOT, &self.boot.0);
    }

    /// The check comes after the lock, so that an admin who detaches sees the one or the other.
    fn reserve(&self, runtime: &Path, deadline: Instant) -> io::Result<Option<Reservation>> {
        let reservation = locks::reserve(runtime, deadline)?;
        Ok(reservation.filter(|_| !self.is_detached()))
    }

    fn add_from_procfs(&self, mut probe: Probe) -> Probe {
        if let Driver::Ready(devices) = &mut probe.driver {
            for gpu in &mut devices.gpus {
                if let Reading::Value(pids) = &gpu.processes {
                    gpu.process_details = process::describe_all(&self.procfs, pids);
                }
                numa::discount_kernel_pages(gpu, &self.procfs);
            }
        }
        probe
    }

    fn ask_for_limit(&self, request: &LimitRequest) -> io::Result<Option<PowerLimit>> {
        self.ensure_it_may_be_opened()?;
        let request = serde_json::to_string(request)?;
        let arguments = [
            protocol::LIMIT.as_ref(),
            self.library.as_os_str(),
            request.as_ref(),
        ];
        let lock = self.runtime.join(locks::POWER_LIMIT);

        let finished = child::run(&self.helper, &arguments, &lock, self.helper_timeout);
        let output = child::succeeded(finished).map_err(io::Error::other)?;
        let answer: LimitAnswer = serde_json::from_str(&output)?;
        answer.map_err(io::Error::other)
    }
}

impl GpuDriver for Nvidia {
    fn probe(&self, request: &ProbeRequest, meanwhile: &mut dyn FnMut()) -> Probe {
        let prober = Prober {
            helper: &self.helper,
            library: &self.library,
            boot: &self.boot,
            stop_after: self.helper_timeout,
            reset_timeout: self.reset_timeout,
            reason_to_keep_off: &|| self.reason_to_keep_off(),
            request: *request,
        };
        self.add_from_procfs(prober.probe(meanwhile))
    }

    fn last_answer(&self) -> Option<Probe> {
        let answer = prober::stored_answer(&self.runtime)?;
        let is_ours = answer.boot == self.boot && answer.library == self.library;
        is_ours.then(|| self.add_from_procfs(answer.probe))
    }

    fn is_detached(&self) -> bool {
        self.detachments().time_left().is_some()
    }

    fn note_detachment(&self) {
        self.module.note_if_loaded();
        // The admin may be about to mend what that shows. Most often it is judged already.
        let _ = fs::remove_file(self.runtime.join(protocol::PROBE_ANSWER_FILE));
    }

    fn monitor(&self, runtime: &Path) -> io::Result<Box<dyn Monitor>> {
        self.ensure_it_may_be_opened()?;
        let mut command = Command::new(&self.helper);
        self.for_staying_open(command.arg(protocol::MONITOR), runtime);
        Ok(Box::new(MonitorProcess::start(command)?))
    }

    fn why_cuda_does_not_start(&self) -> io::Result<Option<String>> {
        self.ensure_it_may_be_opened()?;
        let lock = self.runtime.join(locks::CUDA_START);
        let run = child::Run::new(self.helper_timeout / 2).with_lock(&lock);
        match run.run(load_command(&self.load, &self.library).arg("--start-only")) {
            Ok(finished) if finished.status == CUDA_FAILED => Ok(Some(one_line(&finished.output))),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(Some(error.to_string())),
            other => child::succeeded(other)
                .map(|_| None)
                .map_err(io::Error::other),
        }
    }

    fn sample(&self, gpus: &SampledGpus, mut on_sample: OnSample) -> io::Result<Box<dyn Sampler>> {
        self.ensure_it_may_be_opened()?;
        let mut command = Command::new(&self.sampler);
        self.for_staying_open(&mut command, &self.runtime);
        if !self.use_gpm {
            command.env(protocol::NO_GPM, "1");
        }
        command.env(protocol::SAMPLED_GPUS, serde_json::to_string(gpus)?);
        let mut tree = ProcessTree::new(&self.procfs, &self.sysfs);
        let with_jobs = Box::new(move |mut sample| {
            tree.annotate(&mut sample);
            on_sample(sample);
        });
        let sampler = SamplerProcess::start(command, with_jobs)?;
        Ok(Box::new(sampler))
    }

    fn power_limit(&self, gpu: &GpuUuid) -> io::Result<Option<PowerLimit>> {
        self.ask_for_limit(&LimitRequest {
            gpu: gpu.clone(),
            change: None,
        })
    }

    fn set_power_limit(
        &self,
        gpu: &GpuUuid,
        from: Milliwatts,
        to: Milliwatts,
    ) -> io::Result<Option<PowerLimit>> {
        self.ask_for_limit(&LimitRequest {
            gpu: gpu.clone(),
            change: Some((from, to)),
        })
    }

    fn reserve_for_test(
        &self,
        runtime: &Path,
        deadline: Instant,
    ) -> io::Result<Option<Reservation>> {
        self.reserve(runtime, deadline)
    }

    fn wait_until_free(&self, deadline: Instant) -> io::Result<()> {
        locks::reserve(&self.runtime, deadline).map(drop)
    }

    fn reserve_for_repair(&self, deadline: Instant) -> io::Result<Option<Reservation>> {
        self.reserve(&self.runtime, deadline)
    }

    fn reset(&self, gpu: &GpuUuid, reservation: &mut Reservation) -> io::Result<()> {
        let deadline = Instant::now() + self.wait_before_reset;
        locks::begin_reset(&self.runtime, reservation, deadline)?;

        let arguments = ["--gpu-reset", "-i", &gpu.0];
        let lock = self.runtime.join(locks::RESET);
        let finished = child::run(&self.nvidia_smi, &arguments, &lock, self.reset_timeout);
        child::succeeded(finished)
            .map_err(|why| io::Error::other(format!("{}: {why}", self.nvidia_smi.display())))?;
        Ok(())
    }

    fn is_resetting(&self) -> io::Result<bool> {
        locks::is_resetting(&self.runtime)
    }
}
