//! `gpuvet job`. It reads what accounting holds, so it works wherever `sacct` does. While the job
//! runs, it also asks the job's nodes.

mod history;
mod id;
mod json;
pub mod list;
mod live;
mod members;
mod report;
mod text;
mod watch;

use anyhow::Result;
use gpuvet_engine::Context;

use crate::output::Output;
use report::Report;

pub use id::Id;
pub use live::relay;

/// Shows what the job is doing now, or where its GPU time went over all of its attempts, tasks or
/// parts.
pub fn run(context: &Context, id: &Id, watch: bool, as_json: bool) -> Result<Output> {
    let report = Report::read(context, id)?;
    match watch {
        true => watch::run(report, as_json),
        false => report.output(),
    }
}

/// Shows what a running job is doing now, with what its NCCL says of that.
pub fn ask_nccl(context: &Context, id: &Id) -> Result<Output> {
    Report::with_nccl(context, id)?.output()
}
