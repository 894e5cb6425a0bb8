//! `gpuvet job` on Kubernetes. It reads what the agents have left on pods and in events.

mod list;
mod name;
mod workload;

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_kube::Kubernetes;
use gpuvet_kube::pods::history::History;
use gpuvet_scheduler::Discover;

use super::list::Arguments;
use crate::output::Output;
use name::Name;

const PATIENCE: Duration = Duration::from_mins(1);

/// Shows the workload or the pod that has this name, or else lists the namespace's.
pub fn run(
    context: &Context,
    name: Option<&str>,
    namespace: Option<&str>,
    list: &Arguments,
) -> Result<Output> {
    let asked = Name::parse(name, namespace)?;
    let kubernetes = Kubernetes::new(&context.installation, &context.config);
    let namespace = match asked.namespace {
        Some(namespace) => namespace.into(),
        None => kubernetes.api().namespace()?,
    };
    let now = context.now().wall;
    let history = History::read(kubernetes.api(), &namespace, now, Instant::now() + PATIENCE)?;
    match asked.name {
        Some(name) => workload::show(&history, &namespace, name, now),
        None => list::show(&history, &namespace, list, now),
    }
}
