//! Which scheduler a command works with.

use std::env;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuvet_engine::{Context, admin};
use gpuvet_kube::access::{self, Choice};
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_os::child;
use gpuvet_slurm::{Commands, Slurm, Slurmd};

/// A job's container may have nothing else of Slurm's.
const SET_BY_SLURM: [&str; 2] = ["SLURM_JOB_ID", "SLURMD_NODENAME"];

#[derive(clap::Args)]
pub struct Options {
    /// The default is Slurm if this host has it, and else Kubernetes if it has a kubeconfig or is a
    /// pod
    #[arg(long, global = true, env = SchedulerKind::VARIABLE, hide_env_values = true)]
    #[arg(value_name = "NAME", value_parser = parser())]
    scheduler: Option<SchedulerKind>,
    /// Use Kubernetes, through this file
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use Kubernetes, through this context of the kubeconfig
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Options {
    /// Whether they say which Kubernetes cluster to use.
    pub fn name_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// Puts them in force, and returns the scheduler if they settle that.
    pub fn apply(&self) -> Option<SchedulerKind> {
        if !self.name_a_cluster() {
            return self.scheduler;
        }
        access::choose(Choice {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        });
        Some(SchedulerKind::Kubernetes)
    }
}

/// What a command is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// This host's hardware.
    Host,
    /// Anything else.
    Cluster,
}

/// Takes the names of the schedulers.
fn parser() -> impl TypedValueParser<Value = SchedulerKind> {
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

/// On a laptop whose kubeconfig is elsewhere, a command would speak only of Slurm, or of this host.
pub fn warn_if_there_is_none(context: &Context) {
    let may_have_slurm = is_told_of_slurm(context) || child::is_installed(Path::new("scontrol"));
    if !may_have_slurm && !access::is_at_hand() {
        eprintln!(
            "gpuvet: this host has no Slurm and no kubeconfig; for Kubernetes, set KUBECONFIG"
        );
    }
}

fn is_told_of_slurm(context: &Context) -> bool {
    context.installation.slurm_conf.is_some()
        || SET_BY_SLURM.iter().any(|name| env::var_os(name).is_some())
}

fn has_slurm(context: &Context) -> bool {
    is_told_of_slurm(context)
        || Slurmd::find().is_some()
        || Commands::new(&context.installation, &context.config).have_a_cluster()
}
