//! The agent on a Kubernetes node, which `gpuvet kube` runs.
//!
//! It is the watcher, with more threads for what Slurm's hooks would do.

#![forbid(unsafe_code)]

mod first_look;
mod heartbeat_turn;
mod outage;
mod pods;
mod process;
mod service;
mod tasks;

pub use service::run;
