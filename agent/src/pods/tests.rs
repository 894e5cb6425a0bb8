//! Plays the kubelet and the API server, in the orders in which they can tell of a pod.

use gpuvet_kube::kubelet::{Device, Holder};
use gpuvet_kube::objects::pod::Pod;
use gpuvet_kube::pods::{PodEntry, Pods};
use gpuvet_model::types::id::BootId;
use gpuvet_model::types::time::{Moment, UnixTime};
use serde_json::{Value, json};

use super::messages::{Noticed, PodEvent};
use super::reconcile::{Coverage, Seen};
use super::view::View;

/// Each pod is `ml/train`, and times are in seconds.
#[derive(Default)]
struct Node {
    pods: Pods,
    view: View,
    holders: Option<Vec<Holder>>,
    boot: BootId,
    coverage: Coverage,
    events: Vec<PodEvent>,
}

fn time(second: u64) -> String {
    UnixTime::from_secs(second).to_string()
}

fn pod(uid: &str, status: Value) -> Pod {
    let container = json!({"resources": {"limits": {"nvidia.com/gpu": "1"}}});
    let metadata = json!({"namespace": "ml", "name": "train", "uid": uid});
    let pod = json!({"metadata": metadata, "spec": {"containers": [container]}, "status": status});
    serde_json::from_value(pod).unwrap()
}

fn running(uid: &str, start: u64) -> Pod {
    pod(uid, json!({"phase": "Running", "startTime": time(start)}))
}

fn finished(uid: &str, start: u64, end: u64, phase: &str) -> Pod {
    let containers = json!([{"state": {"terminated": {"finishedAt": time(end)}}}]);
    let status = json!({"phase": phase, "startTime": time(start), "containerStatuses": containers});
    pod(uid, status)
}

impl Node {
    /// The pod `a` has had GPU 0 since second 10.
    fn with_a_pod() -> Self {
        let mut node = Self::default();
        node.view.replace([running("a", 10)]);
        assert_eq!(node.list(&[0]).at(11), "a 10-");
        node
    }

    /// The kubelet lists a pod of that name for each of these GPUs.
    fn list(&mut self, gpus: &[u32]) -> &mut Self {
        let holder = |gpu: &u32| Holder {
            namespace: "ml".into(),
            name: "train".into(),
            gpus: vec![Device::Plugin(gpu.to_string())],
        };
        self.holders = Some(gpus.iter().map(holder).collect());
        self
    }

    /// Runs a round, and gives each entry as `uid start-end ending`.
    fn at(&mut self, second: u64) -> String {
        let now = Moment {
            boot: self.boot.clone(),
            wall: UnixTime::from_secs(second),
            ..Moment::default()
        };
        let seen = Seen {
            holders: self.holders.as_deref(),
            view: &self.view,
            now: &now,
        };
        self.events = seen.reconcile(&mut self.pods);
        self.coverage = seen.coverage(&self.pods);
        let describe = |entry: &PodEntry| {
            let mut words = format!("{} {}-", entry.uid().unwrap_or("?"), entry.start.as_secs());
            words.extend(entry.end.map(|end| end.as_secs().to_string()));
            words.extend(entry.ending.map(|ending| format!(" {ending}")));
            words
        };
        Vec::from_iter(self.pods.entries.iter().map(describe)).join(", ")
    }
}

#[test]
fn a_finished_pod_that_stays_listed_does_not_begin_again() {
    let mut node = Node::with_a_pod();
    node.view.put(finished("a", 10, 20, "Succeeded"));
    assert_eq!(node.at(21), "a 10-20 completed");
    node.pods.entries[0].comment = "written".into();

    node.view.replace([]);
    assert_eq!(node.at(1000), "a 10-20 completed");
    node.view = View::default();
    node.view.fall_behind();
    assert_eq!(node.at(1001), "a 10-20 completed");
    assert_eq!(node.list(&[]).at(1002), "");
}

#[test]
fn a_restart_of_the_kubelet_ends_no_pod() {
    let mut node = Node::with_a_pod();
    node.holders = None;
    assert_eq!(node.at(12), "a 10-");
    assert_eq!(node.list(&[]).at(13), "a 10-");
    assert_eq!(node.list(&[0]).at(14), "a 10-");
    assert_eq!(node.coverage, Coverage::Complete);
}

#[test]
fn a_name_that_is_used_again_on_the_same_gpu_is_another_pod() {
    let mut node = Node::with_a_pod();
    node.view.replace([pod("b", json!({"phase": "Pending"}))]);
    assert_eq!(node.at(20), "a 10-");
    assert_eq!(node.coverage, Coverage::Incomplete);
    node.view.put(running("b", 21));
    assert_eq!(node.at(22), "a 10-22 cancelled, b 21-");
    assert_eq!(node.coverage, Coverage::Complete);
}

#[test]
fn a_pod_that_was_deleted_by_force_keeps_its_gpu_beside_its_successor() {
    let mut node = Node::with_a_pod();
    node.view.replace([running("b", 20)]);
    assert_eq!(node.list(&[0, 1]).at(21), "a 10-, b 20-");
    assert!(node.pods.entries[0].is_ending);
    assert_eq!(node.pods.entries[1].devices, [Device::Plugin("1".into())]);
    assert_eq!(node.list(&[1]).at(25), "a 10-25 cancelled, b 20-");
}

#[test]
fn without_the_api_server_pods_are_measured_and_named_later() {
    let mut node = Node::with_a_pod();
    node.view.fall_behind();
    assert_eq!(node.list(&[]).at(21), "a 10-21");
    assert_eq!(node.list(&[0]).at(31), "a 10-21, ? 31-");
    assert_ne!(node.coverage, Coverage::Complete);
    assert_eq!(node.list(&[]).at(41), "a 10-21, ? 31-41");

    node.view.replace([finished("b", 30, 40, "Failed")]);
    assert_eq!(node.at(50), "a 10-21 cancelled, b 30-40 failed");
}

#[test]
fn a_pod_that_outlasts_a_reboot_has_two_attempts_that_do_not_overlap() {
    let mut node = Node::with_a_pod();
    node.boot = BootId("next".into());
    assert_eq!(node.list(&[]).at(100), "a 10-100 node_fail");
    assert_eq!(node.list(&[0]).at(105), "a 10-100 node_fail, a 100-");
}

#[test]
fn an_end_that_the_agent_has_missed_keeps_its_own_time() {
    for (phase, ending, noticed) in [
        ("Succeeded", "completed", Noticed::LateAfterSuccess),
        ("Failed", "failed", Noticed::Late),
    ] {
        let mut node = Node::with_a_pod();
        node.view.replace([finished("a", 10, 20, phase)]);
        assert_eq!(node.list(&[]).at(500), format!("a 10-20 {ending}"));
        let job = node.pods.entries[0].job;
        assert_eq!(node.events, [PodEvent::Ended(job, noticed)]);
    }
}

#[test]
fn a_gpu_pod_that_the_kubelet_does_not_list_may_have_any_gpu() {
    let mut node = Node::default();
    node.view.replace([]);
    node.at(1);
    assert_eq!(
        node.coverage,
        Coverage::Complete,
        "no pod, so no socket is needed"
    );

    node.view.put(running("a", 10));
    node.at(11);
    assert_eq!(node.coverage, Coverage::Incomplete, "no socket");
    node.list(&[]).at(12);
    assert_eq!(
        node.coverage,
        Coverage::Incomplete,
        "only an init container has a GPU"
    );
    node.view.put(finished("a", 10, 20, "Succeeded"));
    assert_eq!(node.at(21), "");
    assert_eq!(node.coverage, Coverage::Complete);
}

#[test]
fn any_device_of_an_init_container_may_be_a_gpu_until_the_pod_runs() {
    for resources in [
        json!({"limits": {"example.com/h100": "1"}}),
        json!({"claims": [{"name": "gpu"}]}),
    ] {
        let mut node = Node::with_a_pod();
        for (phase, expected) in [
            ("Pending", Coverage::Incomplete),
            ("Running", Coverage::Complete),
        ] {
            let mut pod = pod("b", json!({ "phase": phase }));
            let spec = json!({"initContainers": [{"resources": resources}]});
            pod.spec = serde_json::from_value(spec).unwrap();
            node.view.put(pod);
            node.at(12);
            assert_eq!(node.coverage, expected, "{resources}");
        }
    }
}

#[test]
fn a_watch_that_breaks_off_is_no_sign_of_another_pod() {
    let mut node = Node::with_a_pod();
    node.view.fall_behind();
    node.at(12);
    assert_eq!(node.coverage, Coverage::Unconfirmed);
}
