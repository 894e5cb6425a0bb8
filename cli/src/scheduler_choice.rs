//! Which scheduler a command works with.

use std::env;
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuvet_engine::{Context, admin};
use gpuvet_kube::access;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_slurm::{Commands, Slurm, Slurmd};

/// A job's container may have nothing else of Slurm's.
const SET_BY_SLURM: [&str; 2] = ["SLURM_JOB_ID", "SLURMD_NODENAME"];

/// What a command is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// This host's hardware.
    Host,
    /// Anything else.
    Cluster,
}

/// Takes the names of the schedulers.
pub fn parser() -> impl TypedValueParser<Value = SchedulerKind> {
    let names = SchedulerKind::ALL.iter().map(|kind| kind.name());
    PossibleValuesParser::new(names).map(|name| SchedulerKind::from_name(&name).unwrap_or_default())
}

/// Slurm comes first, since its nodes may be pods, and its users may have a kubeconfig.
pub fn of_this_host(config: Option<&Path>, scope: Scope) -> SchedulerKind {
    if !access::is_at_hand() {
        return SchedulerKind::Slurm;
    }
    // The command meets the same error again, and reports it.
    let Ok(context) = Context::discover_or_default::<Slurm>(config) else {
        return SchedulerKind::Slurm;
    };
    // A kubeconfig does not make its host a node, whose driver may come and go.
    let is_on_its_own = scope == Scope::Host && !admin::has_had_agent(&context);
    if is_on_its_own || has_slurm(&context) {
        return SchedulerKind::Slurm;
    }
    SchedulerKind::Kubernetes
}

fn has_slurm(context: &Context) -> bool {
    context.installation.slurm_conf.is_some()
        || SET_BY_SLURM.iter().any(|name| env::var_os(name).is_some())
        || Slurmd::find().is_some()
        || Commands::new(&context.installation, &context.config).have_a_cluster()
}
