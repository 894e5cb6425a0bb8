//! Which processes are which job's, and whether a job's tasks stand still.
//!
//! Slurm tells no plugin of a suspension. It has each `slurmstepd` stop its tasks, or freeze their
//! cgroup, and that shows in procfs.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpuvet_model::goodput::{Owner, Sample};
use gpuvet_model::types::id::JobId;

use crate::process::{MOST_ANCESTORS, ProcessHandle, Status};

/// A new process may yet become a `slurmstepd`, so it is read again for this long.
const SETTLES_IN: Duration = Duration::from_secs(2);

/// The node's processes. It is kept from one sample to the next, so that most are read only once.
pub struct ProcessTree {
    procfs: PathBuf,
    sysfs: PathBuf,
    processes: HashMap<u32, Known>,
}

struct Known {
    first_seen: Instant,
    parent: u32,
    is_slurmstepd: bool,
    step: Option<Step>,
}

/// The step that a `slurmstepd` runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    job: JobId,
    /// The extern step runs nothing of the user's.
    is_extern: bool,
}

impl ProcessTree {
    /// A tree that has read nothing yet.
    pub fn new(procfs: &Path, sysfs: &Path) -> Self {
        Self {
            procfs: procfs.into(),
            sysfs: sysfs.into(),
            processes: HashMap::new(),
        }
    }

    /// Adds to a sample that has just been taken which jobs are stopped, and whose its processes
    /// are.
    pub fn annotate(&mut self, sample: &mut Sample) {
        self.refresh();
        sample.stopped_jobs = self.stopped_jobs();
        for gpu in &mut sample.gpus {
            for process in gpu.processes.iter_mut().flatten() {
                process.owner = self.owner(process.pid);
            }
        }
    }

    /// The processes that work for a job, in the order of their ids.
    pub fn processes_of(&mut self, job: JobId) -> Vec<u32> {
        self.refresh();
        let mut pids = Vec::new();
        for (&pid, known) in &self.processes {
            if !known.is_slurmstepd && self.owner(pid) == Owner::Job(job) {
                pids.push(pid);
            }
        }
        pids.sort_unstable();
        pids
    }

    fn refresh(&mut self) {
        let mut earlier = std::mem::take(&mut self.processes);
        let mut slurmstepds = Vec::new();
        for (&pid, known) in &earlier {
            if known.is_slurmstepd {
                slurmstepds.push(pid);
            }
        }

        let entries = fs::read_dir(&self.procfs).into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let known = match earlier.remove(&pid) {
                Some(known) if known.is_settled(&slurmstepds) => Some(known),
                Some(known) => self.read(pid, known.first_seen),
                None => self.read(pid, Instant::now()),
            };
            self.processes.extend(known.map(|known| (pid, known)));
        }
    }

    fn read(&self, pid: u32, first_seen: Instant) -> Option<Known> {
        let status = Status::read(&self.procfs, pid)?;
        let is_slurmstepd = status.is_slurmstepd();
        // Reading a user's command line can block, and what it says is theirs to choose.
        let title = is_slurmstepd.then(|| self.text(pid, "cmdline"));
        Some(Known {
            first_seen,
            parent: status.parent,
            is_slurmstepd,
            step: title.and_then(|title| Step::parse(&title)),
        })
    }

    fn text(&self, pid: u32, name: &str) -> String {
        fs::read_to_string(self.procfs.join(format!("{pid}/{name}"))).unwrap_or_default()
    }

    fn stopped_jobs(&self) -> Vec<JobId> {
        let mut tasks: BTreeMap<Step, Vec<u32>> = BTreeMap::new();
        for (&pid, known) in &self.processes {
            let parent = self.processes.get(&known.parent);
            if let Some(step) = parent.and_then(|parent| parent.step)
                && !known.is_slurmstepd
            {
                tasks.entry(step).or_default().push(pid);
            }
        }

        // A job's extern step sorts after its others, and speaks only for a job that has none.
        let mut by_job: BTreeMap<JobId, Vec<u32>> = BTreeMap::new();
        for (step, pids) in tasks {
            by_job.entry(step.job).or_insert(pids);
        }
        by_job.retain(|_, pids| self.all_stand_still(pids));
        by_job.into_keys().collect()
    }

    /// Tasks that have ended do not count, but there must be one that has not.
    fn all_stand_still(&self, pids: &[u32]) -> bool {
        let mut alive = pids.iter().filter_map(|&pid| self.stands_still(pid));
        alive.next() == Some(true) && alive.all(|stands_still| stands_still)
    }

    /// `None` if it has ended, or is gpuvet's own.
    fn stands_still(&self, pid: u32) -> Option<bool> {
        let status = Status::read(&self.procfs, pid)?;
        if status.is_dead || status.is_live_view() {
            return None;
        }
        Some(status.is_stopped || self.is_frozen(pid))
    }

    /// A frozen task that was not stopped first looks as if it slept.
    fn is_frozen(&self, pid: u32) -> bool {
        let cgroups = self.text(pid, "cgroup");
        cgroups.lines().any(|line| {
            let (file, frozen) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", path] => (format!("fs/cgroup{path}/cgroup.events"), "frozen 1"),
                [_, "freezer", path] => {
                    (format!("fs/cgroup/freezer{path}/freezer.state"), "FROZEN")
                }
                _ => return false,
            };
            let state = fs::read_to_string(self.sysfs.join(file)).unwrap_or_default();
            state.lines().any(|line| line == frozen)
        })
    }

    /// A process that has left its parent is still in its job's cgroup.
    fn owner(&self, pid: u32) -> Owner {
        if let Some(job) = self.job_above(pid) {
            return Owner::Job(job);
        }
        let handle = ProcessHandle::open(&self.procfs, pid);
        let Some(process) = handle.and_then(|handle| handle.describe()) else {
            return Owner::Unknown;
        };
        match process.job {
            Some(job) => Owner::Job(job),
            None if process.is_mps_server() => Owner::MpsServer,
            None => Owner::Unknown,
        }
    }

    fn job_above(&self, mut pid: u32) -> Option<JobId> {
        for _ in 0..MOST_ANCESTORS {
            let known = self.processes.get(&pid)?;
            if let Some(step) = known.step {
                return Some(step.job);
            }
            pid = known.parent;
        }
        None
    }
}

impl Known {
    /// A `slurmstepd` gets its title late, and each of its tasks begins as a copy of it.
    fn is_settled(&self, slurmstepds: &[u32]) -> bool {
        let may_change = self.step.is_none() || slurmstepds.contains(&self.parent);
        !(self.is_slurmstepd && may_change) && self.first_seen.elapsed() > SETTLES_IN
    }
}

impl Step {
    /// Reads a title such as `slurmstepd: [7.batch]`.
    fn parse(title: &str) -> Option<Self> {
        let (_, id) = title.split_once('[')?;
        let (job, step) = id.split_once('.')?;
        Some(Self {
            job: job.parse().ok()?,
            is_extern: step.starts_with("extern"),
        })
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    struct Machine(TempDir);

    impl Machine {
        /// Job 7 has an extern step, a batch script and a step of two tasks.
        fn with_a_job() -> Self {
            let machine = Self(TempDir::new().unwrap());
            for (pid, step) in [(10, "extern stepmgr"), (20, "batch"), (30, "0")] {
                machine.process(pid, 1, 0, "slurmstepd", 'S');
                let title = format!("slurmstepd: [7.{step}]\0");
                machine.write(&format!("proc/{pid}/cmdline"), &title);
            }
            machine.process(11, 10, 0, "sleep", 'S');
            machine.tasks("SRR");
            machine
        }

        fn tasks(&self, states: &str) {
            for ((pid, parent), state) in [(21, 20), (31, 30), (32, 30)]
                .into_iter()
                .zip(states.chars())
            {
                self.process(pid, parent, 1000, "python", state);
            }
        }

        fn process(&self, pid: u32, parent: u32, uid: u32, name: &str, state: char) {
            let status = format!(
                "Name:\t{name}\nState:\t{state}\nPPid:\t{parent}\nUid:\t{uid}\t0\nThreads:\t1\n"
            );
            self.write(&format!("proc/{pid}/status"), &status);
        }

        fn write(&self, name: &str, text: &str) {
            let path = self.0.path().join(name);
            fs::create_dir_all(path.with_file_name("")).unwrap();
            fs::write(path, text).unwrap();
        }

        fn tree(&self) -> ProcessTree {
            let mut tree =
                ProcessTree::new(&self.0.path().join("proc"), &self.0.path().join("sys"));
            tree.refresh();
            tree
        }
    }

    #[test]
    fn a_job_is_stopped_only_while_all_of_its_live_tasks_are() {
        let machine = Machine::with_a_job();
        let tree = machine.tree();
        for (states, is_stopped) in [
            ("SRR", false),
            ("TTR", false),
            ("TTT", true),
            ("TZT", true),
            ("ZZZ", false),
        ] {
            machine.tasks(states);
            assert_eq!(tree.stopped_jobs() == [JobId(7)], is_stopped, "{states}");
        }
    }

    #[test]
    fn a_task_that_starts_late_and_a_title_that_comes_late_are_still_read() {
        let machine = Machine::with_a_job();
        machine.process(33, 30, 0, "slurmstepd", 'S');
        machine.write("proc/33/cmdline", "slurmstepd: [7.0]");
        machine.process(40, 1, 0, "slurmstepd", 'S');
        let mut tree = machine.tree();
        for known in tree.processes.values_mut() {
            known.first_seen -= SETTLES_IN * 2;
        }

        machine.process(33, 30, 1000, "python", 'R');
        machine.write("proc/40/cmdline", "slurmstepd: [8.batch]");
        machine.process(41, 40, 1000, "bash", 'S');
        assert!(tree.processes_of(JobId(7)).contains(&33));
        assert_eq!(tree.processes_of(JobId(8)), [41]);
    }

    #[test]
    fn a_live_view_does_not_make_a_stopped_job_run() {
        let machine = Machine::with_a_job();
        machine.tasks("TTT");
        machine.process(33, 30, 1000, "gpuvet-view", 'S');
        assert_eq!(machine.tree().stopped_jobs(), [JobId(7)]);
    }

    #[test]
    fn frozen_tasks_are_stopped_under_both_versions_of_cgroups() {
        for (cgroup, file, thawed, frozen) in [
            (
                "0::/job",
                "job/cgroup.events",
                "frozen 0\n",
                "populated 1\nfrozen 1\n",
            ),
            (
                "4:freezer:/job",
                "freezer/job/freezer.state",
                "THAWED\n",
                "FROZEN\n",
            ),
        ] {
            let machine = Machine::with_a_job();
            machine.tasks("TTS");
            machine.write("proc/32/cgroup", cgroup);
            machine.write(&format!("sys/fs/cgroup/{file}"), thawed);
            assert_eq!(machine.tree().stopped_jobs(), []);
            machine.write(&format!("sys/fs/cgroup/{file}"), frozen);
            assert_eq!(machine.tree().stopped_jobs(), [JobId(7)]);
        }
    }

    #[test]
    fn a_process_is_traced_by_its_parents_or_its_cgroup_and_never_by_a_users_title() {
        let machine = Machine::with_a_job();
        machine.process(40, 31, 1000, "worker", 'R');
        machine.process(41, 1, 1000, "daemon", 'R');
        machine.write("proc/41/cgroup", "0::/slurmstepd.scope/job_8/step_0/user");
        machine.process(42, 1, 1000, "nvidia-cuda-mps", 'S');
        machine.process(43, 1, 1000, "slurmstepd", 'S');
        machine.write("proc/43/cmdline", "slurmstepd: [7.batch]");
        machine.process(44, 43, 1000, "python", 'R');

        let tree = machine.tree();
        assert_eq!(
            [40, 41, 42, 44, 99].map(|pid| tree.owner(pid)),
            [
                Owner::Job(JobId(7)),
                Owner::Job(JobId(8)),
                Owner::MpsServer,
                Owner::Unknown,
                Owner::Unknown
            ]
        );
    }
}
