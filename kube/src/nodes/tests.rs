use gpuvet_model::config::Config;
use gpuvet_model::health::budget::BudgetUsage;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::types::time::UnixTime;
use serde_json::{Value, json};

use super::condition::{self, HEARTBEAT, Verdict};
use super::{CORDON_MANAGER, NodeChange, gpus, peer, state};
use crate::objects::node::Node;

const OURS: &str = "gpuvet: GPU0 hot (in budget); next: service";
const NOW: UnixTime = UnixTime(1_800_000_000_000);

fn node(json: Value) -> Node {
    serde_json::from_value(json).unwrap()
}

/// A manager that has set the `cordon`, the `reason` or both.
fn manager(name: &str, has_set: &str) -> Value {
    let mut fields = json!({});
    if has_set.contains("cordon") {
        fields["f:spec"] = json!({"f:unschedulable": {}});
    }
    if has_set.contains("reason") {
        fields["f:metadata"] = json!({"f:annotations": {"f:gpuvet/reason": {}}});
    }
    json!({"manager": name, "fieldsV1": fields})
}

fn cordoned(reason: &str, managers: &[Value]) -> Node {
    let annotations = json!({"gpuvet/reason": reason});
    node(json!({
        "metadata": {"resourceVersion": "7", "annotations": annotations, "managedFields": managers},
        "spec": {"unschedulable": true},
    }))
}

#[test]
fn a_cordon_is_ours_only_if_nobody_has_made_it_since_our_reason() {
    let ours = |has_set| manager(CORDON_MANAGER, has_set);
    let admins = manager("kubectl", "cordon");
    for (managers, expected) in [
        (vec![ours("cordon reason")], OURS),
        (vec![], OURS),
        (vec![ours("cordon"), manager("kubectl", "reason")], OURS),
        (vec![manager("velero", "cordon reason")], OURS),
        (
            vec![manager("ancient-changes", "cordon"), ours("reason")],
            OURS,
        ),
        (vec![ours("reason"), admins.clone()], "cordoned by kubectl"),
        (vec![ours("cordon reason"), admins], "cordoned by kubectl"),
    ] {
        let node = cordoned(OURS, &managers);
        assert_eq!(state(&node).reason, expected);
        let is_ours = expected == OURS;
        assert_eq!(NodeChange::Release.patch(&node, NOW).is_ok(), is_ours);
        assert_eq!(
            NodeChange::Drain("gpuvet: x").patch(&node, NOW).is_ok(),
            is_ours
        );
        let removal = NodeChange::RemoveStaleReason.patch(&node, NOW).unwrap();
        assert_eq!(removal.is_none(), is_ours);
    }
}

#[test]
fn a_long_reason_keeps_its_end() {
    let reason = OURS.replace("hot", &"hot ".repeat(50));
    assert_eq!(state(&cordoned(&reason, &[])).reason, reason);
}

#[test]
fn a_reason_that_an_admin_has_replaced_makes_the_cordon_theirs_and_stays() {
    let node = cordoned("ticket 42", &[manager(CORDON_MANAGER, "cordon")]);
    assert!(NodeChange::Release.patch(&node, NOW).is_err());
    assert_eq!(NodeChange::RemoveStaleReason.patch(&node, NOW), Ok(None));
}

#[test]
fn a_reason_that_an_admin_gives_their_own_cordon_stays() {
    let managers = [
        manager("kubectl", "cordon"),
        manager("kubectl-annotate", "reason"),
    ];
    let mut node = cordoned("ticket 42", &managers);
    assert_eq!(NodeChange::RemoveStaleReason.patch(&node, NOW), Ok(None));
    // They may write it first.
    node.spec.unschedulable = false;
    assert_eq!(NodeChange::RemoveStaleReason.patch(&node, NOW), Ok(None));
}

#[test]
fn a_change_outlasts_a_heartbeat_but_not_what_it_was_decided_on() {
    let read = node(json!({"metadata": {"uid": "a", "resourceVersion": "7"}}));
    let drain = NodeChange::Drain(OURS);
    let patch = drain.patch(&read, NOW).unwrap().unwrap();
    assert_eq!(patch["metadata"]["resourceVersion"], "7");

    let paused = json!({"uid": "a", "annotations": {"gpuvet/extra": "{}"}});
    for (present, holds) in [
        (
            json!({"metadata": {"uid": "a", "labels": {"a": "b"}}}),
            true,
        ),
        (
            json!({"metadata": {"uid": "a"}, "spec": {"unschedulable": true}}),
            false,
        ),
        (json!({"metadata": paused}), false),
        (json!({"metadata": {"uid": "b"}}), false),
    ] {
        assert_eq!(drain.still_holds(&read, &node(present)), holds);
    }
}

#[test]
fn the_budget_goes_by_the_api_servers_clock() {
    let drained = |name: &str, by_server: &str, by_node: &str| {
        let mut manager = manager(CORDON_MANAGER, "cordon reason");
        manager["time"] = by_server.into();
        let mut node = cordoned(OURS, &[manager]);
        node.metadata.name = name.into();
        let annotations = &mut node.metadata.annotations;
        annotations.insert("gpuvet/since".into(), by_node.into());
        peer(&node)
    };
    let nodes = vec![
        drained("slow", "2027-01-01T00:00:09Z", "2020-01-01T00:00:00Z"),
        drained("fast", "2027-01-01T00:00:01Z", "2030-01-01T00:00:00Z"),
    ];
    let usage = BudgetUsage::around("slow", nodes);
    assert_eq!(usage.counted_nodes(), ["fast", "slow"]);
}

#[test]
fn any_sign_of_gpus_makes_a_gpu_node() {
    let offering = |capacity: Value| json!({"status": {"capacity": capacity}});
    let mut sliced = offering(json!({"nvidia.com/gpu": "32"}));
    sliced["metadata"] = json!({"annotations": {"gpuvet/gpus": "8"}});
    let labelled = json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}});
    let mut for_vms = labelled.clone();
    for_vms["metadata"]["labels"]["nvidia.com/gpu.workload.config"] = "vm-passthrough".into();
    for (json, expected) in [
        (for_vms, None),
        (offering(json!({"cpu": "64", "amd.com/gpu": "8"})), None),
        (offering(json!({"nvidia.com/gpu": "0"})), Some(0)),
        (offering(json!({"nvidia.com/mig-1g.10gb": "7"})), Some(7)),
        (sliced, Some(8)),
        (labelled, Some(0)),
    ] {
        assert_eq!(gpus(&node(json)), expected);
    }
}

#[test]
fn a_heartbeat_is_no_transition_and_no_event() {
    let (health, long_ago) = (NodeHealth::default(), "2026-01-01T00:00:00Z");
    let healthy = node(json!({"status": {"conditions": [{
        "type": "GpuvetFault", "status": "False", "reason": "Healthy",
        "message": "gpuvet finds no fault",
        "lastHeartbeatTime": NOW.to_string(), "lastTransitionTime": long_ago,
    }]}}));
    let verdict = Verdict::of(&health, &healthy, &Config::default()).unwrap();
    assert_eq!(verdict.event(&health, &healthy, NOW), None);
    let patch = condition::patch(Some(&verdict), &healthy, 8, NOW);
    assert_eq!(
        patch["status"]["conditions"][0]["lastTransitionTime"],
        long_ago
    );

    let due_in = |now| condition::time_until_heartbeat(&healthy, HEARTBEAT, now).unwrap();
    assert_eq!(due_in(NOW), HEARTBEAT);
    assert!(due_in(NOW.plus(HEARTBEAT)).is_zero());
    assert!(due_in(NOW.minus(HEARTBEAT * 2)).is_zero());
}
