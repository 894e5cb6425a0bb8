//! A whole job's timings, from those of its nodes.

use serde::{Deserialize, Serialize};

use super::cause::{self, LateCause};
use super::collective::{Shape, Totals};
use super::late::{self, Latest};
use super::node::{NodeTimings, Placement};
use super::tally::Tally;

/// The metrics have no more shapes than this for one job on one node.
const MOST_SHAPES_IN_METRICS: usize = 24;

/// What `gpuvet job` and the end of the job's output show.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct JobTimings {
    /// Each shape, those that took the most time first.
    pub collectives: Vec<CollectiveRow>,
    /// Whether the ranks have lately run enough collectives to be compared.
    pub compared: bool,
    /// The rank that keeps arriving late, if one does.
    pub late: Option<LateRank>,
    /// Whether records came faster than they could be read, so that the figures are of a part.
    pub skipped: bool,
}

/// One shape's figures, over all ranks and since the job began.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CollectiveRow {
    /// What they are of.
    #[serde(flatten)]
    pub shape: Shape,
    /// How many records there were. Each rank of a collective makes one.
    pub records: u64,
    /// The mean time, which includes the wait for the last rank.
    pub mean_s: f64,
    /// The bus bandwidth over that time, in GB/s.
    pub bus_gb_s: Option<f64>,
    /// Its share of all the time in collectives.
    pub share: f64,
}

/// A rank that keeps arriving late.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LateRank {
    /// Its node.
    pub node: String,
    /// Its process, rank and GPU.
    #[serde(flatten)]
    pub placement: Placement,
    /// How many more processes on that node are about as late.
    pub others_on_node: usize,
    /// The collective in which it costs the most.
    #[serde(flatten)]
    pub shape: Shape,
    /// How long the others wait for it in each of those.
    pub wait_s: f64,
    /// The share of their time in which they wait for it.
    pub wait_share: f64,
    /// What explains it.
    pub cause: LateCause,
    /// What shows that, or why it is not known. Empty for `neither`.
    pub evidence: String,
}

impl JobTimings {
    /// Compares the nodes that have answered, each of which comes with its name.
    pub fn of<'a>(nodes: impl IntoIterator<Item = (&'a str, &'a NodeTimings)>) -> Self {
        let (names, nodes): (Vec<&str>, Vec<&NodeTimings>) = nodes.into_iter().unzip();
        Self {
            collectives: rows(&nodes),
            compared: late::can_compare(&nodes),
            late: late::find(&nodes).map(|latest| late_rank(&latest, &names, &nodes)),
            skipped: nodes.iter().any(|node| node.has_skipped),
        }
    }
}

fn rows(nodes: &[&NodeTimings]) -> Vec<CollectiveRow> {
    let mut sums = Vec::new();
    for totals in nodes.iter().flat_map(|node| &node.totals) {
        totals.add_to(&mut sums);
    }
    Totals::sort_by_time(&mut sums);

    let all_seconds: f64 = sums.iter().map(|sum| sum.seconds).sum();
    let row = |sum: Totals| CollectiveRow {
        shape: sum.shape,
        records: sum.records,
        mean_s: sum.seconds / sum.records as f64,
        bus_gb_s: sum.bus_bytes.map(|bytes| bytes / sum.seconds / 1e9),
        share: sum.seconds / all_seconds,
    };
    sums.into_iter().map(row).collect()
}

fn late_rank(latest: &Latest, names: &[&str], nodes: &[&NodeTimings]) -> LateRank {
    let (node, process) = latest.process;
    let placement = nodes[node].processes[process].placement;
    let mut others: Vec<_> = nodes.iter().map(|timings| &timings.hardware).collect();
    let own = others.remove(node);
    let (cause, evidence) = cause::explain(placement.gpu, own, &others);
    LateRank {
        node: names[node].into(),
        placement,
        others_on_node: latest.others_on_node,
        shape: latest.worst.shape,
        wait_s: latest.worst.wait_seconds,
        wait_share: latest.wait_share,
        cause,
        evidence,
    }
}

/// What a node's metrics have of a job's timings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimingsStatus {
    /// The sums of the shapes that have taken the most time here.
    pub totals: Vec<Totals>,
    /// Each GPU's number, and the seconds that its processes have spent in collectives.
    pub gpu_seconds: Vec<(u32, f64)>,
    /// The rank that keeps arriving late. Only the job's first node knows of one.
    pub late: Option<LateRank>,
}

impl TimingsStatus {
    /// The status of a node that has this `tally`.
    pub fn new(tally: &Tally, late: Option<LateRank>) -> Self {
        let mut totals = tally.totals();
        totals.truncate(MOST_SHAPES_IN_METRICS);
        Self {
            totals,
            gpu_seconds: tally.gpu_seconds(),
            late,
        }
    }
}
