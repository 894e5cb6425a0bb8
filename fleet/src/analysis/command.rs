//! The commands that `gpuvet fleet` tells an admin to type.

use gpuvet_model::messages::AgentPod;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::GpuUuid;

/// A command for the host that `gpuvet fleet` runs on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Command {
    /// Get the evidence, on the hub's host.
    Why,
    /// The same, on any other host.
    WhyOnNode,
    Doctor,
    ShowNode,
    /// See who has taken the nodes out.
    Reasons,
    Jobs,
    FailedJobs,
    Reboot,
    Unpause,
    TestAndResume,
    /// Reset the GPU of this UUID or address.
    Reset(String),
    Gpu(GpuUuid),
    Rma(GpuUuid),
    /// See whether the evidence is still being kept.
    Cases,
}

/// The programs that a line is made of.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Tools {
    /// Slurm's commands, and ssh.
    Slurm,
    /// kubectl, with the pod of the node's agent if it has one.
    Kubectl(Option<AgentPod>),
}

impl Command {
    /// Whether one line does it for any number of nodes.
    pub fn takes_a_list(&self, tools: &Tools) -> bool {
        if let Tools::Kubectl(_) = tools {
            return matches!(self, Self::Why | Self::Doctor | Self::Unpause);
        }
        matches!(
            self,
            Self::Why
                | Self::ShowNode
                | Self::Reasons
                | Self::Jobs
                | Self::FailedJobs
                | Self::Reboot
                | Self::Unpause
                | Self::Cases
        )
    }

    /// The line for a shell. Unless it [takes a list](Self::takes_a_list), there is one node.
    pub fn line(&self, nodes: &[&str], tools: &Tools) -> String {
        match tools {
            Tools::Slurm => self.with_slurm(nodes),
            Tools::Kubectl(pod) => self.with_kubectl(nodes, pod.as_ref()),
        }
    }

    fn with_kubectl(&self, nodes: &[&str], pod: Option<&AgentPod>) -> String {
        let node = quoted(&nodes.join(" "));
        let exec = pod.and_then(AgentPod::exec);
        let on_node = exec.clone().unwrap_or_else(|| format!("ssh {node}"));
        match self {
            Self::Doctor => "gpuvet doctor".into(),
            Self::ShowNode | Self::Reasons => format!("kubectl describe node {node}"),
            Self::Jobs | Self::FailedJobs => {
                format!("kubectl get pods -A --field-selector spec.nodeName={node}")
            }
            Self::Reboot => {
                format!("kubectl drain {node} --ignore-daemonsets && ssh {node} reboot")
            }
            Self::TestAndResume => {
                format!("{on_node} gpuvet diag --level standard && kubectl uncordon {node}")
            }
            Self::Reset(gpu) if exec.is_some() => {
                format!(
                    "{on_node} gpuvet detach -- nvidia-smi --gpu-reset -i {}",
                    quoted(gpu)
                )
            }
            Self::Cases | Self::Rma(_) => format!("{on_node} {}", self.with_slurm(nodes)),
            // These have nothing of Slurm's.
            Self::Why | Self::WhyOnNode | Self::Unpause | Self::Reset(_) | Self::Gpu(_) => {
                self.with_slurm(nodes)
            }
        }
    }

    fn with_slurm(&self, nodes: &[&str]) -> String {
        let nodes = quoted(&hostlist::compress(nodes));
        match self {
            Self::Why => format!("gpuvet why {nodes}"),
            Self::WhyOnNode => format!("ssh {nodes} gpuvet why"),
            Self::Doctor => format!("ssh {nodes} gpuvet doctor"),
            Self::ShowNode => format!("scontrol show node {nodes}"),
            Self::Reasons => format!("sinfo --all --list-reasons --long --nodes {nodes}"),
            Self::Jobs => format!("squeue --all --long --nodelist {nodes}"),
            Self::FailedJobs => format!("sacct -aX -s F,NF -S now-28days -E now -N {nodes}"),
            Self::Reboot => format!("scontrol reboot {nodes}"),
            Self::Unpause => format!("gpuvet unpause --nodes {nodes}"),
            Self::TestAndResume => format!(
                "ssh {nodes} gpuvet diag --level standard && scontrol update node={nodes} \
                 state=resume"
            ),
            Self::Reset(gpu) => {
                // The node's shell reads the words once more.
                let gpu = quoted(&quoted(gpu));
                format!("ssh {nodes} gpuvet detach -- nvidia-smi --gpu-reset -i {gpu}")
            }
            Self::Gpu(uuid) => format!("gpuvet gpu {}", quoted(&uuid.0)),
            Self::Rma(uuid) => format!("gpuvet rma {}", quoted(&uuid.0)),
            Self::Cases => "gpuvet rma --list".into(),
        }
    }

    /// The same command without its GPU, which differs among nodes with one cause.
    pub fn for_any_gpu(&self) -> Self {
        match self {
            Self::Reset(_) => Self::Reset(String::new()),
            Self::Gpu(_) => Self::Gpu(GpuUuid::default()),
            Self::Rma(_) => Self::Rma(GpuUuid::default()),
            other => other.clone(),
        }
    }
}

/// No shell can take a NUL, which is all that quoting fails for.
fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or("''".into()).into_owned()
}
