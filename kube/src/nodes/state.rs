//! From a Node to the scheduler's view of it.

use gpuvet_model::health::budget::Peer;
use gpuvet_model::health::reason::ParsedReason;
use gpuvet_model::readings::scheduler::{Power, SchedulerNode};
use gpuvet_model::types::text::{one_line, printable};
use gpuvet_model::types::time::UnixTime;
use jiff::Timestamp;

use crate::objects::meta::{Manager, Time};
use crate::objects::node::{COMMENT, EXTRA, GPUS, Node, REASON, SINCE};

/// The `fieldManager` of gpuvet's cordons, and of no other write. So the API server's record says
/// whether a cordon is gpuvet's, and when it got its reason.
pub const CORDON_MANAGER: &str = "gpuvet-cordon";
/// The API server puts fields under these names once it no longer knows who set them.
const UNKNOWN_MANAGERS: [&str; 2] = ["ancient-changes", "before-first-apply"];
/// Autoscalers put these on a node that they are about to delete.
const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
const KURED_IS_REBOOTING: &str = "weave.works/kured-reboot-in-progress";

/// The node as one of the cluster's.
pub fn peer(node: &Node) -> Peer {
    let state = state(node);
    // A node can fail before its agent has said how many GPUs it has.
    let names_gpu = ParsedReason::parse(&state.reason).is_some_and(|it| it.pci().is_some());
    Peer {
        name: node.metadata.name.clone(),
        has_gpus: names_gpu || gpus(node).is_some(),
        state,
    }
}

/// The node's state. A Node does not say whether it is `busy`.
///
/// One that is not ready is not `down`: Kubernetes taints it by itself, and ends that by itself, so
/// it has no bearing on a cordon.
pub fn state(node: &Node) -> SchedulerNode {
    let metadata = &node.metadata;
    let text = |key| metadata.annotation(key).unwrap_or_default().to_owned();
    let is_leaving = metadata.deletion_timestamp.is_some()
        || (node.spec.taints.iter()).any(|taint| LEAVING_TAINTS.contains(&taint.key.as_str()));
    let (reason, reason_time) = reason_and_time(node);
    SchedulerNode {
        drained: node.spec.unschedulable,
        rebooting: metadata.annotation(KURED_IS_REBOOTING).is_some(),
        responding: node.condition("Ready").is_none_or(|it| it.status == "True"),
        power: if is_leaving { Power::Off } else { Power::On },
        slurmd_started: metadata.creation_timestamp.unwrap_or_default().0,
        registers_afresh: true,
        gres: gpus(node).map_or_else(String::new, |count| format!("gpu:{count}")),
        reason,
        reason_time,
        comment: text(COMMENT),
        extra: text(EXTRA),
        ..SchedulerNode::default()
    }
}

/// How many GPUs the node has. `None` if it is no GPU node, and 0 if it is one that has none now,
/// or does not say how many.
pub fn gpus(node: &Node) -> Option<u32> {
    let metadata = &node.metadata;
    let number = |text: &str| text.parse::<u32>().ok();
    // The agent and NVIDIA's labels count whole GPUs, where the device plugin may count parts.
    let counted = metadata.annotation(GPUS).and_then(number);
    let labelled = metadata.label("nvidia.com/gpu.count").and_then(number);
    let is_gpu = |name: &str| name.starts_with("nvidia.com/gpu") || name.contains(".com/mig-");
    let resources = node.status.capacity.iter().filter(|(name, _)| is_gpu(name));
    let offered = resources.filter_map(|(_, count)| number(count)).max();
    let is_labelled = metadata.label("nvidia.com/gpu.present") == Some("true");
    let shown = labelled.or(offered).or(is_labelled.then_some(0));
    // The chart puts no agent on a node whose GPUs belong to virtual machines.
    let workload = metadata.label("nvidia.com/gpu.workload.config");
    let is_for_vms = matches!(workload, Some("vm-passthrough" | "vm-vgpu"));
    counted.or(shown.filter(|_| !is_for_vms))
}

/// Whether NVIDIA's GPU Operator installs the node's driver.
pub fn driver_is_managed(node: &Node) -> bool {
    let deploys = node.metadata.label("nvidia.com/gpu.deploy.driver");
    deploys.is_some_and(|value| !matches!(value, "false" | "pre-installed"))
}

/// The annotation, if it was written for the present cordon.
pub(super) fn reason_of_cordon(node: &Node) -> Option<&str> {
    let is_ours = node.spec.unschedulable && other_manager_of_cordon(node).is_none();
    let reason = node.metadata.annotation(REASON);
    reason.filter(|reason| is_ours && !reason.is_empty())
}

fn reason_and_time(node: &Node) -> (String, UnixTime) {
    if !node.spec.unschedulable {
        return Default::default();
    }
    if let Some(reason) = reason_of_cordon(node) {
        return (printable(reason), time_of_reason(node));
    }
    match other_manager_of_cordon(node) {
        Some(manager) => (
            format!("cordoned by {}", one_line(&manager.name)),
            manager.time.unwrap_or_default().0,
        ),
        None => ("cordoned".into(), UnixTime::default()),
    }
}

/// Whoever has cordoned the node without giving it a reason of gpuvet's.
fn other_manager_of_cordon(node: &Node) -> Option<&Manager> {
    node.metadata.managed_fields.iter().find(|manager| {
        let name = manager.name.as_str();
        let may_be_ours = name == CORDON_MANAGER || UNKNOWN_MANAGERS.contains(&name);
        manager.has_set_cordon() && !manager.has_set_reason() && !may_be_ours
    })
}

/// This orders the budget, so it goes by the API server's clock where that is on record.
fn time_of_reason(node: &Node) -> UnixTime {
    let mut managers = node.metadata.managed_fields.iter();
    let recorded = managers.find(|it| it.name == CORDON_MANAGER);
    let since = node.metadata.annotation(SINCE);
    let written = since.and_then(|text| text.parse::<Timestamp>().ok());
    let time = recorded.and_then(|it| it.time).or(written.map(Time::from));
    time.unwrap_or_default().0
}
