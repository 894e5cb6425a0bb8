//! The processes that a GPU's driver lists: who they are, and how to end one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use gpuvet_model::live::Rank;
use gpuvet_model::readings::process::{LIVE_VIEW_TASK, Origin, Process};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::Monotonic;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, pidfd_send_signal};

/// A user can nest processes without end.
pub(crate) const MOST_ANCESTORS: usize = 64;
const LONGEST_ENVIRONMENT: u64 = 4 << 20;
/// procfs counts in hundredths of a second on every architecture that has these GPUs.
const MICROSECONDS_PER_TICK: u64 = 10_000;
/// The place of `starttime` among the fields of `stat` that follow the name.
const START_TIME_FIELD: usize = 19;

/// One process's directory in procfs. It stays bound to that process if the id is used again.
pub struct ProcessHandle<'a> {
    procfs: &'a Path,
    pid: u32,
    directory: OwnedFd,
}

/// What gpuvet needs of a `status` file.
pub(crate) struct Status {
    name: String,
    pub uid: u32,
    pub parent: u32,
    pub is_dead: bool,
    /// By a signal, and not by a debugger.
    pub is_stopped: bool,
}

impl<'a> ProcessHandle<'a> {
    /// `None` if procfs shows no such process.
    pub fn open(procfs: &'a Path, pid: u32) -> Option<Self> {
        let directory = File::open(procfs.join(pid.to_string())).ok()?.into();
        Some(Self {
            procfs,
            pid,
            directory,
        })
    }

    /// `None` if it has ended. This reads only files that no process can keep locked.
    pub fn describe(&self) -> Option<Process> {
        let status = Status::parse(&self.read("status")?)?;
        if status.is_dead {
            return None;
        }
        let cgroup = slurm_cgroup(&self.read("cgroup").unwrap_or_default());
        Some(Process {
            pid: self.pid,
            name: status.name,
            uid: status.uid,
            in_job: cgroup.is_some() || is_below_slurmstepd(self.procfs, status.parent),
            job: cgroup.flatten(),
        })
    }

    /// `None` if it has ended. This blocks for as long as the process is stuck in some system calls.
    pub fn origin(&self) -> Option<Origin> {
        // The name may hold brackets and spaces.
        let stat = self.read("stat")?;
        let (_, fields) = stat.rsplit_once(") ")?;
        let ticks: u64 = fields.split(' ').nth(START_TIME_FIELD)?.parse().ok()?;

        let environment = self.read("environ").unwrap_or_default();
        let mut variables = environment.split('\0');
        let job = variables.find_map(|variable| variable.strip_prefix("SLURM_JOB_ID="));
        Some(Origin {
            started: Monotonic(ticks.saturating_mul(MICROSECONDS_PER_TICK)),
            job: job.and_then(|id| id.parse().ok()),
        })
    }

    /// The rank that it was started with. This blocks as [`Self::origin`] does.
    pub fn rank(&self) -> Option<Rank> {
        Rank::in_environment(&self.read("environ")?)
    }

    /// Its id in its own pid namespace.
    pub fn inner_pid(&self) -> Option<u32> {
        let status = self.read("status")?;
        let ids = status.split('\n').find(|line| line.starts_with("NSpid:"))?;
        ids.rsplit('\t').next()?.parse().ok()
    }

    /// Whether it has user ids of its own, as in a rootless container. Its uid may then be any of a
    /// whole range that its owner has been given.
    pub fn has_other_user_ids(&self) -> bool {
        let ours = fs::read_to_string(self.procfs.join("self/uid_map")).ok();
        self.read("uid_map").is_some_and(|map| Some(map) != ours)
    }

    /// A variable that it was started with. This blocks as [`Self::origin`] does.
    pub fn variable(&self, name: &str) -> Option<String> {
        let environment = self.read("environ")?;
        let mut variables = environment.split('\0').filter_map(|it| it.split_once('='));
        variables.find_map(|(key, value)| (key == name).then(|| value.into()))
    }

    /// Sends SIGKILL to this very process, and never to a later one with its id.
    pub fn kill(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.directory, Signal::KILL)?)
    }

    fn read(&self, name: &str) -> Option<String> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.directory, name, flags, Mode::empty()).ok()?;
        let mut bytes = Vec::with_capacity(4096);
        let mut limited = File::from(file).take(LONGEST_ENVIRONMENT);
        limited.read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }
}

/// Describes those of `pids` that are alive, and that procfs shows.
pub fn describe_all(procfs: &Path, pids: &[u32]) -> Vec<Process> {
    let handles = pids
        .iter()
        .filter_map(|&pid| ProcessHandle::open(procfs, pid));
    handles.filter_map(|handle| handle.describe()).collect()
}

impl Status {
    /// `None` if procfs shows no such process.
    pub fn read(procfs: &Path, pid: u32) -> Option<Self> {
        let bytes = fs::read(procfs.join(format!("{pid}/status"))).ok()?;
        Self::parse(&String::from_utf8_lossy(&bytes))
    }

    /// Anyone can take that name, but only Slurm's is root's.
    pub fn is_slurmstepd(&self) -> bool {
        self.uid == 0 && self.name == "slurmstepd"
    }

    /// Whether it only shows a job to its owner, and does none of that job's work.
    pub fn is_live_view(&self) -> bool {
        self.name == LIVE_VIEW_TASK
    }

    /// The kernel escapes a newline in the name, so that cannot add a line.
    fn parse(text: &str) -> Option<Self> {
        let field = |key: &str| text.split('\n').find_map(|line| line.strip_prefix(key));
        let number = |key| field(key)?.split('\t').next()?.parse::<u32>().ok();
        // A process whose first thread has ended shows as a zombie while the others run on.
        let is_zombie = field("State:\t")?.starts_with(['Z', 'X']);
        Some(Self {
            name: field("Name:\t")?.into(),
            uid: number("Uid:\t")?,
            parent: number("PPid:\t")?,
            is_dead: is_zombie && number("Threads:\t")? <= 1,
            is_stopped: field("State:\t")?.starts_with('T'),
        })
    }
}

fn is_below_slurmstepd(procfs: &Path, mut ancestor: u32) -> bool {
    for _ in 0..MOST_ANCESTORS {
        let Some(status) = Status::read(procfs, ancestor) else {
            return false;
        };
        if status.is_slurmstepd() {
            return true;
        }
        ancestor = status.parent;
    }
    false
}

/// `None` outside the cgroups of Slurm's steps. The inner one is the job, which newer releases of
/// Slurm leave out of the path.
fn slurm_cgroup(cgroups: &str) -> Option<Option<JobId>> {
    let is_a_steps = |path: &&str| {
        // Users name the cgroups of their own sessions.
        path.contains("slurm") && path.contains("/step_") && !path.contains("/user.slice/")
    };
    let path = cgroups.lines().find(is_a_steps)?;
    let job = path.split('/').find_map(|name| name.strip_prefix("job_"));
    Some(job.and_then(|id| id.parse().ok()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;
    use std::time::{Duration, Instant};

    use gpuvet_os::{clock, wait};

    use super::*;

    #[test]
    fn a_handle_describes_and_kills_its_own_process_and_then_nothing() {
        let before = clock::monotonic();
        let mut command = Command::new("sleep");
        let mut child = command.arg("60").env("SLURM_JOB_ID", "7").spawn().unwrap();
        let handle = ProcessHandle::open(Path::new("/proc"), child.id()).unwrap();
        let origin = wait::until(Instant::now() + Duration::from_secs(10), || {
            handle.origin().filter(|it| it.job == Some(JobId(7)))
        });
        let started = origin.unwrap().started;
        assert!(before.since(started) <= Duration::from_millis(10));
        assert!(started <= clock::monotonic());
        assert_eq!(handle.describe().unwrap().name, "sleep");

        handle.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        assert_eq!(handle.describe(), None);
        assert!(handle.kill().is_err());
    }

    #[test]
    fn a_steps_cgroup_is_known_in_both_versions() {
        let scope = "0::/system.slice/slurmstepd.scope";
        for (cgroups, expected) in [
            (format!("{scope}/job_7/step_0/user/task_0"), Some(Some(7))),
            (format!("{scope}/s5K1KKYAYG5D00/step_0/user"), Some(None)),
            ("4:freezer:/slurm/uid_9/job_7/step_0".into(), Some(Some(7))),
            ("0::/system.slice/slurmd.service".into(), None),
            ("0::/user.slice/u/slurm/job_7/step_0".into(), None),
        ] {
            let expected = expected.map(|job| job.map(JobId));
            assert_eq!(slurm_cgroup(&cgroups), expected, "{cgroups}");
        }
    }
}
