//! The agent as a real pod of the chart's DaemonSet, from the image's files.

use std::fs;

use gpuvet_lab::kube::{Cluster, Spec};
use gpuvet_lab::manual::Page;
use gpuvet_lab::{wait_for, wait_until};
use gpuvet_sim::{Fault, Machine};
use serde_json::{Value, json};

/// A container has the real machine's sysfs and boot id, and the simulated ones under `/host`.
const CONFIG: &str = "paths.sysfs = '/host/run/hardware/sys'
    paths.procfs = '/host/proc'
    kubernetes.progress_every = '1s'
    diag.standard = '2s'";
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// n1 has a kubelet and a taint. n2 has no GPU, and n3's are for virtual machines.
fn start() -> Cluster {
    let lab = Cluster::start(Spec {
        nodes: 3,
        kubelets: 1,
        agents: false,
        machine: |name| Machine {
            cuda: true,
            ..Machine::h100(name, if name == "n2" { 0 } else { 4 })
        },
        ..Spec::default()
    });
    lab.kubectl("taint node n1 pool=training:NoExecute");
    lab.kubectl("label node n3 nvidia.com/gpu.workload.config=vm-passthrough");
    lab
}

fn install(lab: &Cluster, repository: &str, config: &str) -> String {
    let values = json!({"image": {"repository": repository, "tag": "lab"}, "config": config});
    fs::write(lab.path("work/values.yaml"), values.to_string()).unwrap();
    lab.sh("helm upgrade --install gpuvet /lab/chart --namespace gpuvet --values values.yaml")
}

fn agents(lab: &Cluster) -> Vec<Value> {
    let pods = lab.api("/api/v1/namespaces/gpuvet/pods");
    pods["items"].as_array().unwrap().clone()
}

/// Waits until the only agent is one that runs, and is not `old`.
fn wait_for_new_agent(lab: &Cluster, old: &Value) -> Value {
    wait_for("a new agent's pod", || {
        let [agent] = agents(lab).try_into().ok()?;
        let is_new = agent["metadata"]["uid"] != old["metadata"]["uid"];
        (is_new && agent["status"]["phase"] == "Running").then_some(agent)
    })
}

fn in_agent(lab: &Cluster, command: &str) -> String {
    lab.kubectl(&format!(
        "exec --namespace=gpuvet daemonset/gpuvet -- {command}"
    ))
}

/// The TCP ports that listen in the agent's pod, and its UDP ports.
fn open_ports(lab: &Cluster) -> Vec<u16> {
    let mut ports = Vec::new();
    for protocol in ["tcp", "udp"] {
        let table = in_agent(
            lab,
            &format!("sh -c 'cat /proc/net/{protocol} /proc/net/{protocol}6'"),
        );
        for row in table.lines().filter(|row| !row.contains("local_address")) {
            let columns: Vec<&str> = row.split_whitespace().collect();
            if protocol == "udp" || columns[3] == LISTENING {
                let (_, port) = columns[1].split_once(':').unwrap();
                ports.push(u16::from_str_radix(port, 16).unwrap());
            }
        }
    }
    ports
}

fn wait_for_condition(lab: &Cluster, status: &str) {
    wait_until(&format!("GpuvetFault to be {status}"), || {
        let node = lab.node(1).object();
        let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
        conditions.any(|one| one["type"] == "GpuvetFault" && one["status"] == status)
    });
}

fn a_pod_gets_its_goodput(lab: &Cluster) {
    lab.node(1).load([80, 80]);
    let script = "until gpuvet mark step 7; do sleep 1; done; sleep inf";
    let mut pod = lab.gpu_pod("train", 2, script);
    pod["spec"]["nodeName"] = "n1".into();
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let spec = &mut pod["spec"];
    let volume = json!({"name": "gpuvet-marks", "emptyDir": {}});
    spec["volumes"].as_array_mut().unwrap().push(volume);
    let mount = json!({"name": "gpuvet-marks", "mountPath": "/run/gpuvet.jobs"});
    let mounts = spec["containers"][0]["volumeMounts"].as_array_mut();
    mounts.unwrap().push(mount);
    lab.apply(&pod);

    wait_until("the pod's goodput", || {
        let pod = lab.api("/api/v1/namespaces/default/pods/train");
        let goodput = pod["metadata"]["annotations"]["gpuvet/goodput"].as_str();
        goodput.is_some_and(|text| text.contains("goodput=80.0%") && text.contains(" steps="))
    });
    lab.kubectl("delete pod train");
}

/// The image finds a program that the GPU operator has installed.
fn the_drivers_tools_run(lab: &Cluster) {
    lab.node(1).sh("mkdir /run/nvidia/driver/usr/bin
        printf '#!/bin/sh\\necho given $1' |
            install /dev/stdin /run/nvidia/driver/usr/bin/nvidia-smi");
    assert_eq!(in_agent(lab, "nvidia-smi -L"), "given -L");
}

fn remove_as_the_guide_says(lab: &Cluster) {
    let guide = Page::read("docs/guide/kubernetes.md");
    let (_, removal) = guide.text.split_once("\n## Remove").unwrap();
    let section = Page {
        text: removal.into(),
        ..guide
    };
    for script in section.blocks("sh") {
        lab.sh(script);
    }
}

#[test]
fn the_agent_guards_its_node_from_a_pod_of_the_daemon_set() {
    let lab = start();
    let n1 = lab.node(1);
    let repository = lab.load_agent_image("n1");
    assert!(install(&lab, repository, CONFIG).contains("evicts nothing"));
    let first = wait_for_new_agent(&lab, &Value::Null);
    assert_eq!(first["spec"]["nodeName"], "n1");
    wait_for_condition(&lab, "False");
    assert_eq!(open_ports(&lab), [0_u16; 0]);
    a_pod_gets_its_goodput(&lab);
    the_drivers_tools_run(&lab);
    assert_eq!(n1.drained(), None);

    n1.inject(Fault::OffBus, 3);
    let reason = n1.wait_for_drain("gpuvet: GPU3 Xid 79");
    wait_for_condition(&lab, "True");

    // Only the state on the node still has the Xid, and the new pod starts with a GPU missing.
    fs::write(n1.hardware.directory.join("kmsg"), "").unwrap();
    install(
        &lab,
        repository,
        &format!("{CONFIG}\nmetrics.listen = '[::]:9465'"),
    );
    let second = wait_for_new_agent(&lab, &first);
    let address = second["status"]["podIP"].as_str().unwrap();
    wait_until("the agent's metrics", || {
        let output = lab.try_sh(&format!("curl --silent --fail {address}:9465/metrics"));
        String::from_utf8_lossy(&output.stdout).contains("gpuvet_")
    });
    assert_eq!(open_ports(&lab), [9465]);
    assert!(in_agent(&lab, "gpuvet why").contains("Xid 79"));
    assert_eq!(n1.drained(), Some(reason));
    assert_eq!(second["status"]["containerStatuses"][0]["restartCount"], 0);

    // The return needs the state from before the boot, and CUDA for the load test.
    n1.reboot(|_| ());
    n1.wait_for_release();
    assert!(
        lab.kubectl("logs --namespace=gpuvet daemonset/gpuvet")
            .contains("standard test of n1: pass")
    );

    n1.inject(Fault::RemapFailure, 0);
    n1.wait_for_drain("gpuvet: GPU0");
    wait_for_condition(&lab, "True");
    lab.sh("kubectl cordon n2; kubectl annotate node n2 gpuvet/reason='fan swap'");
    remove_as_the_guide_says(&lab);
    assert_eq!(n1.drained(), None);
    assert_eq!(lab.node(2).drained(), Some(String::new()));
    let nodes = lab.get("nodes").to_string();
    assert!(
        !nodes.contains("gpuvet/") && !nodes.contains("GpuvetFault"),
        "{nodes}"
    );
}
