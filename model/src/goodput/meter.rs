//! Adds up one job's use of its GPUs on one node.

use serde::{Deserialize, Serialize};

use super::{Interval, Usage};
use crate::id::GpuUuid;
use crate::job::{EndStage, Job, JobFault};
use crate::time::{Monotonic, UnixTime};

const MOST_POINTS: usize = 32;

/// Cumulative usage by seconds since the job began, thinned as it grows. The last point is the total.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuRecord {
    pub uuid: Option<GpuUuid>,
    pub series: Vec<(f64, Usage)>,
}

impl GpuRecord {
    pub fn total(&self) -> Usage {
        self.series.last().map(|&(_, usage)| usage).unwrap_or_default()
    }

    /// The usage in the job's first `seconds`, interpolated.
    pub fn until(&self, seconds: f64) -> Usage {
        let Some(next) = self.series.iter().position(|&(at, _)| at > seconds) else { return self.total() };
        let (from, before) = next.checked_sub(1).map(|previous| self.series[previous]).unwrap_or_default();
        let (to, after) = self.series[next];
        let share = (seconds - from) / (to - from);
        before.scaled(1.0 - share) + after.scaled(share)
    }

    fn add(&mut self, at: f64, usage: Usage) {
        self.series.push((at, self.total() + usage));
        if self.series.len() > MOST_POINTS {
            // Dropping the point with the closest neighbours keeps the rest evenly spread.
            let gap = |point: usize| self.series[point + 1].0 - self.series[point - 1].0;
            let crowded = (1..self.series.len() - 1).min_by(|&a, &b| gap(a).total_cmp(&gap(b)));
            self.series.remove(crowded.unwrap_or(1));
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    gpus: Vec<GpuRecord>,
    counted_until: Monotonic,
}

impl Meter {
    /// Counts the part of `interval` in which the job ran.
    pub fn count(&mut self, job: &Job, interval: &Interval) {
        let from = interval.from.max(job.started.monotonic).max(self.counted_until);
        let to = job.end.as_ref().map_or(interval.to, |end| interval.to.min(end.at.monotonic));
        if to <= from {
            return;
        }
        self.counted_until = to;
        self.gpus.resize_with(job.gpus.len(), GpuRecord::default);
        for (record, uuid) in self.gpus.iter_mut().zip(&job.gpus) {
            if let Some((_, rate)) = interval.per_second.iter().find(|(sampled, _)| Some(sampled) == uuid.as_ref()) {
                record.add(to.since(job.started.monotonic).as_secs_f64(), rate.scaled(to.since(from).as_secs_f64()));
            }
        }
    }

    /// Whether the job has ended and no later sample can add to it.
    pub fn is_complete(&self, job: &Job) -> bool {
        job.end.as_ref().is_some_and(|end| self.counted_until >= end.at.monotonic)
    }

    pub fn record(&self, job: &Job, node: &str) -> Record {
        let end = job.end.as_ref().filter(|end| end.at.boot == job.started.boot);
        let ran = end.map_or(self.counted_until, |end| end.at.monotonic).since(job.started.monotonic);
        let series = |position: usize| self.gpus.get(position).map(|gpu| gpu.series.clone()).unwrap_or_default();
        Record {
            version: Record::VERSION,
            job: job.id,
            node: node.into(),
            nodes: job.nodes.clone(),
            started: job.started.wall,
            ended: job.started.wall.plus(ran),
            saw_end: end.is_some_and(|end| end.stage != EndStage::Missed),
            gpus: job
                .gpus
                .iter()
                .enumerate()
                .map(|(at, uuid)| GpuRecord { uuid: uuid.clone(), series: series(at) })
                .collect(),
            checkpoints: Vec::new(),
            fault: job.fault.clone(),
        }
    }
}

/// One node's account of one attempt of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub job: u32,
    pub node: String,
    pub nodes: String,
    pub started: UnixTime,
    pub ended: UnixTime,
    /// False if no epilog ran, in which case the series may run past the job's end.
    pub saw_end: bool,
    pub gpus: Vec<GpuRecord>,
    pub checkpoints: Vec<UnixTime>,
    pub fault: Option<JobFault>,
}

impl Record {
    pub const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{job, metered, sample};

    #[test]
    fn only_the_jobs_own_time_counts_and_only_once() {
        let job = job(10.5, 12.25);
        let mut meter = Meter::default();
        for second in [10, 11, 12, 12, 13, 14] {
            assert_eq!(meter.is_complete(&job), second == 14);
            meter.count(&job, &Interval::ending_with(&sample(second, 50), None, None));
        }
        let total = meter.record(&job, "n1").gpus[0].total();
        assert_eq!((total.observed, total.idle), (1.75, 0.875));
    }

    #[test]
    fn a_long_job_has_a_short_series_that_keeps_its_shape() {
        let record = metered("n1", &job(0.0, 100_000.0), |second| if second <= 60_000 { 100 } else { 0 });
        let gpu = &record.gpus[0];
        assert_eq!(gpu.series.len(), MOST_POINTS);
        assert_eq!(gpu.total().idle, 40_000.0);
        assert!((gpu.until(70_000.0).idle - 10_000.0).abs() < 1.0);
        assert_eq!(gpu.until(50_000.0).idle, 0.0);
    }
}
