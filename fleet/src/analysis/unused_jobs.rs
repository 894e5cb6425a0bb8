//! The running jobs that hang, or hold GPUs without using them, by their nodes' statuses.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuvet_model::config::Goodput;
use gpuvet_model::goodput::UnusedGpus;
use gpuvet_model::jobs::give_back::Deadline;
use gpuvet_model::messages::{JobStatus, Status};
use gpuvet_model::readings::scheduler::ListedJob;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::{MOST_CLOCK_SKEW, UnixTime};
use serde::{Deserialize, Serialize};

/// One such job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnusedJob {
    /// Its own number.
    pub job: JobId,
    /// Its id as people type it, such as `123_4`.
    pub id: String,
    /// Its owner. `None` if the scheduler has not said.
    pub user: Option<String>,
    /// Its partition, likewise.
    pub partition: Option<String>,
    /// The nodes on which it has an unused GPU.
    pub nodes: Vec<String>,
    /// Those GPUs.
    #[serde(flatten)]
    pub unused: UnusedGpus,
    /// Each of them has been unused since then.
    pub since: UnixTime,
    /// What its owner has been warned of.
    pub give_back: Option<Deadline>,
    /// The command to type now.
    pub next: String,
}

/// One node's word on a job.
struct Share<'a> {
    node: &'a str,
    at: UnixTime,
    job: &'a JobStatus,
}

impl Share<'_> {
    fn has_unused(&self) -> bool {
        let gpu_use = self.job.gpu_use.as_ref();
        gpu_use.is_some_and(|it| !it.unused.is_empty())
    }
}

impl UnusedJob {
    /// Finds them, the costliest first.
    pub(super) fn all_in<'a>(
        statuses: impl Iterator<Item = (&'a str, &'a Status)>,
        settings: &Goodput,
    ) -> Vec<Self> {
        let mut jobs: BTreeMap<JobId, Vec<Share>> = BTreeMap::new();
        for (node, status) in statuses {
            for job in &status.jobs {
                let at = status.at;
                jobs.entry(job.id)
                    .or_default()
                    .push(Share { node, at, job });
            }
        }
        let found = jobs
            .iter()
            .filter_map(|(&job, it)| Self::of(job, it, settings));
        let mut found: Vec<Self> = found.collect();
        found.sort_by(|a, b| b.unused.gpu_hours.total_cmp(&a.unused.gpu_hours));
        found
    }

    fn of(job: JobId, shares: &[Share], settings: &Goodput) -> Option<Self> {
        let with_unused: Vec<&Share> = shares.iter().filter(|it| it.has_unused()).collect();
        let oldest_word = with_unused.iter().map(|share| share.at).min()?;

        let uses: Vec<_> = shares
            .iter()
            .filter_map(|it| it.job.gpu_use.as_ref())
            .collect();
        // Only the first node knows of the warning, which work on any other has lifted.
        let uses_none = uses.iter().all(|it| it.all_unused_s().is_some());
        let give_back = shares.iter().find_map(|share| share.job.give_back);
        let give_back = give_back.filter(|_| uses_none);
        let mut unused = match give_back {
            Some(_) => UnusedGpus::for_at_least(&uses, 0.0)?,
            None => UnusedGpus::worth_reporting(&uses, settings)?,
        };
        let unseen = shares.iter().filter(|share| share.job.gpu_use.is_none());
        unused.gpus += unseen.map(|share| share.job.gpus.len() as u32).sum::<u32>();

        Some(Self {
            job,
            id: job.to_string(),
            user: None,
            partition: None,
            nodes: with_unused.iter().map(|share| share.node.into()).collect(),
            unused,
            since: oldest_word.minus(Duration::from_secs(unused.unused_s)),
            give_back,
            next: next_step(job),
        })
    }

    /// Adds what the queue says of it. Returns false if this attempt no longer runs.
    pub(super) fn match_with(&mut self, running: &[ListedJob]) -> bool {
        let is_it = |listed: &&ListedJob| {
            listed.id == self.job && listed.start.since(self.since) <= MOST_CLOCK_SKEW
        };
        let Some(listed) = running.iter().find(is_it) else {
            return false;
        };
        self.id.clone_from(&listed.shown_id);
        self.user = Some(listed.user.clone());
        self.partition = Some(listed.partition.clone());
        self.next = next_step(&self.id);
        true
    }
}

/// A status may be minutes old, so the next step is to look, and not to cancel.
fn next_step(id: impl std::fmt::Display) -> String {
    format!("gpuvet job {id}")
}

#[cfg(test)]
mod tests {
    use gpuvet_model::goodput::{GpuUse, UnusedGpu};
    use gpuvet_model::readings::job::Unused::{self, Hung, Idle};

    use super::*;
    use crate::testing::Cluster;

    fn share(id: u32, state: Unused, minutes: &[u32]) -> JobStatus {
        let gpu = |&minutes: &u32| UnusedGpu {
            state,
            seconds: f64::from(minutes * 60),
            share: 1.0,
        };
        let gpu_use = GpuUse {
            gpus: 2,
            unused: minutes.iter().map(gpu).collect(),
            since_progress_s: None,
        };
        JobStatus {
            id: JobId(id),
            gpu_use: Some(gpu_use),
            ..JobStatus::default()
        }
    }

    fn cluster() -> Cluster {
        let mut cluster = Cluster::new(3);
        cluster.statuses[0].jobs = vec![share(1, Hung, &[6, 6]), share(2, Idle, &[])];
        cluster.statuses[1].jobs = vec![share(1, Idle, &[6]), share(3, Idle, &[29, 29])];
        cluster.statuses[2].jobs = vec![share(2, Idle, &[60, 120])];
        cluster.report();
        cluster
    }

    #[test]
    fn a_jobs_nodes_are_added_up_and_a_silent_one_says_nothing() {
        let mut cluster = cluster();
        let line = |it: &UnusedJob| format!("{} {}: {}", it.id, it.nodes.join(","), it.unused);
        let lines =
            |cluster: &Cluster| Vec::from_iter(cluster.review().unused_jobs.iter().map(line));
        let hung = "1 n0,n1: 3 of its 4 GPUs have looked hung for 6 min, which is 0.300 GPU-h";
        let idle = "2 n2: 2 of its 4 GPUs have been idle for 60 min, which is 3.00 GPU-h";
        assert_eq!(lines(&cluster), [idle, hung]);

        cluster.statuses.truncate(2);
        for _ in 0..4 {
            cluster.report();
        }
        assert_eq!(lines(&cluster), [hung]);
    }

    #[test]
    fn only_the_attempt_that_still_runs_is_kept() {
        let cluster = cluster();
        let mut job = cluster.review().unused_jobs.remove(0);
        let listed = |id, minutes_ago| ListedJob {
            id: JobId(id),
            shown_id: "2_7".into(),
            start: cluster.now.minus(Duration::from_mins(minutes_ago)),
            user: "alice".into(),
            partition: "gpu".into(),
        };
        assert!(!job.match_with(&[listed(1, 200), listed(2, 1)]));
        assert!(job.match_with(&[listed(2, 200)]));
        assert_eq!(job.next, "gpuvet job 2_7");
    }
}
