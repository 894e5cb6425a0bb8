//! Asks all of a job's nodes for their timings, and compares them.

use std::time::Duration;

use anyhow::Result;
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::readings::job::Job;
use gpuvet_model::timings::{JobTimings, LateRank};
use gpuvet_model::types::hostlist;
use gpuvet_node::store::Durability;

use super::state;
use crate::Context;
use crate::admin::Cluster;
use crate::background::report;

/// The job's timings, and the nodes that they lack. A late rank is kept for the job's comment.
pub fn compare(
    context: &Context,
    job: &Job,
    timeout: Duration,
) -> Result<(JobTimings, Vec<String>)> {
    let mut nodes = Vec::new();
    if let Some(own) = state::read_to_end(context, job.id)? {
        nodes.push((context.node().to_owned(), own));
    }

    let mut others = hostlist::expand(&job.nodes)?;
    others.retain(|node| node != context.node());
    let mut silent = Vec::new();
    if !others.is_empty() {
        let request = AdminRequest::Timings { job: job.id };
        for (node, outcome) in Cluster::read(context)?.ask_within(&others, &request, timeout) {
            match outcome {
                Outcome::Answered(AdminAnswer::Timings(timings)) => {
                    nodes.extend(timings.map(|timings| (node, *timings)));
                }
                _ => silent.push(node),
            }
        }
    }

    let nodes = nodes.iter().map(|(name, timings)| (name.as_str(), timings));
    let timings = JobTimings::of(nodes);
    if let Some(late) = &timings.late {
        report(keep_for_comment(context, job, late));
    }
    Ok((timings, silent))
}

fn keep_for_comment(context: &Context, job: &Job, late: &LateRank) -> Result<()> {
    context.store(|store| {
        store.change_jobs(Durability::Cached, |stored| {
            let is_same_attempt = stored.id == job.id && stored.started == job.started;
            if is_same_attempt {
                stored.late_rank = Some(late.for_comment());
            }
            is_same_attempt
        })
    })
}
