//! Kubernetes as gpuvet's scheduler.
//!
//! [`access`] finds the API server, and [`api`] makes the calls. `client` turns those
//! into the scheduler traits, and [`nodes`] says what a Node means. [`pods`] makes jobs of the
//! pods that the [`kubelet`] has given GPUs.

#![forbid(unsafe_code)]

pub mod access;
pub mod api;
mod client;
pub mod installed;
pub mod kubelet;
mod lease;
pub mod nodes;
pub mod objects;
pub mod pods;
pub mod reports;
mod scheduler;

pub use client::{NodeHandle, REBOOT_SENTINEL, sample_of_nodes};
pub use lease::Lease;
pub use scheduler::{HEALTH_CHECK_EVERY, Kubernetes};
