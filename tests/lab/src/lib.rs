//! The lab: real munged, MariaDB, slurmdbd, slurmctld and slurmd in their own namespaces. Only the
//! GPUs are simulated.
//!
//! A test of the cluster describes it in a [`Spec`], starts a [`Lab`], and breaks a [`Node`]. A
//! test that needs no Slurm uses a [`Standalone`] machine. Tests never sleep for an outcome: they
//! [`wait_until`] it holds. [`kube`] has the same for Kubernetes.
//!
//! Nearly everything here panics on failure, as a test would.

pub mod accounting;
mod build;
mod cluster;
mod comment;
pub mod fleet;
pub mod history;
mod inspector;
pub mod kube;
pub mod manual;
mod node;
mod sandbox;
pub mod scenario;
mod site;
pub mod snapshot;
mod spec;
mod standalone;
pub mod vm;
mod wait;
pub mod wear;

pub use build::Build;
pub use cluster::{Lab, PlacedRank, RankedJob};
pub use comment::Comment;
pub use node::{FILL_STATE_DISK, Node};
pub use site::Site;
pub use spec::{Hooks, Spec};
pub use standalone::Standalone;
pub use wait::{wait_for, wait_until, wait_up_to};
