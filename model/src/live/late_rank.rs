//! What a job's collective timings add to its view.

use super::{Blame, JobView, NodeView, Suspect};
use crate::timings::{JobTimings, LateCause, LateRank, Placement};

/// GPUs that have waited for this many seconds are not waiting for a rank that is merely late.
const STANDS_STILL_S: u32 = 30;

impl JobView {
    /// `None` unless the job has asked for timings.
    pub fn timings(&self) -> Option<JobTimings> {
        let nodes = self.nodes.iter();
        let timed = nodes.filter_map(|view| Some((view.node.as_str(), view.timings.as_ref()?)));
        let mut timed = timed.peekable();
        timed.peek()?;
        Some(JobTimings::of(timed))
    }
}

impl NodeView {
    /// Where the process runs that has this id for itself. `None` also if two containers each have
    /// such a process.
    pub fn placement(&self, inner_pid: u32) -> Option<Placement> {
        let mut found = self.processes.iter().filter(|it| it.inner_pid == inner_pid);
        let (Some(process), None) = (found.next(), found.next()) else {
            return None;
        };
        let mut own_gpus = process.gpus.clone();
        own_gpus.retain(|&gpu| self.process_on(gpu).is_some_and(|it| it.pid == process.pid));
        Some(Placement {
            pid: Some(process.pid),
            rank: process.rank,
            gpu: match own_gpus[..] {
                [gpu] => Some(gpu),
                _ => None,
            },
        })
    }
}

/// The late rank, unless it has ended since or the job stands still.
pub(super) fn suspect(job: &JobView, late: &LateRank) -> Option<Suspect> {
    let mut gpus = job.nodes.iter().flat_map(|node| &node.gpus);
    if gpus.any(|gpu| gpu.is_stopped || gpu.quiet_s >= Some(STANDS_STILL_S)) {
        return None;
    }
    let node = job.nodes.iter().find(|node| node.node == late.node)?;
    let is_running = |pid| node.processes.iter().any(|process| process.pid == pid);
    if !late.placement.pid.is_none_or(is_running) {
        return None;
    }

    Some(Suspect {
        node: late.node.clone(),
        gpu: late.placement.gpu,
        rank: late.placement.rank,
        blame: match late.cause {
            LateCause::Gpu => Blame::Machine,
            LateCause::Neither => Blame::Job,
            LateCause::Port | LateCause::Unknown => Blame::Unknown,
        },
        why: format!("it {}", late.predicate()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::{GpuView, JobProcess};
    use crate::timings::{Collective, Shape};

    fn node(processes: &[(u32, u32, &[u32])]) -> NodeView {
        let process = |&(pid, inner_pid, gpus): &(u32, u32, &[u32])| JobProcess {
            pid,
            inner_pid,
            gpus: gpus.into(),
            ..JobProcess::default()
        };
        NodeView {
            node: "n1".into(),
            gpus: vec![GpuView::default()],
            processes: processes.iter().map(process).collect(),
            ..NodeView::default()
        }
    }

    #[test]
    fn a_process_is_placed_only_where_that_is_certain() {
        let node = node(&[
            (100, 1, &[0]),
            (101, 2, &[0, 1]),
            (102, 3, &[2, 3]),
            (103, 9, &[4]),
            (104, 9, &[5]),
        ]);
        let place = |inner_pid| node.placement(inner_pid).map(|it| (it.pid, it.gpu));
        assert_eq!(place(2), Some((Some(101), Some(1))));
        assert_eq!(place(3), Some((Some(102), None)));
        assert_eq!(place(9), None);
        assert_eq!(place(100), None);
    }

    #[test]
    fn a_rank_that_was_late_is_no_suspect_once_it_has_ended_or_the_job_hangs() {
        let mut job = JobView {
            nodes: vec![node(&[(100, 1, &[0])])],
            ..JobView::default()
        };
        let late = LateRank {
            node: "n1".into(),
            placement: job.nodes[0].placement(1).unwrap(),
            others_on_node: 0,
            shape: Shape {
                collective: Collective::AllReduce,
                size_bytes: 1024,
                between_nodes: false,
            },
            wait_s: 0.1,
            wait_share: 0.2,
            cause: LateCause::Neither,
            evidence: String::new(),
        };
        assert_eq!(suspect(&job, &late).unwrap().blame, Blame::Job);

        job.nodes[0].gpus[0].quiet_s = Some(60);
        assert_eq!(suspect(&job, &late), None);
        job.nodes = vec![node(&[])];
        assert_eq!(suspect(&job, &late), None);
    }
}
