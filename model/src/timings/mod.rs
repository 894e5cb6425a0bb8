//! The times of a job's collectives, from NCCL Inspector's records to the rank that keeps arriving
//! late.
//!
//! Each node adds its [`Record`]s to a [`Tally`], and sends the [`NodeTimings`] that this gives.
//! [`JobTimings`] compares all of them. Every record is a user's text, so every list has a limit.

mod cause;
mod collective;
mod hardware;
pub mod inspector;
mod job;
mod late;
mod node;
mod record;
mod tally;
#[cfg(test)]
mod tests;
pub mod words;

pub use cause::LateCause;
pub use collective::{Collective, Shape, Totals};
pub use hardware::{GpuCondition, Hardware, PortCounts, PortHistory};
pub use job::{CollectiveRow, JobTimings, LateRank, TimingsStatus};
pub use node::{NodeTimings, Placement};
pub use record::Record;
pub use tally::Tally;
