//! The agents' metrics and the dashboards, with a real Prometheus.

use std::fs;

use gpuvet_lab::kube::{Cluster, Spec};
use gpuvet_lab::monitoring::{self, start_prometheus};
use gpuvet_lab::{wait_for, wait_until};
use gpuvet_sim::Fault;
use serde_json::{Value, json};

const CONFIG: &str = "metrics.listen = '0.0.0.0:9465'
    metrics.textfile = '/run/gpuvet.prom'
    metrics.every = '2s'
    hub.power_envelope_w = 20000
    tools.every = '2s'
    tools.ipmitool = '/lab/bin/ipmitool'
    tools.smartctl = '/lab/bin/smartctl'";
/// The Prometheus with the example config, and one that labels its targets as the operator does.
const PORTS: [u16; 2] = [9090, 9091];
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/gpuvet/leases/gpuvet-metrics";

#[track_caller]
fn wait_for_data(lab: &Cluster, query: &str) {
    for port in PORTS {
        wait_until(&format!("data for {query} at {port}"), || {
            monitoring::has_data(lab.command("promtool"), port, query)
        });
    }
}

fn patch_status(lab: &Cluster, object: &str, status: Value) {
    let patch = json!({ "status": status });
    lab.kubectl(&format!(
        "patch {object} --subresource=status --patch='{patch}'"
    ));
}

/// The lab's agents are plain processes, so each gets a pod for Prometheus to find it by.
fn start_monitoring(lab: &Cluster) {
    for number in 1..=3 {
        let mut pod = lab.gpu_pod(&format!("agent-{number}"), 0, "sleep inf");
        pod["metadata"]["namespace"] = "gpuvet".into();
        pod["metadata"]["labels"] = json!({"app.kubernetes.io/name": "gpuvet"});
        pod["spec"]["nodeName"] = format!("n{number}").into();
        pod["spec"]["hostNetwork"] = true.into();
        pod["spec"]["containers"][0]["ports"] = json!([{"name": "metrics", "containerPort": 9465}]);
        lab.apply(&pod);
        let address = format!("10.0.0.{number}");
        let status = json!({"podIP": address, "podIPs": [{"ip": address}]});
        patch_status(
            lab,
            &format!("--namespace=gpuvet pod agent-{number}"),
            status,
        );
    }
    let outside =
        r"sed -i '/- role: pod/a\        kubeconfig_file: /lab/admin.kubeconfig' prometheus.yml";
    lab.sh(&start_prometheus(PORTS[0], "kubernetes.yml", outside));
    let labelled = format!(
        r"{outside}
        sed -i '/relabel_configs/a\      - {{source_labels: [__meta_kubernetes_namespace], target_label: namespace}}' prometheus.yml
        sed -i '/relabel_configs/a\      - {{source_labels: [__meta_kubernetes_pod_name], target_label: pod}}' prometheus.yml"
    );
    lab.sh(&start_prometheus(PORTS[1], "kubernetes.yml", &labelled));
}

/// A Job with two pods of two GPUs each, on n1.
fn training_job(lab: &Cluster) -> Value {
    let script = "gpuvet mark step 10 --loss 2.5; gpuvet mark checkpoint; sleep inf";
    let mut spec = lab.gpu_pod("", 2, script)["spec"].take();
    spec["nodeName"] = "n1".into();
    let volume = json!({"name": "gpuvet-marks", "emptyDir": {}});
    spec["volumes"].as_array_mut().unwrap().push(volume);
    let mount = json!({"name": "gpuvet-marks", "mountPath": "/run/gpuvet.jobs"});
    let mounts = spec["containers"][0]["volumeMounts"].as_array_mut();
    mounts.unwrap().push(mount);
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train", "namespace": "default"},
        "spec": {"parallelism": 2, "template": {"spec": spec}},
    })
}

/// Two pods that fit on no node, one with a gate, and one that waits but wants no GPU.
fn add_pending_pods(lab: &Cluster) {
    let pod = |name, gpus| lab.gpu_pod(name, gpus, "true");
    let (mut gated, mut without_gpus) = (pod("gated", 1), pod("without-gpus", 0));
    gated["spec"]["schedulingGates"] = json!([{"name": "example.com/queue"}]);
    without_gpus["spec"]["nodeSelector"] = json!({"runs": "nowhere"});
    let items = [pod("large", 9), pod("larger", 16), gated, without_gpus];
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
}

fn expect_pending_pods_once(lab: &Cluster) {
    let of_nodes = "{namespace='default',waiting_for='nodes',request='gpus'}";
    wait_for_data(lab, "sum(gpuvet_pending_pods) == 3");
    wait_for_data(lab, &format!("sum(gpuvet_pending_gpus{of_nodes}) == 25"));
    wait_for_data(lab, "sum(gpuvet_pending_gpus{waiting_for='other'}) == 1");
    wait_for_data(lab, "0 < gpuvet_pending_longest_wait_seconds < 3600");
}

fn holder_of_lease(lab: &Cluster) -> usize {
    let lease = lab.api(LEASE);
    let node = lease["spec"]["holderIdentity"].as_str().unwrap();
    node.strip_prefix('n').unwrap().parse().unwrap()
}

/// How many of all agents' writes to a Lease have been carried out.
fn writes_to_lease(lab: &Cluster) -> usize {
    let calls = ["n1", "n2", "n3"].map(|node| lab.calls_of(node)).concat();
    let is_write = |call: &&Value| {
        let has_succeeded = call["responseStatus"]["code"].as_u64() < Some(300);
        call["objectRef"]["resource"] == "leases" && call["verb"] != "get" && has_succeeded
    };
    calls.iter().filter(is_write).count()
}

#[test]
fn the_dashboards_have_data_from_the_agents_and_nothing_counts_twice() {
    let lab = Cluster::start(Spec {
        nodes: 3,
        kubelets: 1,
        config: CONFIG.into(),
        ..Spec::default()
    });
    let n1 = lab.node(1);
    monitoring::equip_host(&n1.hardware);
    for (name, script) in monitoring::TOOLS {
        fs::write(lab.path("work/script"), format!("#!/bin/sh\n{script}\n")).unwrap();
        lab.sh(&format!("install script /lab/bin/{name}"));
    }
    start_monitoring(&lab);
    wait_for_data(&lab, "sum(gpuvet_kubernetes_up) == 3");
    wait_for_data(&lab, "sum(gpuvet_finished_gpu_seconds_total) == 0");

    n1.load([90; 8]);
    lab.apply(&training_job(&lab));
    add_pending_pods(&lab);
    let of_job = "{job_id='default/train',namespace='default',pod=~'train-.+'}";
    wait_for_data(
        &lab,
        &format!("count(count by (pod) (gpuvet_job_gpu{of_job}) == 2) == 2"),
    );
    wait_for_data(&lab, "sum(gpuvet_gpus{state='allocated'}) == 4");
    let json = n1.gpuvet("metrics --json");
    assert!(json.contains(r#""id": "default/train-"#), "{json}");

    n1.inject(Fault::Throttle, 1);
    n1.inject(Fault::LinkDown, 2);
    // This pod's start has the node checked, and its end gives a first finished pod.
    let mut short = lab.gpu_pod("short", 1, "sleep inf");
    short["spec"]["nodeName"] = "n1".into();
    lab.apply(&short);
    wait_for_data(
        &lab,
        "gpuvet_job_gpu_seconds{pod='short',bucket='goodput'} > 0",
    );
    lab.kubectl("delete pod short");

    let prefix = &lab.build.prefix;
    for query in monitoring::dashboard_queries(prefix, "default/train", "For a job with") {
        wait_for_data(&lab, &query);
    }
    expect_pending_pods_once(&lab);
    wait_for_data(&lab, "sum(gpuvet_gpus) == 24");
    wait_for_data(&lab, "gpuvet_attention{concern='drained',node='n1'}");

    // The text file and the command name the pods too.
    let of_pod = r#"^gpuvet_job_step{node="n1",job_id="default/train",namespace="default",pod="#;
    n1.sh(&format!("gpuvet metrics | grep '{of_pod}'"));
    wait_until("the text file", || {
        let grep = format!("grep '{of_pod}' /run/gpuvet.prom");
        n1.try_sh(&grep).status.success()
    });
    let first = holder_of_lease(&lab);
    for node in [1, first] {
        lab.sh(&format!(
            "set -o pipefail
             curl --fail --silent 10.0.0.{node}:9465/metrics | promtool check metrics"
        ));
    }
    assert_eq!(writes_to_lease(&lab), 1);

    // The reader's node dies. Another takes over, and counts its GPUs as out.
    lab.node(first).halt();
    let not_ready = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    patch_status(&lab, &format!("node n{first}"), not_ready);
    let second = wait_for("a new reader", || {
        Some(holder_of_lease(&lab)).filter(|it| *it != first)
    });
    wait_for_data(&lab, "count(up == 0) == 1");
    wait_for_data(
        &lab,
        &format!("gpuvet_gpus{{node='n{first}',state='out',instance='n{second}'}} == 8"),
    );
    wait_for_data(&lab, "sum(gpuvet_gpus) == 24");
    expect_pending_pods_once(&lab);
    assert_eq!(writes_to_lease(&lab), 2);

    // Without the API server the readings go on, and what it said is not passed off as present.
    lab.stop_api_server();
    wait_for_data(&lab, "count(gpuvet_kubernetes_up == 0) == 2");
    wait_for_data(
        &lab,
        "absent(gpuvet_pending_pods or gpuvet_node_in_service)",
    );
    wait_for_data(&lab, "count(gpuvet_gpu_temperature_celsius) == 16");
}

#[test]
fn no_port_is_open_unless_metrics_are_switched_on() {
    let lab = Cluster::start(Spec::default());
    let n1 = lab.node(1);
    let ports = || n1.sh("ss --listening --tcp --udp --numeric --no-header");
    wait_until("the agent's condition", || {
        n1.object().to_string().contains("GpuvetFault")
    });
    assert_eq!(ports(), "");

    // The chart has yet to give the right to the Lease, which only the pending pods need.
    lab.configure("metrics.listen = '[::]:9465'");
    n1.wait_for_log("cannot get leases gpuvet/gpuvet-metrics");
    wait_until("the node's series", || {
        let scrape = "curl --fail --silent 10.0.0.1:9465/metrics | grep ^gpuvet_gpu_info";
        lab.try_sh(scrape).status.success()
    });
    assert_eq!(ports().lines().count(), 1);
}
