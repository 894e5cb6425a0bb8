//! Rows that parse, and that Slurm cannot have written.
//!
//! Where the delimiter is one that users know, a job's name can spell out a row of its own.

use gpuvet_model::types::hostlist::BadHostlist;

use super::job_row::{Texts, Values};
use super::job_times::JobTimes;
use super::wild_dates::LONGEST_RUN;
use crate::names::count_nodes;

/// More than 16 GPUs with 7 MIG instances each.
const MOST_GPUS_IN_A_NODE: u32 = 128;
/// More GPUs than any cluster has.
pub(super) const MOST_GPUS: u32 = 1 << 20;

/// Why the row of a job with so many GPUs cannot be true. `None` if it can.
pub(super) fn why(texts: &Texts, values: &Values, gpus: u32) -> Option<String> {
    if ends_long_before_start(&values.times) {
        return Some("it ends long before it starts".into());
    }
    if !values.has_started() {
        return None;
    }
    // A request need not say how many nodes it takes, so only an allocation's count is used.
    let counted = values.allocated.as_ref().map(|allocated| allocated.nodes);
    let counted = counted.filter(|&nodes| nodes > 0);
    // An anonymised export has the count of nodes, but not their names.
    let is_anonymised = counted.is_some() && texts.nodes.is_empty();
    let list = (texts.lists_all_nodes && !is_anonymised).then_some(texts.nodes);
    why_too_many(gpus, counted, list)
}

/// Why no job can have so many GPUs, by its count of nodes and its list of them where known.
fn why_too_many(gpus: u32, counted: Option<u32>, list: Option<&[u8]>) -> Option<String> {
    if gpus <= MOST_GPUS_IN_A_NODE {
        return None;
    }
    if gpus > MOST_GPUS {
        return Some(format!("{gpus} GPUs"));
    }

    let listed = list.and_then(|list| match count_nodes(list) {
        Ok(count) => Some(count as u32),
        Err(BadHostlist::Malformed(_)) => Some(0),
        // The whole file is refused for such a list.
        Err(BadHostlist::TooManyNames(_) | BadHostlist::NameTooLong(_)) => None,
    });
    let nodes = listed.into_iter().chain(counted).min()?;
    if gpus.div_ceil(MOST_GPUS_IN_A_NODE) <= nodes {
        return None;
    }
    let plural = if nodes == 1 { "" } else { "s" };
    Some(format!("{gpus} GPUs on {nodes} node{plural}"))
}

/// Whether the end is so long before the start that one of them is a wild date.
pub(super) fn ends_long_before_start(times: &JobTimes) -> bool {
    let (Some(start), Some(end)) = (times.start, times.end) else {
        return false;
    };
    start.saturating_sub(end) > LONGEST_RUN
}
