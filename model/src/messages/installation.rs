//! Where and as what gpuvet runs on a node.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::types::scheduler_kind::SchedulerKind;

/// The config file that counts unless another is named.
pub const DEFAULT_CONFIG: &str = "/etc/gpuvet/gpuvet.toml";
/// The directory of the job socket. `paths.runtime` does not move it, so no config is needed.
pub const JOBS_DIRECTORY: &str = "/run/gpuvet.jobs";

/// The node's name and gpuvet's paths. A hook learns them, and passes them on to the watcher.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    /// The node's name in the scheduler.
    pub node: String,
    /// `None` on a machine that has no slurm.conf.
    pub slurm_conf: Option<PathBuf>,
    /// gpuvet's config file. `None` for the default one, which need not exist.
    pub config: Option<PathBuf>,
    /// The directory of gpuvet's helper programs.
    pub libexec: PathBuf,
    /// The scheduler that has the node.
    #[serde(default)]
    pub scheduler: SchedulerKind,
}

impl Installation {
    /// The config file in force, which may not exist.
    pub fn config_file(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG))
    }

    /// The directory that gpuvet is installed under, such as `/usr/local`.
    pub fn prefix(&self) -> &Path {
        prefix_of(&self.libexec)
    }
}

/// The prefix of `PREFIX/libexec/gpuvet`.
pub fn prefix_of(libexec: &Path) -> &Path {
    libexec.ancestors().nth(2).unwrap_or(Path::new("/"))
}
