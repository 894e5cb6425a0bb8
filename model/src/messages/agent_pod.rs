//! Where the agent of a Kubernetes node runs.

use serde::{Deserialize, Serialize};

/// The Lease in the agents' namespace whose holder reads the cluster for the metrics. The chart's
/// Role names it too.
pub const METRICS_LEASE: &str = "gpuvet-metrics";

/// The pod that an agent runs in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentPod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl AgentPod {
    /// The start of a line that runs a command in it. `None` for names that no pod can have: the
    /// node has given them, and an admin will paste the line into a shell.
    pub fn exec(&self) -> Option<String> {
        let is_name = |name: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
            name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)
        };
        let Self { namespace, name } = self;
        (is_name(namespace) && is_name(name))
            .then(|| format!("kubectl exec -n {namespace} {name} --"))
    }
}
