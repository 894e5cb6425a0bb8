//! Measures of the work that arrives: its bursts, and how long its runs take.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::history::{History, Job, NameId, Phase};
use super::quantiles::Quantiles;
use crate::calendar::{Calendar, HOUR, UnixSecs};
use crate::names::Name;

/// The work that arrived within one window of time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Burst {
    pub began: UnixSecs,
    pub gpu_h: f64,
}

/// How long the runs on one type of GPU took.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Durations {
    /// The type, as [`Job::gpu_type`] has it.
    pub gpu_type: Name,
    /// How many runs had ended. Only those count.
    pub runs: usize,
    /// How long they took.
    #[serde(flatten)]
    pub duration: Quantiles,
}

/// For each job, the burst of the window that begins with its arrival.
fn bursts(jobs: &[Job], window: Duration) -> impl Iterator<Item = Burst> {
    let window_s = window.as_secs().max(1);
    // The window slides: `sum` is of the jobs from `first` up to the index `next`.
    let mut next = 0;
    let mut sum = 0.0;
    jobs.iter().map(move |first| {
        while let Some(job) = jobs.get(next)
            && u64::from(job.eligible - first.eligible) < window_s
        {
            sum += gpu_seconds(job);
            next += 1;
        }
        let burst = Burst {
            began: first.eligible,
            gpu_h: sum / HOUR,
        };
        sum -= gpu_seconds(first);
        burst
    })
}

/// A whole number, so that sums of it are exact.
fn gpu_seconds(job: &Job) -> f64 {
    (job.own_gpus() * f64::from(job.duration())).round()
}

/// The largest burst, and of equal ones the first.
pub(super) fn largest(bursts: impl IntoIterator<Item = Burst>) -> Option<Burst> {
    bursts
        .into_iter()
        .reduce(|best, next| if next.gpu_h > best.gpu_h { next } else { best })
}

/// The largest burst among these jobs. `None` if there are none.
pub(super) fn largest_burst(jobs: &[Job], window: Duration) -> Option<Burst> {
    largest(bursts(jobs, window))
}

/// The largest burst that began on each day with an arrival. A window may reach past midnight.
pub(super) fn daily_bursts(jobs: &[Job], window: Duration, calendar: &Calendar) -> Vec<Burst> {
    let mut bursts = bursts(jobs, window);
    let mut daily = Vec::new();
    for day in calendar.split_by_day(jobs, |job| job.eligible) {
        daily.extend(largest(bursts.by_ref().take(day.len())));
    }
    daily
}

/// Rounds up to whole GPUs, but not for an error in a float's last digit.
pub(super) fn whole_gpus(gpus: f64) -> u32 {
    (gpus - 1e-9).ceil() as u32
}

/// The durations of the jobs that have ended, for each type of GPU in the order of their names.
pub(super) fn durations(history: &History, jobs: &[Job]) -> Vec<Durations> {
    let mut by_type: BTreeMap<NameId, Vec<u32>> = BTreeMap::new();
    for job in jobs.iter().filter(|job| job.phase == Phase::Ended) {
        let seconds = by_type.entry(job.gpu_type).or_default();
        seconds.push(job.duration());
    }

    let mut all = Vec::new();
    for (gpu_type, seconds) in by_type {
        let runs = seconds.len();
        if let Some(duration) = Quantiles::of(seconds) {
            all.push(Durations {
                gpu_type: history.name(gpu_type).clone(),
                runs,
                duration,
            });
        }
    }
    all.sort_by(|a, b| a.gpu_type.cmp(&b.gpu_type));
    all
}
