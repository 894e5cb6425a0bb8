//! One node of the Kubernetes lab.

use std::path::PathBuf;
use std::process::Output;

use gpuvet_sim::{Fault, Hardware, Machine};
use serde_json::Value;

use super::cluster::Cluster;
use crate::sandbox::{self, quoted};
use crate::{wait_for, wait_until};

/// A node with its own namespaces and simulated GPUs.
pub struct Node<'a> {
    /// Its GPUs, kernel log and sysfs.
    pub hardware: Hardware,
    /// Such as `n1`.
    pub name: String,
    cluster: &'a Cluster,
}

impl Cluster {
    /// One of the nodes: `n1` for 1.
    pub fn node(&self, number: usize) -> Node<'_> {
        let name = format!("n{number}");
        let directory = self.path("nodes").join(&name).join("hardware");
        Node {
            hardware: Hardware { directory },
            name,
            cluster: self,
        }
    }
}

impl Node<'_> {
    /// Makes a fault or a repair happen to the GPU that has this index in NVML.
    pub fn inject(&self, fault: Fault, gpu: usize) {
        self.hardware.inject(fault, gpu).expect("a fault");
    }

    /// Edits what its NVML reports.
    pub fn change(&self, change: impl FnOnce(&mut Machine)) {
        self.hardware.change(change).expect("the node's GPUs");
    }

    /// Sets the utilisation of its first GPUs, in NVML's order.
    pub fn load<const GPUS: usize>(&self, percents: [u32; GPUS]) {
        self.change(|machine| {
            for (gpu, percent) in machine.gpus.iter_mut().zip(percents) {
                gpu.load(percent);
            }
        });
    }

    fn control(&self, verb: &str) {
        self.cluster.sh(&format!("cluster {verb} {}", self.name));
    }

    /// Runs a script as root here, with the agent's hardware, variables and token. It may fail.
    pub fn try_sh(&self, script: &str) -> Output {
        let script = quoted(script);
        self.cluster.try_sh(&format!(
            "cluster as_agent {} bash -euc {script}",
            self.name
        ))
    }

    /// The same for a script that must succeed. Returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sandbox::succeeded(script, &self.try_sh(script))
    }

    /// Runs gpuvet as `kubectl exec` would in the agent's pod. It must succeed.
    #[track_caller]
    pub fn gpuvet(&self, arguments: &str) -> String {
        self.sh(&format!("gpuvet {arguments}"))
    }

    /// The path from outside of what this node sees as `/NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        let first_process = self.cluster.sh(&format!("cat /run/{}.pid", self.name));
        self.cluster
            .inside(&format!("proc/{first_process}/root/{name}"))
    }

    /// Its Node in the API.
    #[track_caller]
    pub fn object(&self) -> Value {
        self.cluster.api(&format!("/api/v1/nodes/{}", self.name))
    }

    /// The reason, if it is cordoned. That is empty for a cordon that is not gpuvet's.
    #[track_caller]
    pub fn drained(&self) -> Option<String> {
        let node = self.object();
        let reason = node["metadata"]["annotations"]["gpuvet/reason"].as_str();
        (node["spec"]["unschedulable"] == true).then(|| reason.unwrap_or_default().into())
    }

    /// Waits until it is cordoned with a reason that begins so, and returns the whole reason.
    #[track_caller]
    pub fn wait_for_drain(&self, start: &str) -> String {
        wait_for(&format!("a cordon of {} for `{start}`", self.name), || {
            self.drained().filter(|reason| reason.starts_with(start))
        })
    }

    /// Waits until it is not cordoned.
    #[track_caller]
    pub fn wait_for_release(&self) {
        wait_until(&format!("{} to be uncordoned", self.name), || {
            self.drained().is_none()
        });
    }

    /// All that its agents have printed, over all boots. An agent that ends by itself is started
    /// again, after a line `lab: the agent ended with STATUS`.
    pub fn log(&self) -> String {
        self.cluster.log(&format!("{}-agent.log", self.name))
    }

    /// Waits until that log has this text, which may have been printed at any earlier time.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{}'s agent to log `{text}`", self.name), || {
            self.log().contains(text)
        });
    }

    /// The id that its agent has on this node.
    #[track_caller]
    pub fn agent_process(&self) -> String {
        self.sh("pgrep --oldest --full '^[^ ]*gpuvet-agent'")
    }

    /// Kills its agent and the agent's children. What is in `/run` stays, as over a pod's restart.
    pub fn stop_agent(&self) {
        self.control("stop_agent");
    }

    /// Starts the agent again.
    pub fn start_agent(&self) {
        self.control("start_agent");
    }

    /// Gives its agent a new token, as all others, and waits until the old ones are refused.
    pub fn rotate_token(&self) {
        self.control("rotate_tokens");
    }

    /// Cuts its power. Its Node stays Ready.
    pub fn halt(&self) {
        self.control("halt");
    }

    /// Starts it and its agent, with a new boot id, an empty kernel log and reset GPUs.
    pub fn boot(&self) {
        self.control("boot");
    }

    /// Halts and boots it. In between, `while_off` may change its GPUs as a technician would.
    pub fn reboot(&self, while_off: impl FnOnce(&mut Machine)) {
        self.halt();
        self.change(while_off);
        self.boot();
    }
}
