//! Pods as the engine's jobs.
//!
//! The agent gives each pod that has a GPU a number, in its [`PodTable`]. That number never leaves
//! the node. What is measured goes to the API server as [`attempts`].

pub mod attempts;
mod devices;
pub mod history;
mod process;
pub mod report;
mod table;

pub use devices::{Offer, PodGpus};
pub use table::{PodEntry, PodTable, Pods};
