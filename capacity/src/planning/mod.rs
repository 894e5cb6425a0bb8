//! Capacity, from a cluster's own history: who waits, what is stranded, how large a pool must be,
//! and how many spares it needs. Nothing here reads a file or a clock.
//!
//! Each command has one entry point: [`summary`] for `gpuvet report`, [`sizing`] for `gpuvet size`
//! and [`spares`] for `gpuvet spares`.

pub mod demand;
pub mod forecast;
pub mod history;
pub mod job_names;
pub mod kinds;
pub mod kubernetes_pool;
pub mod objectives;
pub mod options;
pub mod outages;
pub mod owner;
pub mod pool;
pub mod quantiles;
pub mod reliability;
pub mod replay;
pub mod sizing;
pub mod spares;
pub mod stranded;
pub mod summary;
pub mod triggers;
pub mod usage;

#[cfg(test)]
mod examples;
