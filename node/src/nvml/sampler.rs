//! The few readings that goodput needs, from an NVML that stays open.

use gpuvet_model::goodput::{GpuSample, Sample};
use gpuvet_model::id::GpuUuid;
use gpuvet_model::reading::{ClockReasons, Megahertz, Millijoules, Milliwatts};
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::{Device, Nvml};

use super::ffi;
use crate::host;

pub struct Sampler<'a>(Vec<Sampled<'a>>);

struct Sampled<'a> {
    device: Device<'a>,
    uuid: GpuUuid,
    max_sm_clock: Option<Megahertz>,
    default_power_limit: Option<Milliwatts>,
}

impl<'a> Sampler<'a> {
    pub fn new(nvml: &'a Nvml) -> Self {
        let open = |index| {
            let device = nvml.device_by_index(index).ok()?;
            Some(Sampled {
                uuid: GpuUuid(device.uuid().ok()?),
                max_sm_clock: device.max_clock_info(Clock::SM).ok().map(Megahertz),
                default_power_limit: device.power_management_limit_default().ok().map(Milliwatts),
                device,
            })
        };
        Self((0..nvml.device_count().unwrap_or(0)).filter_map(open).collect())
    }

    pub fn sample(&self) -> Sample {
        let read = |Sampled { device, uuid, max_sm_clock, default_power_limit }: &Sampled| GpuSample {
            uuid: uuid.clone(),
            busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
            sm_clock: device.clock_info(Clock::SM).ok().map(Megahertz),
            max_sm_clock: *max_sm_clock,
            clock_reasons: ffi::clock_reasons(device).ok().map(ClockReasons),
            power: device.power_usage().ok().map(Milliwatts),
            power_limit: device.enforced_power_limit().ok().map(Milliwatts),
            default_power_limit: *default_power_limit,
            energy: device.total_energy_consumption().ok().map(Millijoules),
        };
        Sample { taken: host::monotonic(), gpus: self.0.iter().map(read).collect() }
    }
}
