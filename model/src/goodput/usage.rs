//! The formula: how a GPU spent the time between two samples.

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::id::GpuUuid;
use crate::reading::{ClockReasons, Megahertz, Millijoules, Milliwatts};
use crate::time::Monotonic;

/// Utilisation describes the last second or less, so time between samples further apart than this was not seen.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub taken: Monotonic,
    pub gpus: Vec<GpuSample>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuSample {
    pub uuid: GpuUuid,
    pub busy_percent: Option<u32>,
    pub sm_clock: Option<Megahertz>,
    pub max_sm_clock: Option<Megahertz>,
    pub clock_reasons: Option<ClockReasons>,
    pub power: Option<Milliwatts>,
    pub power_limit: Option<Milliwatts>,
    pub default_power_limit: Option<Milliwatts>,
    pub energy: Option<Millijoules>,
}

/// Sums of GPU-seconds, so that any two can be added.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub observed: f64,
    pub idle: f64,
    pub throttled: f64,
    /// Busy time in which throttling could not be read.
    pub unjudged: f64,
    /// Time in which energy was measured.
    pub metered: f64,
    pub joules: f64,
}

impl Usage {
    pub fn scaled(self, factor: f64) -> Self {
        self.combine(self, |value, _| value * factor)
    }

    fn combine(self, other: Self, both: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            observed: both(self.observed, other.observed),
            idle: both(self.idle, other.idle),
            throttled: both(self.throttled, other.throttled),
            unjudged: both(self.unjudged, other.unjudged),
            metered: both(self.metered, other.metered),
            joules: both(self.joules, other.joules),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, f64::add)
    }
}

/// What each GPU did between two samples.
#[derive(Debug, Clone, PartialEq)]
pub struct Interval {
    pub from: Monotonic,
    pub to: Monotonic,
    pub per_second: Vec<(GpuUuid, Usage)>,
}

impl Interval {
    /// `previous` is `None` for the first sample, which speaks for the second before it.
    pub fn ending_with(sample: &Sample, previous: Option<&Sample>, usual_limit: Option<Milliwatts>) -> Self {
        let previous = previous.filter(|previous| sample.taken.since(previous.taken) <= LONGEST_INTERVAL);
        let from = previous.map_or(Monotonic(sample.taken.0.saturating_sub(1_000_000)), |previous| previous.taken);
        let seconds = sample.taken.since(from).as_secs_f64();
        let per_second = sample.gpus.iter().map(|gpu| {
            let before = previous.and_then(|previous| previous.gpus.iter().find(|other| other.uuid == gpu.uuid));
            let counted =
                before.and_then(|before| gpu.energy?.0.checked_sub(before.energy?.0)).filter(|_| seconds > 0.0);
            let milliwatts =
                counted.map(|millijoules| millijoules as f64 / seconds).or(gpu.power.map(|power| power.0.into()));
            let energy =
                milliwatts.map(|milliwatts| Usage { metered: 1.0, joules: milliwatts / 1e3, ..Usage::default() });
            (gpu.uuid.clone(), gpu.buckets(usual_limit) + energy.unwrap_or_default())
        });
        Self { from, to: sample.taken, per_second: per_second.collect() }
    }
}

impl GpuSample {
    fn buckets(&self, usual_limit: Option<Milliwatts>) -> Usage {
        let Some(percent) = self.busy_percent.filter(|&percent| percent <= 100) else { return Usage::default() };
        let busy = f64::from(percent) / 100.0;
        let (throttled, unjudged) = self.slowdown(usual_limit).map_or((0.0, busy), |slowdown| (busy * slowdown, 0.0));
        Usage { observed: 1.0, idle: 1.0 - busy, throttled, unjudged, ..Usage::default() }
    }

    /// The share of the clock that throttling took.
    fn slowdown(&self, usual_limit: Option<Milliwatts>) -> Option<f64> {
        let usual_limit = usual_limit.or(self.default_power_limit);
        let capped_low = self.power_limit.zip(usual_limit).is_some_and(|(limit, usual)| limit < usual);
        if !capped_low && !self.clock_reasons?.abnormal() {
            return Some(0.0);
        }
        let most = self.max_sm_clock.filter(|clock| clock.0 > 0)?;
        Some((1.0 - f64::from(self.sm_clock?.0) / f64::from(most.0)).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sample;

    #[test]
    fn the_formula() {
        type Change = fn(&mut GpuSample);
        let cases: [(Change, Option<u32>, [f64; 4]); 7] = [
            (|_| (), None, [1.0, 0.25, 0.0, 0.0]),
            (
                |gpu| gpu.clock_reasons = Some(ClockReasons(ClockReasons::SOFTWARE_POWER_CAP)),
                None,
                [1.0, 0.25, 0.0, 0.0],
            ),
            (
                |gpu| gpu.clock_reasons = Some(ClockReasons(ClockReasons::HARDWARE_THERMAL)),
                None,
                [1.0, 0.25, 0.375, 0.0],
            ),
            (|gpu| gpu.power_limit = Some(Milliwatts(500_000)), None, [1.0, 0.25, 0.375, 0.0]),
            (|gpu| gpu.power_limit = Some(Milliwatts(500_000)), Some(500_000), [1.0, 0.25, 0.0, 0.0]),
            (|gpu| gpu.clock_reasons = None, None, [1.0, 0.25, 0.0, 0.75]),
            (|gpu| gpu.busy_percent = None, None, [0.0; 4]),
        ];
        for (change, usual, expected) in cases {
            let mut gpu = GpuSample { sm_clock: Some(Megahertz(990)), ..sample(0, 75).gpus.remove(0) };
            change(&mut gpu);
            let usage = gpu.buckets(usual.map(Milliwatts));
            assert_eq!([usage.observed, usage.idle, usage.throttled, usage.unjudged], expected, "{gpu:?}");
        }
    }

    #[test]
    fn energy_comes_from_the_counter_unless_it_restarted() {
        let watts = |before, after| {
            let (mut previous, mut next) = (sample(10, 0), sample(12, 0));
            (previous.gpus[0].energy, next.gpus[0].energy) = (Some(Millijoules(before)), Some(Millijoules(after)));
            Interval::ending_with(&next, Some(&previous), None).per_second[0].1.joules
        };
        assert_eq!(watts(1_000_000, 1_200_000), 100.0);
        assert_eq!(watts(1_000_000, 5), 360.0);
    }

    #[test]
    fn a_gap_between_samples_is_not_seen() {
        let interval = Interval::ending_with(&sample(100, 0), Some(&sample(10, 0)), None);
        assert_eq!(interval.to.since(interval.from), Duration::from_secs(1));
    }
}
