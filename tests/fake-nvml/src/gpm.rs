//! GPU Performance Monitoring, which gives rates between two samples.

use std::time::{Duration, Instant};

use gpuvet_sim::{Activity, Gpu};
use nvml_wrapper_sys::bindings as sys;

use crate::driver::{INVALID_ARGUMENT, NOT_SUPPORTED, Outcome, SUCCESS};

/// NVML refuses two samples that are closer than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

// The metrics' numbers in `nvml.h`.
const GRAPHICS_UTIL: u32 = 1;
const SM_UTIL: u32 = 2;
const ANY_TENSOR_UTIL: u32 = 5;
const DRAM_BW_UTIL: u32 = 10;
const NVDEC_0_UTIL: u32 = 30;
const NVLINK_TOTAL_RX: u32 = 60;
const NVLINK_TOTAL_TX: u32 = 61;

/// What an `nvmlGpmSample_t` points to. It is empty until it has been taken.
#[derive(Default)]
pub struct Sample(Option<Taken>);

struct Taken {
    at: Instant,
    activity: Activity,
    busy_percent: Option<u32>,
    decoder_percent: u32,
    has_links: bool,
}

impl Sample {
    pub fn take(&mut self, gpu: &Gpu) -> Outcome {
        self.0 = Some(Taken {
            at: Instant::now(),
            activity: gpu.activity.ok_or(NOT_SUPPORTED)?,
            busy_percent: gpu.busy_percent,
            decoder_percent: gpu.decoder_percent,
            has_links: !gpu.links.is_empty(),
        });
        Ok(())
    }
}

impl Taken {
    fn metric(&self, id: u32) -> Option<f64> {
        match id {
            GRAPHICS_UTIL => self.busy_percent.map(f64::from),
            SM_UTIL => Some(self.activity.sm),
            ANY_TENSOR_UTIL => Some(self.activity.tensor),
            DRAM_BW_UTIL => Some(self.activity.dram),
            NVDEC_0_UTIL => Some(self.decoder_percent.into()),
            NVLINK_TOTAL_RX | NVLINK_TOTAL_TX if self.has_links => Some(self.activity.nvlink_mib_s),
            _ => None,
        }
    }
}

/// Answers with what the GPU did at the second sample, as if it had done so since the first.
pub fn metrics(request: &mut sys::nvmlGpmMetricsGet_t) -> Outcome {
    // SAFETY: NVML's contract is that this came from nvmlGpmSampleAlloc.
    let first = unsafe { &*request.sample1.cast::<Sample>() };
    // SAFETY: so did this.
    let second = unsafe { &*request.sample2.cast::<Sample>() };
    let first = first.0.as_ref().ok_or(INVALID_ARGUMENT)?;
    let second = second.0.as_ref().ok_or(INVALID_ARGUMENT)?;
    if second.at.duration_since(first.at) <= SHORTEST_INTERVAL {
        return Err(INVALID_ARGUMENT);
    }

    for metric in request.metrics.iter_mut().take(request.numMetrics as usize) {
        let value = second.metric(metric.metricId);
        metric.nvmlReturn = if value.is_some() {
            SUCCESS
        } else {
            NOT_SUPPORTED
        };
        metric.value = value.unwrap_or(f64::NAN);
    }
    Ok(())
}
