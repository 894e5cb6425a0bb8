//! How a GPU spent the time between two samples.

use std::time::Duration;

use super::stall::{self, Quiet};
use super::usage::Detail;
use super::{GpuSample, Sample, Usage};
use crate::readings::gpu::Milliwatts;
use crate::types::id::JobId;
use crate::types::time::Monotonic;

/// Utilisation describes the last second or less, so the time between samples that are further
/// apart than this was not seen.
pub(super) const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const MICROSECONDS_PER_SECOND: u64 = 1_000_000;
/// A GPU that is busy for less than this share of a sample is not at work.
const LEAST_BUSY_AT_WORK: f64 = 0.05;

/// What each GPU did between two samples.
#[derive(Debug, Clone, PartialEq)]
pub struct Interval {
    /// When it begins.
    pub from: Monotonic,
    /// When the later sample was taken.
    pub to: Monotonic,
    /// Each GPU of the later sample.
    pub gpus: Vec<Rate>,
    /// The jobs whose tasks stood still at the later sample.
    pub(super) stopped_jobs: Vec<JobId>,
    pub(super) site_limit: Option<Milliwatts>,
}

impl Interval {
    /// The interval from `previous` to `sample`. A sample with no recent one before it speaks for
    /// one second.
    ///
    /// `site_limit` is the power limit that the site says it runs its GPUs at, if it says. Only a
    /// lower one counts as throttling.
    pub fn ending_with(
        sample: &Sample,
        previous: Option<&Sample>,
        site_limit: Option<Milliwatts>,
    ) -> Self {
        let to = sample.taken;
        let (from, earlier_gpus) = match previous {
            Some(previous) if to.since(previous.taken) <= LONGEST_INTERVAL => {
                (previous.taken, previous.gpus.as_slice())
            }
            _ => (
                Monotonic(to.0.saturating_sub(MICROSECONDS_PER_SECOND)),
                &[][..],
            ),
        };
        let seconds = to.since(from).as_secs_f64();

        let mut gpus = Vec::new();
        for gpu in &sample.gpus {
            let before = earlier_gpus.iter().find(|earlier| earlier.uuid == gpu.uuid);
            gpus.push(gpu.rate(before, seconds));
        }
        Self {
            from,
            to,
            gpus,
            stopped_jobs: sample.stopped_jobs.clone(),
            site_limit,
        }
    }
}

/// What one GPU did in each second of an interval.
#[derive(Debug, Clone, PartialEq)]
pub struct Rate {
    /// The reading at the interval's end.
    pub sample: GpuSample,
    /// Its usage in one second, so times are shares of 1, and joules are watts. Throttling depends
    /// on what is usual for a job, and is entered by that job's meter.
    pub usage: Usage,
    pub(super) detail: Detail,
    pub(super) quiet: Quiet,
}

impl Rate {
    /// Whether this sample alone looks like a hang.
    pub fn is_quiet(&self) -> bool {
        self.quiet != Quiet::No
    }

    pub(super) fn is_work(&self) -> bool {
        self.usage.busy() >= LEAST_BUSY_AT_WORK && !self.is_quiet()
    }

    /// Whether the GPU is known to have done nothing at all. A copy or a transfer needs no kernel.
    pub(super) fn is_idle(&self) -> bool {
        // On a shared GPU this may be another job's work, but nothing else would show this one's.
        if self.sample.video_percent.is_some_and(|video| video > 0) {
            return false;
        }
        let moves_data = self.sample.memory_percent.is_some_and(|memory| memory > 0)
            || self
                .sample
                .activity
                .is_some_and(|it| !stall::is_inactive(it));
        // Those readings are of the whole GPU, and so may be another job's.
        let is_shared = self.detail.shared > 0.0;
        self.usage.observed > 0.0 && self.usage.busy() == 0.0 && (is_shared || !moves_data)
    }

    pub(super) fn watts(&self) -> Option<u32> {
        let is_metered = self.usage.metered > 0.0;
        is_metered.then_some(self.usage.joules as u32)
    }

    /// Sets the share of the time in which a kernel ran. `None` if that was not measured.
    pub(super) fn set_busy(&mut self, busy: Option<f64>) {
        self.usage.observed = if busy.is_some() { 1.0 } else { 0.0 };
        let busy = busy.unwrap_or(0.0);
        self.usage.idle = self.usage.observed - busy;
        if let Some(clock_share) = self.sample.clock_share() {
            self.detail.clocked = busy;
            self.detail.clock = busy * clock_share;
        }
    }
}

impl GpuSample {
    /// What the GPU did in each of the `seconds` since the sample `before`.
    fn rate(&self, before: Option<&Self>, seconds: f64) -> Rate {
        let quiet = stall::quiet(self, before);
        let mut rate = Rate {
            sample: self.clone(),
            usage: Usage::default(),
            detail: Detail::default(),
            quiet: quiet.unwrap_or(Quiet::No),
        };

        if let Some(milliwatts) = self.mean_milliwatts(before, seconds) {
            rate.usage.metered = 1.0;
            rate.usage.joules = milliwatts / 1e3;
        }
        if let Some(activity) = self.activity {
            rate.detail.profiled = 1.0;
            rate.detail.sm = f64::from(activity.sm) / 100.0;
            rate.detail.tensor = f64::from(activity.tensor) / 100.0;
            rate.detail.dram = f64::from(activity.dram) / 100.0;
        }

        let Some(busy_percent @ 0..=100) = self.busy_percent else {
            return rate;
        };
        rate.set_busy(Some(f64::from(busy_percent) / 100.0));
        if quiet.is_none() {
            rate.detail.blind = 1.0;
        }
        rate
    }

    /// The energy counter misses no peak, so the power at this moment is only the second choice.
    fn mean_milliwatts(&self, before: Option<&Self>, seconds: f64) -> Option<f64> {
        match self.millijoules_since(before) {
            Some(millijoules) if seconds > 0.0 => Some(millijoules as f64 / seconds),
            _ => Some(f64::from(self.power?.0)),
        }
    }

    /// `None` also if the counter has restarted.
    fn millijoules_since(&self, before: Option<&Self>) -> Option<u64> {
        self.energy?.0.checked_sub(before?.energy?.0)
    }

    /// The clock as a share of its maximum.
    fn clock_share(&self) -> Option<f64> {
        let clock = self.sm_clock?.0;
        let maximum = self.max_sm_clock?.0;
        if maximum == 0 {
            return None;
        }
        Some((f64::from(clock) / f64::from(maximum)).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::gpu::Millijoules;
    use crate::testing::sample;

    #[test]
    fn energy_comes_from_the_counter_unless_it_restarted() {
        let watts = |before, after| {
            let mut previous = sample(10, 0);
            let mut next = sample(12, 0);
            (previous.gpus[0].energy, next.gpus[0].energy) =
                (Some(Millijoules(before)), Some(Millijoules(after)));
            Interval::ending_with(&next, Some(&previous), None).gpus[0]
                .usage
                .joules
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
