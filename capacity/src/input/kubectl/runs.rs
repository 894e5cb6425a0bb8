//! Joins a Job and its pods, or the pods of any other owner, into runs.

use gpuvet_model::goodput::Ending;

use super::workload::{Stage, Workload};
use crate::calendar::UnixSecs;
use crate::planning::history::Phase;

/// One attempt of an owner's work, like a row of sacct's.
pub(super) struct Run {
    pub phase: Phase,
    pub ending: Option<Ending>,
    pub eligible: UnixSecs,
    pub start: UnixSecs,
    pub end: UnixSecs,
    /// The most sevenths of a GPU that it had at once.
    pub sevenths: u64,
    /// How long it would have taken with all of those all the time.
    pub busy_s: u32,
}

/// The runs of one owner.
pub(super) struct Runs {
    pub runs: Vec<Run>,
    /// They are by the Job's own times, since some of its pods are missing.
    pub lacks_pods: bool,
}

/// A pod that has started.
struct Span {
    created: UnixSecs,
    start: UnixSecs,
    end: UnixSecs,
    /// `None` while it runs.
    ending: Option<Ending>,
    sevenths: u64,
}

impl Span {
    fn of(workload: &Workload) -> Option<Self> {
        let (start, end, ending) = match workload.progress.stage {
            Stage::Running { start } => (start, workload.seen.max(start), None),
            Stage::Ended { start, end, ending } => (start, end, Some(ending)),
            Stage::Held | Stage::Waiting | Stage::EndedUnstarted => return None,
        };
        Some(Self {
            created: workload.progress.eligible,
            start,
            end,
            ending,
            sevenths: workload.sevenths,
        })
    }
}

/// Goes by the pods if all are there, since only they tell a wait for GPUs from a run.
pub(super) fn of_owner(job: Option<&Workload>, pods: &[Workload]) -> Runs {
    if let Some(job) = job
        && !are_all_of(job, pods)
    {
        let run = of_job(job);
        return Runs {
            lacks_pods: run.as_ref().is_some_and(|run| run.phase != Phase::Pending),
            runs: Vec::from_iter(run),
        };
    }

    let mut spans: Vec<Span> = pods.iter().filter_map(Span::of).collect();
    spans.sort_unstable_by_key(|span| (span.start, span.end));
    let mut runs = attempts(&spans);
    if runs.iter().all(|run| run.phase == Phase::Ended) {
        runs.extend(waiting(pods).or_else(|| waiting_again(job?, runs.last()?)));
    }

    if let Some(job) = job {
        if let Some(first) = runs.first_mut() {
            first.eligible = first.eligible.min(job.progress.eligible);
        }
        if let (Some(last), Stage::Ended { ending, .. }) = (runs.last_mut(), job.progress.stage) {
            last.ending = Some(ending);
        }
    }
    Runs {
        runs,
        lacks_pods: false,
    }
}

/// A pod that outlasts its Job is from an older snapshot, and its end is not known.
fn are_all_of(job: &Workload, pods: &[Workload]) -> bool {
    let made = job.pods.map_or(0, |counts| counts.made as usize);
    let is_over = |workload: &Workload| workload.progress.stage.is_over();
    pods.len() >= made.max(1) && (!is_over(job) || pods.iter().all(is_over))
}

fn of_job(job: &Workload) -> Option<Run> {
    let counts = job.pods?;
    let sevenths = job.sevenths.saturating_mul(counts.at_once.into());
    if job.progress.stage == Stage::Waiting {
        return Some(pending(job.progress.eligible, job.seen, sevenths));
    }
    let mut run = attempt(&[Span::of(job)?])?;
    run.sevenths = sevenths;
    run.busy_s = (f64::from(run.busy_s) * counts.filled).round() as u32;
    Some(run)
}

/// A new attempt begins where all pods have ended, and the last of them did not complete.
fn attempts(spans: &[Span]) -> Vec<Run> {
    let mut runs = Vec::new();
    let mut first = 0;
    let mut last_to_end: Option<&Span> = None;
    for (index, span) in spans.iter().enumerate() {
        if let Some(last) = last_to_end
            && last.start < span.start
            && last.end <= span.start
            && last.ending != Some(Ending::Completed)
        {
            runs.extend(attempt(&spans[first..index]));
            first = index;
        }
        if last_to_end.is_none_or(|last| span.end >= last.end) {
            last_to_end = Some(span);
        }
    }
    runs.extend(attempt(&spans[first..]));
    runs
}

/// Joins pods, which are in the order of their starts. `None` if there are none.
fn attempt(spans: &[Span]) -> Option<Run> {
    let last = spans.iter().max_by_key(|span| span.end)?;
    let is_running = spans.iter().any(|span| span.ending.is_none());
    let sevenths = most_at_once(spans);
    let work = |span: &Span| span.sevenths as f64 * f64::from(span.end - span.start);
    let work: f64 = spans.iter().map(work).sum();
    Some(Run {
        phase: if is_running {
            Phase::Running
        } else {
            Phase::Ended
        },
        ending: last.ending.filter(|_| !is_running),
        eligible: spans.iter().map(|span| span.created).min()?,
        start: spans.first()?.start,
        end: last.end,
        sevenths,
        busy_s: (work / sevenths as f64).round() as u32,
    })
}

fn most_at_once(spans: &[Span]) -> u64 {
    let mut changes = Vec::with_capacity(2 * spans.len());
    for span in spans {
        let sevenths = i128::from(span.sevenths);
        changes.extend([(span.start, sevenths), (span.end, -sevenths)]);
    }
    // Within one second, the ends come first.
    changes.sort_unstable();

    let mut in_use = 0;
    let mut most = spans.iter().map(|span| span.sevenths).max().unwrap_or(0);
    for (_, change) in changes {
        in_use += change;
        most = most.max(in_use.try_into().unwrap_or(0));
    }
    most
}

/// The pods that wait, as one run.
fn waiting(pods: &[Workload]) -> Option<Run> {
    let pods = pods.iter();
    let pods = pods.filter(|pod| pod.progress.stage == Stage::Waiting);
    let eligible = pods.clone().map(|pod| pod.progress.eligible).min()?;
    let seen = pods.clone().map(|pod| pod.seen).max()?;
    let sevenths = pods.map(|pod| pod.sevenths).fold(0, u64::saturating_add);
    Some(pending(eligible, seen, sevenths))
}

/// A Job that its queue has stopped has no pods while it waits.
fn waiting_again(job: &Workload, last: &Run) -> Option<Run> {
    let waits = job.progress.stage == Stage::Waiting && job.seen > last.end;
    waits.then(|| pending(last.end, job.seen, last.sevenths))
}

fn pending(eligible: UnixSecs, seen: UnixSecs, sevenths: u64) -> Run {
    let until = seen.max(eligible);
    Run {
        phase: Phase::Pending,
        ending: None,
        eligible,
        start: until,
        end: until,
        sevenths,
        busy_s: 0,
    }
}
