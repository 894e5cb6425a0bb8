//! A pod's attempts as the API server keeps them: on the pod, and in events that outlast it.

use gpuvet_model::config::JobClass;
use gpuvet_model::goodput::{Attempt, Ending};
use gpuvet_model::types::time::UnixTime;
use serde::{Deserialize, Serialize};

use crate::objects::pod::{Identity, Pod};

/// The reason of the event for an attempt that has ended.
pub const EVENT_REASON: &str = "GpuGoodput";
/// That event's annotation, which is an [`EndedAttempt`].
pub const EVENT_ANNOTATION: &str = "gpuvet/attempt";
/// A pod gets one more with each reboot of its node.
const MOST_KEPT: usize = 32;

/// One attempt of a pod, with its figures.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodAttempt {
    /// The pod's uid. A manifest that was copied from another pod brings that one's annotations.
    pub uid: String,
    /// When it got its GPUs.
    pub start: UnixTime,
    /// When it ended, or else how far the figures go.
    pub end: UnixTime,
    /// `None` if it was still running.
    pub ending: Option<Ending>,
    /// How many GPUs or MIG instances it had.
    pub gpus: u32,
    /// Its comment.
    pub goodput: String,
}

/// An attempt with all that is needed of its pod, which may have been deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EndedAttempt {
    /// The pod's name.
    pub pod: String,
    /// Its node.
    pub node: String,
    /// Its uid and owner.
    pub identity: Identity,
    /// The attempt.
    pub attempt: PodAttempt,
}

impl PodAttempt {
    /// Those that the pod's annotation has, oldest first.
    pub fn all_of(pod: &Pod) -> Vec<Self> {
        let json = pod.metadata.annotations.attempts.as_deref();
        let mut all: Vec<Self> = serde_json::from_str(json.unwrap_or_default()).unwrap_or_default();
        all.retain(|attempt| attempt.uid == pod.metadata.uid);
        all
    }

    /// `all` with this one in its place. `None` if it would replace the figures of its own end.
    pub fn put_in(&self, mut all: Vec<Self>) -> Option<Vec<Self>> {
        let is_same = |other: &Self| other.start == self.start;
        if self.ending.is_none() && all.iter().any(|it| is_same(it) && it.ending.is_some()) {
            return None;
        }
        all.retain(|other| !is_same(other));
        all.push(self.clone());
        all.sort_by_key(|attempt| attempt.start);
        all.drain(..all.len().saturating_sub(MOST_KEPT));
        Some(all)
    }

    /// As a row of accounting. A pod's namespace stands for both its user and its partition.
    pub fn row(&self, namespace: &str, pod: &str, node: &str) -> Attempt {
        Attempt {
            name: pod.into(),
            user: namespace.into(),
            class: class_of(namespace),
            ending: self.ending,
            eligible: self.start,
            start: self.start,
            end: self.ending.map(|_| self.end),
            nodes: node.into(),
            node_count: 1,
            gpus: Some(self.gpus),
            comment: self.goodput.clone(),
            ..Attempt::default()
        }
    }
}

/// What `[[jobs]]` entries choose this namespace's pods by.
pub fn class_of(namespace: &str) -> JobClass {
    JobClass {
        partition: namespace.into(),
        ..JobClass::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_so_far_replace_neither_an_end_nor_an_earlier_attempt() {
        let attempt = |start, ending| PodAttempt {
            start: UnixTime(start),
            ending,
            ..PodAttempt::default()
        };
        let (first, so_far) = (attempt(1, Some(Ending::NodeFail)), attempt(2, None));
        let last = attempt(2, Some(Ending::Completed));

        let all = first.put_in(vec![so_far.clone()]).unwrap();
        let all = last.put_in(all).unwrap();
        assert_eq!(all, [first, last]);
        assert_eq!(so_far.put_in(all), None);
    }
}
