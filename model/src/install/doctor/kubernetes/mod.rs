//! `gpuvet doctor` on Kubernetes: for the whole cluster, or beside one agent.

mod agent;
mod cluster;
mod fixes;
mod rights;
#[cfg(test)]
mod tests;

pub use agent::AgentFacts;
pub use cluster::{ClusterFacts, DaemonSet};
pub use rights::{Duties, Right};
