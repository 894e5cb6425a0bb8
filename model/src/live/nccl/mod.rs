//! The rank that a hung job waits for, from NCCL's RAS: a thread in each rank that reports on the
//! whole job.
//!
//! A query runs inside the job and can crash it, so [`Consent`] says whether one may be made, and
//! [`listener`] where. [`diagnose`] compares two [`Answer`]s, and [`report()`] ties the result to a
//! node, a GPU and a process. An answer is the user's text, of which only numbers are kept.

mod answer;
mod comparison;
mod consent;
mod diagnosis;
pub mod listener;
mod no_answer;
mod place;
mod report;
#[cfg(test)]
mod testing;
mod waits;

pub use answer::Answer;
pub use consent::Consent;
pub use diagnosis::{Cause, Culprit, Diagnosis, diagnose};
pub use no_answer::NoAnswer;
pub use report::report;
