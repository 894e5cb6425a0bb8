//! `gpuvet job`. It reads what accounting holds, so it works wherever `sacct` does. While the job
//! runs, it also asks the job's nodes.

mod arguments;
mod history;
mod id;
mod json;
mod list;
mod live;
mod members;
mod pods;
mod report;
mod text;
mod watch;

use anyhow::{Result, anyhow, ensure};
use gpuvet_engine::Context;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::text::one_line;

use crate::output::Output;
use id::Id;
use report::Report;

pub use arguments::Arguments;
pub use live::relay;

/// Shows what the job is doing now, or where its GPU time went over all of its attempts, tasks,
/// parts or pods. With no id, it lists jobs.
pub fn run(context: &Context, arguments: &Arguments, as_json: bool) -> Result<Output> {
    let Arguments { id, namespace, .. } = arguments;
    if context.installation.scheduler == SchedulerKind::Kubernetes {
        ensure!(
            !arguments.watch && !arguments.ask_nccl,
            "--watch and --ask-nccl work only with Slurm; the metrics show a pod as it runs"
        );
        return pods::run(
            context,
            id.as_deref(),
            namespace.as_deref(),
            &arguments.list,
        );
    }
    ensure!(
        namespace.is_none(),
        "Slurm has no namespaces; for pods, add --scheduler kubernetes"
    );
    let Some(id) = id else {
        return list::run(context, &arguments.list);
    };
    let id = Id::parse(id).map_err(|why| anyhow!("{why}, and not `{}`", one_line(id)))?;
    if arguments.ask_nccl {
        return Report::with_nccl(context, &id)?.output();
    }
    let report = Report::read(context, &id)?;
    match arguments.watch {
        true => watch::run(report, as_json),
        false => report.output(),
    }
}
