//! A job's processes on one node, and their ranks.

use serde::{Deserialize, Serialize};

/// The variables that give a process's rank, from the launcher that is closest to the process.
const RANK_VARIABLES: [&str; 5] = [
    "RANK=",
    "OMPI_COMM_WORLD_RANK=",
    "PMIX_RANK=",
    "PMI_RANK=",
    "SLURM_PROCID=",
];

/// One process of a job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobProcess {
    /// Its id on the host.
    pub pid: u32,
    /// Its id as it sees that itself, which differs in a container.
    pub inner_pid: u32,
    /// Its name, as one safe word.
    pub name: String,
    /// The job's GPUs that it has open, by `nvidia-smi`'s numbers on the host.
    pub gpus: Vec<u32>,
    /// Its rank, if it was started with one of its own.
    pub rank: Option<u32>,
    /// Whether a signal has stopped it.
    pub is_stopped: bool,
}

/// The rank in a process's environment, which it may only have inherited.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rank(pub u32);

impl Rank {
    /// Reads the contents of `/proc/PID/environ`.
    pub fn in_environment(environment: &str) -> Option<Self> {
        RANK_VARIABLES.iter().find_map(|name| {
            let mut variables = environment.split('\0');
            let value = variables.find_map(|variable| variable.strip_prefix(name))?;
            value.parse().ok().map(Self)
        })
    }
}

/// Gives each process its rank. Workers that one task has started for its several GPUs all inherit
/// that task's number, which is then no rank of theirs.
pub fn own_ranks(found: &[(JobProcess, Option<Rank>)]) -> Vec<JobProcess> {
    let mut processes = Vec::new();
    for (process, rank) in found {
        let is_sibling = |(other, others_rank): &(JobProcess, Option<Rank>)| {
            others_rank == rank && !other.gpus.is_empty() && other.gpus != process.gpus
        };
        let is_inherited = !process.gpus.is_empty() && found.iter().any(is_sibling);
        processes.push(JobProcess {
            rank: rank.filter(|_| !is_inherited).map(|rank| rank.0),
            ..process.clone()
        });
    }
    processes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_launchers_rank_counts() {
        for (environment, rank) in [
            ("SLURM_PROCID=1\0LOCAL_RANK=3\0RANK=11\0", Some(11)),
            ("SLURM_PROCID=1\0OMPI_COMM_WORLD_RANK=9", Some(9)),
            ("RANK=first\0SLURM_PROCID=2", Some(2)),
            ("NOTE=RANK=4\0RANK=-1\0", None),
        ] {
            assert_eq!(Rank::in_environment(environment), rank.map(Rank));
        }
    }

    #[test]
    fn workers_on_different_gpus_do_not_share_a_rank() {
        let found = [(&[0][..], 0), (&[1], 0), (&[2], 1), (&[2], 1), (&[], 1)];
        let found = found.map(|(gpus, rank)| {
            let process = JobProcess {
                gpus: gpus.into(),
                ..JobProcess::default()
            };
            (process, Some(Rank(rank)))
        });
        let ranks = Vec::from_iter(own_ranks(&found).iter().map(|process| process.rank));
        assert_eq!(ranks, [None, None, Some(1), Some(1), Some(1)]);
    }
}
