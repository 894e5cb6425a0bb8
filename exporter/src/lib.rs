//! Serves metrics to Prometheus, for the hub and for the agent on a Kubernetes node.

#![forbid(unsafe_code)]

mod http;
mod server;

pub use server::{Pages, listen, serve};
