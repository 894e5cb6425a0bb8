//! Fills the directory that a Kubernetes cluster sees as `/lab`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use gpuvet_sim::{Hardware, Machine};
use serde_json::{Value, json};

use super::spec::Spec;
use crate::Build;
use crate::manual::top;
use crate::sandbox::copy_programs;

/// Each one's path in the repository, and under `/lab`.
const COPIED: [(&str, &str); 10] = [
    ("packaging/chart", "chart"),
    ("tests/lab/common.sh", "bin/common"),
    ("tests/lab/gpuvet-load.sh", "bin/short-load"),
    ("tests/lab/kube/as-admin.sh", "bin/helm"),
    ("tests/lab/kube/as-admin.sh", "bin/kubectl"),
    ("tests/lab/kube/audit-policy.yaml", ""),
    ("tests/lab/kube/cluster.sh", "bin/cluster"),
    ("tests/lab/kube/containerd.toml", ""),
    ("tests/lab/kube/kubelet.yaml", ""),
    ("tests/lab/kube/network.conflist", ""),
];

pub(super) fn lay_out(spec: &Spec, build: &Build, lab: &Path) -> Result<()> {
    fs::set_permissions(lab, Permissions::from_mode(0o755))?;
    for directory in ["bin", "log", "work", "etc/gpuvet"] {
        fs::create_dir_all(lab.join(directory))?;
    }
    for (from, to) in COPIED {
        copy_programs(&top().join(from), &lab.join(to))?;
    }
    for name in ["inject", "device-plugin"] {
        copy_programs(&build.tool(name), &lab.join("bin"))?;
    }

    fs::write(lab.join("etc/gpuvet/gpuvet.toml"), &spec.config)?;
    fs::write(lab.join("etc/hosts"), "127.0.0.1 localhost\n")?;
    fs::write(lab.join("etc/machine-id"), format!("{:032x}\n", 1))?;
    fs::write(lab.join("etc/resolv.conf"), "")?;
    if spec.agents {
        fs::write(lab.join("with-agents"), "")?;
    }
    if spec.scheduler || spec.kubelets > 0 {
        fs::write(lab.join("with-scheduler"), "")?;
    }

    let library = build.tool("libfake_nvml.so");
    for number in 1..=spec.nodes {
        let name = format!("n{number}");
        let directory = lab.join("nodes").join(&name);
        let machine = (spec.machine)(&name);
        Hardware::create(&directory.join("hardware"), &machine, &library)?;

        let mut node = node_object(&name, &machine);
        if number <= spec.kubelets {
            fs::write(directory.join("kubelet"), "")?;
        } else {
            node["status"] = status_without_kubelet(number, &machine);
        }
        fs::write(directory.join("node.json"), node.to_string())?;
    }
    Ok(())
}

/// With the label that the GPU operator gives a node that has GPUs.
fn node_object(name: &str, machine: &Machine) -> Value {
    let mut labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
    if !machine.gpus.is_empty() {
        labels["nvidia.com/gpu.present"] = "true".into();
    }
    json!({"metadata": {"name": name, "labels": labels}})
}

/// What a kubelet would have reported.
fn status_without_kubelet(number: usize, machine: &Machine) -> Value {
    let mut resources = json!({"cpu": "64", "memory": "512Gi", "pods": "110"});
    if !machine.gpus.is_empty() {
        resources["nvidia.com/gpu"] = machine.gpus.len().to_string().into();
    }
    json!({
        "capacity": resources,
        "allocatable": resources,
        "addresses": [{"type": "InternalIP", "address": format!("10.0.0.{number}")}],
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
    })
}
