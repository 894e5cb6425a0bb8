//! The lab: real munged, MariaDB, slurmdbd, slurmctld and slurmd in their own namespaces. Only the GPUs are simulated.
//!
//! Everything here panics on failure, as a test would.

mod build;
mod cluster;
mod jobs;
mod node;
mod spec;
mod standalone;

pub use build::Build;
pub use cluster::{Lab, wait_for};
pub use jobs::Comment;
pub use node::Node;
pub use spec::{Hooks, Spec};
pub use standalone::Standalone;
