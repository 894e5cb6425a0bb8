//! What the metrics say of pods: the names of those that run, and the sums of the others.

use std::collections::{BTreeMap, BTreeSet};

use gpuvet_kube::objects::pod::Pod;
use gpuvet_kube::pods::{PodEntry, PodTable, Pods};
use gpuvet_model::config::Paths;
use gpuvet_model::goodput::{Comment, Hours};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_report::metrics::{JobNames, PendingGroup, PendingPods, PodName};

/// The names of the pods that have GPUs on the node with these paths.
pub fn pod_names(paths: &Paths) -> JobNames {
    names_in(&PodTable::of(paths).read())
}

/// Of two pods with one name only the later counts, as a series must not come twice.
pub(crate) fn names_in(pods: &Pods) -> JobNames {
    let by_name = BTreeMap::from_iter(pods.running().map(|pod| (pod.full_name(), pod)));
    let named = by_name.into_values().map(|pod| (pod.job, name_of(pod)));
    JobNames::Pods(named.collect())
}

fn name_of(pod: &PodEntry) -> PodName {
    let workload = pod.identity.as_ref().map(|it| &it.workload.name);
    PodName {
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        workload: workload.unwrap_or(&pod.name).clone(),
    }
}

/// The GPU-hours of the pods that have ended.
pub struct FinishedPods {
    pub hours: Hours,
    /// Those in the table that are in the sum, or were in an earlier agent's.
    counted: BTreeSet<JobId>,
}

impl FinishedPods {
    /// A sum of the pods that get their comments from now on.
    pub fn after(pods: &Pods) -> Self {
        Self {
            hours: Hours::default(),
            counted: finished(pods).map(|(job, _)| job).collect(),
        }
    }

    /// Adds those that are new.
    pub fn update(&mut self, pods: &Pods) {
        let before = std::mem::take(&mut self.counted);
        for (job, comment) in finished(pods) {
            if !before.contains(&job) {
                self.hours.add(Hours::of(&comment), 1.0);
            }
            self.counted.insert(job);
        }
    }
}

fn finished(pods: &Pods) -> impl Iterator<Item = (JobId, Comment)> {
    let entries = pods.entries.iter();
    entries.filter_map(|pod| Some((pod.job, Comment::parse(&pod.comment)?)))
}

/// Counts a pod that has no node, if it may be waiting for GPUs.
pub fn count_pending(groups: &mut BTreeMap<PendingGroup, PendingPods>, pod: &Pod, now: UnixTime) {
    let gpus = pod.requested_gpus();
    if pod.is_ending() || (gpus == 0 && !pod.has_claims()) {
        return;
    }
    let group = PendingGroup {
        namespace: pod.metadata.namespace.clone(),
        is_gated: pod.is_gated(),
        is_by_claim: gpus == 0,
    };
    let pending = groups.entry(group).or_default();
    pending.pods += 1;
    pending.gpus += u64::from(gpus);
    pending.longest_wait = pending.longest_wait.max(now.since(pod.identity().created));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_has_ended_counts_once_and_not_again_after_a_restart() {
        let ended = PodEntry {
            comment: "goodput=100% idle=0% seen=100% gpu_h=2 nodes=1/1 gpuvet=1".into(),
            ..PodEntry::default()
        };
        let mut pods = Pods::default();
        pods.add(ended.clone());
        let mut finished = FinishedPods::after(&pods);
        pods.add(ended);
        pods.add(PodEntry::default());
        finished.update(&pods);
        finished.update(&pods);
        assert_eq!(finished.hours.allocated(), 2.0);

        finished.update(&Pods::default());
        assert_eq!(finished.hours.allocated(), 2.0);
    }

    #[test]
    fn of_two_pods_with_one_name_the_later_has_the_series() {
        let mut pods = Pods::default();
        pods.add(PodEntry::default());
        let later = pods.add(PodEntry::default());
        let JobNames::Pods(names) = names_in(&pods) else {
            panic!("no pods");
        };
        assert_eq!(Vec::from_iter(names.into_keys()), [later]);
    }
}
