//! A Node, and the names of what gpuvet keeps on it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::meta::{ObjectMeta, Time};

/// The annotation with the drain's reason.
pub const REASON: &str = "gpuvet/reason";
/// The annotation with the time of that reason, by the node's clock.
pub const SINCE: &str = "gpuvet/since";
/// The annotation with a note that has no effect on scheduling.
pub const COMMENT: &str = "gpuvet/comment";
/// The annotation with the node's pause and silences.
pub const EXTRA: &str = "gpuvet/extra";
/// The annotation with the number of GPUs that the agent knows of.
pub const GPUS: &str = "gpuvet/gpus";
/// The type of gpuvet's condition.
pub const FAULT: &str = "GpuvetFault";

/// A Node.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    /// Its name, labels and annotations.
    pub metadata: ObjectMeta,
    /// What admins and controllers want of it.
    pub spec: Spec,
    /// What its kubelet and its agents say of it.
    pub status: Status,
}

/// A Node's `spec`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// It is cordoned.
    pub unschedulable: bool,
    /// gpuvet never writes these.
    pub taints: Vec<Taint>,
}

/// What keeps off the pods that do not tolerate it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    /// Its name.
    pub key: String,
}

/// A Node's `status`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Status {
    /// How much it has of each resource, such as `nvidia.com/gpu`.
    pub capacity: BTreeMap<String, String>,
    /// One of each type.
    pub conditions: Vec<Condition>,
}

/// One of a Node's conditions.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Such as `Ready`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// One word, for programs.
    pub reason: String,
    /// For people.
    pub message: String,
    /// When it was last written.
    pub last_heartbeat_time: Option<Time>,
    /// When its status last changed.
    pub last_transition_time: Option<Time>,
}

impl Node {
    /// Its condition of this type, if it has one.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.kind == kind)
    }
}
