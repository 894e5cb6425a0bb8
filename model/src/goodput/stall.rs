//! Tells a hang from work. A hung collective keeps a kernel resident, which spins on a flag and
//! does nothing else. A GPU that looks like that is called quiet.

use serde::{Deserialize, Serialize};

use super::span::Span;
use super::{Activity, GpuSample, MergeSettings, Record};
use crate::readings::boards;
use crate::types::time::UnixTime;

/// A GPU that is this busy always has a kernel resident.
const RESIDENT_PERCENT: u32 = 98;
const MOST_MEMORY_PERCENT: u32 = 1;
/// Tensor cores and memory that are less active than this do nothing.
const ACTIVE_PERCENT: f32 = 0.5;
/// NVLinks that carry less than this do nothing.
const ACTIVE_NVLINK_MIB_S: f32 = 10.0;
/// A collective takes a few SMs. A kernel that fills the GPU is computing.
const MOST_SM_PERCENT: f32 = 50.0;
/// A hung GPU's power is at most this share of the way from idle to its default limit. An H100
/// idles at 69 W, and hangs at 100 to 150 W.
const NEAR_IDLE: f64 = 0.2;
/// Idle power as a share of the default limit, for a board that is not in the table.
const USUAL_IDLE: f64 = 0.15;
/// A small board idles at a far greater share once it has a context: a T4 at 27 to 34 W of its 70.
const SMALL_BOARD_IDLE: f64 = 0.45;
/// That share gives no more than this, at which the larger boards in the table idle.
const SMALL_BOARD_IDLE_MW: f64 = 65_000.0;
/// Between two samples of a hang, power changes by at most this share of the default limit.
const STEADY_POWER: f64 = 0.03;
/// And the SMs' activity by at most these points.
const STEADY_SM_PERCENT: f32 = 1.0;
/// How many seconds a sign of progress may lie from the change in load that goes with it.
pub(super) const PROGRESS_SLACK: f64 = 3.0;

/// The GPUs of one node that look hung now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// Their numbers on the node.
    pub gpus: Vec<u32>,
    /// When the first of them hung.
    pub since: UnixTime,
    /// The power that this one draws, if it tells.
    pub watts: Option<u32>,
    /// Whether the job has done more work on this node than a start takes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_worked: bool,
}

/// Whether one sample of a GPU looks like a hang.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Quiet {
    No,
    /// Quiet, but not as in the sample before. Light work varies, and a hang does not.
    Anew,
    /// Quiet, and unchanged since the sample before.
    Still,
}

/// Judges one sample. `None` if the GPU is fully busy, and its readings cannot tell with what.
pub(super) fn quiet(gpu: &GpuSample, before: Option<&GpuSample>) -> Option<Quiet> {
    let has_resident_kernel = gpu
        .busy_percent
        .is_some_and(|busy| busy >= RESIDENT_PERCENT);
    if !has_resident_kernel {
        return Some(Quiet::No);
    }

    let inactive = gpu.activity.map(is_inactive);
    let near_idle_power = has_near_idle_power(gpu);
    let uses_memory = gpu
        .memory_percent
        .is_some_and(|memory| memory > MOST_MEMORY_PERCENT);
    if inactive == Some(false) || near_idle_power == Some(false) || uses_memory {
        return Some(Quiet::No);
    }
    // Unused memory alone proves nothing, since a kernel may compute in registers.
    if inactive.is_none() && near_idle_power.is_none() {
        return None;
    }

    if before.is_some_and(|before| is_steady(before, gpu)) {
        Some(Quiet::Still)
    } else {
        Some(Quiet::Anew)
    }
}

pub(super) fn is_inactive(activity: Activity) -> bool {
    activity.tensor.max(activity.dram) < ACTIVE_PERCENT
        && activity.sm <= MOST_SM_PERCENT
        && activity
            .nvlink_mib_s
            .is_none_or(|traffic| traffic < ACTIVE_NVLINK_MIB_S)
}

/// `None` if its power or its limit is not known.
fn has_near_idle_power(gpu: &GpuSample) -> Option<bool> {
    let power = f64::from(gpu.power?.0);
    let limit = f64::from(gpu.default_power_limit?.0);
    let idle = match boards::find(gpu.pci_device_id).and_then(|board| board.idle_w) {
        Some(watts) => f64::from(watts) * 1e3,
        None => {
            let if_small = (limit * SMALL_BOARD_IDLE).min(SMALL_BOARD_IDLE_MW);
            (limit * USUAL_IDLE).max(if_small)
        }
    };
    Some(power <= idle + (limit - idle) * NEAR_IDLE)
}

fn is_steady(before: &GpuSample, now: &GpuSample) -> bool {
    power_change(before, now).is_none_or(|change| change <= STEADY_POWER)
        && sm_change(before, now).is_none_or(|change| change <= STEADY_SM_PERCENT)
}

/// As a share of the default limit.
fn power_change(before: &GpuSample, now: &GpuSample) -> Option<f64> {
    let milliwatts = now.power?.0.abs_diff(before.power?.0);
    Some(f64::from(milliwatts) / f64::from(now.default_power_limit?.0))
}

fn sm_change(before: &GpuSample, now: &GpuSample) -> Option<f32> {
    Some((now.activity?.sm - before.activity?.sm).abs())
}

/// The stalls in a quiet span of `record`, given the times of the job's checkpoints and steps.
pub(super) fn stalls_in(
    record: &Record,
    quiet: Span,
    checkpoints: &[f64],
    steps: &[f64],
    settings: &MergeSettings,
) -> Vec<Span> {
    // The job worked until its last step. But a step just at the end proves nothing, since one
    // follows a hang that has cleared.
    let mut from = steps
        .iter()
        .copied()
        .filter(|&step| step <= quiet.end - PROGRESS_SLACK)
        .fold(quiet.start, f64::max);

    // Ranks spin at a barrier while one of them writes a checkpoint. So a wait that ends with one
    // was a pause, unless it was too long for that.
    let mut stalls = Vec::new();
    for &checkpoint in checkpoints {
        if checkpoint > quiet.end + PROGRESS_SLACK {
            continue;
        }
        let wait = Span::new(from, checkpoint.min(quiet.end));
        if record.stops.running_in(wait) > settings.checkpoint_takes.as_secs_f64() {
            stalls.push(wait);
        }
        from = from.max(checkpoint);
    }

    stalls.push(Span::new(from, quiet.end));
    let stall_after = record.stall_after.unwrap_or(settings.stall_after);
    stalls.retain(|&stall| record.stops.running_in(stall) >= stall_after.as_secs_f64());
    for stall in &mut stalls {
        stall.start = record.stops.next_running(stall.start);
    }
    stalls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::gpu::Milliwatts;
    use crate::testing::{hung, job, metered, sample};

    fn gpm(sm: f32, tensor: f32, dram: f32, nvlink: f32) -> Option<Activity> {
        Some(Activity {
            sm,
            tensor,
            dram,
            nvlink_mib_s: Some(nvlink),
        })
    }

    fn board(gpu: &mut GpuSample, device: u16, limit_w: u32, watts: u32) {
        (gpu.pci_device_id, gpu.default_power_limit) = (device, Some(Milliwatts(limit_w * 1000)));
        gpu.power = Some(Milliwatts(watts * 1000));
    }

    #[test]
    fn only_a_resident_kernel_that_does_nothing_is_quiet() {
        type Change = fn(&mut GpuSample);
        let still = Some(Quiet::Still);
        let no = Some(Quiet::No);
        let cases: [(&str, Change, _); 21] = [
            ("a hung collective", |_| (), still),
            (
                "the same, with GPM",
                |gpu| gpu.activity = gpm(18.0, 0.0, 0.0, 0.1),
                still,
            ),
            ("a warm H100", |gpu| board(gpu, 0x2330, 700, 152), still),
            ("a hung B200", |gpu| board(gpu, 0x2901, 1000, 260), still),
            (
                "an H100 at that power",
                |gpu| board(gpu, 0x2330, 700, 260),
                no,
            ),
            (
                "an A100 at an H100's",
                |gpu| board(gpu, 0x20b0, 400, 152),
                no,
            ),
            ("a T4", |gpu| board(gpu, 0x1eb8, 70, 27), still),
            ("a warm T4", |gpu| board(gpu, 0x1eb8, 70, 36), still),
            ("a T4 at work", |gpu| board(gpu, 0x1eb8, 70, 45), no),
            ("an L4", |gpu| board(gpu, 0x27b8, 72, 33), still),
            ("an A10", |gpu| board(gpu, 0x2236, 150, 68), still),
            ("an unknown board", |gpu| board(gpu, 0xffff, 300, 80), still),
            (
                "small kernels, with gaps",
                |gpu| gpu.busy_percent = Some(85),
                no,
            ),
            ("light inference", |gpu| gpu.memory_percent = Some(6), no),
            (
                "a small model",
                |gpu| gpu.activity = gpm(10.0, 1.0, 0.2, 0.0),
                no,
            ),
            (
                "a slow transfer",
                |gpu| gpu.activity = gpm(10.0, 0.0, 0.1, 900.0),
                no,
            ),
            (
                "arithmetic in registers",
                |gpu| gpu.activity = gpm(95.0, 0.0, 0.0, 0.0),
                no,
            ),
            (
                "a MIG instance",
                |gpu| (gpu.power, gpu.activity) = (None, gpm(18.0, 0.0, 0.0, 0.0)),
                still,
            ),
            ("no power reading", |gpu| gpu.power = None, None),
            (
                "none, but busy memory",
                |gpu| (gpu.power, gpu.memory_percent) = (None, Some(40)),
                no,
            ),
            ("no utilisation", |gpu| gpu.busy_percent = None, no),
        ];
        for (name, change, expected) in cases {
            let mut gpu = hung(sample(0, 100).gpus.remove(0));
            change(&mut gpu);
            assert_eq!(quiet(&gpu, Some(&gpu)), expected, "{name}");
        }
    }

    #[test]
    fn a_load_that_varies_is_never_still() {
        let before = GpuSample {
            activity: gpm(10.0, 0.0, 0.0, 0.0),
            ..hung(sample(0, 100).gpus.remove(0))
        };
        let more_power = GpuSample {
            power: Some(Milliwatts(140_000)),
            ..before.clone()
        };
        let more_sms = GpuSample {
            activity: gpm(14.0, 0.0, 0.0, 0.0),
            ..before.clone()
        };
        assert_eq!(
            [more_power, more_sms].map(|now| quiet(&now, Some(&before))),
            [Some(Quiet::Anew); 2]
        );
    }

    #[test]
    fn progress_shortens_a_span() {
        let settings = MergeSettings::new(&Default::default(), &Default::default(), &[]);
        let record = Record {
            stall_after: None,
            preflight_s: None,
            ..metered("n1", &job(0.0, 1.0), |_| 0)
        };
        let left = |checkpoints: &[f64], steps: &[f64]| {
            stalls_in(
                &record,
                Span::new(100.0, 1000.0),
                checkpoints,
                steps,
                &settings,
            )
        };
        assert_eq!(
            left(&[50.0, 1200.0], &[99.0, 1001.0]),
            [Span::new(100.0, 1000.0)]
        );
        assert_eq!(left(&[1001.0], &[]), [], "a pause for a checkpoint");
        assert_eq!(
            left(&[400.0], &[]),
            [Span::new(400.0, 1000.0)],
            "a hang after one"
        );
        assert_eq!(left(&[], &[500.0, 900.0]), [], "light work");
        assert_eq!(
            stalls_in(&record, Span::new(0.0, 9000.0), &[9001.0], &[], &settings),
            [Span::new(0.0, 9000.0)],
            "too long for a pause"
        );
    }
}
