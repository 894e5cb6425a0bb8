//! Gives back the GPUs of a job that does not use them.
//!
//! The job's first node gathers a [`Case`] from all of its nodes. [`decide`] says what that calls
//! for, and the job's [`History`] turns the [`Verdict`] into [`Order`]s, so that none is repeated.

mod case;
mod history;
#[cfg(test)]
mod tests;
mod verdict;
mod words;

pub use case::{Case, Checkpoints, NodeUse};
pub use history::{History, Order, Review};
pub use verdict::{Deadline, Obstacle, Spared, Step, Verdict, Warning, decide};
