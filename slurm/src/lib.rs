//! Slurm, as the rest of gpuvet sees it.
//!
//! libslurm can block for minutes and calls `exit()`, and is tied to one Slurm release. So only the helper program
//! links it, and [`Client`] talks to that.

#![forbid(unsafe_code)]

mod client;
pub mod conf;
pub mod protocol;

pub use client::{Client, Error};
