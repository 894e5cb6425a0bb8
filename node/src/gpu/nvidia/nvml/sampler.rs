//! The few readings that goodput needs, from an NVML that stays open.

use std::mem;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use gpuvet_model::goodput::{Activity, GpuSample, Sample};
use gpuvet_model::readings::gpu::{ClockReasons, Megahertz, Millijoules, Milliwatts};
use gpuvet_os::{clock, wait};
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};

use super::opener::{self, Opened};
use super::processes::{self, ProcessReader};
use super::{ffi, mig};
use crate::gpu::driver::SampledGpus;

const METRICS: [GpmMetricId; 6] = [
    GpmMetricId::GraphicsUtil,
    GpmMetricId::SmUtil,
    GpmMetricId::AnyTensorUtil,
    GpmMetricId::DramBwUtil,
    GpmMetricId::NvlinkTotalRxPerSec,
    GpmMetricId::NvlinkTotalTxPerSec,
];
/// A MIG instance's decoders show nowhere else.
const DECODERS: [GpmMetricId; 16] = [
    GpmMetricId::Nvdec0Util,
    GpmMetricId::Nvdec1Util,
    GpmMetricId::Nvdec2Util,
    GpmMetricId::Nvdec3Util,
    GpmMetricId::Nvdec4Util,
    GpmMetricId::Nvdec5Util,
    GpmMetricId::Nvdec6Util,
    GpmMetricId::Nvdec7Util,
    GpmMetricId::Nvjpg0Util,
    GpmMetricId::Nvjpg1Util,
    GpmMetricId::Nvjpg2Util,
    GpmMetricId::Nvjpg3Util,
    GpmMetricId::Nvjpg4Util,
    GpmMetricId::Nvjpg5Util,
    GpmMetricId::Nvjpg6Util,
    GpmMetricId::Nvjpg7Util,
];
/// GPM needs over 100 ms between its samples.
const BETWEEN_PROFILES: Duration = Duration::from_millis(200);
/// How often it looks for MIG instances that have come or gone, and for GPUs that did not open.
const REVIEW_EVERY: Duration = Duration::from_secs(5);
/// A GPU that is initialised opens well within this, and so is in the very next sample.
const OPENS_QUICKLY: Duration = Duration::from_millis(100);

/// Whether to use GPM, the performance counters that say what a busy GPU is busy with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gpm {
    /// On each GPU that has them.
    WhereSupported,
    /// On none.
    Off,
}

/// Samples the GPUs that it has been asked for, and opens no other.
pub struct Sampler<'scope, 'a> {
    nvml: &'a Nvml,
    gpm: Gpm,
    wanted: SampledGpus,
    gpus: Vec<SampledGpu<'a>>,
    lists_processes: bool,
    threads: &'scope Scope<'scope, 'a>,
    /// A GPU can take seconds to open, and the others' samples must go on meanwhile.
    opening: Option<ScopedJoinHandle<'scope, Vec<Opened<'a>>>>,
    next_review: Instant,
}

impl<'scope, 'a> Sampler<'scope, 'a> {
    /// Opens each of these GPUs that answers.
    pub fn new(
        nvml: &'a Nvml,
        gpm: Gpm,
        wanted: SampledGpus,
        threads: &'scope Scope<'scope, 'a>,
    ) -> Self {
        let opened = opener::open(nvml, &wanted, &[]).into_iter();
        Self {
            nvml,
            gpm,
            wanted,
            gpus: opened.map(|gpu| SampledGpu::new(gpu, gpm)).collect(),
            lists_processes: false,
            threads,
            opening: None,
            next_review: Instant::now() + REVIEW_EVERY,
        }
    }

    /// Samples these GPUs too. A new job may be on a new MIG instance, so it looks for those again.
    pub fn add(&mut self, gpus: &SampledGpus) {
        self.wanted.add(gpus);
        self.next_review = Instant::now();
    }

    /// Lists each GPU's processes from now on. Only jobs that share a GPU need those calls.
    pub fn list_processes(&mut self) {
        self.lists_processes = true;
    }

    /// Reads each GPU, or under MIG each instance.
    pub fn sample(&mut self) -> Sample {
        self.take_opened();
        if Instant::now() >= self.next_review && self.opening.is_none() {
            self.next_review = Instant::now() + REVIEW_EVERY;
            self.gpus.iter_mut().for_each(SampledGpu::find_instances);
            self.open_missing();
        }
        if self.lists_processes {
            for gpu in &mut self.gpus {
                gpu.processes.get_or_insert_with(ProcessReader::new);
            }
        }
        Sample {
            taken: clock::monotonic(),
            gpus: self.gpus.iter_mut().flat_map(SampledGpu::read).collect(),
            stopped_jobs: Vec::new(),
        }
    }

    fn open_missing(&mut self) {
        let constants = self.gpus.iter().map(|gpu| &gpu.constants);
        let open: Vec<_> = constants.map(|gpu| (gpu.index, gpu.uuid.clone())).collect();
        if !opener::lacks_any(self.nvml, &self.wanted, &open) {
            return;
        }
        let (nvml, wanted) = (self.nvml, self.wanted.clone());
        let thread = self
            .threads
            .spawn(move || opener::open(nvml, &wanted, &open));
        wait::until_true(Instant::now() + OPENS_QUICKLY, || thread.is_finished());
        self.opening = Some(thread);
        self.take_opened();
    }

    fn take_opened(&mut self) {
        if let Some(thread) = self.opening.take_if(|thread| thread.is_finished()) {
            for gpu in thread.join().unwrap_or_default() {
                self.gpus.push(SampledGpu::new(gpu, self.gpm));
            }
        }
    }
}

struct SampledGpu<'a> {
    device: Device<'a>,
    /// The fields that never change.
    constants: GpuSample,
    has_gpm: bool,
    profiler: Profiler<'a>,
    processes: Option<ProcessReader>,
    instances: Vec<SampledInstance<'a>>,
}

struct SampledInstance<'a> {
    instance: mig::Instance<'a>,
    /// The part of its GPU that it is.
    share: f64,
    profiler: Profiler<'a>,
}

impl<'a> SampledGpu<'a> {
    fn new(opened: Opened<'a>, gpm: Gpm) -> Self {
        let Opened {
            device,
            uuid,
            index,
        } = opened;
        let pci_ids = device.pci_info().map_or(0, |pci| pci.pci_device_id);
        let constants = GpuSample {
            uuid,
            index,
            // The lower half is the vendor's id.
            pci_device_id: (pci_ids >> 16) as u16,
            max_sm_clock: device.max_clock_info(Clock::SM).ok().map(Megahertz),
            default_power_limit: device.power_management_limit_default().ok().map(Milliwatts),
            ..GpuSample::default()
        };

        let has_gpm = gpm == Gpm::WhereSupported && device.gpm_support().unwrap_or(false);
        let mut gpu = Self {
            device,
            constants,
            has_gpm,
            profiler: Profiler::default(),
            processes: None,
            instances: Vec::new(),
        };
        gpu.find_instances();
        gpu
    }

    /// Brings the list of MIG instances up to date. One that has stayed keeps its last GPM sample.
    fn find_instances(&mut self) {
        let found = mig::instances(&self.device);
        let even_share = 1.0 / found.len() as f64;
        let mut earlier = mem::take(&mut self.instances);
        for instance in found {
            let same = earlier
                .iter_mut()
                .find(|earlier| earlier.instance.uuid == instance.uuid);
            self.instances.push(SampledInstance {
                share: instance.share_of(&self.device).unwrap_or(even_share),
                profiler: same
                    .map(|same| mem::take(&mut same.profiler))
                    .unwrap_or_default(),
                instance,
            });
        }
    }

    fn read(&mut self) -> Vec<GpuSample> {
        let device = &self.device;
        let of_the_board = GpuSample {
            sm_clock: device.clock_info(Clock::SM).ok().map(Megahertz),
            clock_reasons: ffi::clock_reasons(device).ok().map(ClockReasons),
            power_limit: device.enforced_power_limit().ok().map(Milliwatts),
            ..self.constants.clone()
        };
        if self.instances.is_empty() {
            vec![self.read_whole_gpu(of_the_board)]
        } else {
            self.read_instances(&of_the_board)
        }
    }

    fn read_whole_gpu(&mut self, of_the_board: GpuSample) -> GpuSample {
        let device = &self.device;
        let rates = device.utilization_rates().ok();
        if self.has_gpm && self.profiler.is_due() {
            self.profiler.add(device.gpm_sample().ok());
        }
        let runs_no_kernel = rates.as_ref().is_some_and(|rates| rates.gpu == 0);
        let may_seem_idle = runs_no_kernel || self.processes.is_some();
        let video = may_seem_idle.then(|| video_percent(device)).flatten();
        GpuSample {
            video_percent: video.max(self.profiler.decoder_percent()),
            busy_percent: rates.as_ref().map(|rates| rates.gpu),
            memory_percent: rates.map(|rates| rates.memory),
            activity: self.profiler.latest.map(|profile| profile.activity),
            memory_used_mib: memory_used_mib(device),
            power: device.power_usage().ok().map(Milliwatts),
            energy: device.total_energy_consumption().ok().map(Millijoules),
            processes: self
                .processes
                .as_mut()
                .and_then(|reader| reader.read(device)),
            ..of_the_board
        }
    }

    fn read_instances(&mut self, of_the_board: &GpuSample) -> Vec<GpuSample> {
        let mut samples = Vec::new();
        for SampledInstance {
            instance,
            share,
            profiler,
        } in &mut self.instances
        {
            if self.has_gpm && profiler.is_due() {
                profiler.add(self.device.gpm_mig_sample(instance.id).ok());
            }
            samples.push(GpuSample {
                uuid: instance.uuid.clone(),
                busy_percent: profiler.latest.and_then(|profile| profile.busy_percent),
                video_percent: profiler.decoder_percent(),
                activity: profiler.latest.map(|profile| profile.activity),
                memory_used_mib: memory_used_mib(&instance.device),
                instance_share: Some(*share),
                processes: (self.processes.as_ref())
                    .and_then(|_| processes::list(&instance.device)),
                ..of_the_board.clone()
            });
        }
        samples
    }
}

fn memory_used_mib(device: &Device) -> Option<u64> {
    let memory = device.memory_info().ok()?;
    Some(memory.used >> 20)
}

/// The use of the encoder or of the decoder, whichever is more. `None` if the GPU has neither.
fn video_percent(device: &Device) -> Option<u32> {
    let engines = [device.encoder_utilization(), device.decoder_utilization()];
    engines.into_iter().flatten().map(|it| it.utilization).max()
}

/// Keeps GPM's last sample, since GPM only tells what happened between two of them.
#[derive(Default)]
struct Profiler<'a> {
    previous: Option<(Instant, GpmSample<'a>)>,
    latest: Option<Profile>,
}

impl<'a> Profiler<'a> {
    fn is_due(&self) -> bool {
        match &self.previous {
            Some((taken, _)) => taken.elapsed() >= BETWEEN_PROFILES,
            None => true,
        }
    }

    fn decoder_percent(&self) -> Option<u32> {
        self.latest?.decoder_percent
    }

    /// `sample` is `None` if it could not be taken.
    fn add(&mut self, sample: Option<GpmSample<'a>>) {
        self.latest = match (&self.previous, &sample) {
            (Some((_, from)), Some(to)) => Profile::between(from, to),
            _ => None,
        };
        self.previous = sample.map(|sample| (Instant::now(), sample));
    }
}

/// How busy a GPU was, and with what.
#[derive(Clone, Copy)]
struct Profile {
    busy_percent: Option<u32>,
    /// That of its busiest decoder, if no kernel ran.
    decoder_percent: Option<u32>,
    activity: Activity,
}

impl Profile {
    fn between<'a>(from: &GpmSample<'a>, to: &GpmSample<'a>) -> Option<Self> {
        let [busy, sm, tensor, dram, nvlink_received, nvlink_sent] = metrics(from, to, &METRICS)?;
        let busy_percent = busy.map(|busy| percent(busy).round() as u32);
        let decoder_percent = match busy_percent {
            Some(0) => busiest_decoder(from, to),
            _ => None,
        };
        let nvlink_mib_s = match (nvlink_received, nvlink_sent) {
            (Some(received), Some(sent)) => Some(received + sent),
            _ => None,
        };
        Some(Self {
            busy_percent,
            decoder_percent,
            activity: Activity {
                sm: percent(sm?),
                tensor: percent(tensor?),
                dram: percent(dram?),
                nvlink_mib_s,
            },
        })
    }
}

fn busiest_decoder<'a>(from: &GpmSample<'a>, to: &GpmSample<'a>) -> Option<u32> {
    let decoders = metrics(from, to, &DECODERS)?.into_iter().flatten();
    decoders.map(|value| percent(value).round() as u32).max()
}

/// The value of each of `ids`, where the GPU has a finite one.
fn metrics<'a, const N: usize>(
    from: &GpmSample<'a>,
    to: &GpmSample<'a>,
    ids: &[GpmMetricId; N],
) -> Option<[Option<f32>; N]> {
    let answers = gpm_metrics_get(from.nvml(), from, to, ids).ok()?;
    Some(std::array::from_fn(|index| {
        let value = answers.get(index)?.as_ref().ok()?.value as f32;
        value.is_finite().then_some(value)
    }))
}

fn percent(value: f32) -> f32 {
    value.clamp(0.0, 100.0)
}
