//! What is kept of a Job or a pod, and how far it had got.

use gpuvet_model::goodput::Ending;

use super::objects::{JobSpec, JobStatus, Metadata, PodSpec, PodStatus, holding, last_change};
use crate::calendar::UnixSecs;
use crate::planning::history::NameId;

/// Kueue holds back whatever has this label until its queue has room.
pub(super) const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// A Job or a pod that has GPUs, or may have.
pub(super) struct Workload {
    /// A hash of the uid of a pod's controller, or else of its own.
    pub owner: u64,
    /// The name of that.
    pub name: Box<str>,
    pub namespace: NameId,
    pub priority_class: NameId,
    pub queue: NameId,
    pub gpu_type: NameId,
    pub has_labels: bool,
    /// The sevenths of a GPU that one pod has.
    pub sevenths: u64,
    /// The templates of one pod's DRA claims. The name is empty for a claim that has none.
    pub claims: Box<[NameId]>,
    /// `None` for a pod.
    pub pods: Option<PodCounts>,
    pub progress: Progress,
    /// Its `resourceVersion`, or 0.
    pub version: u64,
    /// The time of the last snapshot that has it, if it had not ended by then.
    pub seen: UnixSecs,
}

/// The pods of a Job.
#[derive(Clone, Copy)]
pub(super) struct PodCounts {
    /// How many it has had.
    pub made: u32,
    /// How many run at a time.
    pub at_once: u32,
    /// The part of its time for which each of those places had a pod.
    pub filled: f64,
}

impl PodCounts {
    pub fn of(spec: &JobSpec, status: &JobStatus) -> Self {
        let ended = status.succeeded.saturating_add(status.failed);
        let made = ended.saturating_add(status.active);
        let mut at_once = spec.parallelism.unwrap_or(1);
        at_once = at_once.min(spec.completions.unwrap_or(at_once));
        if made > 0 {
            at_once = at_once.clamp(1, made);
        }

        // With 5 completions and 2 at a time, the third round is half empty.
        let mut filled = 1.0;
        if status.completion_time.0.is_some() && status.succeeded > at_once {
            let rounds = status.succeeded.div_ceil(at_once);
            filled = f64::from(status.succeeded) / f64::from(rounds) / f64::from(at_once);
        }
        Self {
            made,
            at_once,
            filled,
        }
    }
}

/// The times of a Job or a pod.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// Since when nothing but a lack of room has kept it from starting.
    pub eligible: UnixSecs,
    pub stage: Stage,
    /// The latest time that it has.
    pub latest: UnixSecs,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Its owner holds it back.
    Held,
    Waiting,
    Running {
        start: UnixSecs,
    },
    Ended {
        start: UnixSecs,
        end: UnixSecs,
        ending: Ending,
    },
    EndedUnstarted,
}

impl Stage {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Ended { .. } | Self::EndedUnstarted)
    }

    /// What becomes of it if it ends at this time, unless it has already.
    pub fn ended(self, end: UnixSecs, ending: Ending) -> Self {
        match self {
            Self::Running { start } => Self::Ended {
                start,
                end: end.max(start),
                ending,
            },
            Self::Held | Self::Waiting => Self::EndedUnstarted,
            over => over,
        }
    }
}

impl Progress {
    /// A pod has its GPUs from when its node takes it on, so also while it pulls its image.
    pub fn of_pod(created: UnixSecs, meta: &Metadata, spec: &PodSpec, status: &PodStatus) -> Self {
        let is_held = !spec.scheduling_gates.is_empty() && !meta.labels.contains_key(QUEUE_LABEL);
        let mut stage = match status.start_time.0 {
            Some(start) => Stage::Running { start },
            None if is_held => Stage::Held,
            None => Stage::Waiting,
        };

        let containers = status.container_statuses.iter();
        let containers = containers.chain(&status.init_container_statuses);
        let finished = containers.filter_map(|it| it.state.terminated.finished_at.0);
        let finished = finished.max();
        let changed = last_change(&status.conditions);
        if let Some(ending) = pod_ending(status) {
            // An init container's end says nothing of a pod whose node was lost later.
            let mut containers = status.container_statuses.iter();
            let is_whole = containers.all(|it| it.state.terminated.finished_at.0.is_some());
            stage = match finished.filter(|_| is_whole).or(finished.max(changed)) {
                Some(end) => stage.ended(end, ending),
                // The kubelet has refused it.
                None => Stage::EndedUnstarted,
            };
        }
        let latest = status.start_time.0.max(finished).max(changed);
        Self::new(created, stage, latest, meta)
    }

    pub fn of_job(created: UnixSecs, meta: &Metadata, spec: &JobSpec, status: &JobStatus) -> Self {
        let is_queued = meta.labels.contains_key(QUEUE_LABEL);
        let has_ended_pods = status.succeeded > 0 || status.failed > 0;
        let has_run = has_ended_pods || status.ready.unwrap_or(status.active) > 0;
        let mut stage = match status.start_time.0 {
            _ if spec.suspend && is_queued => Stage::Waiting,
            _ if spec.suspend || (spec.parallelism == Some(0) && !has_run) => Stage::Held,
            Some(start) if has_run => Stage::Running { start },
            _ => Stage::Waiting,
        };

        let changed = last_change(&status.conditions);
        if let Some(end) = status.completion_time.0 {
            stage = stage.ended(end, Ending::Completed);
        } else if let Some(failed) = holding(&status.conditions, "Failed") {
            let end = failed.last_transition_time.0.unwrap_or(created);
            stage = stage.ended(end, failure(&failed.reason));
        }

        // A resume sets the start anew. The time before it was a wait only in a queue.
        let was_suspended = status.conditions.iter().any(|it| it.r#type == "Suspended");
        let resumed = status.start_time.0.filter(|_| was_suspended && !is_queued);
        let latest = status.start_time.0.max(status.completion_time.0);
        Self::new(resumed.unwrap_or(created), stage, latest.max(changed), meta)
    }

    fn new(
        eligible: UnixSecs,
        mut stage: Stage,
        latest: Option<UnixSecs>,
        meta: &Metadata,
    ) -> Self {
        // The deletion's time is that of the end of its grace period.
        let deleted = meta.deletion_timestamp.0;
        let deleted = deleted.map(|at| at.saturating_sub(meta.deletion_grace_period_seconds));
        if let Some(end) = deleted {
            stage = stage.ended(end, Ending::Cancelled);
        }
        Self {
            eligible,
            stage,
            latest: latest.max(deleted).unwrap_or(0).max(eligible),
        }
    }
}

fn pod_ending(status: &PodStatus) -> Option<Ending> {
    let disruption = holding(&status.conditions, "DisruptionTarget");
    match status.phase.as_str() {
        "Succeeded" => Some(Ending::Completed),
        "Failed" => Some(failure(disruption.map_or(&status.reason, |it| &it.reason))),
        _ => None,
    }
}

fn failure(reason: &str) -> Ending {
    match reason {
        "DeadlineExceeded" => Ending::Timeout,
        "PreemptionByScheduler" => Ending::Preempted,
        _ => Ending::Failed,
    }
}
