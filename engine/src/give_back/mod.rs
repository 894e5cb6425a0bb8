//! Reports, warns and ends the jobs that do not use their GPUs, on each job's first node.
//!
//! The watcher only counts for how long each GPU has been unused. It has `gpuvet give-back` run a
//! [`round`] once that is long enough, which keeps this work out of the watcher's memory.
//! [`gpuvet_model::jobs::give_back`] decides.

mod gather;
mod orders;
mod round;
pub(crate) mod watched;

pub use round::round;
