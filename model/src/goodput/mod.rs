//! Goodput: from samples to a node's [`Record`] of a job, and from all nodes' records to the job's [`Comment`].

mod comment;
mod merge;
mod meter;
mod usage;

pub use comment::{Comment, Update};
pub use merge::{Attempt, attempt_of, join_resized, merge};
pub use meter::{GpuRecord, Meter, Record};
pub use usage::{GpuSample, Interval, Sample, Usage};
