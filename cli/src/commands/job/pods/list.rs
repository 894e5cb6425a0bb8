//! A namespace's workloads that have GPUs.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use gpuvet_capacity::calendar::Calendar;
use gpuvet_kube::objects::pod::Workload;
use gpuvet_kube::pods::history::{History, KnownPod};
use gpuvet_model::goodput::{JobSummary, Tally};
use gpuvet_model::types::amount;
use gpuvet_model::types::text::one_line;
use gpuvet_model::types::time::UnixTime;
use serde::Serialize;

use super::workload::{deleted_pods_caveat, state_of_pod};
use crate::commands::job::list::{AT_MOST, Arguments, Figures, goodput, period_start, sum_up};
use crate::output::{Output, paragraphs, table};
use crate::source::saturate;

/// The command's JSON.
#[derive(Serialize)]
struct ListOutput<'a> {
    namespace: &'a str,
    /// In RFC 3339.
    since: String,
    /// How many workloads there are, of which `jobs` may have only some.
    count: usize,
    #[serde(flatten)]
    figures: Figures,
    /// Those that have not ended come first, and then the newest.
    jobs: &'a [WorkloadJson<'a>],
}

#[derive(Serialize)]
struct WorkloadJson<'a> {
    job: &'a str,
    kind: &'a str,
    state: &'static str,
    pods: usize,
    pods_left_out: Option<usize>,
    start: Option<String>,
    end: Option<String>,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip)]
    times: (Option<UnixTime>, Option<UnixTime>),
    #[serde(skip)]
    tally: Tally,
}

impl<'a> WorkloadJson<'a> {
    fn new(
        history: &History,
        workload: &'a Workload,
        pods: &[&KnownPod],
        namespace: &str,
        now: UnixTime,
    ) -> Self {
        let members = Vec::from_iter(pods.iter().map(|pod| pod.member(namespace, now)));
        let whole = JobSummary::of_all(members.iter().map(|member| &member.summary));
        let attempts = whole.attempts.iter().map(|summary| &summary.attempt);
        let start = attempts.clone().map(|attempt| attempt.start).min();
        let goes_on = ["running", "pending"].contains(&whole.state());
        let created = pods.iter().map(|pod| pod.identity.created);
        let end = attempts
            .filter_map(|attempt| attempt.end)
            .chain(created)
            .max();
        let end = end.filter(|_| !goes_on);
        Self {
            job: &workload.name,
            kind: &workload.kind,
            state: state_of_pod(whole.state()),
            pods: pods.len(),
            pods_left_out: history.pods_left_out(workload, pods),
            start: start.map(|time| time.to_string()),
            end: end.map(|time| time.to_string()),
            figures: whole.tally.into(),
            times: (start, end),
            tally: whole.tally,
        }
    }

    fn row(&self, calendar: &Calendar) -> [String; 7] {
        let (start, _) = self.times;
        let allocated = self.tally.hours.allocated();
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
        [
            one_line(self.job),
            one_line(self.kind),
            self.state.into(),
            self.pods.to_string(),
            or_dash(start.map(|time| calendar.format_minute(saturate(time.as_secs())))),
            or_dash((allocated > 0.0).then(|| amount(allocated))),
            or_dash(goodput(self.tally).or(start.map(|_| "unknown".into()))),
        ]
    }
}

/// Lists them, with the sum of all.
pub fn show(
    history: &History,
    namespace: &str,
    asked: &Arguments,
    now: UnixTime,
) -> Result<Output> {
    ensure!(
        asked.user.is_none(),
        "a pod has no user; give --namespace in place of --user"
    );
    let calendar = Calendar::system();
    let since = period_start(asked.since, saturate(now.as_secs()), &calendar)?;
    let whose = format!("in {namespace} since {}", calendar.format_minute(since));
    let since = UnixTime::from_secs(since.into());

    let mut jobs = Vec::new();
    for (workload, pods) in history.workloads() {
        if pods.iter().any(|pod| pod.has_gpus) {
            jobs.push(WorkloadJson::new(history, workload, &pods, namespace, now));
        }
    }
    jobs.retain(|job| job.times.1.is_none_or(|end| end >= since));
    jobs.sort_by_key(|job| (job.times.1.map(Reverse), Reverse(job.times.0)));
    let mut total = Tally::default();
    jobs.iter().for_each(|job| total.add(job.tally, 1.0));
    let count = jobs.len();
    // A workload all of whose pods have gone is not listed, so no list is known to be whole.
    let left_out: usize = jobs.iter().filter_map(|job| job.pods_left_out).sum();
    let caveat = deleted_pods_caveat(history, Some(left_out).filter(|&pods| pods > 0));
    jobs.truncate(asked.limit as usize);

    let header = [
        "NAME", "KIND", "STATE", "PODS", "STARTED", "GPU-H", "GOODPUT",
    ];
    let mut notes = Vec::from_iter(total.unjudged.any().then(|| AT_MOST.to_owned()));
    if jobs.len() < count {
        notes.push(format!(
            "These are {} of them. --limit shows more.",
            jobs.len()
        ));
    }
    notes.push("Give a name to see where its time went.".into());
    let text = match table(header, jobs.iter().map(|job| job.row(&calendar))) {
        Some(table) => [sum_up(count, total, &whose), table, notes.join("\n")].join("\n\n"),
        None => format!("There are no pods with GPUs {whose}. --namespace looks in another."),
    };
    let output = ListOutput {
        namespace,
        since: since.to_string(),
        count,
        figures: total.into(),
        jobs: &jobs,
    };
    Output::new(paragraphs([Some(text), caveat]), &output, 0)
}
