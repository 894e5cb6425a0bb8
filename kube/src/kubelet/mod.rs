//! The kubelet's pod-resources socket, which says which pod has which device.

pub mod grpc;
mod pod_resources;

pub use pod_resources::{Device, Holder, Kubelet};
