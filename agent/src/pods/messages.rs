//! What the tracker tells the other tasks for pods.

use gpuvet_model::types::id::JobId;

/// A pod's start or end, which calls for a check of the node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PodEvent {
    Started(JobId),
    Ended(JobId, Noticed),
}

/// When the agent has learnt of a pod's end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Noticed {
    AtOnce,
    /// A fault that is found now may be why it ended.
    Late,
    /// It had completed, so no fault that is found now has hit it.
    LateAfterSuccess,
}

/// A running pod that may send marks.
#[derive(Debug, Clone, PartialEq)]
pub struct MarkingPod {
    pub job: JobId,
    /// The name of its directory at the kubelet.
    pub uid: String,
}
