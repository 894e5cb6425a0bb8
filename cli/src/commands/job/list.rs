//! `gpuvet job` with no id: a user's recent jobs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use gpuvet_capacity::calendar::{Calendar, DAY, UnixSecs};
use gpuvet_engine::Context;
use gpuvet_model::goodput::{JobList, ListedJob, Tally};
use gpuvet_model::types::amount;
use gpuvet_model::types::text::one_line;
use gpuvet_model::types::time::{UnixTime, length};
use gpuvet_scheduler::Discover;
use gpuvet_slurm::Slurm;
use gpuvet_slurm::protocol::JobQuery;
use nix::unistd::{Uid, User};
use serde::Serialize;

use super::json::GpuHours;
use crate::comment_fields;
use crate::output::{Output, paragraphs, table};
use crate::source::{When, saturate};

/// With today, these make a week. A whole one could be past a `MaxQueryTimeRange` of 7 days.
const DAYS_BEFORE_TODAY: u32 = 6;
/// slurmdbd sends every row of the period.
const PATIENCE: Duration = Duration::from_mins(1);
const LONGEST_NAME: usize = 40;
/// What the star after a goodput means.
pub const AT_MOST: &str = "* At most: stalls, throttling or lost work could not be measured.";

#[derive(clap::Args)]
#[group(id = "list", multiple = true, conflicts_with = "id")]
pub struct Arguments {
    /// List the jobs since a local date such as 2026-03-01, or a time ago such as 30days. The
    /// default is today and the six days before
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    pub since: Option<When>,
    /// List this user's jobs, and not yours
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// List at most this many jobs
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub limit: u32,
}

/// The command's JSON.
#[derive(Serialize)]
struct ListOutput<'a> {
    user: &'a str,
    /// In RFC 3339.
    since: String,
    /// How many jobs there are, of which `jobs` may have only some.
    count: usize,
    #[serde(flatten)]
    figures: Figures,
    jobs: Vec<JobJson<'a>>,
}

#[derive(Serialize)]
struct JobJson<'a> {
    job: String,
    name: &'a str,
    state: &'a str,
    /// How many of an array's tasks are in each state.
    task_states: &'a BTreeMap<String, usize>,
    start: Option<String>,
    end: Option<String>,
    ran_s: u64,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
pub struct Figures {
    goodput: Option<f64>,
    gpu_h: GpuHours,
    unknown: Vec<&'static str>,
}

/// Lists the jobs, from one query of accounting.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let (uid, user) = find_user(arguments.user.as_deref())?;
    let calendar = Calendar::system();
    let now = context.now().wall;
    let since = period_start(arguments.since, saturate(now.as_secs()), &calendar)?;

    let query = JobQuery {
        uid: uid.as_raw(),
        since: UnixTime::from_secs(since.into()),
        now,
        limit: arguments.limit as usize,
        fields: comment_fields::to_read(context),
    };
    let shown_since = calendar.format_minute(since);
    let list = Slurm::new(&context.installation, &context.config)
        .client()
        .job_list(query.clone(), Instant::now() + PATIENCE)
        .with_context(|| format!("cannot list the jobs since {shown_since} (see --since)"))?;

    let whose = format!("of {} since {shown_since}", one_line(&user));
    let mut text = render(&list, &whose, &calendar);
    if list.hours.observed() > 0.0 {
        text = paragraphs([Some(text), comment_fields::caveat(&query.fields)]);
    }
    let output = ListOutput {
        user: &user,
        since: query.since.to_string(),
        count: list.count,
        figures: list.tally().into(),
        jobs: list.jobs.iter().map(JobJson::from).collect(),
    };
    Output::new(text, &output, 0)
}

/// The uid by which accounting knows the user, and their name.
fn find_user(given: Option<&str>) -> Result<(Uid, String)> {
    let uid = match given {
        None => Uid::current(),
        Some(name) => match User::from_name(name)? {
            Some(user) => user.uid,
            None => match name.parse() {
                Ok(number) => Uid::from_raw(number),
                Err(_) => bail!("unknown user `{name}`: give one login name or uid"),
            },
        },
    };
    let name = User::from_uid(uid)?.map_or_else(|| uid.to_string(), |user| user.name);
    Ok((uid, name))
}

/// When the period begins that `--since` has `given`, or else the usual one.
pub fn period_start(given: Option<When>, now: UnixSecs, calendar: &Calendar) -> Result<UnixSecs> {
    let Some(when) = given else {
        let first_day = now.saturating_sub(DAYS_BEFORE_TODAY * DAY);
        return Ok(calendar.day_of(first_day).start);
    };
    let since = when.instant(now);
    ensure!(
        since <= now,
        "--since is in the future: {}",
        calendar.format_minute(since)
    );
    Ok(since)
}

impl From<Tally> for Figures {
    fn from(tally: Tally) -> Self {
        Self {
            goodput: tally.hours.goodput_percent(),
            gpu_h: GpuHours(tally),
            unknown: tally.unknown(),
        }
    }
}

impl<'a> From<&'a ListedJob> for JobJson<'a> {
    fn from(job: &'a ListedJob) -> Self {
        Self {
            job: job.job.to_string(),
            name: &job.name,
            state: &job.state,
            task_states: &job.tasks,
            start: job.start.map(|time| time.to_string()),
            end: job.end.map(|time| time.to_string()),
            ran_s: job.ran_s,
            figures: job.tally().into(),
        }
    }
}

/// `whose` is such as `of alice since 2026-03-01 00:00`.
fn render(list: &JobList, whose: &str, calendar: &Calendar) -> String {
    let header = ["JOB", "STATE", "STARTED", "RAN", "GPU-H", "GOODPUT", "NAME"];
    let Some(table) = table(header, list.jobs.iter().map(|job| row(job, calendar))) else {
        return format!(
            "Accounting has no jobs {whose} that you may see. --since 30days looks further back."
        );
    };

    let mut notes = Vec::new();
    if list.unjudged.any() {
        notes.push(AT_MOST.into());
    }
    let listed = list.jobs.len();
    if listed < list.count {
        notes.push(format!("These are {listed} of them. --limit shows more."));
    }
    if list.jobs.iter().any(ListedJob::is_running) {
        notes.push("A running attempt's goodput is not in this list yet.".into());
    }
    notes.push("Give a job's id to see what it is doing, or where its time went.".into());
    [
        sum_up(list.count, list.tally(), whose),
        table,
        notes.join("\n"),
    ]
    .join("\n\n")
}

/// The title of a list of so many jobs.
pub fn sum_up(count: usize, total: Tally, whose: &str) -> String {
    let noun = if count == 1 { "job" } else { "jobs" };
    let mut title = format!("{count} {noun} {whose}");
    if total.hours.allocated() > 0.0 {
        title += &format!(": {} GPU-h", amount(total.hours.allocated()));
    }
    if let Some(percent) = goodput(total) {
        title += &format!(", goodput {percent}");
    }
    title
}

/// With a star if it is an upper bound.
pub fn goodput(tally: Tally) -> Option<String> {
    let star = if tally.unjudged.any() { "*" } else { "" };
    Some(format!("{:.1}%{star}", tally.hours.goodput_percent()?))
}

fn row(job: &ListedJob, calendar: &Calendar) -> [String; 7] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let started = job.start.map(|time| saturate(time.as_secs()));
    let allocated = job.hours.allocated();
    let has_gpus = allocated > 0.0;
    let should_be_known = has_gpus && !job.is_running();
    [
        job.job.to_string(),
        state(job),
        or_dash(started.map(|time| calendar.format_minute(time))),
        or_dash(started.map(|_| length(job.ran_s as f64))),
        or_dash(has_gpus.then(|| amount(allocated))),
        or_dash(goodput(job.tally()).or(should_be_known.then(|| "unknown".into()))),
        short_name(&job.name),
    ]
}

/// For an array, such as `3 completed, 1 failed`.
fn state(job: &ListedJob) -> String {
    if job.tasks.is_empty() {
        return job.state.clone();
    }
    let counts = job.tasks.iter();
    let each: Vec<String> = counts.map(|(it, count)| format!("{count} {it}")).collect();
    each.join(", ")
}

fn short_name(name: &str) -> String {
    let name = one_line(name);
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}
