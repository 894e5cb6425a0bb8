//! `gpuvet doctor`: the mistakes in an installation, and the line that mends each.

pub(super) mod accounting;
mod diagnose;
mod facts;
pub mod kubernetes;
mod node;
mod observed;
mod report;
mod return_gate;
mod settings;
#[cfg(test)]
mod tests;

pub use facts::{Delivery, Facts, HookRuns, NodeFacts, RecentJob};
pub use report::{Diagnosis, Problem, Report, Untried};
