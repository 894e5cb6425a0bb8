//! `--gpuvet-preflight`, which makes each of a job's prologs test the job's GPUs under load.
//!
//! Slurm starts a batch script as soon as the first node's prolog has ended. So that prolog waits
//! for the reports of all the others.

mod first_node;
pub(crate) mod here;
mod run;
mod test;

pub use run::Preflight;
pub use test::{LoadTest, in_child};
