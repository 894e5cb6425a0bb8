//! Tests that put a load on the GPUs: what they measure, how that is graded, and when they run.
//!
//! `gpuvet-load` reports what it has [`Measured`], and [`judge`](judge()) turns that into an
//! [`Outcome`] for each [`Test`] and GPU. The output of other tools is graded in the same terms.

pub mod abort;
mod counters;
mod dcgm;
mod evidence;
mod heat;
pub(crate) mod judge;
mod marks;
mod outcome;
mod pairing;
mod peers;
pub mod reservation;
mod schedule;
pub mod selection;
pub mod spares;
mod tools;

pub use dcgm::judge_dcgm;
pub use evidence::{Evidence, HeatSample, Measured, NO_LIBCUDA, NewXids, TestedGpu};
pub use judge::judge;
pub use marks::Baselines;
pub use outcome::{Grade, Outcome, Test, excuse_slowness, summary, verdict};
pub use pairing::{PairSearch, Trial};
pub use schedule::{IdleTestSchedule, NodeSummary, Pending, waits_for};
pub use tools::{all_reduce, judge_all_reduce, judge_link, judge_storage};
