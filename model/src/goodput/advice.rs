//! One sentence for a job's owner, about whatever cost the job the most.

use super::straggler::Cause;
use super::summary::{Wait, comments};
use super::{ArraySummary, Comment, Ending, Hours, JobSummary, Source};
use crate::types::amount;
use crate::types::scheduler_kind::SchedulerKind;

/// Waste of less than this share of the job is not worth advice.
const NOTABLE: f64 = 0.05;
/// This share of a job may be idle, since any job starts up, evaluates and saves.
const USUAL_IDLE: f64 = 0.1;
/// A job is called well used only if this share of it was seen.
const LEAST_SEEN: f64 = 0.9;

/// One way in which a job wasted GPU time.
struct Waste {
    gpu_hours: f64,
    advice: String,
}

impl JobSummary {
    /// One sentence about whatever cost the most, or about why nothing is known.
    pub fn advice(&self) -> String {
        self.advice_on(SchedulerKind::Slurm)
    }

    /// The same, in the words of this scheduler.
    pub fn advice_on(&self, scheduler: SchedulerKind) -> String {
        let comments = comments(&self.attempts);
        if comments.iter().any(|comment| comment.late_rank.is_some()) {
            return self.advice_or(
                scheduler,
                "The GPUs were busy, but partly in waiting for a late rank: see the job's output.",
            );
        }
        let ending = self.attempts.last().and_then(|last| last.attempt.ending);
        if ending == Some(Ending::Failed) && scheduler == SchedulerKind::Kubernetes {
            return self.advice_or(scheduler, "The GPUs were well used until the pod failed.");
        }
        if ending == Some(Ending::Failed) {
            return self.advice_or(
                scheduler,
                "The GPUs were well used until the job failed. \
                 If a GPU error ended it, the end of its standard error says so.",
            );
        }
        if let Some(fault) = comments.last().and_then(|last| last.fault.as_ref()) {
            let advice = format!("A fault hit the job ({fault}), but its GPUs were well used.");
            return self.advice_or(scheduler, &advice);
        }
        self.advice_or(
            scheduler,
            "The GPUs were well used: there is nothing to change.",
        )
    }

    /// The same for all of an array's tasks, whose sum can hide the few that went wrong.
    pub fn advice_for_array(&self, array: &ArraySummary) -> String {
        if array.odd_tasks.is_empty() {
            return self.advice();
        }
        self.advice_or(
            SchedulerKind::Slurm,
            "The GPUs were well used on the whole, so look only at what is odd.",
        )
    }

    fn advice_or(&self, scheduler: SchedulerKind, if_no_waste: &str) -> String {
        let comments = comments(&self.attempts);
        let Some(&last) = comments.last() else {
            return why_no_figures(self).into();
        };
        let last_attempt = self.attempts.last();
        if let Some(fault) = last_attempt.and_then(|attempt| attempt.fault_in_preflight()) {
            return format!(
                "The job did not start, since its preflight found a fault ({fault}). \
                 It was not your code."
            );
        }
        let hours = &self.tally.hours;
        if hours.observed() == 0.0 {
            return why_nothing_measured(last).into();
        }
        // Such a job may have trained on wrong data for hours, which matters more than any waste.
        if let Some(fault) = last_corrupting_fault(&comments) {
            return format!(
                "Memory may have been corrupted ({fault}): trust only checkpoints from before that."
            );
        }
        if let Some(unused) = last.given_back {
            return format!(
                "gpuvet ended the job, after a warning in its output, since all of its GPUs stayed \
                 {unused}."
            );
        }

        let wastes = [
            idling(hours, &comments),
            stalling(hours, &comments),
            lost_work(hours, &comments, scheduler),
            work_of_unknown_fate(&comments, scheduler),
            throttling(hours, &comments),
        ];
        let costliest = wastes
            .into_iter()
            .max_by(|a, b| a.gpu_hours.total_cmp(&b.gpu_hours));
        if let Some(waste) = costliest
            && waste.gpu_hours >= hours.observed() * NOTABLE
        {
            return waste.advice;
        }

        let seen = hours.observed() / hours.allocated();
        if seen < LEAST_SEEN {
            let percent = seen * 100.0;
            format!("Only {percent:.0}% of the GPU time has figures, and that was well used.")
        } else if self.tally.unjudged.stalled {
            "The GPUs were busy, but gpuvet could not tell work from a hang.".into()
        } else {
            if_no_waste.into()
        }
    }
}

fn why_not_started(wait: Wait) -> &'static str {
    match wait {
        Wait::Pending | Wait::Over => "The job has not started.",
        Wait::Ended(Ending::Cancelled) => "The job was cancelled before it started.",
        Wait::Ended(Ending::Timeout) => "The job missed its deadline, and never started.",
        Wait::Ended(Ending::NodeFail) => "The job's nodes failed before it started.",
        Wait::Ended(Ending::Failed) => "The job failed before it started.",
        Wait::Ended(_) => "The job ended before it started.",
    }
}

fn why_no_figures(job: &JobSummary) -> &'static str {
    // Of several tasks or parts, one that still runs or had GPUs has the most to say.
    let attempts = job.attempts.iter().map(|summary| &summary.attempt);
    let Some(last) = attempts.max_by_key(|one| (one.ending.is_none(), one.gpus != Some(0))) else {
        return why_not_started(job.wait);
    };
    if last.ending.is_none() {
        "The job is running, and its figures come when it ends."
    } else if last.gpus == Some(0) {
        "The job had no GPUs of its own, so there are no figures."
    } else if last.ending == Some(Ending::NodeFail) {
        "The figures come when the job's node is back."
    } else {
        "There are no figures yet: they come within minutes of a GPU job's end, \
         if gpuvet ran there and its records were not lost."
    }
}

fn why_nothing_measured(last: &Comment) -> &'static str {
    let (reported_nodes, _) = last.nodes;
    if last.mig.is_some() {
        "Nothing was measured: a MIG instance reports its activity only from Hopper on."
    } else if reported_nodes == 0 {
        "Nothing is known: the nodes kept no record of this job."
    } else if last.kwh.is_some() {
        "Nothing was measured: the driver did not say how much of its GPUs' work was this job's."
    } else {
        "Nothing was measured: the GPUs could not be read while the job ran."
    }
}

fn last_corrupting_fault<'a>(comments: &[&'a Comment]) -> Option<&'a str> {
    comments
        .iter()
        .filter_map(|comment| comment.fault.as_deref())
        .rfind(|fault| fault.starts_with("xid95@"))
}

/// The GPU and the cause of the straggler that cost the most.
fn worst_straggler<'a>(comments: &[&'a Comment]) -> Option<(&'a str, &'a str)> {
    let cost = |comment: &Comment| comment.straggler_gpu_h.unwrap_or(0.0);
    let worst = comments.iter().max_by(|a, b| cost(a).total_cmp(&cost(b)))?;
    worst.straggler.as_ref()?.rsplit_once(':')
}

fn idle_hours(comment: &Comment) -> f64 {
    Hours::of(comment).idle
}

fn used_no_gpu(comment: &Comment) -> bool {
    comment.unused_gpus.is_some() && comment.idle.is_some_and(|percent| percent >= 99.0)
}

fn idling(hours: &Hours, comments: &[&Comment]) -> Waste {
    let runs = comments.len();
    let runs_without_gpu = comments.iter().filter(|own| used_no_gpu(own)).count();
    let idlest = comments
        .iter()
        .max_by(|a, b| idle_hours(a).total_cmp(&idle_hours(b)));

    let advice = if let Some(fault) = idlest.and_then(|own| own.fault.as_ref()) {
        format!(
            "A fault hit the job ({fault}), and its GPUs waited for {} GPU-hours: \
             run it again before you change it.",
            amount(hours.idle)
        )
    } else if runs_without_gpu == runs {
        "The job never used a GPU: check that it finds CUDA, or ask for none.".into()
    } else if idlest.is_some_and(|own| used_no_gpu(own)) {
        format!(
            "{runs_without_gpu} of the {runs} runs left their GPUs idle: see why in their output."
        )
    } else if let Some(count) = idlest.and_then(|own| own.unused_gpus) {
        format!("The job never used {count} of its GPUs: ask for fewer.")
    } else {
        format!(
            "The GPUs waited for {} GPU-hours: look at data loading and work on the CPU.",
            amount(hours.idle)
        )
    };
    Waste {
        gpu_hours: hours.idle - hours.observed() * USUAL_IDLE,
        advice,
    }
}

fn stalling(hours: &Hours, comments: &[&Comment]) -> Waste {
    let mut named = comments.iter().filter_map(|it| it.hung_rank.as_deref());
    let hung_rank = named.next_back().and_then(|it| it.split_once(['@', ':']));
    let remedy = match (hung_rank, worst_straggler(comments)) {
        (Some((rank, _)), _) => format!("see why rank {rank} held the others up"),
        (None, Some((gpu, cause))) if cause == Cause::Absent.name() => {
            format!("see why the rank on {gpu} never joined the others")
        }
        _ => "set a timeout on its collectives".into(),
    };
    Waste {
        gpu_hours: hours.stalled,
        advice: format!(
            "The job hung for {} GPU-hours: {remedy}.",
            amount(hours.stalled)
        ),
    }
}

fn lost_work(hours: &Hours, comments: &[&Comment], scheduler: SchedulerKind) -> Waste {
    let is_assumed = comments
        .iter()
        .any(|comment| comment.checkpoint == Some(Source::Assumed));
    let remedy = if is_assumed && scheduler == SchedulerKind::Kubernetes {
        "mark checkpoints, as this figure assumes the site's interval"
    } else if is_assumed {
        "report checkpoints with --gpuvet-checkpoint=PATH, \
         as this figure assumes the site's interval"
    } else {
        "checkpoint more often"
    };
    Waste {
        gpu_hours: hours.lost,
        advice: format!(
            "{} GPU-hours of work were lost since the last checkpoint: {remedy}.",
            amount(hours.lost)
        ),
    }
}

/// The work of attempts that were cut short with no checkpoint known. All of it may be lost.
fn work_of_unknown_fate(comments: &[&Comment], scheduler: SchedulerKind) -> Waste {
    let gpu_hours = comments
        .iter()
        .filter(|comment| comment.lost.is_none())
        .map(|comment| Hours::of(comment).goodput)
        .sum();
    let remedy = match scheduler {
        SchedulerKind::Slurm => "give --gpuvet-checkpoint=PATH",
        SchedulerKind::Kubernetes => "mark its checkpoints",
    };
    Waste {
        gpu_hours,
        advice: format!(
            "The job was interrupted with no checkpoint known: {remedy} to see what that cost."
        ),
    }
}

fn throttling(hours: &Hours, comments: &[&Comment]) -> Waste {
    const NOT_THE_JOB: &str = "which is not your job's doing: tell your admins.";

    if let Some((gpu, cause)) = worst_straggler(comments)
        && cause != Cause::Absent.name()
    {
        let waited: f64 = comments
            .iter()
            .map(|comment| comment.wait_for_slow_gpu())
            .sum();
        return Waste {
            gpu_hours: hours.throttled + waited,
            advice: format!("{gpu} ran slower than the others ({cause}), {NOT_THE_JOB}"),
        };
    }
    Waste {
        gpu_hours: hours.throttled,
        advice: format!("The GPUs were throttled, {NOT_THE_JOB}"),
    }
}
