//! A pod, with only the fields that gpuvet reads.

use std::collections::BTreeMap;

use gpuvet_model::goodput::Ending;
use gpuvet_model::types::time::UnixTime;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use super::meta::{OwnerReference, Time};

/// The annotation with the comment of a pod's latest attempt.
pub const GOODPUT: &str = "gpuvet/goodput";
/// The annotation with each attempt's times and comment, which `gpuvet job` reads.
pub const ATTEMPTS: &str = "gpuvet/attempts";

/// Whether NVIDIA's device plugin offers GPUs, or parts of them, under this name by default.
pub fn is_gpu_resource(name: &str) -> bool {
    matches!(name, "nvidia.com/gpu" | "nvidia.com/gpu.shared")
        || name.starts_with("nvidia.com/mig-")
}

/// A pod.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    /// Its names and owners.
    pub metadata: PodMeta,
    /// What it asks for.
    pub spec: PodSpec,
    status: Status,
}

/// A pod's metadata. It has no map of labels or annotations, whose size is its owner's choice.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodMeta {
    /// Its namespace.
    pub namespace: String,
    /// Its name, which a later pod may have too.
    pub name: String,
    /// What tells it from such a pod.
    pub uid: String,
    /// It changes with each write.
    pub resource_version: String,
    /// Those that gpuvet reads.
    pub annotations: Annotations,
    labels: Labels,
    owner_references: Vec<OwnerReference>,
    #[serde(deserialize_with = "time")]
    creation_timestamp: Option<UnixTime>,
    #[serde(deserialize_with = "time")]
    deletion_timestamp: Option<UnixTime>,
    deletion_grace_period_seconds: i64,
}

/// The annotations of a pod that gpuvet reads. Its owner can write any of them.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Annotations {
    /// See [`ATTEMPTS`].
    #[serde(rename = "gpuvet/attempts")]
    pub attempts: Option<String>,
    #[serde(rename = "gpuvet/protect")]
    protect: Option<String>,
    /// The uid that the kubelet has for a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct Labels {
    #[serde(rename = "jobset.sigs.k8s.io/jobset-name")]
    job_set: Option<String>,
    #[serde(rename = "pod-template-hash")]
    template_hash: Option<String>,
}

/// The object that controls a pod, such as its Job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// Such as `batch/v1`.
    pub api_version: String,
    /// Such as `Job`.
    pub kind: String,
    /// Its name, in the pod's namespace.
    pub name: String,
    /// What tells it from a later one of that name.
    pub uid: String,
}

/// What people know a pod as a part of: its owner, that one's JobSet or Deployment, or itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    /// Such as `Job`.
    pub kind: String,
    /// Its name, in the pod's namespace.
    pub name: String,
}

/// What is so of a pod for all its life, besides its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Its uid in the API.
    pub uid: String,
    /// The uid that the kubelet has instead, if it is a static pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub static_uid: Option<String>,
    /// `None` for a bare pod.
    pub owner: Option<Owner>,
    /// What it is a part of.
    pub workload: Workload,
    /// When it began to wait for a node.
    pub created: UnixTime,
}

/// A pod's spec.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    /// Empty until it is scheduled.
    pub node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resource_claims: Vec<ClaimReference>,
    scheduling_gates: Vec<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Resources {
    /// A device's request must equal its limit.
    #[serde(deserialize_with = "devices")]
    limits: Vec<(String, u32)>,
    claims: Vec<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    resource_claim_name: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    #[serde(deserialize_with = "time")]
    start_time: Option<UnixTime>,
    #[serde(rename = "conditions", deserialize_with = "disruption")]
    disruption: Option<String>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    #[serde(deserialize_with = "time")]
    finished_at: Option<UnixTime>,
}

impl Pod {
    /// What is so of it for all its life.
    pub fn identity(&self) -> Identity {
        let mut references = self.metadata.owner_references.iter();
        let controller = references.find(|reference| reference.controller);
        let owner = controller.cloned().map(|reference| Owner {
            api_version: reference.api_version,
            kind: reference.kind,
            name: reference.name,
            uid: reference.uid,
        });
        // It becomes part of a path.
        let is_hash = |text: &String| text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        Identity {
            uid: self.metadata.uid.clone(),
            static_uid: self.metadata.annotations.mirror.clone().filter(is_hash),
            workload: self.workload(owner.as_ref()),
            owner,
            created: self.metadata.creation_timestamp.unwrap_or_default(),
        }
    }

    fn workload(&self, owner: Option<&Owner>) -> Workload {
        let labels = &self.metadata.labels;
        let deployment = |owner: &Owner| {
            let hash = labels.template_hash.as_ref()?;
            let name = owner.name.strip_suffix(hash)?.strip_suffix('-')?;
            (owner.kind == "ReplicaSet").then(|| name.to_owned())
        };
        let (kind, name) = if let Some(name) = &labels.job_set {
            ("JobSet", name.clone())
        } else if let Some(name) = owner.and_then(deployment) {
            ("Deployment", name)
        } else if let Some(owner) = owner.filter(|owner| owner.kind != "Node") {
            (owner.kind.as_str(), owner.name.clone())
        } else {
            ("Pod", self.metadata.name.clone())
        };
        let kind = kind.into();
        Workload { kind, name }
    }

    /// How many GPUs or MIG instances it asks device plugins for, as the scheduler counts them.
    pub fn requested_gpus(&self) -> u32 {
        let sidecars = self
            .spec
            .init_containers
            .iter()
            .filter(|it| it.is_sidecar());
        let together = self.spec.containers.iter().chain(sidecars);
        let together = together.map(Container::gpus).fold(0, u32::saturating_add);
        let in_turn = self.spec.init_containers.iter().map(Container::gpus);
        in_turn.fold(together, u32::max)
    }

    /// Whether it asks for a device of any kind, which may be a GPU under another name.
    pub fn wants_devices(&self) -> bool {
        let mut containers = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        self.has_claims() || containers.any(Container::has_devices)
    }

    /// Whether a plain init container that has a device may be running. The kubelet does not list
    /// its devices, so any of them may be a GPU.
    pub fn may_be_initializing_on_a_device(&self) -> bool {
        let mut plain = self
            .spec
            .init_containers
            .iter()
            .filter(|it| !it.is_sidecar());
        self.status.phase == "Pending" && plain.any(Container::has_devices)
    }

    /// Whether a queue or another controller still keeps it from the scheduler.
    pub fn is_gated(&self) -> bool {
        !self.spec.scheduling_gates.is_empty()
    }

    /// Whether it gets devices through DRA.
    pub fn has_claims(&self) -> bool {
        !self.spec.resource_claims.is_empty()
    }

    /// Whether it names a claim, which other pods can name too.
    pub fn may_share_claims(&self) -> bool {
        let mut claims = self.spec.resource_claims.iter();
        claims.any(|claim| claim.resource_claim_name.is_some())
    }

    /// Whether its owner asks that gpuvet never evict it.
    pub fn asks_for_protection(&self) -> bool {
        self.metadata.annotations.protect.as_deref() == Some("true")
    }

    /// When the kubelet took it, and gave it its devices. `None` until then.
    pub fn admitted(&self) -> Option<UnixTime> {
        self.status.start_time
    }

    /// Whether it has been told to end, or has ended.
    pub fn is_ending(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.has_finished()
    }

    /// Whether all of its containers have stopped for good.
    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// When the last of them did, if it has finished and the kubelet says.
    pub fn finished(&self) -> Option<UnixTime> {
        let status = &self.status;
        let containers = status.container_statuses.iter();
        let containers = containers.chain(&status.init_container_statuses);
        let ends = containers.filter_map(|it| it.state.terminated.as_ref()?.finished_at);
        ends.max().filter(|_| self.has_finished())
    }

    /// How it has ended, or will if it is being deleted. An eviction counts as a requeue.
    pub fn ending(&self) -> Ending {
        let status = &self.status;
        match status.disruption.as_deref() {
            Some("EvictionByEvictionAPI") => Ending::Requeued,
            Some("DeletionByTaintManager" | "DeletionByPodGC") => Ending::NodeFail,
            Some(_) => Ending::Preempted,
            None if status.reason == "DeadlineExceeded" => Ending::Timeout,
            None if self.was_deleted_while_running() => Ending::Cancelled,
            None if status.phase == "Succeeded" => Ending::Completed,
            None => Ending::Failed,
        }
    }

    /// A pod that has finished is deleted with no grace period, so its time is not ahead.
    fn was_deleted_while_running(&self) -> bool {
        match (self.metadata.deletion_timestamp, self.finished()) {
            (Some(deleted), Some(finished)) if self.metadata.deletion_grace_period_seconds == 0 => {
                deleted < finished
            }
            (deleted, _) => deleted.is_some() || !self.has_finished(),
        }
    }
}

impl Identity {
    /// What stands in for that of a pod which came and went while the API server was away.
    pub fn of_unseen(name: &str, start: UnixTime) -> Self {
        Self {
            uid: format!("{name} {start}"),
            workload: Workload {
                kind: "Pod".into(),
                name: name.into(),
            },
            created: start,
            ..Self::default()
        }
    }

    /// The uid in its cgroup and in the kubelet's directory.
    pub fn uid_on_node(&self) -> &str {
        self.static_uid.as_ref().unwrap_or(&self.uid)
    }

    /// Whether it would start again on the same node if it were evicted.
    pub fn is_bound_to_node(&self) -> bool {
        let is_a_daemon = self.owner.as_ref().is_some_and(|it| it.kind == "DaemonSet");
        is_a_daemon || self.static_uid.is_some()
    }
}

impl Container {
    /// For an init container: whether it goes on beside the pod's others.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }

    fn has_devices(&self) -> bool {
        !self.resources.limits.is_empty() || !self.resources.claims.is_empty()
    }

    fn gpus(&self) -> u32 {
        let limits = self.resources.limits.iter();
        let gpus = limits.filter(|(resource, _)| is_gpu_resource(resource));
        gpus.map(|(_, count)| *count).fold(0, u32::saturating_add)
    }
}

/// A container that the kubelet has lost has the time 0.
fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<UnixTime>, D::Error> {
    let time = Option::<Time>::deserialize(from)?.map(|Time(time)| time);
    Ok(time.filter(|&time| time > UnixTime(0)))
}

/// Only a device's resource has a domain, and its quantity is a whole number.
fn devices<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, u32)>, D::Error> {
    let limits = BTreeMap::<String, String>::deserialize(from)?.into_iter();
    let counts = limits.filter_map(|(name, quantity)| Some((name, quantity.parse().ok()?)));
    let is_device = |(name, count): &(String, u32)| name.contains('/') && *count > 0;
    Ok(counts.filter(is_device).collect())
}

fn disruption<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let mut conditions = Vec::<Condition>::deserialize(from)?.into_iter();
    let target = conditions.find(|it| it.r#type == "DisruptionTarget" && it.status == "True");
    Ok(target.map(|condition| condition.reason.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(json: Value) -> Pod {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn init_containers_run_in_turn_and_sidecars_beside_the_rest() {
        let gpus = |count: &str| json!({"limits": {"nvidia.com/gpu": count, "cpu": "500m"}});
        let requested = |init: Value| {
            let spec = json!({"containers": [{"resources": gpus("2")}], "initContainers": [init]});
            pod(json!({ "spec": spec })).requested_gpus()
        };
        assert_eq!(requested(json!({"resources": gpus("1")})), 2);
        assert_eq!(requested(json!({"resources": gpus("4")})), 4);
        let sidecar = json!({"resources": gpus("1"), "restartPolicy": "Always"});
        assert_eq!(requested(sidecar), 3);
    }

    #[test]
    fn a_pod_that_exits_with_0_when_it_is_told_to_end_has_not_completed() {
        let ending = |deleted: Option<&str>, disrupted_by: Option<&str>| {
            let status = if disrupted_by.is_some() {
                "True"
            } else {
                "False"
            };
            let condition =
                json!({"type": "DisruptionTarget", "status": status, "reason": disrupted_by});
            let status = json!({"phase": "Succeeded", "conditions": [condition]});
            pod(json!({"metadata": {"deletionTimestamp": deleted}, "status": status})).ending()
        };
        let deleted = Some("2026-03-01T00:00:00Z");
        assert_eq!(ending(None, None), Ending::Completed);
        assert_eq!(ending(deleted, None), Ending::Cancelled);
        assert_eq!(
            ending(deleted, Some("EvictionByEvictionAPI")),
            Ending::Requeued
        );
        assert_eq!(
            ending(deleted, Some("PreemptionByScheduler")),
            Ending::Preempted
        );
    }

    #[test]
    fn a_workload_is_what_its_author_wrote() {
        let job_set = json!({"jobset.sigs.k8s.io/jobset-name": "llm"});
        for (kind, labels, expected) in [
            ("Job", json!({}), "Job web-5d"),
            ("Job", job_set, "JobSet llm"),
            (
                "ReplicaSet",
                json!({"pod-template-hash": "5d"}),
                "Deployment web",
            ),
            ("Node", json!({}), "Pod p"),
        ] {
            let owner = json!({
                "apiVersion": "v1", "kind": kind, "name": "web-5d", "uid": "1", "controller": true,
            });
            let metadata = json!({"name": "p", "labels": labels, "ownerReferences": [owner]});
            let Workload { kind, name } = pod(json!({ "metadata": metadata })).identity().workload;
            assert_eq!(format!("{kind} {name}"), expected);
        }
    }
}
