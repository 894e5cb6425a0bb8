//! One job, for tests to change.

use std::net::Ipv4Addr;

use super::answer::{Answer, Communicator, Counts, Rank, Status};
use super::{Cause, Culprit};
use crate::live::{GpuView, JobProcess, JobView, NodeView};

pub type Change = fn(&mut Answer);

/// The communicator of all ranks. Those of the two nodes follow it.
pub const WORLD: usize = 0;

/// Eight ranks in step, with the pids from 100, on 10.0.0.1 and 10.0.0.2.
pub fn job() -> Answer {
    let communicator = |members: std::ops::Range<u32>| Communicator {
        hash: format!("{members:?}"),
        secondary_hash: String::new(),
        ranks: Vec::from_iter((0..).zip(members).map(|(rank, member)| Rank {
            rank,
            host: Some(Ipv4Addr::new(10, 0, 0, 1 + member as u8 / 4).into()),
            pid: Some(100 + member),
            nvml_dev: Some(member % 4),
            status: Status::default(),
            collective_counts: Some(Counts::default()),
        })),
        missing_ranks: Vec::new(),
    };
    Answer {
        communicators: [0..8, 0..4, 4..8].map(communicator).into(),
    }
}

pub fn rank(job: &mut Answer, communicator: usize, number: usize) -> &mut Rank {
    &mut job.communicators[communicator].ranks[number]
}

/// Makes a rank a missing one, and returns its status.
pub fn lose(job: &mut Answer, communicator: usize, number: usize) -> &mut Status {
    let communicator = &mut job.communicators[communicator];
    let mut rank = communicator.ranks.remove(number);
    rank.collective_counts = None;
    communicator.missing_ranks.push(rank);
    &mut communicator.missing_ranks.last_mut().unwrap().status
}

/// Rank 5 of that job is one AllReduce behind.
pub fn culprit() -> Culprit {
    Culprit {
        rank: 5,
        is_job_wide: true,
        host: "10.0.0.2".parse().ok(),
        pid: Some(105),
        device: Some(1),
        cause: Cause::Behind {
            collective: 4,
            launched: 6649,
            most: 6650,
            only_ahead: None,
        },
        others: 0,
        ranks: 8,
    }
}

/// That job on n1 and n2, where it has GPUs 4 to 7, and its pids are greater by 9000.
pub fn view() -> JobView {
    let node = |number: u32| {
        let mut node = NodeView {
            node: format!("n{number}"),
            addresses: vec![Ipv4Addr::new(10, 0, 0, number as u8).into()],
            ..NodeView::default()
        };
        for (gpu, rank) in (4..8).zip((number - 1) * 4..) {
            node.gpus.push(GpuView {
                gpu: Some(gpu),
                ..GpuView::default()
            });
            node.processes.push(JobProcess {
                pid: 9100 + rank,
                inner_pid: 100 + rank,
                gpus: vec![gpu],
                rank: Some(rank),
                ..JobProcess::default()
            });
        }
        node
    };
    JobView {
        nodes: vec![node(1), node(2)],
        ..JobView::default()
    }
}
