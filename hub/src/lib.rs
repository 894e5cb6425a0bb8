//! The hub, which keeps the history of every node and GPU.
//!
//! [`serve`] runs the threads in `tasks/`, and [`archive`] is their database. Whatever the hub
//! acknowledges is on disk, so it can be killed at any moment.

#![forbid(unsafe_code)]

pub mod archive;
mod cache;
mod channels;
mod finished_hours;
mod metrics;
mod pacer;
pub mod rma;
mod service;
mod state;
mod tasks;

pub use service::{is_running, serve};
