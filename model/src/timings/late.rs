//! Finds the rank that keeps arriving late.
//!
//! The ranks of a collective finish together, so the one that came last has the shortest time. They
//! are compared by their means in windows of time, and not collective by collective, because before
//! NCCL 2.30 each rank's Inspector records different ones. Windows are paired from the newest back,
//! so the nodes' clocks need not agree.

use std::collections::{BTreeMap, BTreeSet};

use super::collective::Shape;
use super::node::{NodeTimings, RecentTimes};
use crate::types::stats::median;

/// In one window, a late rank takes at most this share of the usual time.
const LATE_BELOW: f64 = 0.95;
/// A rank that keeps arriving late does so in this share of the windows. Of two ranks that are late
/// at random, one gets there by chance less than once in 20,000 times.
const KEEPS: f64 = 0.95;
/// A rank for which others wait less than this share of their time is not worth naming.
const LEAST_WAIT_SHARE: f64 = 0.03;
/// Ranks that are about as late on more nodes than this show how the job divides its work.
const MOST_LATE_NODES: usize = 2;

/// The place of a node in the list, and that of a process among the node's.
type ProcessAt = (usize, usize);
type Member<'a> = (ProcessAt, &'a RecentTimes);

/// The rank that holds the job up most.
pub(super) struct Latest {
    pub process: ProcessAt,
    /// The collective in which it costs the most.
    pub worst: Lateness,
    /// The share of their time in which others wait for it.
    pub wait_share: f64,
    /// How many more of its node's processes are about as late.
    pub others_on_node: usize,
}

/// How late a process is for one shape of collective in one communicator.
#[derive(Clone, Copy)]
pub(super) struct Lateness {
    communicator: u64,
    pub shape: Shape,
    /// How long the others wait in each.
    pub wait_seconds: f64,
    wait_share: f64,
}

#[derive(Default)]
struct Conduct {
    late: Vec<Lateness>,
    /// The share of its own time in which it waits for ranks that keep arriving late.
    waits: f64,
}

impl Conduct {
    /// One delay shows in each of a rank's communicators, so only the worst of those counts.
    fn wait_share(&self) -> f64 {
        let mut shares: BTreeMap<u64, f64> = BTreeMap::new();
        for late in &self.late {
            *shares.entry(late.communicator).or_default() += late.wait_share;
        }
        shares.into_values().fold(0.0, f64::max)
    }

    /// A rank that is held up in one communicator is late in the next through no fault of its own.
    fn is_to_blame(&self) -> bool {
        self.wait_share() >= LEAST_WAIT_SHARE && self.waits < self.wait_share() / 2.0
    }
}

/// Whether any two ranks have run the same collectives for long enough to be compared.
pub(super) fn can_compare(nodes: &[&NodeTimings]) -> bool {
    !groups(nodes).is_empty()
}

/// `None` if lateness is small, moves from rank to rank, or is on many nodes alike.
pub(super) fn find(nodes: &[&NodeTimings]) -> Option<Latest> {
    let mut conducts = conducts(nodes);
    conducts.retain(|_, conduct| conduct.is_to_blame());
    let (&process, conduct) = conducts
        .iter()
        .max_by(|(_, a), (_, b)| a.wait_share().total_cmp(&b.wait_share()))?;

    let mut as_late = Vec::new();
    for (&(node, _), other) in &conducts {
        if other.wait_share() >= conduct.wait_share() / 2.0 {
            as_late.push(node);
        }
    }
    let late_nodes = BTreeSet::from_iter(&as_late).len();
    let is_everywhere = nodes.len() > 1 && late_nodes == nodes.len();
    if late_nodes > MOST_LATE_NODES || is_everywhere {
        return None;
    }

    let all = conduct.late.iter();
    Some(Latest {
        process,
        worst: *all.max_by(|a, b| a.wait_share.total_cmp(&b.wait_share))?,
        wait_share: conduct.wait_share().min(1.0),
        others_on_node: as_late.iter().filter(|&&node| node == process.0).count() - 1,
    })
}

/// The ranks that have run the same collectives.
fn groups<'a>(nodes: &[&'a NodeTimings]) -> Vec<Vec<Member<'a>>> {
    let mut groups: BTreeMap<(u64, Shape), Vec<Member>> = BTreeMap::new();
    for (node, timings) in nodes.iter().enumerate() {
        for (process, of_process) in timings.processes.iter().enumerate() {
            for times in &of_process.recent {
                let group = groups.entry((times.communicator, times.shape));
                group.or_default().push(((node, process), times));
            }
        }
    }
    let all = groups.into_values();
    all.filter(|members| members.len() > 1).collect()
}

fn conducts(nodes: &[&NodeTimings]) -> BTreeMap<ProcessAt, Conduct> {
    let mut conducts: BTreeMap<ProcessAt, Conduct> = BTreeMap::new();
    for members in groups(nodes) {
        let windows = windows(&members);
        let mut late = BTreeMap::new();
        for (process, times) in &members {
            late.extend(lateness(times, &windows).map(|lateness| (*process, lateness)));
        }
        let shares = late.values().map(|lateness| lateness.wait_share);
        let waited = shares.fold(0.0, f64::max);

        let processes = BTreeSet::from_iter(members.iter().map(|(process, _)| *process));
        for process in processes {
            let conduct = conducts.entry(process).or_default();
            match late.get(&process) {
                Some(lateness) => conduct.late.push(*lateness),
                None => conduct.waits += waited,
            }
        }
    }
    conducts
}

/// The mean times of a group's ranks in one window.
struct Window {
    shortest: f64,
    /// The upper median, which is that of a rank that waited even if half of them were late.
    usual: f64,
}

fn windows(members: &[Member]) -> Vec<Window> {
    let lengths = members.iter().map(|(_, times)| times.microseconds.len());
    let mut windows = Vec::new();
    for age in 0..lengths.min().unwrap_or_default() {
        let means = members.iter().map(|(_, times)| times.microseconds[age]);
        let mut means: Vec<u32> = means.collect();
        means.sort_unstable();
        windows.push(Window {
            shortest: means[0].into(),
            usual: means[means.len() / 2].into(),
        });
    }
    windows
}

fn lateness(times: &RecentTimes, windows: &[Window]) -> Option<Lateness> {
    let mut waits = Vec::new();
    for (&own, window) in times.microseconds.iter().zip(windows) {
        let own = f64::from(own);
        // Among thousands of ranks, some are always a little below the usual by chance.
        let is_among_latest = own - window.shortest <= window.usual - own;
        if is_among_latest && own <= window.usual * LATE_BELOW {
            waits.push((window.usual - own) / 1e6);
        }
    }
    if (waits.len() as f64) < windows.len() as f64 * KEEPS {
        return None;
    }

    let wait_seconds = median(waits)?;
    Some(Lateness {
        communicator: times.communicator,
        shape: times.shape,
        wait_seconds,
        wait_share: wait_seconds * f64::from(times.per_second),
    })
}
