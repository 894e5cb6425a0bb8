//! Adds up one job's use of its GPUs on one node.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rate::LONGEST_INTERVAL;
use super::sharing::Tenancy;
use super::span::Span;
use super::stops::Stops;
use super::throttle::Baseline;
use super::trend::Trend;
use super::{
    GpuRecord, GpuUse, Holding, Interval, Progress, Rate, RecentGpu, Record, Stall, UnusedGpu,
};
use crate::readings::allocation::Portion;
use crate::readings::job::{EndStage, Job, Unused};
use crate::types::time::{Monotonic, UnixTime};

/// A job that only starts runs some kernels too, as to load its model. They take no more than
/// `stall_after` divided by this, which is 10 s by default.
const START_WORK_DIVISOR: u32 = 30;
/// The most quiet spans that are kept of one GPU. The oldest go first.
const MOST_SPANS: usize = 512;
/// No board has more MIG instances than this, so none is a smaller part of its GPU.
const MOST_INSTANCES: f64 = 7.0;

/// The running totals of one job on one node. It is stored, so that they outlast the watcher.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    /// The checkpoints and steps that the job has reported.
    pub progress: Progress,
    /// One for each of the job's GPUs, in the job's order.
    gpus: Vec<GpuRecord>,
    /// One for each of `gpus`.
    trends: Vec<Trend>,
    /// One for each of `gpus`.
    baselines: Vec<Baseline>,
    /// One for each of `gpus`.
    mean_shares: Vec<MeanShare>,
    /// The part of each GPU that the scheduler says the job has. Empty until it has said.
    granted: Vec<f64>,
    stops: Stops,
    /// The shortest `goodput.stall_after` that has been in force during the job.
    stall_after: Option<Duration>,
    counted_until: Monotonic,
    /// The start of the samples that came before the sampler had opened the job's GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_since: Option<Monotonic>,
    /// The count of `progress` at the last sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    progress_count: Option<u64>,
    /// When that last changed. A file's own time is by another machine's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    progressed: Option<Monotonic>,
}

/// The part of a GPU that a job has had, as far as the node can tell by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct MeanShare {
    seconds: f64,
    /// Those seconds, weighted by the share.
    weighted: f64,
}

/// How a job's GPUs on this node are doing now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RecentActivity {
    /// The slowest GPU's clock, as a share of what it would be without throttling.
    pub speed: f64,
    /// When any of them last did work. `None` if none has.
    pub worked: Option<UnixTime>,
    /// When any of them was last read.
    pub seen: UnixTime,
}

impl Meter {
    /// Counts the part of `interval` in which the job ran. `holdings` are those of all of the
    /// node's jobs.
    pub fn count(
        &mut self,
        job: &Job,
        interval: &Interval,
        stall_after: Duration,
        holdings: &[Holding],
    ) {
        let started = job.started.monotonic;
        let from = interval.from.max(started).max(self.counted_until);
        let to = match &job.end {
            Some(end) => interval.to.min(end.at.monotonic),
            None => interval.to,
        };
        if to <= from {
            return;
        }
        let Some(from) = self.wait_for_gpus(job, interval, from) else {
            return;
        };
        self.counted_until = to;
        if self.has_uncounted_progress() {
            self.progress_count = self.progress.count();
            self.progressed = Some(to);
        }

        let span = Span::new(
            from.since(started).as_secs_f64(),
            to.since(started).as_secs_f64(),
        );
        self.stall_after = Some(self.stall_after.unwrap_or(stall_after).min(stall_after));
        self.gpus.resize_with(job.gpus.len(), GpuRecord::default);
        self.trends.resize_with(job.gpus.len(), Trend::default);
        self.baselines
            .resize_with(job.gpus.len(), Baseline::default);
        self.mean_shares
            .resize_with(job.gpus.len(), MeanShare::default);

        if self.stands_still(job, interval) {
            self.stops.add(span);
            self.trends.iter_mut().for_each(|trend| trend.skip(span));
            return;
        }

        for position in 0..job.gpus.len() {
            let Some(mut rate) = self.own_rate(job, position, interval, span, holdings) else {
                self.trends[position].was_stopped = false;
                continue;
            };
            self.baselines[position].count(&mut rate, span.length(), interval);
            self.gpus[position].add(span, &rate);
            self.follow(job, position, span, &rate, stall_after);
        }
    }

    /// The sampler opens a new job's GPUs a moment after its start, and their first sample speaks
    /// for that moment too. Returns the time to count from, or `None` while the job waits.
    fn wait_for_gpus(
        &mut self,
        job: &Job,
        interval: &Interval,
        from: Monotonic,
    ) -> Option<Monotonic> {
        let waits_since = self.waits_since.take().unwrap_or(from);
        let is_new =
            self.gpus.is_empty() && interval.to.since(job.started.monotonic) <= LONGEST_INTERVAL;
        if !is_new {
            return Some(from);
        }
        let is_sampled = |holding: Holding| {
            interval
                .gpus
                .iter()
                .any(|rate| rate.sample.uuid == holding.device)
        };
        let mut holdings = (0..job.gpus.len()).filter_map(|at| self.holding(job, at));
        if holdings.all(is_sampled) {
            return Some(waits_since);
        }
        self.waits_since = Some(waits_since);
        None
    }

    /// A stopped job that is killed has no tasks left by its last sample.
    fn stands_still(&self, job: &Job, interval: &Interval) -> bool {
        let has_ended_stopped = self.is_complete(job) && self.is_stopped();
        interval.stopped_jobs.contains(&job.id) || has_ended_stopped
    }

    /// What the GPU at `position` in the job's list did for the job. `None` if it was not sampled.
    fn own_rate(
        &mut self,
        job: &Job,
        position: usize,
        interval: &Interval,
        span: Span,
        holdings: &[Holding],
    ) -> Option<Rate> {
        let holding = self.holding(job, position)?;
        let mut rates = interval.gpus.iter();
        let whole = rates.find(|rate| rate.sample.uuid == holding.device);
        if holding.share == Some(1.0) {
            return whole.cloned();
        }

        let tenancy = Tenancy::of(&holding, holdings);
        let is_instance = matches!(job.portion(position), Portion::Instance(_));
        let device_share = if is_instance {
            whole?.sample.instance_share.unwrap_or(1.0 / MOST_INSTANCES)
        } else {
            1.0
        };
        let mean = &mut self.mean_shares[position];
        mean.seconds += span.length();
        mean.weighted += span.length() * device_share * tenancy.share;

        if is_instance && tenancy.is_alone() {
            whole.cloned()
        } else {
            Some(tenancy.own_rate(whole?))
        }
    }

    /// Adds a sample to the GPU's trend, and keeps any stall that it ends.
    fn follow(&mut self, job: &Job, position: usize, span: Span, rate: &Rate, after: Duration) {
        let latest_step = self.progress.steps.last();
        let latest_step = latest_step.map(|step| step.at.since(job.started.wall).as_secs_f64());

        let trend = &mut self.trends[position];
        if let Some(stall) = trend.add(span, rate, latest_step) {
            self.gpus[position].add_quiet(stall);
        }
        if let Some(quiet) = trend.quiet {
            trend.is_stall |= self.stops.running_in(quiet) >= after.as_secs_f64();
        }
    }

    /// The job's hold on each of its GPUs in `interval`. It has none while it is stopped.
    pub fn holdings(&self, job: &Job, interval: &Interval) -> Vec<Holding> {
        if self.is_complete(job) || interval.stopped_jobs.contains(&job.id) {
            return Vec::new();
        }
        let positions = 0..job.gpus.len();
        positions.filter_map(|at| self.holding(job, at)).collect()
    }

    /// `None` if it is not known which device the job has at `position`.
    fn holding(&self, job: &Job, position: usize) -> Option<Holding> {
        let (device, share) = match job.portion(position) {
            Portion::Whole => (&job.gpus[position], Some(1.0)),
            Portion::Shareable => (&job.gpus[position], self.granted.get(position).copied()),
            Portion::Instance(instance) => (instance, None),
        };
        Some(Holding {
            job: job.id,
            device: device.clone()?,
            share,
        })
    }

    /// Whether the job may have only a part of a GPU, and the scheduler has yet to say how large.
    pub fn lacks_shares(&self, job: &Job) -> bool {
        self.granted.is_empty() && job.may_share_a_gpu()
    }

    /// Notes the part of each of its GPUs that the job was given.
    pub fn set_shares(&mut self, shares: Vec<f64>) {
        self.granted = shares;
    }

    /// Whether all of the job's tasks on this node stood still at the last sample.
    pub fn is_stopped(&self) -> bool {
        self.trends.iter().any(|trend| trend.was_stopped)
    }

    /// Whether the job has ended and no later sample can add to it.
    pub fn is_complete(&self, job: &Job) -> bool {
        job.end
            .as_ref()
            .is_some_and(|end| self.counted_until >= end.at.monotonic)
    }

    /// How fast the job's GPUs run now, and when they last worked.
    pub fn recent_activity(&self, job: &Job) -> RecentActivity {
        let speed = self
            .trends
            .iter()
            .filter_map(Trend::speed)
            .fold(1.0, f64::min);
        let worked = self
            .trends
            .iter()
            .filter_map(|trend| trend.worked)
            .reduce(f64::max);
        let seen = self
            .trends
            .iter()
            .map(|trend| trend.seen)
            .fold(0.0, f64::max);
        RecentActivity {
            speed,
            worked: worked.map(|seconds| wall_time(job, seconds)),
            seen: wall_time(job, seen),
        }
    }

    /// What the GPU at `position` in the job's list has done lately.
    pub fn recent(&self, position: usize) -> RecentGpu {
        let (Some(gpu), Some(trend)) = (self.gpus.get(position), self.trends.get(position)) else {
            return RecentGpu::default();
        };
        RecentGpu {
            index: gpu.index,
            has_worked: gpu.first_work.is_some(),
            quiet_s: trend.quiet.map(|quiet| self.stops.running_in(quiet) as u32),
            is_stalled: trend.is_stall,
            is_stopped: trend.was_stopped,
            ..trend.lately.clone()
        }
    }

    /// The job's GPUs that have looked hung for `stall_after`, and still do. `None` if none has.
    pub fn stall(&self, job: &Job, stall_after: Duration) -> Option<Stall> {
        let mut gpus = Vec::new();
        let mut first_to_hang: Option<(Span, &Trend)> = None;
        for (gpu, trend) in self.gpus.iter().zip(&self.trends) {
            let (Some(index), Some(quiet)) = (gpu.index, trend.quiet) else {
                continue;
            };
            if trend.was_stopped || self.stops.running_in(quiet) < stall_after.as_secs_f64() {
                continue;
            }
            gpus.push(index);
            if first_to_hang.is_none_or(|(first, _)| quiet.start < first.start) {
                first_to_hang = Some((quiet, trend));
            }
        }

        let (quiet, trend) = first_to_hang?;
        let work_of_a_start = (stall_after / START_WORK_DIVISOR).as_secs_f64();
        let mut work = self.trends.iter().filter_map(|trend| trend.work_s);
        Some(Stall {
            gpus,
            since: wall_time(job, quiet.start),
            watts: trend.watts,
            has_worked: work.any(|seconds| seconds > work_of_a_start),
        })
    }

    /// How many of the job's GPUs have been idle or hung for this long, and still are.
    pub fn count_unused(&self, least: Duration) -> u32 {
        let runs = self.trends.iter().filter_map(|trend| trend.unused);
        runs.filter(|run| run.length() >= least.as_secs_f64())
            .count() as u32
    }

    /// What the GPUs that are idle or hung now have cost since each last worked. A hang counts
    /// from its start, also across a stop.
    pub fn unused_gpu_seconds(&self, job: &Job) -> f64 {
        let mut total = 0.0;
        for (position, trend) in self.trends.iter().enumerate() {
            if let Some(run) = trend.quiet.or(trend.unused) {
                total += self.stops.running_in(run) * self.share(job, position).unwrap_or(1.0);
            }
        }
        total
    }

    /// Which of the job's GPUs are unused. `None` if the last sample came before `not_before`.
    pub fn gpu_use(&self, job: &Job, not_before: Monotonic) -> Option<GpuUse> {
        if self.trends.is_empty() || self.counted_until < not_before {
            return None;
        }
        let last_sample = self.counted_until.since(job.started.monotonic);
        let mut unused = Vec::new();
        for (position, trend) in self.trends.iter().enumerate().take(job.gpus.len()) {
            if let Some(run) = trend.unused_until(last_sample.as_secs_f64()) {
                unused.push(UnusedGpu {
                    state: trend.quiet.map_or(Unused::Idle, |_| Unused::Hung),
                    seconds: run.length(),
                    share: self.share(job, position).unwrap_or(1.0),
                });
            }
        }

        let progressed = match self.has_uncounted_progress() {
            true => Some(self.counted_until),
            false => self.progressed,
        };
        Some(GpuUse {
            gpus: job.gpus.len() as u32,
            unused,
            since_progress_s: progressed.map(|at| self.counted_until.since(at).as_secs_f64()),
        })
    }

    fn has_uncounted_progress(&self) -> bool {
        self.progress.count() != self.progress_count
    }

    /// The record of the job so far, as made on `node`.
    pub fn record(&self, job: &Job, node: &str) -> Record {
        // An end in a later boot is on another monotonic clock.
        let end = job
            .end
            .as_ref()
            .filter(|end| end.at.boot == job.started.boot);
        let until = end.map_or(self.counted_until, |end| end.at.monotonic);
        let gpus = (0..job.gpus.len()).map(|position| self.gpu_record(job, position));
        Record {
            version: Record::VERSION,
            job: job.id,
            node: node.into(),
            nodes: job.nodes.clone(),
            started: job.started.wall,
            ended: job.wall_at(until),
            saw_end: end.is_some_and(|end| end.stage != EndStage::Missed),
            gpus: gpus.collect(),
            checkpoints: self.progress.checkpoints.clone(),
            steps: self.progress.steps.clone(),
            fault: job.fault.clone(),
            hung_rank: job.hung_rank.clone(),
            late_rank: job.late_rank.clone(),
            stops: Box::new(self.stops.clone()),
            stall_after: self.stall_after,
            given_back: job.given_back,
            preflight_s: job.preflight.map(|took| took.as_secs_f64().round() as u16),
        }
    }

    fn gpu_record(&self, job: &Job, position: usize) -> GpuRecord {
        let mut gpu = self.gpus.get(position).cloned().unwrap_or_default();
        gpu.uuid = job.gpus[position].clone();
        gpu.mig = matches!(job.portion(position), Portion::Instance(_));
        gpu.share = self.share(job, position);
        if let Some(trend) = self.trends.get(position)
            && trend.is_stall
            && let Some(still_quiet) = trend.quiet
        {
            gpu.quiet.push(still_quiet);
        }
        gpu
    }

    /// The part of the GPU that the job has had. `None` for all of it.
    fn share(&self, job: &Job, position: usize) -> Option<f64> {
        let mean = self.mean_shares.get(position).copied().unwrap_or_default();
        let mean = (mean.seconds > 0.0).then(|| mean.weighted / mean.seconds);
        match job.portion(position) {
            Portion::Whole => None,
            Portion::Shareable => self.granted.get(position).copied().or(mean),
            Portion::Instance(_) => mean.or(Some(1.0 / MOST_INSTANCES)),
        }
    }
}

fn wall_time(job: &Job, seconds_since_start: f64) -> UnixTime {
    job.started
        .wall
        .plus(Duration::from_secs_f64(seconds_since_start))
}

impl GpuRecord {
    fn add(&mut self, span: Span, rate: &Rate) {
        let is_first_sample = self.index.replace(rate.sample.index).is_none();
        self.series
            .add(span.start, span.end, rate.usage.scaled(span.length()));
        self.detail = self.detail + rate.detail.scaled(span.length());
        self.peak_memory_mib = self.peak_memory_mib.max(rate.sample.memory_used_mib);
        if self.first_work.is_none() && rate.is_work() {
            self.first_work = Some(span.start);
            self.began_unseen = is_first_sample && span.start > LONGEST_INTERVAL.as_secs_f64();
        }
    }

    fn add_quiet(&mut self, span: Span) {
        self.quiet.push(span);
        let excess = self.quiet.len().saturating_sub(MOST_SPANS);
        self.quiet.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::goodput::Step;
    use crate::testing::{hung, job, sample, throttled};

    const STALL_AFTER: Duration = Duration::from_secs(300);

    #[test]
    fn only_the_jobs_own_time_counts_and_only_once() {
        let job = job(10.5, 12.25);
        let mut meter = Meter::default();
        for second in [10, 11, 12, 12, 13, 14] {
            assert_eq!(meter.is_complete(&job), second == 14);
            meter.count(
                &job,
                &Interval::ending_with(&sample(second, 50), None, None),
                STALL_AFTER,
                &[],
            );
        }
        let total = meter.record(&job, "n1").gpus[0].series.total();
        assert_eq!((total.observed, total.idle), (1.75, 0.875));
    }

    #[test]
    fn a_job_loses_nothing_to_the_moment_in_which_its_gpu_is_opened() {
        for (opened, observed) in [(12, 9.5), (17, 4.0)] {
            let job = job(10.5, 20.0);
            let mut meter = Meter::default();
            for second in 11..=20 {
                let mut next = sample(second, 50);
                next.gpus.retain(|_| second >= opened);
                meter.count(
                    &job,
                    &Interval::ending_with(&next, None, None),
                    STALL_AFTER,
                    &[],
                );
            }
            let total = meter.record(&job, "n1").gpus[0].series.total();
            assert_eq!(total.observed, observed);
        }
    }

    #[test]
    fn a_stall_shows_while_the_job_runs_unless_it_marks_steps() {
        for marks_until in [0, 600, 1000] {
            let job = job(0.0, 9999.0);
            let mut meter = Meter::default();
            let mut previous = None;
            for second in 1..=1000 {
                let mut next = sample(second, 100);
                next.gpus[0] = if second > 200 { hung } else { throttled }(next.gpus[0].clone());
                if second <= marks_until {
                    meter.progress.add_step(Step {
                        at: UnixTime::from_secs(second),
                        number: second,
                        loss: None,
                    });
                }
                meter.count(
                    &job,
                    &Interval::ending_with(&next, previous.as_ref(), None),
                    STALL_AFTER,
                    &[],
                );
                previous = Some(next);
                if second == 200 {
                    assert!((meter.recent_activity(&job).speed - 0.5).abs() < 1e-9);
                }
            }
            let since = meter
                .stall(&job, STALL_AFTER)
                .map(|stall| stall.since.as_secs());
            assert_eq!(
                since,
                Some(marks_until.max(200)).filter(|_| marks_until < 1000)
            );
            assert_eq!(
                meter.recent_activity(&job).worked,
                Some(UnixTime::from_secs(200))
            );
        }
    }
}
