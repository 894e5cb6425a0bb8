//! The installed programs on simulated hardware, with no Slurm running.

#![allow(clippy::unwrap_used)]

mod baselines;
mod capacity;
mod check;
mod corpus;
mod diag;
mod driver;
mod fleet;
mod formats;
mod gpu_check;
mod grace;
mod hooks;
mod host;
mod manual;
mod messages;
mod nccl;
mod notify_recipes;
mod readings;
mod recordings;
mod samples;
mod scan;
mod scheduler_choice;
mod setup;
mod silence;
mod snapshots;
mod watcher;
