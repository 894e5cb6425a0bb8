//! A running job's processes, with their GPUs and ranks. Only a child of the watcher reads them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use gpuvet_model::config::Config;
use gpuvet_model::goodput::{Owner, Sample};
use gpuvet_model::live::{JobProcess, Rank, own_ranks};
use gpuvet_model::readings::allocation::Portion;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;

use crate::job_tasks::ProcessTree;
use crate::process::{ProcessHandle, Status};

/// A job can have any number. Those on a GPU come first.
const MOST_PROCESSES: usize = 256;

/// The job's processes. `sample` lists those on each GPU, if the driver has answered.
pub fn read(
    config: &Config,
    job: &Job,
    sample: Option<&Sample>,
    deadline: Instant,
) -> Vec<JobProcess> {
    let procfs = &config.paths.procfs;
    let on_gpus = sample.map(|sample| gpus_by_process(procfs, job, sample));
    let on_gpus = on_gpus.unwrap_or_default();
    let mut others = pids(config, job.id);
    others.retain(|pid| !on_gpus.contains_key(pid));

    let all = (on_gpus.into_iter()).chain(others.into_iter().map(|pid| (pid, Vec::new())));
    let described = all.filter_map(|(pid, gpus)| describe(procfs, pid, gpus));
    let mut found: Vec<_> = described
        .take(MOST_PROCESSES)
        .map(|it| (it, None))
        .collect();
    read_ranks(procfs, &mut found, deadline);
    own_ranks(&found)
}

/// The ids of all of the job's processes.
pub fn pids(config: &Config, job: JobId) -> Vec<u32> {
    ProcessTree::new(&config.paths.procfs, &config.paths.sysfs).processes_of(job)
}

/// The numbers of the job's GPUs that each of its processes has open.
fn gpus_by_process(procfs: &Path, job: &Job, sample: &Sample) -> BTreeMap<u32, Vec<u32>> {
    let mut by_process: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (position, board) in job.gpus.iter().enumerate() {
        let portion = job.portion(position);
        let device = match portion {
            Portion::Instance(instance) => instance,
            Portion::Whole | Portion::Shareable => board,
        };
        let mut gpus = sample.gpus.iter();
        let Some(gpu) = gpus.find(|gpu| Some(&gpu.uuid) == device.as_ref()) else {
            continue;
        };
        for process in gpu.processes.iter().flatten() {
            let is_own = match process.owner {
                Owner::Job(owner) => owner == job.id,
                // Without cgroups, a process that has left its parent cannot be traced.
                Owner::Unknown if *portion != Portion::Shareable => {
                    Status::read(procfs, process.pid).is_some_and(|it| Some(it.uid) == job.user)
                }
                Owner::Unknown | Owner::MpsServer => false,
            };
            if is_own {
                by_process.entry(process.pid).or_default().push(gpu.index);
            }
        }
    }
    by_process
}

/// `None` if it has ended.
fn describe(procfs: &Path, pid: u32, gpus: Vec<u32>) -> Option<JobProcess> {
    let handle = ProcessHandle::open(procfs, pid)?;
    Some(JobProcess {
        pid,
        inner_pid: handle.inner_pid().unwrap_or(pid),
        name: handle.describe()?.safe_name(),
        gpus,
        rank: None,
        is_stopped: Status::read(procfs, pid)?.is_stopped,
    })
}

/// The environment of a process that is stuck cannot be read, so each has a thread, which is left
/// behind at the deadline.
fn read_ranks(procfs: &Path, found: &mut [(JobProcess, Option<Rank>)], deadline: Instant) {
    let (sender, ranks) = mpsc::channel();
    for (place, (process, _)) in found.iter().enumerate() {
        let (procfs, pid, sender) = (procfs.to_owned(), process.pid, sender.clone());
        let read = move || {
            let rank = ProcessHandle::open(&procfs, pid).and_then(|handle| handle.rank());
            sender.send((place, rank)).is_ok()
        };
        // Without its thread, the process has no rank.
        let _ = thread::Builder::new().spawn(read);
    }
    drop(sender);
    let time_left = || deadline.saturating_duration_since(Instant::now());
    while let Ok((place, rank)) = ranks.recv_timeout(time_left()) {
        found[place].1 = rank;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use gpuvet_model::goodput::{GpuProcess, GpuSample};
    use gpuvet_model::types::id::GpuUuid;
    use rustix::fs::{CWD, Mode, mkfifoat};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_jobs_own_processes_are_shown_and_a_stuck_one_hides_no_other() {
        let procfs = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.paths.procfs = procfs.path().into();
        let owners = [
            (11, 1000, Owner::Job(JobId(7))),
            (12, 1000, Owner::Job(JobId(7))),
            (13, 1000, Owner::Job(JobId(8))),
            (14, 1000, Owner::Unknown),
            (15, 1001, Owner::Unknown),
        ];
        for (pid, uid, _) in owners {
            let directory = procfs.path().join(pid.to_string());
            fs::create_dir(&directory).unwrap();
            let status = format!(
                "Name:\tpy \x1b\nState:\tR\nPPid:\t1\nUid:\t{uid}\nNSpid:\t{pid}\t{}\n",
                pid - 10
            );
            fs::write(directory.join("status"), status).unwrap();
            match pid {
                11 => mkfifoat(CWD, directory.join("environ"), Mode::RWXU).unwrap(),
                _ => fs::write(directory.join("environ"), format!("RANK={pid}")).unwrap(),
            }
        }
        let processes = owners.map(|(pid, _, owner)| GpuProcess {
            pid,
            owner,
            busy_percent: None,
        });
        let sample = Sample {
            taken: Default::default(),
            gpus: vec![GpuSample {
                uuid: GpuUuid("GPU-a".into()),
                index: 5,
                processes: Some(processes.into()),
                ..GpuSample::default()
            }],
            stopped_jobs: Vec::new(),
        };
        let started = json!({"boot": "", "monotonic": 0, "wall": 0});
        let job =
            json!({"id": 7, "user": 1000, "nodes": "", "gpus": ["GPU-a"], "started": started});
        let mut job: Job = serde_json::from_value(job).unwrap();

        let deadline = Instant::now() + Duration::from_secs(1);
        let found = read(&config, &job, Some(&sample), deadline);
        let ranks = Vec::from_iter(found.iter().map(|it| (it.pid, it.rank)));
        assert_eq!(ranks, [(11, None), (12, Some(12)), (14, Some(14))]);
        assert_eq!((found[1].inner_pid, &found[1].gpus[..]), (2, &[5][..]));
        assert_eq!(found[1].name, "py__");

        job.portions = vec![Portion::Shareable];
        let on_shared_gpu = gpus_by_process(procfs.path(), &job, &sample);
        assert_eq!(Vec::from_iter(on_shared_gpu.into_keys()), [11, 12]);

        // Of a GPU under MIG, only the job's own instance counts.
        job.gpus = vec![Some(GpuUuid("GPU-board".into()))];
        for (instance, count) in [("GPU-a", 3), ("GPU-b", 0)] {
            job.portions = vec![Portion::Instance(Some(GpuUuid(instance.into())))];
            assert_eq!(gpus_by_process(procfs.path(), &job, &sample).len(), count);
        }
    }
}
