//! The schedulers that gpuvet works with.

use crate::named;

named! {
    /// Which scheduler has the nodes. Decisions do not depend on it, but words for people do.
    #[derive(Default)]
    SchedulerKind {
        /// Its hooks run gpuvet.
        #[default]
        Slurm = "slurm",
        /// `gpuvet kube` runs on each node.
        Kubernetes = "kubernetes",
    }
}

impl SchedulerKind {
    /// The environment variable that chooses one for the `gpuvet` command.
    pub const VARIABLE: &str = "GPUVET_SCHEDULER";

    /// Its name in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Slurm => "Slurm",
            Self::Kubernetes => "Kubernetes",
        }
    }

    /// What an admin does to put a drained node back in service, as a verb.
    pub fn resume_verb(self) -> &'static str {
        match self {
            Self::Slurm => "resume",
            Self::Kubernetes => "uncordon",
        }
    }

    /// Who is asked to reboot a node.
    pub fn rebooter(self) -> &'static str {
        match self {
            Self::Slurm => "Slurm",
            Self::Kubernetes => "kured",
        }
    }

    /// The environment variable that tells a program which node it is on.
    pub fn node_variable(self) -> &'static str {
        match self {
            Self::Slurm => "SLURMD_NODENAME",
            Self::Kubernetes => "NODE_NAME",
        }
    }
}
