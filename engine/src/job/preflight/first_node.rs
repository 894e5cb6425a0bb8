//! The first node's part of a preflight: it holds the job back until the others have reported.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use gpuvet_model::goodput::Comment;
use gpuvet_model::jobs::preflight::Report;
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use gpuvet_model::readings::scheduler::JobState;
use gpuvet_model::types::id::JobId;
use tracing::error;

use crate::Context;
use crate::admin::Cluster;

/// The time for a request's way there and back.
const ROUND_TRIP: Duration = Duration::from_millis(500);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// The time for the scheduler's order to end a job to reach this node.
const ORDER_ARRIVES_WITHIN: Duration = Duration::from_secs(1);
const ACCOUNTING_PATIENCE: Duration = Duration::from_secs(2);

/// Returns each node's report once the job may start, or else once the scheduler has ended the
/// attempt. It gives up at the deadline.
pub fn wait_for(
    context: &Context,
    job: JobId,
    nodes: &[String],
    deadline: Instant,
) -> BTreeMap<String, Report> {
    let mut reports = BTreeMap::new();
    if nodes.is_empty() {
        return reports;
    }
    match Cluster::read_for(context, nodes, deadline.max(Instant::now() + ROUND_TRIP)) {
        Ok(mut cluster) => {
            reports = gather(&mut cluster, job, nodes, deadline);
            if reports.values().any(|report| *report == Report::Refused) {
                wait_until_ended(context, job, deadline);
            } else {
                let done = Vec::from_iter(reports.keys().cloned());
                cluster.ask_within(&done, &AdminRequest::EndPreflight(job), ROUND_TRIP);
            }
        }
        Err(why) => error!("job {job}: cannot ask its nodes about the preflight: {why:#}"),
    }
    for node in nodes {
        let silence = || Report::unknown("no report came in time");
        reports.entry(node.clone()).or_insert_with(silence);
    }
    reports
}

/// A node that the request does not reach is asked again, since its watcher may be starting.
fn gather(
    cluster: &mut Cluster,
    job: JobId,
    nodes: &[String],
    deadline: Instant,
) -> BTreeMap<String, Report> {
    let mut reports = BTreeMap::new();
    let mut awaited = nodes.to_vec();
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let request = AdminRequest::PreflightReport(job, left.saturating_sub(ROUND_TRIP));
        for (node, outcome) in cluster.ask_within(&awaited, &request, left.max(ROUND_TRIP)) {
            match outcome {
                Outcome::Answered(AdminAnswer::PreflightReport(Some(report))) => {
                    reports.insert(node, report)
                }
                Outcome::Refused(why) => reports.insert(node, Report::unknown(&why)),
                _ => None,
            };
        }
        awaited.retain(|node| !reports.contains_key(node));
        let is_refused = reports.values().any(|report| *report == Report::Refused);
        if awaited.is_empty() || is_refused || Instant::now() + ROUND_TRIP >= deadline {
            return reports;
        }
        thread::sleep(ASK_AGAIN_AFTER);
    }
}

/// This prolog must not fail too, which would drain a healthy node. So it outwaits the other's.
fn wait_until_ended(context: &Context, job: JobId, deadline: Instant) {
    let mut scheduler = context.scheduler();
    let give_up = deadline.max(Instant::now() + ORDER_ARRIVES_WITHIN);
    while Instant::now() < give_up {
        match scheduler.job_status(job, give_up) {
            Ok(Some(status)) if status.state != JobState::Running => break,
            Ok(None) => break,
            _ => thread::sleep(ASK_AGAIN_AFTER),
        }
    }
    thread::sleep(ORDER_ARRIVES_WITHIN);
}

/// The fault for which a preflight ended the job's last attempt, which had no output to say so in.
pub fn fault_of_last_attempt(
    context: &Context,
    job: JobId,
    restarts: Option<u32>,
) -> Option<String> {
    let mut scheduler = context.scheduler();
    let deadline = Instant::now() + ACCOUNTING_PATIENCE;
    let ask = || Some(scheduler.running_job(job, deadline).ok()??.restarts);
    if restarts.or_else(ask)? == 0 {
        return None;
    }
    let field = context.config.goodput.field;
    let attempts = scheduler.attempts(job, field, deadline).ok()?;
    let ended = attempts.iter().filter(|attempt| attempt.end.is_some());
    let last = ended.max_by_key(|attempt| attempt.start)?;
    let ran_s = last.elapsed(context.now().wall).as_secs();
    let comment = Comment::parse(&last.comment)?;
    comment.fault_in_preflight(ran_s).map(String::from)
}
