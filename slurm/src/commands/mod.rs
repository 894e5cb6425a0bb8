//! Slurm's own commands, for what libslurm has no steady or public call for.

mod jobs;
mod maintenance;
mod outages;
mod run;
mod steps;

pub use jobs::{TEST_JOB, TestJob};
pub use run::Commands;
pub use steps::QueuedJob;
