//! Which scheduler a command works with.

use std::env;
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuvet_kube::access;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_os::child;
use gpuvet_slurm::{Slurmd, conf};

/// Takes the names of the schedulers.
pub fn parser() -> impl TypedValueParser<Value = SchedulerKind> {
    let names = SchedulerKind::ALL.iter().map(|kind| kind.name());
    PossibleValuesParser::new(names).map(|name| SchedulerKind::from_name(&name).unwrap_or_default())
}

/// Slurm comes first, since its nodes may be pods, and its users may have a kubeconfig.
pub fn of_this_host() -> SchedulerKind {
    if !access::is_at_hand() || conf::find().is_some() || Slurmd::find().is_some() {
        return SchedulerKind::Slurm;
    }
    // A login node that finds slurmctld through DNS has only Slurm's commands.
    if env::var_os(access::KUBECONFIG).is_none() && child::is_installed(Path::new("scontrol")) {
        return SchedulerKind::Slurm;
    }
    SchedulerKind::Kubernetes
}
