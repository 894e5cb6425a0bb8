//! The steps of a load test: choose the GPUs, load them, grade them, and run the site's tools.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, Result, ensure};
use gpuvet_engine::Context;
use gpuvet_engine::pass::Scope;
use gpuvet_engine::pass::{Inspection, inspect};
use gpuvet_model::config::Level;
use gpuvet_model::health::new_xids;
use gpuvet_model::load_test::selection::{self, Obstacle};
use gpuvet_model::load_test::{
    self, Baselines, Evidence, Grade, HeatSample, Measured, Outcome, Test, TestedGpu,
};
use gpuvet_model::readings::gpu::{Devices, Driver, Gpu, Probe};
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::{GpuRef, GpuUuid};
use gpuvet_node::gpu::Monitor;

use super::load::{Loader, Plan};
use super::request::{Purpose, Request};
use super::tools::Tools;
use crate::process;

/// How many times the GPUs' heat is read in a long test, and in a very short one.
const MOST_HEAT_SAMPLES: u32 = 60;
const FEWEST_HEAT_SAMPLES: u32 = 10;
/// How often the stop flag is read while the driver has yet to answer.
const POLL_EVERY: Duration = Duration::from_millis(100);
/// fio reads for a tenth of the test's time, up to this.
const LONGEST_STORAGE_TEST: Duration = Duration::from_mins(1);
/// A preflight leaves out the copies unless it has this much time left for each GPU.
const COPIES_PER_GPU: Duration = Duration::from_secs(1);

/// One reading of a GPU during the load.
struct UnderLoad {
    gpu: GpuUuid,
    heat: Option<HeatSample>,
    processes: usize,
}

/// What a load test has found.
#[derive(Default)]
pub struct Results {
    /// The grade of each test of each GPU, and of the node.
    pub outcomes: Vec<Outcome>,
    /// Each GPU that was loaded, with its readings under load.
    pub heat: Vec<(GpuRef, Vec<HeatSample>)>,
    /// The tests that were left out because their tool is not installed.
    pub not_installed: Vec<Test>,
}

impl Results {
    fn add_untested(&mut self, gpu: &GpuRef, obstacle: Obstacle) {
        let why = obstacle.to_string();
        let outcome = Outcome::new(Test::Memory, Some(gpu), Grade::Unknown, &why);
        self.outcomes.push(outcome);
    }
}

/// Runs the tests of one request, on GPUs that have been reserved for it.
pub(super) struct Tester<'a> {
    pub context: &'a Context,
    pub request: &'a Request<'a>,
    /// Where the probe and the tools take their locks.
    pub lock_directory: &'a Path,
}

impl Tester<'_> {
    /// Tests the GPUs that none of `jobs` has.
    pub fn test(&self, jobs: &[Job]) -> Result<Results> {
        // It starts beside the probe, since each can take longer than a quick test. Without
        // persistence mode it also keeps the GPUs' counters from restarting during the test.
        let monitor = self.context.gpu_driver().monitor(self.lock_directory).ok();
        let before = inspect(self.context, Scope::Job)?;
        let devices = devices_of(before.probe.as_ref())
            .context("the GPUs cannot be read, and `gpuvet check` says why")?;

        let mut results = Results::default();
        let mut gpus = Vec::new();
        let sees_all_jobs = process::is_root() && !self.request.purpose.is_in_an_ordinary_job();
        for gpu in &devices.gpus {
            if !self.is_wanted(gpu, devices, &before) {
                continue;
            }
            match Obstacle::of(gpu, jobs, sees_all_jobs) {
                Some(obstacle) => results.add_untested(&GpuRef::from(&gpu.id), obstacle),
                None => gpus.push(gpu),
            }
        }
        for unreadable in &devices.unreadable {
            results.add_untested(&unreadable.gpu, Obstacle::Unreadable);
        }
        ensure!(
            !gpus.is_empty() || !results.outcomes.is_empty(),
            "there is no GPU to test"
        );

        let has_node = jobs.is_empty() && gpus.len() == devices.gpus.len();
        self.run_built_in(&gpus, has_node, monitor, &before, &mut results)?;
        // The tools load whole GPUs.
        let whole: Vec<&Gpu> = gpus.iter().copied().filter(|gpu| !gpu.mig).collect();
        if !gpus.is_empty() {
            let is_alone = jobs.is_empty() && !self.request.purpose.is_in_an_ordinary_job();
            if is_alone && whole.len() == devices.gpus.len() {
                // DCGM's own daemon does the work, on every GPU of the node.
                self.run_dcgm(&whole, &mut results);
            }
            if self.request.level >= Level::Standard {
                self.run_all_reduce(&whole, &before.health.baselines, &mut results);
                self.run_storage(&gpus, &before.health.baselines, &mut results);
            }
        }
        Ok(results)
    }

    /// False for a GPU that Slurm does not hand out, such as a display adapter, and for one that
    /// a job which is not confined has not been given.
    fn is_wanted(&self, gpu: &Gpu, devices: &Devices, before: &Inspection) -> bool {
        if let Purpose::Preflight { order, .. } = self.request.purpose {
            return order.gpus.contains(&gpu.id.uuid);
        }
        if self.request.purpose == Purpose::Inspect
            && let Ok(list) = env::var("CUDA_VISIBLE_DEVICES")
            && !selection::is_visible(&list, gpu, devices.gpus.len())
        {
            return false;
        }
        match &before.expected_gpus {
            Some(expected) if !expected.is_empty() => !expected.leaves_out(gpu.id.minor),
            _ => true,
        }
    }

    /// Runs gpuvet's own tests, and grades them together with what changed meanwhile. `has_node`
    /// says that `gpus` are all of the node's, and that no other job runs.
    fn run_built_in(
        &self,
        gpus: &[&Gpu],
        has_node: bool,
        mut monitor: Option<Box<dyn Monitor>>,
        before: &Inspection,
        results: &mut Results,
    ) -> Result<()> {
        let settings = &self.context.config.diag;
        let loader = Loader {
            program: &self.context.installation.libexec.join("gpuvet-load"),
            nvml: &self.context.config.paths.nvml,
            overrun: settings.overrun,
            stop: self.request.stop,
        };
        // Its first answer shows that it has started.
        let longest_wait = self.context.config.probe.longest_wait();
        read(&mut monitor, longest_wait, self.request.stop);

        let started = Instant::now();
        let (mut tested, was_disturbed) = self.stress(&loader, gpus, &mut monitor);
        // The copies take links that other jobs use, so each would slow the other.
        let time_left = self.request.purpose.time_left();
        let is_preflight = time_left.is_some();
        if time_left.is_none_or(|left| has_node && left >= COPIES_PER_GPU * gpus.len() as u32) {
            self.copy(&loader, &mut tested);
        }
        // A job may be waiting, and the results of a test that was stopped are not used.
        if self.request.is_stopped() && !is_preflight {
            return Ok(());
        }
        let after = inspect(self.context, Scope::Job)?;
        let took = started.elapsed();

        if let Some(devices) = devices_of(after.probe.as_ref()) {
            for gpu in &mut tested {
                let uuid = &gpu.before.id.uuid;
                gpu.after = devices
                    .gpus
                    .iter()
                    .find(|now| now.id.uuid == *uuid)
                    .cloned();
            }
        }
        let mut config = self.context.config.clone();
        if is_preflight {
            // The last job may have left one GPU hot, and its siblings cold.
            config.thermal.hotter_than_siblings_c = NonZeroU32::MAX;
            // A prolog can be in its job's cgroup, whose owner chooses the limit on its memory.
            tested.iter_mut().for_each(TestedGpu::excuse_unfinished);
        }
        results.outcomes.extend(load_test::judge(&Evidence {
            gpus: &tested,
            took,
            baselines: &before.health.baselines,
            new_xids: new_xids::between(&before.health, &after.health, &tested),
            config: &config,
        }));
        // Otherwise a user could have a healthy node drained, by slowing a test that they ask for.
        if is_preflight && was_disturbed {
            load_test::excuse_slowness(&mut results.outcomes);
        }
        for gpu in tested {
            results.heat.push((GpuRef::from(&gpu.before.id), gpu.heat));
        }
        Ok(())
    }

    /// Runs the memory test and the burn on all GPUs at once, and reads their heat meanwhile.
    /// Also returns whether another program was seen on one of them.
    fn stress(
        &self,
        loader: &Loader,
        gpus: &[&Gpu],
        monitor: &mut Option<Box<dyn Monitor>>,
    ) -> (Vec<TestedGpu>, bool) {
        let settings = &self.context.config.diag;
        let mut span = settings.duration(self.request.level);
        if let Some(left) = self.request.purpose.time_left() {
            // The other half is for the start of CUDA, and for the copies.
            span = span.min(left / 2);
        }
        let devices: Vec<_> = gpus
            .iter()
            .map(|gpu| selection::cuda_devices(gpu))
            .collect();
        (self.request.progress)("memory test and burn", Some(span));

        let finished = AtomicBool::new(false);
        thread::scope(|scope| {
            let sampling = scope.spawn(|| self.sample_heat(monitor, span, &finished));
            let measured = loader.stress(&devices.concat(), span, settings.cublas.as_deref());
            finished.store(true, Ordering::Relaxed);
            let readings = sampling.join().unwrap_or_default();
            let mut was_disturbed = false;

            let mut tested = Vec::new();
            let mut by_device = measured.into_iter();
            for (&gpu, devices) in gpus.iter().zip(&devices) {
                let measured = by_device.by_ref().take(devices.len()).flatten().collect();
                let own = readings.iter().filter(|it| it.gpu == gpu.id.uuid);
                let most_processes = own.clone().map(|it| it.processes).max();
                was_disturbed |= selection::was_disturbed(gpu, most_processes.unwrap_or(0));
                tested.push(TestedGpu {
                    before: gpu.clone(),
                    after: None,
                    measured,
                    heat: own.filter_map(|it| it.heat).collect(),
                });
            }
            (tested, was_disturbed)
        })
    }

    /// Reads every GPU at intervals that suit a test of `span`, until `finished` is set.
    fn sample_heat(
        &self,
        monitor: &mut Option<Box<dyn Monitor>>,
        span: Duration,
        finished: &AtomicBool,
    ) -> Vec<UnderLoad> {
        let every = (span / MOST_HEAT_SAMPLES)
            .max(Duration::from_secs(1))
            .min(span / FEWEST_HEAT_SAMPLES);
        let started = Instant::now();
        let mut samples = Vec::new();
        while process::sleep_unless(finished, every) {
            let patience = self.context.hook_patience();
            let Some(devices) = read(monitor, patience, self.request.stop) else {
                continue;
            };
            for gpu in &devices.gpus {
                samples.push(UnderLoad {
                    gpu: gpu.id.uuid.clone(),
                    heat: HeatSample::of(gpu, started.elapsed()),
                    processes: selection::process_count(gpu),
                });
            }
        }
        samples
    }

    /// Runs the copies among the GPUs that came through the stress test, but for those under MIG,
    /// which have no peers.
    fn copy(&self, loader: &Loader, tested: &mut [TestedGpu]) {
        let positions: Vec<usize> = (0..tested.len())
            .filter(|&position| !tested[position].before.mig)
            .filter(|&position| selection::joins_copies(&tested[position].measured))
            .collect();
        if positions.is_empty() || self.request.is_stopped() {
            return;
        }
        (self.request.progress)("copies", None);

        let uuids: Vec<GpuUuid> = positions
            .iter()
            .map(|&position| tested[position].before.id.uuid.clone())
            .collect();
        let copies = loader.run(&uuids, &Plan::Copies, Duration::ZERO);
        for (&position, measured) in positions.iter().zip(copies) {
            for mut result in measured {
                // The child counts only the GPUs that it was given.
                if let Measured::Peer { to, .. } = &mut result {
                    *to = positions.get(*to).copied().unwrap_or(usize::MAX);
                }
                tested[position].measured.push(result);
            }
        }
    }

    fn run_dcgm(&self, gpus: &[&Gpu], results: &mut Results) {
        let configured = self.context.config.diag.dcgm_levels[self.request.level as usize];
        let level = self.request.dcgm_level.unwrap_or(configured);
        if level == 0 || self.request.is_stopped() {
            return;
        }
        (self.request.progress)(Test::Dcgm.name(), None);
        match self.tools().dcgm(level, gpus) {
            Some(outcomes) => results.outcomes.extend(outcomes),
            None => results.not_installed.push(Test::Dcgm),
        }
    }

    fn run_all_reduce(&self, gpus: &[&Gpu], baselines: &Baselines, results: &mut Results) {
        if gpus.len() < 2 || self.request.is_stopped() {
            return;
        }
        (self.request.progress)(Test::AllReduce.name(), None);
        match self.tools().all_reduce(gpus, baselines) {
            Some(outcome) => results.outcomes.push(outcome),
            None => results.not_installed.push(Test::AllReduce),
        }
    }

    fn run_storage(&self, gpus: &[&Gpu], baselines: &Baselines, results: &mut Results) {
        let settings = &self.context.config.diag;
        let Some(directory) = &settings.storage else {
            return;
        };
        if self.request.is_stopped() {
            return;
        }
        (self.request.progress)(Test::Storage.name(), None);

        let node = self.context.node();
        let span = (settings.duration(self.request.level) / 10).min(LONGEST_STORAGE_TEST);
        let tools = self.tools();
        let outcome = tools.storage(directory, node, gpus.len(), span, baselines);
        results.outcomes.push(outcome);
    }

    fn tools(&self) -> Tools<'_> {
        Tools {
            config: &self.context.config,
            lock_directory: self.lock_directory,
            stop: self.request.stop,
        }
    }
}

/// The monitor's next readings. `None` if it has none within `patience`, or `stop` is set first.
fn read(
    monitor: &mut Option<Box<dyn Monitor>>,
    patience: Duration,
    stop: &AtomicBool,
) -> Option<Devices> {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline && !stop.load(Ordering::Relaxed) {
        if let Some(devices) = monitor.as_mut()?.read(POLL_EVERY).ok()? {
            return Some(devices);
        }
    }
    None
}

/// `None` if there was no probe, or the driver did not answer it.
fn devices_of(probe: Option<&Probe>) -> Option<&Devices> {
    match &probe?.driver {
        Driver::Ready(devices) => Some(devices),
        _ => None,
    }
}
