//! Whether to warn a job's owner, end the job, or leave it alone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::case::{Case, Checkpoints};
use crate::config::{Mode, WhenUnused};
use crate::goodput::GpuUse;
use crate::jobs::RunningJob;
use crate::named;
use crate::types::time::{Moment, Monotonic, UnixTime};

/// A job that has been restarted this often is held when it is requeued. It would otherwise idle in
/// one attempt after another, for ever.
const HOLD_FROM_RESTARTS: u32 = 3;

named! {
    /// What gpuvet does to a job that uses none of its GPUs.
    Step {
        /// Warn its owner.
        Warn = "warn",
        /// Put it back in the queue.
        Requeue = "requeue",
        /// The same, and it then waits for its owner to release it.
        Hold = "hold",
        /// Cancel it.
        Cancel = "cancel",
    }
}

named! {
    /// Why gpuvet only says what it would do.
    Obstacle {
        /// One of the job's nodes is paused, or in observe mode.
        Observe = "observe",
        /// `policy.actions` lacks `give_back`, or for a pod `evict`.
        Off = "off",
    }
}

/// Why a job is left alone, although it uses none of its GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spared {
    /// By the site, or by `--gpuvet-protect`.
    Protected,
    /// It is not running at present.
    Suspended,
    /// The policy for faults decides about it.
    Fault,
    /// It may be writing a checkpoint.
    UnreadablePath,
}

/// A warning that a job's owner has been given.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    /// When the scheduler had taken it.
    pub at: Monotonic,
    /// The last step that it announced. [`Step::Warn`] if nothing is to follow.
    pub last_step: Step,
    /// The time until that step, as the owner was told.
    pub grace: Duration,
    /// The job's last suspension or resumption before it.
    pub resumed: Option<UnixTime>,
}

/// What is to become of a job whose owner has been warned.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    /// How it is to be ended.
    pub step: Step,
    /// When, at the earliest.
    pub at: UnixTime,
}

impl Warning {
    /// `None` if nothing is to follow, or the job has since shown a sign of life on this node.
    pub fn deadline(&self, gpu_use: &GpuUse, now: &Moment) -> Option<Deadline> {
        let elapsed = now.monotonic.since(self.at);
        let stands = gpu_use.all_unused_s()? >= elapsed.as_secs_f64();
        (stands && self.last_step != Step::Warn).then(|| Deadline {
            step: self.last_step,
            at: now.wall.minus(elapsed).plus(self.grace),
        })
    }
}

/// What a [`Case`] calls for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    /// Nothing: a GPU may be in use, or the site wants only reports of such a job.
    Leave,
    /// A node has not answered, so nothing can be decided.
    Unknown,
    /// The job is exempt.
    Spare(Spared),
    /// Its GPUs have to stay unused for this much longer before a warning.
    TooEarly(Duration),
    /// gpuvet would warn its owner and go on to this last step.
    Would(Step, Obstacle),
    /// Warn its owner that this is the last step.
    Warn(Step),
    /// Its owner has been warned, and has this much time left. `None` if nothing is to follow.
    Warned(Option<Duration>),
    /// End it.
    End(Step),
}

/// Decides about a job whose owner has had this `warning`, if any.
pub fn decide(case: &Case, warning: Option<&Warning>) -> Verdict {
    let policy = case.policy();
    if policy.action == WhenUnused::Report || case.is_gpuvets_own() {
        return Verdict::Leave;
    }
    let Some(unused_for) = case.all_unused_for() else {
        return Verdict::Leave;
    };
    if let Some(why) = why_spared(case) {
        return Verdict::Spare(why);
    }
    if !case.all_have_answered() {
        return Verdict::Unknown;
    }
    let warn_after = case.warn_after();
    if unused_for < warn_after {
        return Verdict::TooEarly(warn_after - unused_for);
    }

    let last_step = last_step(policy.action, case.running);
    if let Some(obstacle) = obstacle(case, last_step) {
        return Verdict::Would(last_step, obstacle);
    }
    let since = |warning: &Warning| case.now.monotonic.since(warning.at);
    let standing = warning.filter(|warning| {
        warning.last_step == last_step
            && warning.resumed == case.running.resumed
            && since(warning) <= unused_for
    });
    let Some(warning) = standing else {
        return Verdict::Warn(last_step);
    };
    if last_step == Step::Warn {
        return Verdict::Warned(None);
    }

    let grace = policy.grace.max(warning.grace);
    let left_of_grace = grace.saturating_sub(since(warning));
    let left_in_all = (warn_after + grace).saturating_sub(unused_for);
    match left_of_grace.max(left_in_all) {
        Duration::ZERO => Verdict::End(last_step),
        left => Verdict::Warned(Some(left)),
    }
}

fn why_spared(case: &Case) -> Option<Spared> {
    let is_unreadable = |checkpoints| checkpoints == Checkpoints::Unreadable;
    if case.job_policy().protected {
        Some(Spared::Protected)
    } else if !case.running.running {
        Some(Spared::Suspended)
    } else if case.answers().any(|node| node.has_fault) {
        Some(Spared::Fault)
    } else if case.answers().any(|node| is_unreadable(node.checkpoints)) {
        Some(Spared::UnreadablePath)
    } else {
        None
    }
}

/// How far gpuvet goes with this job.
fn last_step(action: WhenUnused, job: &RunningJob) -> Step {
    // To end one part would end the others, which may be at work.
    if job.heterogeneous {
        return Step::Warn;
    }
    // gpuvet evicts no pod that would come back to its node.
    if job.pod.is_some() && !job.requeueable {
        return Step::Warn;
    }
    let would_run_again = job.requeueable && !job.is_bare_pod;
    match (action, would_run_again) {
        (WhenUnused::Report | WhenUnused::Warn, _) | (WhenUnused::Requeue, false) => Step::Warn,
        (WhenUnused::Cancel, _) | (WhenUnused::RequeueOrCancel, false) => Step::Cancel,
        _ if job.restarts >= HOLD_FROM_RESTARTS => Step::Hold,
        _ => Step::Requeue,
    }
}

fn obstacle(case: &Case, last_step: Step) -> Option<Obstacle> {
    if case.config.mode == Mode::Observe || case.answers().any(|node| node.observes) {
        Some(Obstacle::Observe)
    } else if last_step != Step::Warn && case.missing_permit().is_some() {
        Some(Obstacle::Off)
    } else {
        None
    }
}
