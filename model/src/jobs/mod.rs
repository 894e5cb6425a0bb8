//! What to do with jobs that are about to start, and with jobs that run.
//!
//! Each node works out the [`JobImpact`] of its faults, and sends that to the job's first node in
//! a [`JobUpdate`]. There [`decide`] compares the cost of leaving the job with that of moving it,
//! and [`JobOrders`] turns the [`Decision`] into orders, each of which is given once.

pub mod crash;
mod decision;
mod expedite;
pub mod give_back;
mod impact;
mod inputs;
mod note;
mod orders;
pub mod preflight;
pub mod ras_address;
mod rationale;
mod restart;
mod words;

pub use decision::{Choice, Decision, DecisionRecord, decide};
pub use expedite::{HoldRelease, is_fault_to_blame};
pub use impact::{JobImpact, impact, may_hit_jobs, may_refuse, refusal, worst_hit};
pub use inputs::{Costs, Inputs};
pub use note::JobNote;
pub use orders::{JobOrders, JobUpdate, Order};
pub use rationale::Rationale;
pub use restart::{Candidate, JobOwner, RestartCapacity, RunningJob};
