//! A process on a GPU, as the kernel describes it.

use serde::{Deserialize, Serialize};

use crate::types::id::JobId;
use crate::types::time::Monotonic;

/// The kernel cuts a process's name to this many bytes.
const LONGEST_NAME: usize = 15;
/// Lower uids are the system's own, by the default of login.defs.
const FIRST_USER: u32 = 1000;
/// The MPS server takes on the uid of its clients.
const MPS_SERVER: &str = "nvidia-cuda-mps";
/// What stays on the GPUs of a healthy node, by the name that the kernel keeps.
const DAEMONS: [&str; 7] = [
    "nvidia-persiste",
    "nv-hostengine",
    "nv-fabricmanage",
    "dcgm-exporter",
    MPS_SERVER,
    "Xorg",
    "gnome-shell",
];
const LOAD_TEST: &str = "gpuvet-load";
/// The name of the task in the step that `gpuvet job` starts for a live view.
pub const LIVE_VIEW_TASK: &str = "gpuvet-view";
/// The variable that is set for that step, by which the plugin knows to leave it alone.
pub const LIVE_VIEW_VARIABLE: &str = "GPUVET_LIVE_VIEW";

/// What a probe learns of a live process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its name, which its user chooses. See [`Self::safe_name`].
    pub name: String,
    /// Its real uid.
    pub uid: u32,
    /// It is below a slurmstepd, or in a job's cgroup.
    pub in_job: bool,
    /// That job, where the cgroup names it.
    pub job: Option<JobId>,
}

impl Process {
    /// Its name as one short word, which can pass for nothing else in a drain reason.
    pub fn safe_name(&self) -> String {
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let characters = self.name.chars().take(LONGEST_NAME);
        characters
            .map(|c| if is_safe(c) { c } else { '_' })
            .collect()
    }

    /// Whether it is one of the usual daemons. `gpus_are_shared` says that the site runs MPS.
    pub fn is_daemon(&self, gpus_are_shared: bool) -> bool {
        let is_sites_mps = gpus_are_shared && self.is_mps_server();
        is_sites_mps || (self.uid < FIRST_USER && DAEMONS.contains(&self.name.as_str()))
    }

    /// Whether it has the name of the server through which MPS runs its clients' kernels.
    pub fn is_mps_server(&self) -> bool {
        self.name == MPS_SERVER
    }

    /// Whether it is gpuvet's own load test.
    pub fn is_load_test(&self) -> bool {
        self.uid == 0 && self.name == LOAD_TEST
    }

    /// Whether it is part of a job other than `ended`, whose cgroup may outlast it.
    pub fn is_in_another_job(&self, ended: Option<JobId>) -> bool {
        self.in_job && (self.job.is_none() || self.job != ended)
    }
}

/// Where a process came from. Reading it can block, so no probe does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Origin {
    /// When it started, rounded down to a tick of the kernel's clock.
    pub started: Monotonic,
    /// The `SLURM_JOB_ID` that it started with.
    pub job: Option<JobId>,
}
