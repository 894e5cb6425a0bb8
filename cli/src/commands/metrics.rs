//! `gpuvet metrics`.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use gpuvet_engine::{Context, status};
use gpuvet_model::messages::Status;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_report::metrics::{self, JobNames, PodName};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// For the watcher: write the textfile, and print nothing.
    #[arg(long, hide = true)]
    publish: bool,
    /// For the watcher: queue the status for the hub.
    #[arg(long, hide = true)]
    post: bool,
}

/// The command's JSON, which is the status that the hub gets.
#[derive(Serialize)]
#[serde(transparent)]
struct MetricsOutput(Status);

/// Prints this node's metrics, or delivers them for the watcher.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let status = status::read(context)?;
    let job_names = match context.installation.scheduler {
        SchedulerKind::Slurm => JobNames::Numbers,
        SchedulerKind::Kubernetes => gpuvet_agent::pod_names(&context.config.paths),
    };
    let text = metrics::of_node(context.node(), &status, job_names.clone())?;

    // Both deliveries are tried before either's failure is reported.
    let mut posted = Ok(());
    if arguments.post {
        posted = status::post(context, status.clone());
    }
    if arguments.publish
        && let Some(path) = &context.config.metrics.textfile
    {
        write_textfile(path, &text)
            .with_context(|| format!("cannot write {} (metrics.textfile)", path.display()))?;
    }
    posted?;

    let printed = if arguments.publish {
        ""
    } else {
        text.trim_end()
    };
    match job_names {
        JobNames::Numbers => Output::new(printed.into(), &MetricsOutput(status), 0),
        JobNames::Pods(pods) => Output::new(printed.into(), &with_pods(status, &pods), 0),
    }
}

/// The status with each pod's `namespace/name` as its `id`. Its number means nothing elsewhere.
fn with_pods(mut status: Status, pods: &BTreeMap<JobId, PodName>) -> Value {
    status.jobs.retain(|job| pods.contains_key(&job.id));
    let mut json = json!(status);
    for (place, job) in status.jobs.iter().enumerate() {
        let PodName { namespace, pod, .. } = &pods[&job.id];
        json["jobs"][place]["id"] = format!("{namespace}/{pod}").into();
    }
    json
}

/// Replaces the file in one step, so that node_exporter never sees half of it.
fn write_textfile(path: &Path, text: &str) -> io::Result<()> {
    let mut unfinished = NamedTempFile::new_in(path.with_file_name(""))?;
    unfinished.write_all(text.as_bytes())?;

    let readable_by_all = Permissions::from_mode(0o644);
    unfinished.as_file().set_permissions(readable_by_all)?;
    unfinished.persist(path)?;
    Ok(())
}
