//! Asks each of a job's nodes for its view, all at once and through the scheduler.

use std::time::Duration;

use anyhow::Result;
use gpuvet_model::health::selection::{self, NO_SLURMD};
use gpuvet_model::live::{JobView, Question, SilentNode};
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::types::hostlist;

use super::hung_rank;
use crate::admin::Cluster;

/// How long a person's question waits for a node.
pub const TIMEOUT: Duration = Duration::from_secs(2);

/// The view of a job on a list of nodes, for an admin on any host that can be answered.
pub fn gather_from(
    cluster: &mut Cluster,
    nodes: &str,
    question: &Question,
    timeout: Duration,
) -> Result<JobView> {
    let nodes = hostlist::expand(nodes)?;
    let mut outcomes = cluster.ask_within(&nodes, &AdminRequest::Job(question.clone()), timeout);

    let mut view = JobView::default();
    for node in nodes {
        let (why, is_dead) = match outcomes.remove(&node) {
            Some(Outcome::Answered(AdminAnswer::Job(own))) => {
                view.nodes.push(*own);
                continue;
            }
            Some(Outcome::Silent(why)) => {
                let is_absent = cluster.node(&node).and_then(selection::why_absent);
                let is_dead = why == NO_SLURMD || is_absent.is_some();
                (why, is_dead)
            }
            Some(Outcome::Refused(why)) => (why, false),
            _ => ("it gave no view of the job".into(), false),
        };
        view.silent.push(SilentNode { node, why, is_dead });
    }
    if question.ask_nccl {
        hung_rank::add_new_report(cluster, question.job, &mut view);
    }
    Ok(view)
}
