//! A whole cluster in one process: the real engine on every node, with a fake Slurm or Kubernetes,
//! a fake clock and seeded troubles. `docs/development/simulation.md` describes it.
//!
//! [`run`] takes events from a queue in the order of their times. Each event is one step on one
//! node, after which the invariants are checked against what is really wrong with that node.

// The simulation's own files are in memory. If one cannot be written, there is no result to save.
#![allow(clippy::unwrap_used)]

mod admin;
mod agent;
mod agents;
mod checks;
mod event;
mod invariants;
mod jobs;
mod kubernetes;
mod machine;
mod node;
mod node_objects;
mod pauses;
mod reboots;
mod report;
mod scenario;
mod scheduler;
mod troubles;
mod world;

pub use invariants::Violation;
pub use report::{Report, table};
pub use scenario::{Protection, Scenario};

/// Runs the scenario. Only gpuvet is held to the invariants.
pub fn run(scenario: &Scenario, protection: Protection) -> Result<Report, Violation> {
    world::World::new(scenario, protection).run()
}
