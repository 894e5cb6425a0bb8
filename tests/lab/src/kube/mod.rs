//! The Kubernetes lab: real etcd, API server, scheduler, controllers, kubelets and containerd in
//! their own namespaces. Only the GPUs and their device plugin are simulated.
//!
//! A test describes the cluster in a [`Spec`], starts a [`Cluster`], and breaks a [`Node`].

mod cluster;
mod files;
mod node;
mod spec;

pub use cluster::{Cluster, IMAGE};
pub use node::Node;
pub use spec::Spec;
