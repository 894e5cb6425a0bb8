//! Which of a node's GPUs a load test may touch.

use std::fmt;

use super::{Grade, Measured, Test};
use crate::readings::Reading;
use crate::readings::gpu::Gpu;
use crate::readings::job::Job;
use crate::types::id::GpuUuid;

/// A program that holds no more memory than this, such as a monitor, does not keep a test away.
const MOST_IDLE_MIB: u64 = 1024;

/// Why a GPU is not tested.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// It is split into MIG instances, and the test cannot tell which of them are its to load.
    Mig,
    /// It is in MIG mode and has no instance, so nothing can run on it.
    NoMigInstance,
    /// A running job may have been given it.
    Job,
    /// Some process holds much of its memory.
    Program,
    /// The driver cannot read it.
    Unreadable,
}

impl Obstacle {
    /// What keeps a test off a GPU that can be read, while `jobs` run on the node.
    /// `sees_all_jobs` is false for a user's test, and for one inside a job.
    pub fn of(gpu: &Gpu, jobs: &[Job], sees_all_jobs: bool) -> Option<Self> {
        if gpu.mig && !sees_all_jobs {
            return Some(Self::Mig);
        }
        if gpu.mig && gpu.id.instances.is_empty() {
            return Some(Self::NoMigInstance);
        }
        if jobs.iter().any(|job| job.may_hold(&gpu.id.uuid)) {
            return Some(Self::Job);
        }
        let has_processes = matches!(&gpu.processes, Reading::Value(all) if !all.is_empty());
        if has_processes && gpu.memory_used_mib.value() > Some(MOST_IDLE_MIB) {
            return Some(Self::Program);
        }
        None
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mig => "it is in MIG mode, which only root tests, outside a job",
            Self::NoMigInstance => "it is in MIG mode, and has no instance",
            Self::Job => "a job has it",
            Self::Program => "a program is using it",
            Self::Unreadable => "it does not answer",
        })
    }
}

/// How many processes the driver lists on a GPU.
pub fn process_count(gpu: &Gpu) -> usize {
    match &gpu.processes {
        Reading::Value(all) => all.len(),
        _ => 0,
    }
}

/// Whether a program that is no daemon had the GPU `before` a test, or came beside the test's own
/// process. At most `most_processes` were seen on it meanwhile.
pub fn was_disturbed(before: &Gpu, most_processes: usize) -> bool {
    let details = before.process_details.iter();
    let daemons = details.filter(|process| process.is_daemon(false)).count();
    process_count(before) > daemons || most_processes > daemons + 1
}

/// The names under which CUDA can load all of a GPU. A process can open only one MIG instance.
pub fn cuda_devices(gpu: &Gpu) -> Vec<GpuUuid> {
    if !gpu.mig {
        return vec![gpu.id.uuid.clone()];
    }
    let instances = gpu.id.instances.iter();
    instances.map(|(uuid, _)| uuid.clone()).collect()
}

/// Whether `list`, a value of `CUDA_VISIBLE_DEVICES`, has this GPU. `gpu_count` are in sight.
///
/// A list of as many GPUs as are in sight has them all, whatever its numbers: a job that is
/// confined to its GPUs counts them afresh.
pub fn is_visible(list: &str, gpu: &Gpu, gpu_count: usize) -> bool {
    let names: Vec<&str> = list.split(',').filter(|name| !name.is_empty()).collect();
    let is_this_gpu = |name: &&str| {
        let is_its_index = name.parse() == Ok(gpu.id.index);
        is_its_index || (name.starts_with("GPU-") && gpu.id.uuid.0.starts_with(name))
    };
    names.len() >= gpu_count || names.iter().any(is_this_gpu)
}

/// Whether a GPU with these results of the stress test joins the copies, which share one process.
///
/// One that has hung or could not start would take the others' copies with it. A burn that could
/// not run says nothing against it.
pub fn joins_copies(stress: &[Measured]) -> bool {
    stress.iter().all(|measured| match measured {
        Measured::Stopped { test, grade, .. } => *test != Test::Memory && *grade == Grade::Unknown,
        _ => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::h100;

    #[test]
    fn a_gpu_is_visible_by_index_by_uuid_or_in_a_list_of_all() {
        let gpu = h100(2);
        for list in ["2", "0,2", gpu.id.uuid.0.as_str(), "4,5,6,7"] {
            assert!(is_visible(list, &gpu, 4), "{list}");
        }
        for list in ["", "0,1", "GPU-none", "0,,,"] {
            assert!(!is_visible(list, &gpu, 4), "{list}");
        }
    }

    #[test]
    fn any_process_but_the_tests_own_disturbs_it() {
        let mut gpu = h100(0);
        assert!(!was_disturbed(&gpu, 1));
        assert!(was_disturbed(&gpu, 2));
        gpu.processes = Reading::Value(vec![4242]);
        assert!(was_disturbed(&gpu, 0));
    }

    #[test]
    fn only_a_burn_that_could_not_run_leaves_a_gpu_in_the_copies() {
        let stopped = |test, grade| {
            let why = String::new();
            [Measured::Stopped { test, grade, why }]
        };
        assert!(joins_copies(&stopped(Test::Burn, Grade::Unknown)));
        assert!(!joins_copies(&stopped(Test::Burn, Grade::Unfinished)));
        assert!(!joins_copies(&stopped(Test::Memory, Grade::Unknown)));
    }
}
