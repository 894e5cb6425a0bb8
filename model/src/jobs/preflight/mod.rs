//! `--gpuvet-preflight`: a quick load test of a job's own GPUs, before its script starts.
//!
//! Each node's prolog tests what it may [`choose`], within a [`Schedule`], and makes a [`Report`].
//! The first node waits for them all, and leaves the job one [`line()`].

mod results;
mod selection;
mod words;

pub use results::{GpuResult, Report, TestedBefore, refusal};
pub use selection::{Schedule, TestOrder, choose};
pub use words::{line, line_of_refusal};
