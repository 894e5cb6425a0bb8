//! Whether a node takes pods. Its own agent says so while that is alive, and otherwise the agent
//! that reads the cluster. Both go by the Node, so no node counts twice and no dead one vanishes.

use std::collections::BTreeSet;

use gpuvet_fleet::analysis::{Concern, present_concerns};
use gpuvet_kube::nodes;
use gpuvet_kube::nodes::condition::agent_is_alive;
use gpuvet_kube::objects::node::Node;
use gpuvet_model::config::Config;
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::messages::Status;
use gpuvet_model::messages::report::SILENT_AFTER;
use gpuvet_model::readings::scheduler::Power;
use gpuvet_model::types::time::UnixTime;
use gpuvet_report::metrics::Availability;

/// The agent's own node, if that counts as alive. Which GPUs are allocated is known only if the
/// agent `knows_pods`.
pub fn of_own(
    node: &Node,
    status: &Status,
    knows_pods: bool,
    config: &Config,
) -> Option<Availability> {
    if !agent_is_alive(node, status.at) {
        return None;
    }
    let allocated = BTreeSet::from_iter(status.jobs.iter().flat_map(|job| &job.gpus));
    Some(Availability {
        allocated: knows_pods.then_some(allocated.len() as u32),
        ..of(node, Some(status), config, status.at)?
    })
}

/// A node that no agent speaks for.
pub fn of_absent(node: &Node, config: &Config, now: UnixTime) -> Option<Availability> {
    if agent_is_alive(node, now) {
        return None;
    }
    let mut availability = of(node, None, config, now)?;
    let created = node.metadata.creation_timestamp.unwrap_or_default().0;
    if nodes::state(node).responding && now.since(created) > SILENT_AFTER {
        availability.concerns.push(Concern::Silent);
    }
    Some(availability)
}

/// `None` for a node without GPUs, and for one that an autoscaler is taking away.
fn of(
    node: &Node,
    status: Option<&Status>,
    config: &Config,
    now: UnixTime,
) -> Option<Availability> {
    let gpus = nodes::gpus(node)?;
    let state = nodes::state(node);
    if state.power == Power::Off {
        return None;
    }
    let summary = NodeSummary {
        name: node.metadata.name.clone(),
        out: state.drained || !state.responding,
        reason: state.reason,
        ..NodeSummary::default()
    };
    Some(Availability {
        is_in_service: !summary.out,
        gpus,
        allocated: None,
        concerns: present_concerns(&summary, status, config, now),
        node: summary.name,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn exactly_one_agent_speaks_for_each_gpu_node() {
        let now = UnixTime::from_secs(2_000_000_000);
        let ago = |minutes| now.minus(Duration::from_mins(minutes)).to_string();
        let status = Status {
            at: now,
            ..Status::default()
        };
        let config = Config::default();
        for (age, ready, heartbeat, expected) in [
            (99, "True", Some(6), "own true []"),
            (99, "True", Some(16), "absent true [Silent]"),
            (99, "True", None, "absent true [Silent]"),
            (1, "True", None, "absent true []"),
            (99, "Unknown", Some(1), "absent false [Out]"),
        ] {
            let mut conditions = vec![json!({"type": "Ready", "status": ready})];
            let ours = |it| json!({"type": "GpuvetFault", "lastHeartbeatTime": ago(it)});
            conditions.extend(heartbeat.map(ours));
            let node = json!({
                "metadata": {"creationTimestamp": ago(age)},
                "status": {"conditions": conditions, "capacity": {"nvidia.com/gpu": "8"}},
            });
            let mut node: Node = serde_json::from_value(node).unwrap();

            let (speaker, it) = match (
                of_own(&node, &status, true, &config),
                of_absent(&node, &config, now),
            ) {
                (Some(own), None) => ("own", own),
                (None, Some(absent)) => ("absent", absent),
                both => panic!("{both:?}"),
            };
            assert_eq!(
                format!("{speaker} {} {:?}", it.is_in_service, it.concerns),
                expected
            );

            node.status.capacity.clear();
            assert_eq!(of_absent(&node, &config, now), None);
        }
    }
}
