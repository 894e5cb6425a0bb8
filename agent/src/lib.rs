//! The agent on a Kubernetes node, which `gpuvet kube` runs.
//!
//! It is the watcher, with more threads for what Slurm's hooks would do.

#![forbid(unsafe_code)]

pub mod first_look;
mod heartbeat_turn;
mod metrics;
mod outage;
mod pods;
mod process;
mod service;
mod tasks;

pub use metrics::pods::pod_names;
pub use process::start;
pub use service::main;

// The simulation runs these itself.
pub use heartbeat_turn::HeartbeatTurn;
pub use tasks::condition_writer::ConditionWriter;
pub use tasks::node_watch::NodeWatch;
