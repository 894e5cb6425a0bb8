//! What a decision about a running job rests on, and what each choice would cost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{JobImpact, RestartCapacity, RunningJob};
use crate::config::{JobPolicy, Permit};
use crate::goodput::Checkpoint;
use crate::readings::job::Harm;
use crate::types::time::UnixTime;

/// A checkpoint stays fresh for at least this long. Noticing one takes time, which even a restart
/// budget of zero has to allow.
const FRESH_FOR: Duration = Duration::from_mins(10);

/// Everything that a decision depends on. It is stored with the decision, so that anyone can
/// work the decision out again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// When the decision is made.
    pub now: UnixTime,
    /// The worst that a fault does to the job, on any of its nodes.
    #[serde(rename = "trouble")]
    pub impact: JobImpact,
    /// The job, as the scheduler has it.
    pub job: RunningJob,
    /// Whether the job could start again elsewhere.
    #[serde(rename = "room")]
    pub capacity: RestartCapacity,
    /// The site's and the owner's settings for this job.
    #[serde(rename = "treatment")]
    pub policy: JobPolicy,
    /// The job's newest checkpoint, if it has reported one.
    pub checkpoint: Option<Checkpoint>,
    /// Its newest checkpoint from before the fault.
    pub checkpoint_before: Option<Checkpoint>,
    /// Whether files under the checkpoint path are still changing.
    pub writing: bool,
    /// The time of the latest checkpoint or step on any node.
    pub progress: Option<UnixTime>,
    /// When gpuvet began to wait for a checkpoint. `None` if it is not waiting.
    pub asked: Option<UnixTime>,
    /// How much of the job's time a move must save to be worth it.
    #[serde(with = "humantime_serde")]
    pub least_gain: Duration,
    /// The longest that a job may take to write a checkpoint.
    #[serde(with = "humantime_serde")]
    pub checkpoint_takes: Duration,
    /// The actions that the site has switched on.
    pub permits: Vec<Permit>,
}

/// What each choice would cost, in hours of the whole job.
///
/// Multiplied by `gpus` they are GPU-hours, since a synchronous job runs at its slowest GPU's pace.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    /// The job's GPUs on all of its nodes.
    pub gpus: u32,
    /// How long the job has yet to run.
    pub left_h: f64,
    /// The work that a restart would throw away.
    pub unsaved_h: f64,
    /// The expected wait for the next checkpoint.
    pub until_checkpoint_h: f64,
    /// The time lost by running slowly to the end.
    pub carry_on_h: f64,
    /// The time lost by restarting now.
    pub requeue_h: f64,
    /// The time lost by restarting after the next checkpoint.
    pub checkpoint_requeue_h: f64,
}

pub(super) fn hours(span: Duration) -> f64 {
    span.as_secs_f64() / 3600.0
}

impl Inputs {
    /// To requeue a pod is to evict it.
    pub(super) fn is_pod(&self) -> bool {
        self.job.pod.is_some()
    }

    /// Whether the checkpoint that gpuvet has been waiting for is complete, and has not gone stale.
    pub(super) fn has_awaited_checkpoint(&self) -> bool {
        let (Some(asked), Some(checkpoint)) = (self.asked, self.checkpoint) else {
            return false;
        };
        let is_fresh = self.now.since(checkpoint.at) <= self.policy.restart_budget.max(FRESH_FOR);
        !self.writing && checkpoint.at >= asked && is_fresh
    }

    /// Whether the job's GPUs stopped with the fault, and not because it is saving a checkpoint.
    pub(super) fn is_dead(&self) -> bool {
        if self.impact.alive || self.writing {
            return false;
        }
        let may_still_be_saving = |since| self.now.since(since) < self.checkpoint_takes;
        let was_just_signalled =
            self.policy.signal.is_some() && self.asked.is_some_and(may_still_be_saving);
        let has_just_progressed = self
            .progress
            .is_some_and(|at| at >= self.impact.since && may_still_be_saving(at));
        !was_just_signalled && !has_just_progressed
    }

    /// The checkpoint that a restart should use.
    pub(super) fn safe_checkpoint(&self) -> Option<Checkpoint> {
        if self.impact.harm == Harm::Corrupting {
            self.checkpoint_before
        } else {
            self.checkpoint
        }
    }

    /// Whether the newest checkpoint is from after an uncontained error. A job must not restart
    /// from such a one before its owner has looked.
    pub(super) fn has_suspect_checkpoint(&self) -> bool {
        self.checkpoint != self.safe_checkpoint()
    }

    pub(super) fn costs(&self) -> Costs {
        let left = self.time_left();
        let unsaved = self.unsaved_work();
        // A job that cannot be asked for a checkpoint is taken to go as long again without one.
        let until_checkpoint = if self.policy.signal.is_some() {
            Duration::ZERO
        } else {
            unsaved.min(left)
        };
        let slowdown = 1.0 - f64::from(self.impact.speed_percent.min(100)) / 100.0;
        let restart_h = hours(self.policy.restart_takes);

        Costs {
            gpus: self.gpu_count(),
            left_h: hours(left),
            unsaved_h: hours(unsaved),
            until_checkpoint_h: hours(until_checkpoint),
            carry_on_h: hours(left) * slowdown,
            requeue_h: hours(unsaved) + restart_h,
            checkpoint_requeue_h: hours(until_checkpoint) * slowdown + restart_h,
        }
    }

    fn elapsed(&self) -> Duration {
        self.now.since(self.job.start)
    }

    fn time_left(&self) -> Duration {
        match self.job.end {
            Some(end) => end.since(self.now),
            // Of a job with no time limit, all that is known is that it has lasted this long.
            None => self.elapsed(),
        }
    }

    fn unsaved_work(&self) -> Duration {
        let unsaved = match self.safe_checkpoint() {
            Some(checkpoint) => self.now.since(checkpoint.at),
            // Where in an assumed interval the job stands is not known, so take the worst.
            None => self.policy.checkpoint_every.unwrap_or(Duration::MAX),
        };
        unsaved.min(self.elapsed())
    }

    fn gpu_count(&self) -> u32 {
        match self.job.gpus {
            Some(gpus) if gpus > 0 => gpus,
            _ => self.impact.gpus * self.job.node_count,
        }
    }
}
