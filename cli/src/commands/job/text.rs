//! The text of `gpuvet job`.

use std::iter;

use gpuvet_model::goodput::{Comment, Hours};
use gpuvet_model::live::HangReport;
use gpuvet_model::timings::LateRank;
use gpuvet_model::types::amount;
use gpuvet_model::types::text::one_line;

use super::json::{AttemptJson, JobOutput};
use super::members;
use crate::output::table;

const BAR_WIDTH: usize = 60;
const SECONDS_PER_DAY: u64 = 86_400;

/// One kind of observed GPU time, as the bar draws it.
struct Bucket {
    name: &'static str,
    mark: char,
    hours: f64,
}

/// The job as a whole, then each attempt, task or part, and last the advice.
pub fn render(job: &JobOutput) -> String {
    let mut paragraphs = vec![title(job)];
    paragraphs.extend(chart(job));
    if let Some(array) = &job.array {
        paragraphs.extend(members::tasks(&job.tasks, array));
    } else if !job.parts.is_empty() {
        paragraphs.extend(members::parts(&job.parts));
    } else {
        paragraphs.extend(attempts(job));
    }
    paragraphs.push(job.advice.clone());
    paragraphs.join("\n\n")
}

/// Which job a live view is of.
pub fn heading_while_running(job: &JobOutput) -> String {
    let mut heading = format!("{} is running", title(job));
    if let Some(attempt) = job.attempts.last().filter(|last| last.state == job.state) {
        let (nodes, ran) = (attempt.node_list, slurm_span(attempt.ran_s));
        heading += &format!(" on {nodes}, for {ran} so far");
    }
    heading + "."
}

/// The table of a running job's attempts, if it has had others.
pub fn earlier_attempts(job: &JobOutput) -> Option<String> {
    attempts_table(&job.attempts).filter(|_| job.attempts.len() > 1)
}

/// The table of its attempts, and each one's timeline.
pub fn attempts(job: &JobOutput) -> Vec<String> {
    let Some(last) = job.attempts.last() else {
        return Vec::new();
    };
    let mut paragraphs = Vec::from_iter(attempts_table(&job.attempts));
    if job.state != last.state {
        paragraphs.push(format!("Back in the queue since then: {}.", job.state));
    }
    paragraphs.extend(effective_time(job));
    for (number, attempt) in (1..).zip(&job.attempts) {
        if let Some(figures) = attempt.figures {
            paragraphs.extend(attempt_paragraph(number, figures));
        }
    }
    paragraphs
}

fn title(job: &JobOutput) -> String {
    let mut title = format!("Job {}", job.job);
    if let Some(name) = job.name {
        title += &format!(" ({})", one_line(name));
    }
    if let Some(user) = job.user {
        title += &format!(" of {}", one_line(user));
    }
    title
}

/// A bar of where the GPU-hours went, with its legend. `None` if there are none.
pub fn chart(job: &JobOutput) -> Option<String> {
    let hours = &job.gpu_h.0.hours;
    let observed = hours.observed();
    let not_seen = hours.not_seen;
    let total = observed + not_seen;
    if total <= 0.0 {
        return None;
    }
    let buckets = buckets(hours);

    let mut heading = format!("[{}] {} GPU-h", bar(&buckets, total), amount(total));
    if let Some(kwh) = job.kwh {
        heading += &format!(", {} kWh", amount(kwh));
    }
    let mut lines = vec![heading];
    if observed > 0.0 {
        for bucket in &buckets {
            lines.push(legend_line(bucket, observed, &job.unknown));
        }
    }
    if not_seen > 0.0 {
        lines.push(format!("  ? not seen          {} GPU-h", amount(not_seen)));
    }
    Some(lines.join("\n"))
}

fn buckets(hours: &Hours) -> [Bucket; 5] {
    [
        ("goodput", '#', hours.goodput),
        ("idle", '.', hours.idle),
        ("throttled", '~', hours.throttled),
        ("stalled", 'z', hours.stalled),
        ("lost", 'x', hours.lost),
    ]
    .map(|(name, mark, hours)| Bucket { name, mark, hours })
}

/// What the buckets leave of `total` was not seen, and is drawn as `?`.
fn bar(buckets: &[Bucket], total: f64) -> String {
    let mut bar = String::new();
    let mut hours_so_far = 0.0;
    for bucket in buckets {
        // Rounding each end, and not each length, keeps the errors from adding up.
        hours_so_far += bucket.hours;
        let end = (hours_so_far / total * BAR_WIDTH as f64).round() as usize;
        bar.extend(iter::repeat_n(bucket.mark, end.saturating_sub(bar.len())));
    }
    format!("{bar:?<BAR_WIDTH$}")
}

/// A bucket in `unknown` may have more hours than were measured, and then goodput has fewer.
fn legend_line(bucket: &Bucket, observed: f64, unknown: &[&str]) -> String {
    let Bucket { name, mark, hours } = *bucket;
    let label = format!("  {mark} {name:<10}");
    let figures = format!("{:5.1}%  {} GPU-h", hours / observed * 100.0, amount(hours));

    let is_unknown = unknown.contains(&name);
    if is_unknown && hours > 0.0 {
        format!("{label}{figures}, or more")
    } else if is_unknown {
        format!("{label} unknown")
    } else if name == "goodput" && !unknown.is_empty() {
        format!("{label}{figures}, or less")
    } else {
        format!("{label}{figures}")
    }
}

fn attempts_table(attempts: &[AttemptJson]) -> Option<String> {
    let header = [
        "ATTEMPT", "STATE", "STARTED", "QUEUED", "RAN", "GOODPUT", "NODES",
    ];
    let rows = (1..)
        .zip(attempts)
        .map(|(number, attempt)| attempt_row(number, attempt));
    table(header, rows)
}

fn attempt_row(number: u32, attempt: &AttemptJson) -> [String; 7] {
    let goodput = match attempt.figures.and_then(|figures| figures.goodput) {
        Some(percent) => format!("{percent:.1}%"),
        None => "unknown".into(),
    };
    [
        number.to_string(),
        attempt.state.into(),
        attempt.start.clone(),
        slurm_span(attempt.queued_s),
        slurm_span(attempt.ran_s),
        goodput,
        attempt.node_list.into(),
    ]
}

fn effective_time(job: &JobOutput) -> Option<String> {
    let effective_s = job.effective_s?;
    let restart_s = job.restart_s?;
    if job.wall_s == 0 {
        return None;
    }
    let bound = if job.unknown.is_empty() || effective_s == 0 {
        ""
    } else {
        "at most "
    };
    let percent = effective_s as f64 / job.wall_s as f64 * 100.0;
    Some(format!(
        "Effective training time: {bound}{} of {} ({percent:.0}%). Queued {}, restarting {}.",
        slurm_span(effective_s),
        slurm_span(job.wall_s),
        slurm_span(job.queued_s),
        slurm_span(restart_s),
    ))
}

/// An attempt's timeline, and then what else its comment says. `None` if that is nothing.
fn attempt_paragraph(number: u32, figures: &Comment) -> Option<String> {
    let mut lines = timeline(figures);
    lines.extend(remarks(figures));
    if lines.is_empty() {
        return None;
    }
    Some(format!("Attempt {number}\n  {}", lines.join("\n  ")))
}

/// A line for each thing whose time is known, counted from the attempt's start.
fn timeline(figures: &Comment) -> Vec<String> {
    let mut entries: Vec<(u64, String)> = Vec::new();
    if let Some(at) = figures.preflight_s {
        entries.push((at, "end of the preflight, which is in no bucket".into()));
    }
    if let Some(at) = figures.first_work_s {
        entries.push((at, "first GPU work".into()));
    }
    for milestone in &figures.steps {
        let mut what = format!("step {}", milestone.step);
        if let Some(loss) = milestone.loss {
            what += &format!(", loss {loss:?}");
        }
        entries.push((milestone.at_s, what));
    }
    if let (Some(at), Some(source)) = (figures.checkpoint_s, figures.checkpoint) {
        entries.push((at, format!("last good checkpoint ({source})")));
    }
    if let Some(at) = figures.stall_s {
        entries.push((at, "first stall".into()));
    }
    if let (Some(at), Some(fault)) = (figures.fault_s, &figures.fault) {
        entries.push((at, format!("fault {fault}")));
    }

    entries.sort_by_key(|&(at, _)| at);
    entries
        .iter()
        .map(|(at, what)| format!("{}  {what}", slurm_span(*at)))
        .collect()
}

/// A line for each thing that has no time.
fn remarks(figures: &Comment) -> Vec<String> {
    let mut lines = Vec::new();
    if let (None, Some(fault)) = (figures.fault_s, &figures.fault) {
        lines.push(format!("Fault: {fault}"));
    }
    if let Some(value) = &figures.hung_rank {
        lines.push(HangReport::describe_comment(value));
    }
    if let Some(value) = &figures.late_rank {
        lines.push(LateRank::describe_comment(value));
    }
    if let Some(unused) = figures.given_back {
        lines.push(format!(
            "Ended by gpuvet, since all of its GPUs stayed {unused}"
        ));
    }
    if let Some(straggler) = &figures.straggler
        && let Some((gpu, cause)) = straggler.rsplit_once(':')
        && let Some(hours) = figures.straggler_gpu_h
    {
        lines.push(format!(
            "Straggler: {gpu} ({cause}). \
             If the job is synchronous, the others waited {} GPU-h for it",
            amount(hours)
        ));
    }
    if let (Some(sm), Some(tensor), Some(dram)) = (figures.sm, figures.tensor, figures.dram) {
        lines.push(format!(
            "Activity: SM {sm:.1}%, tensor {tensor:.1}%, memory {dram:.1}%"
        ));
    }
    if let Some(gib) = figures.peak_mem_gib {
        lines.push(format!("Peak memory on one GPU: {gib:.1} GiB"));
    }
    if let Some(count) = figures.unused_gpus {
        lines.push(format!("GPUs never used: {count}"));
    }
    if let Some(count) = figures.mig {
        lines.push(format!("MIG instances: {count}"));
    }
    if let Some(percent) = figures.shared {
        lines.push(format!(
            "Shared with other jobs for {percent:.1}% of the time"
        ));
    }
    let (reported, nodes) = figures.nodes;
    if reported < nodes {
        lines.push(format!("Only {reported} of {nodes} nodes have reported"));
    }
    lines
}

/// A span as Slurm writes it: `02:03:04`, or with days `1-02:03:04`.
fn slurm_span(seconds: u64) -> String {
    let hours = seconds / 3600 % 24;
    let minutes = seconds / 60 % 60;
    let time = format!("{hours:02}:{minutes:02}:{:02}", seconds % 60);
    match seconds / SECONDS_PER_DAY {
        0 => time,
        days => format!("{days}-{time}"),
    }
}
