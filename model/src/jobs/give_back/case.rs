//! All that is known of a job with unused GPUs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Config, JobPolicy, Permit, UnusedPolicy};
use crate::goodput::{GpuUse, UnusedGpus};
use crate::jobs::RunningJob;
use crate::readings::job::Job;
use crate::types::time::Moment;

/// How the names of gpuvet's own jobs begin. They run as root, so a user's job is not one.
const OWN_JOBS: &str = "gpuvet-";

/// One node's answer about a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeUse {
    /// What the job's GPUs there are doing.
    pub gpu_use: GpuUse,
    /// What the node knows of the job's checkpoints.
    pub checkpoints: Checkpoints,
    /// A fault there touches the job, or has harmed it.
    pub has_fault: bool,
    /// The node is paused, or in observe mode.
    pub observes: bool,
}

/// What a node knows of a job's checkpoints.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checkpoints {
    /// The job has reported none, and has no path for them.
    None,
    /// It reports them, and the newest counts in [`GpuUse::since_progress_s`].
    Reported,
    /// Its path cannot be read, so one may be under way.
    Unreadable,
}

/// What a decision about one job goes by.
#[derive(Debug, Clone)]
pub struct Case<'a> {
    /// The first node's config.
    pub config: &'a Config,
    /// The present there, read after the nodes had answered.
    pub now: Moment,
    /// The attempt as that node has stored it.
    pub job: &'a Job,
    /// The same attempt as the scheduler sees it.
    pub running: &'a RunningJob,
    /// An answer for each of the job's nodes. `None` where there is none, or no recent sample.
    pub nodes: Vec<Option<NodeUse>>,
}

impl Case<'_> {
    pub(super) fn policy(&self) -> UnusedPolicy {
        self.config.unused_policy(&self.running.class)
    }

    pub(super) fn job_policy(&self) -> JobPolicy {
        self.config
            .job_policy(&self.running.class, &self.job.options)
    }

    /// An action that the site must still switch on for gpuvet to end this job.
    pub(super) fn missing_permit(&self) -> Option<Permit> {
        let needed: &[Permit] = match self.running.pod {
            Some(_) => &[Permit::GiveBack, Permit::Evict],
            None => &[Permit::GiveBack],
        };
        let actions = &self.config.policy.actions;
        needed.iter().copied().find(|it| !actions.contains(it))
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = &NodeUse> {
        self.nodes.iter().flatten()
    }

    pub(super) fn gpu_uses(&self) -> Vec<&GpuUse> {
        self.answers().map(|node| &node.gpu_use).collect()
    }

    pub(super) fn all_have_answered(&self) -> bool {
        !self.nodes.is_empty() && self.answers().count() == self.nodes.len()
    }

    /// Whether it is a test's or a drill's.
    pub(super) fn is_gpuvets_own(&self) -> bool {
        let name = self.running.owner.name.as_deref().unwrap_or_default();
        self.job.user == Some(0) && name.starts_with(OWN_JOBS)
    }

    /// For how long no node that has answered has seen a sign of life. `None` if any GPU may be in
    /// use.
    pub(super) fn all_unused_for(&self) -> Option<Duration> {
        // A node on which the job has no task cannot see a suspension.
        let resumed = self.running.resumed;
        let mut shortest = resumed.map_or(Duration::MAX, |at| self.now.wall.since(at));
        for node in self.answers() {
            let seconds = node.gpu_use.all_unused_s()?;
            shortest = shortest.min(Duration::try_from_secs_f64(seconds).ok()?);
        }
        Some(shortest)
    }

    /// How long that must be before a warning. GPUs rest while a checkpoint is saved, and a mark
    /// comes only at its end.
    pub(super) fn warn_after(&self) -> Duration {
        let JobPolicy {
            signal,
            checkpoint_every,
            ..
        } = self.job_policy();
        let reports_any = self.answers().any(|it| it.checkpoints != Checkpoints::None);
        let after = self.policy().after;
        if reports_any || signal.is_some() || checkpoint_every.is_some() {
            return after.max(self.config.policy.checkpoint_takes);
        }
        after
    }

    /// The unused GPUs that admins should hear of, as far as the nodes have answered.
    pub(super) fn worth_reporting(&self) -> Option<UnusedGpus> {
        let mut unused = UnusedGpus::worth_reporting(&self.gpu_uses(), &self.config.goodput)?;
        if !self.all_have_answered() {
            unused.gpus = self.running.gpus?.max(unused.gpus);
        }
        Some(unused)
    }
}
