//! What kind of Kubernetes cluster to start.

use gpuvet_sim::Machine;

/// A cluster to start. The default has one node with eight H100s and CUDA, its agent, and no
/// kubelet or scheduler.
pub struct Spec {
    /// How many nodes there are, at least 1 and at most 9. Each is Ready, and has its GPUs as
    /// `nvidia.com/gpu`.
    pub nodes: usize,
    /// How many of them, from `n1` on, have a kubelet, containerd and a device plugin. On the
    /// others a pod can be scheduled, but never starts.
    pub kubelets: usize,
    /// Whether the scheduler and the controllers run even with no kubelet.
    pub scheduler: bool,
    /// Whether each node has `gpuvet kube` as a plain process, with the chart's account, rights and
    /// admission policy. If not, nothing of the chart is installed.
    pub agents: bool,
    /// Makes a node's GPUs from its name. A node with none has no GPU label.
    pub machine: fn(&str) -> Machine,
    /// The text of `gpuvet.toml`, from which the chart also takes the agents' rights.
    pub config: String,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            nodes: 1,
            kubelets: 0,
            scheduler: false,
            agents: true,
            machine: |name| Machine {
                cuda: true,
                ..Machine::h100(name, 8)
            },
            config: String::new(),
        }
    }
}
