//! Which of a job's GPUs a preflight may load, and for how long.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::readings::allocation::Portion;
use crate::readings::job::Job;
use crate::types::id::{GpuUuid, JobId};

/// What the prolog asks of the program that tests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestOrder {
    /// The job that has the GPUs.
    pub job: JobId,
    /// It loads these, and no others.
    pub gpus: Vec<GpuUuid>,
    /// After this long it stops, and grades what it has.
    pub within: Duration,
}

/// When each part of a preflight must be over, counted from the start of the prolog.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Schedule {
    /// The load stops.
    pub load: Duration,
    /// The test is killed, so that there is still time to report.
    pub test: Duration,
    /// The job starts.
    pub whole: Duration,
}

impl Schedule {
    /// For the site's `timeout`, where the scheduler leaves a prolog `prolog_time`.
    pub fn new(timeout: Duration, prolog_time: Option<Duration>) -> Self {
        let whole = prolog_time.map_or(timeout, |time| time.min(timeout));
        Self {
            load: whole.saturating_sub(Duration::from_secs(4)),
            test: whole.saturating_sub(Duration::from_secs(1)),
            whole,
        }
    }
}

/// The GPUs that the job has to itself, and why any other is left out. `shares` are its parts of
/// them, if the scheduler has said.
pub fn choose(job: &Job, shares: Option<&[f64]>) -> (Vec<GpuUuid>, Option<&'static str>) {
    let mut own = Vec::new();
    let mut left_out = None;
    for (position, gpu) in job.gpus.iter().enumerate() {
        let share = shares.and_then(|shares| shares.get(position));
        match (gpu, job.portion(position)) {
            (_, Portion::Instance(_)) => left_out = Some("a MIG instance shares its GPU"),
            (_, Portion::Shareable) if share.is_none_or(|&share| share < 1.0) => {
                left_out = Some("other jobs may share the GPU");
            }
            (None, _) => left_out = Some("gpuvet cannot tell which GPUs the job has"),
            (Some(gpu), _) => own.push(gpu.clone()),
        }
    }
    (own, left_out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::job;

    #[test]
    fn only_a_gpu_that_is_known_to_be_the_jobs_alone_is_loaded() {
        let cases: [(Portion, Option<&[f64]>, bool); 5] = [
            (Portion::Whole, None, true),
            (Portion::Shareable, Some(&[1.0]), true),
            (Portion::Shareable, Some(&[0.5]), false),
            (Portion::Shareable, None, false),
            (Portion::Instance(None), Some(&[1.0]), false),
        ];
        for (portion, shares, is_loaded) in cases {
            let mut job = job(0.0, 1.0);
            job.portions = vec![portion];
            let (own, left_out) = choose(&job, shares);
            assert_eq!((own.len() == 1, left_out.is_none()), (is_loaded, is_loaded));

            job.gpus = vec![None];
            assert_eq!(choose(&job, shares).0, []);
        }
    }
}
