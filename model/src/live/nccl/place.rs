//! Finds on the job's nodes the rank that NCCL has named.
//!
//! NCCL knows a node by an address, and a process and a GPU by the numbers that the job sees. In a
//! container or a device cgroup, those are not the host's.

use super::{Cause, Culprit};
use crate::live::{JobProcess, JobView, NodeView};

/// As much as can be told without a guess.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Place {
    pub node: Option<String>,
    pub gpu: Option<u32>,
    pub pid: Option<u32>,
    pub rank: u32,
    pub is_stopped: bool,
}

pub(super) fn find(culprit: &Culprit, job: &JobView) -> Place {
    let as_nccl_says = Place {
        pid: culprit.pid,
        rank: culprit.rank,
        ..Place::default()
    };
    let Some(node) = node_of(culprit, job) else {
        // A node that gives no view does not give its addresses either.
        let is_absent = matches!(culprit.cause, Cause::Dead | Cause::Unresponsive);
        let silent = only(job.silent.iter()).filter(|_| is_absent);
        return Place {
            node: silent.map(|silent| silent.node.clone()),
            ..as_nccl_says
        };
    };

    let process = process_of(culprit, node);
    let launchers_rank = process.and_then(|process| process.rank);
    Place {
        node: Some(node.node.clone()),
        gpu: gpu_of(culprit, node, process),
        pid: process.map(|process| process.pid).or(culprit.pid),
        rank: (launchers_rank.filter(|_| !culprit.is_job_wide)).unwrap_or(culprit.rank),
        is_stopped: process.is_some_and(|process| process.is_stopped),
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// A job with a network of its own has addresses that no node has, and many nodes may have the
/// same one on a bridge. Then the process decides.
fn node_of<'a>(culprit: &Culprit, job: &'a JobView) -> Option<&'a NodeView> {
    let has_address =
        |node: &&NodeView| culprit.host.is_some_and(|it| node.addresses.contains(&it));
    let has_process = |node: &&NodeView| process_of(culprit, node).is_some();
    let nodes = job.nodes.iter();
    if let Some(node) = only(nodes.clone().filter(has_address)) {
        return Some(node);
    }
    // Its pid may be that of a process on the silent node too.
    if !job.silent.is_empty() {
        return None;
    }
    only(nodes.clone()).or_else(|| only(nodes.filter(has_process)))
}

fn process_of<'a>(culprit: &Culprit, node: &'a NodeView) -> Option<&'a JobProcess> {
    let has_rank =
        |process: &&JobProcess| culprit.is_job_wide && process.rank == Some(culprit.rank);
    let Some(pid) = culprit.pid else {
        let on_gpus = node.processes.iter().filter(|it| !it.gpus.is_empty());
        return only(on_gpus.filter(has_rank));
    };
    let with_pid = node.processes.iter().filter(|it| it.inner_pid == pid);
    only(with_pid.clone()).or_else(|| only(with_pid.filter(has_rank)))
}

fn gpu_of(culprit: &Culprit, node: &NodeView, process: Option<&JobProcess>) -> Option<u32> {
    let of_job: Vec<u32> = node.gpus.iter().filter_map(|view| view.gpu).collect();
    let open = process.map(|it| &it.gpus).filter(|gpus| !gpus.is_empty());
    let possible = open.unwrap_or(&of_job);
    if let [gpu] = possible[..] {
        return Some(gpu);
    }

    // NVML counts from zero among the GPUs that a device cgroup leaves.
    let on_host = culprit.device?;
    let mut meanings = vec![on_host];
    meanings.extend(of_job.get(on_host as usize));
    meanings.dedup();
    only(meanings.into_iter().filter(|gpu| possible.contains(gpu)))
}

#[cfg(test)]
mod tests {
    use super::super::testing::{culprit, view};
    use super::*;
    use crate::live::SilentNode;

    fn silence_n2(job: &mut JobView) {
        job.nodes.pop();
        job.silent.push(SilentNode {
            node: "n2".into(),
            ..SilentNode::default()
        });
    }

    #[test]
    fn a_rank_is_placed_as_far_as_that_needs_no_guess() {
        type Change = fn(&mut Culprit, &mut JobView);
        let cases: [(&str, Change); 10] = [
            ("5 n2 5 9105", |_, _| ()),
            // The launcher's rank is worth more than one in a small communicator.
            ("5 n2 5 9105", |it, _| {
                (it.rank, it.is_job_wide) = (1, false)
            }),
            // It has a network of its own.
            ("5 n2 5 9105", |it, _| it.host = "10.88.0.9".parse().ok()),
            // It has a container of its own.
            ("5 n2 5 9105", |it, _| (it.pid, it.device) = (None, None)),
            ("5 n2 5 9105", |_, job| {
                job.nodes[1].processes[1].gpus = vec![4, 5]
            }),
            // It has ended, and had no device cgroup or had one.
            ("5 n2 5 999", |it, _| {
                (it.pid, it.device) = (Some(999), Some(5))
            }),
            ("5 n2 5 999", |it, _| it.pid = Some(999)),
            ("5 n2 - 999", |it, _| {
                (it.pid, it.device) = (Some(999), None)
            }),
            ("5 n2 - 105", |it, job| {
                it.cause = Cause::Unresponsive;
                silence_n2(job);
            }),
            ("5 - - 105", |_, job| silence_n2(job)),
        ];
        for (number, (expected, change)) in cases.into_iter().enumerate() {
            let (mut culprit, mut job) = (culprit(), view());
            change(&mut culprit, &mut job);
            let place = find(&culprit, &job);
            let node = place.node.unwrap_or("-".into());
            let gpu = place.gpu.map_or("-".into(), |gpu| gpu.to_string());
            let found = format!("{} {node} {gpu} {}", place.rank, place.pid.unwrap());
            assert_eq!(found, expected, "case {number}");
        }
    }
}
