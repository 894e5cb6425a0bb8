//! End-to-end tests on real Kubernetes. Run them with `make test-kube`.

#![allow(clippy::unwrap_used)]

mod admins;
mod chart;
mod metrics;
mod nodes;
mod pods;
mod pools;
