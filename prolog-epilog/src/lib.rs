//! The prolog and the epilog, and the frame around every program that Slurm runs.

#![forbid(unsafe_code)]

mod arguments;
pub mod hook;
mod job_hooks;
mod once;
pub mod timings;
mod watchdog;

pub use job_hooks::{epilog, prolog};
