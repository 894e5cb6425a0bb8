//! Kubernetes as gpuvet's scheduler.
//!
//! [`access`] finds the API server, and [`api`] makes the calls. `client` turns those
//! into the scheduler traits. No decision is made here.

#![forbid(unsafe_code)]

pub mod access;
pub mod api;
mod client;
mod scheduler;

pub use scheduler::Kubernetes;
