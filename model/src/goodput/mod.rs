//! Goodput: the share of a job's GPU time that did work which was kept.
//!
//! On each node a [`Meter`] adds up the GPUs' [`Sample`]s into a [`Record`] of the job. One node
//! then [`merge`](merge())s all the records of an [`Attempt`] into the [`Comment`] that is stored
//! in Slurm's accounting. A [`JobSummary`] adds up the comments of all of a job's attempts.

mod account;
mod advice;
mod attempt;
#[cfg(test)]
mod books;
mod comment;
mod coverage;
mod hours;
mod job_list;
mod job_rows;
pub mod mending;
mod merge;
mod meter;
mod odd_tasks;
mod owner_text;
mod progress;
mod rate;
pub mod readiness;
mod recent;
mod record;
mod sample;
#[cfg(test)]
mod scripted;
mod series;
mod settings;
mod sharing;
mod span;
mod stall;
mod stops;
mod straggler;
mod summary;
mod suspension;
mod throttle;
mod timeline;
mod trend;
mod unrecorded;
mod unused;
mod usage;

pub use attempt::{Attempt, Ending, attempt_of, join_resized};
pub use comment::{Comment, Milestone, Update};
pub use hours::{Hours, Tally, Unjudged};
pub use job_list::{JobList, ListedJob};
pub use job_rows::{JobRow, Member, Selection};
pub use merge::{merge, so_far};
pub use meter::{Meter, RecentActivity};
pub use odd_tasks::{ArraySummary, OddNode, OddTask, Oddity, Share};
pub use owner_text::fields_to_read;
pub use progress::{Checkpoint, Progress, Source, Step};
pub use rate::{Interval, Rate};
pub use recent::{RecentGpu, Slowdown, Tick};
pub use record::{GpuRecord, Record};
pub use sample::{Activity, GpuProcess, GpuSample, Owner, Sample};
pub use settings::MergeSettings;
pub use sharing::Holding;
pub use stall::Stall;
pub use stops::Stops;
pub use summary::{AttemptSummary, JobSummary};
pub use unrecorded::unrecorded;
pub use unused::{GpuUse, UnusedGpu, UnusedGpus};
pub use usage::Usage;
