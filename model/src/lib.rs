//! The rules for one node's checks, drains, repairs and jobs, as pure functions: no I/O, no clock.
//!
//! Each module uses only those above it.
//!
//! | Module | What it holds |
//! |---|---|
//! | [`types`] | Names, times and severities |
//! | [`config`] | `gpuvet.toml`, and a job's options |
//! | [`readings`] | What was read of the node, as plain data |
//! | [`checks`] | The check table, its rules, and the kernel log's parser |
//! | [`load_test`] | How load tests are graded, and which nodes take them |
//! | [`health`] | The open faults, and the drains and repairs that follow from them |
//! | [`timings`] | From NCCL Inspector's records to the rank that keeps arriving late |
//! | [`goodput`] | From samples of a job's GPUs to its comment |
//! | [`live`] | A job while it runs, and what holds it up |
//! | [`jobs`] | What to do with a job that a fault touches |
//! | [`messages`] | What a node tells other programs |
//! | [`install`] | Slurm's config files, `gpuvet setup` and `gpuvet doctor` |

#![forbid(unsafe_code)]

pub mod checks;
pub mod config;
pub mod goodput;
pub mod health;
pub mod install;
pub mod jobs;
pub mod live;
pub mod load_test;
pub mod messages;
pub mod readings;
#[cfg(test)]
mod testing;
pub mod timings;
pub mod types;
