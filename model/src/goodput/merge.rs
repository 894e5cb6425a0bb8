//! Joins the nodes' records of one attempt into its comment.

use std::cmp::Reverse;
use std::time::Duration;

use super::account::Account;
use super::coverage::Coverage;
use super::suspension::Suspensions;
use super::timeline::{Lost, Timeline};
use super::usage::Detail;
use super::{
    Attempt, Comment, Ending, MergeSettings, Milestone, Record, Usage, progress, straggler,
};
use crate::config::Config;
use crate::types::stats;
use crate::types::time::UnixTime;

/// A bucket is unknown if it could not be judged for more than this share of the observed time.
const MOST_UNJUDGED: f64 = 0.01;
/// A smaller percentage would be printed as 0.0.
const LEAST_PERCENT_SHOWN: f64 = 0.05;
/// A smaller `seen` is printed as 0%, and so little says nothing of the buckets.
const LEAST_SEEN_PERCENT: f64 = 0.5;
const MILESTONES: usize = 6;
const SECONDS_PER_HOUR: f64 = 3600.0;
const JOULES_PER_KWH: f64 = 3.6e6;

/// Makes an attempt's comment. The order of `records` does not matter, and nor do repeats.
pub fn merge(attempt: &Attempt, records: &[&Record], settings: MergeSettings) -> Comment {
    let records = one_for_each_node(records);
    let preflight = records.iter().map(|record| record.preflight()).max();
    let own_time = attempt.after(preflight.unwrap_or_default());
    let suspensions = Suspensions::of(&own_time, &records);
    let fitted: Vec<_> = records
        .iter()
        .map(|record| suspensions.fit(record))
        .collect();
    let records: Vec<&Record> = fitted.iter().map(AsRef::as_ref).collect();

    let timeline = Timeline::of(&own_time, &records, settings);
    let mut accounts = Vec::new();
    for &record in &records {
        for gpu in &record.gpus {
            accounts.push(timeline.account(record, gpu));
        }
    }
    let usage: Usage = accounts.iter().map(|account| account.usage).sum();
    let detail: Detail = accounts.iter().map(|account| account.gpu.detail).sum();

    let mut comment = Comment::default();
    add_coverage(&mut comment, &own_time, &records, &accounts);
    if comment.seen >= LEAST_SEEN_PERCENT {
        add_buckets(&mut comment, &accounts, timeline.lost);
    }
    add_totals(&mut comment, usage, detail);
    add_single_gpus(&mut comment, &accounts);
    add_events(&mut comment, attempt, &timeline, &accounts);
    // An attempt that ended in any other way got there before gpuvet's order did.
    if matches!(attempt.ending, Some(Ending::Cancelled | Ending::Requeued)) {
        comment.given_back = records.iter().find_map(|record| record.given_back);
    }
    comment.preflight_s = preflight_s(attempt, &records);
    comment.settle_shares();
    comment
}

/// The figures of a running job's share of one node.
pub fn so_far(record: &Record, config: &Config) -> Comment {
    let attempt = Attempt {
        start: record.started.minus(record.preflight()),
        end: Some(record.ended),
        suspended: Duration::try_from_secs_f64(record.stops.total()).unwrap_or_default(),
        node_count: 1,
        ..Attempt::default()
    };
    let settings = MergeSettings::new(config, &attempt, &[]);
    merge(&attempt, &[record], settings)
}

/// If a node's prolog ran twice, its later record is the one that saw the job.
fn one_for_each_node<'a>(records: &[&'a Record]) -> Vec<&'a Record> {
    let mut records = records.to_vec();
    records.sort_by_key(|&record| (&record.node, Reverse((record.started, record.ended))));
    records.dedup_by(|a, b| a.node == b.node);
    records
}

/// A node's preflight may outlast an attempt that another node has refused.
fn preflight_s(attempt: &Attempt, records: &[&Record]) -> Option<u64> {
    let longest = records.iter().filter_map(|it| it.preflight_s).max()?;
    Some(attempt.elapsed(attempt.start).as_secs().min(longest.into()))
}

/// `None` if the whole is nothing.
fn percent(part: f64, whole: f64) -> Option<f64> {
    if whole > 0.0 {
        Some(part / whole * 100.0)
    } else {
        None
    }
}

/// The sum of one figure over all GPUs, in which a part of a GPU counts for that part.
fn gpu_seconds(accounts: &[Account], seconds: fn(&Account) -> f64) -> f64 {
    let weighted = |account| seconds(account) * account.gpu.weight();
    stats::total(accounts.iter().map(weighted))
}

/// Adds how large the attempt was, and how much of it was seen.
fn add_coverage(
    comment: &mut Comment,
    attempt: &Attempt,
    records: &[&Record],
    accounts: &[Account],
) {
    let coverage = Coverage::of(attempt, records);
    let observed = gpu_seconds(accounts, |account| account.usage.observed);
    let reported_nodes = records.len() as u32;
    comment.seen = percent(observed, coverage.observable)
        .unwrap_or(0.0)
        .min(100.0);
    comment.gpu_h = coverage.allocated / SECONDS_PER_HOUR;
    comment.nodes = (reported_nodes, attempt.node_count.max(reported_nodes));
}

/// Adds the four buckets of waste. Each stays unknown unless it could be judged.
fn add_buckets(comment: &mut Comment, accounts: &[Account], lost: Lost) {
    let observed = gpu_seconds(accounts, |account| account.usage.observed);
    let share_of = |seconds| percent(gpu_seconds(accounts, seconds), observed);
    let most_unjudged = observed * MOST_UNJUDGED;

    comment.idle = share_of(|account| account.usage.idle);
    if gpu_seconds(accounts, |account| account.gpu.detail.blind) <= most_unjudged {
        comment.stalled = share_of(|account| account.stalled);
    }
    if gpu_seconds(accounts, |account| account.usage.unjudged) <= most_unjudged {
        comment.throttled = share_of(|account| account.throttled);
    }
    if lost != Lost::Unknown {
        comment.lost = share_of(|account| account.lost);
    }

    if comment.throttled.is_some() && accounts.len() > 1 {
        let worst = accounts
            .iter()
            .map(|account| account.throttled / account.usage.observed * 100.0)
            .fold(0.0, f64::max);
        if worst >= LEAST_PERCENT_SHOWN {
            comment.worst_throttled = Some(worst);
        }
    }
}

/// Adds energy, activity and sharing, over all GPUs.
fn add_totals(comment: &mut Comment, usage: Usage, detail: Detail) {
    if usage.metered > 0.0 {
        comment.kwh = Some(usage.joules / JOULES_PER_KWH);
    }
    comment.sm = percent(detail.sm, detail.profiled);
    comment.tensor = percent(detail.tensor, detail.profiled);
    comment.dram = percent(detail.dram, detail.profiled);
    if let Some(shared) = percent(detail.shared, usage.observed)
        && shared > 0.0
    {
        comment.shared = Some(shared.min(100.0));
    }
}

/// Adds what sets some GPUs apart from the others.
fn add_single_gpus(comment: &mut Comment, accounts: &[Account]) {
    if let Some(straggler) = straggler::find(accounts) {
        comment.straggler = Some(straggler.name);
        comment.straggler_gpu_h = Some(straggler.cost / SECONDS_PER_HOUR);
    }

    let peak_mib = accounts
        .iter()
        .filter_map(|account| account.gpu.peak_memory_mib)
        .max();
    comment.peak_mem_gib = peak_mib.map(|mib| mib as f64 / 1024.0);

    let unused = accounts
        .iter()
        .filter(|account| account.is_unused())
        .count();
    if unused > 0 {
        comment.unused_gpus = Some(unused);
    }
    let instances = accounts.iter().filter(|account| account.gpu.mig).count();
    if instances > 0 {
        comment.mig = Some(instances);
    }
}

/// Adds the keys that say when things happened.
fn add_events(comment: &mut Comment, attempt: &Attempt, timeline: &Timeline, accounts: &[Account]) {
    let since_start = |time: UnixTime| time.since(attempt.start).as_secs();

    comment.first_work_s = first_work_s(attempt, accounts);
    comment.stall_s = earliest(attempt, accounts, |account| {
        Some(account.stalls.first()?.start)
    });

    // A wait that has ended with a checkpoint was no hang after all.
    if comment.stall_s.is_some() {
        comment.hung_rank = accounts.iter().find_map(|it| it.record.hung_rank.clone());
    }
    comment.late_rank = accounts.iter().find_map(|it| it.record.late_rank.clone());

    if let Some(checkpoint) = timeline.safe_checkpoint {
        comment.checkpoint = Some(checkpoint.source);
        comment.checkpoint_s = Some(since_start(checkpoint.at));
    }

    let mut steps = timeline.steps.to_vec();
    progress::thin(&mut steps, MILESTONES);
    for step in steps {
        comment.steps.push(Milestone {
            at_s: since_start(step.at),
            step: step.number,
            loss: step.loss,
        });
    }

    if let Some((fault, node)) = timeline.fault {
        comment.fault = Some(fault.on(node));
        comment.fault_s = Some(since_start(fault.at));
    } else if attempt.ending == Some(Ending::NodeFail) {
        comment.fault = Some("node_fail".into());
    }
}

/// `None` also if the first GPU that was seen at work had begun unseen.
fn first_work_s(attempt: &Attempt, accounts: &[Account]) -> Option<u64> {
    let first_seen = earliest(attempt, accounts, |account| account.gpu.first_work);
    let first_start = earliest(attempt, accounts, |account| {
        account.gpu.first_work.filter(|_| !account.gpu.began_unseen)
    });
    first_start.filter(|_| first_start == first_seen)
}

/// The first time that an event came on any GPU, in seconds since the attempt began. `event` gives
/// it on the clock of the GPU's own record.
fn earliest(
    attempt: &Attempt,
    accounts: &[Account],
    event: fn(&Account) -> Option<f64>,
) -> Option<u64> {
    accounts
        .iter()
        .filter_map(|account| {
            let attempt_start = account.record.seconds_at(attempt.start);
            Some((event(account)? - attempt_start) as u64)
        })
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::goodput::JobSummary;
    use crate::testing::{attempt, job, metered};

    #[test]
    fn a_preflight_is_in_no_bucket_and_is_no_part_of_the_jobs_time() {
        let mut job = job(100.0, 200.0);
        let now = crate::testing::job(120.0, 0.0).started;
        job.begin_preflight(Duration::from_secs(45));
        job.end_preflight(&now);
        // The test's load, then 20 idle seconds, and then work.
        let record = metered("n1", &job, |second| match second {
            121..=140 => 0,
            _ => 100,
        });

        let mut row = attempt(100, 200, 1);
        let settings = MergeSettings::new(&Config::default(), &row, &[]);
        row.comment = merge(&row, &[&record], settings).to_string();
        let comment = Comment::parse(&row.comment).unwrap();
        assert_eq!(
            (comment.preflight_s, comment.first_work_s),
            (Some(20), Some(40))
        );
        assert_eq!((comment.goodput, comment.idle), (Some(75.0), Some(25.0)));
        assert_eq!(
            (comment.seen, (comment.gpu_h * 3600.0).round()),
            (100.0, 80.0)
        );
        assert_eq!(so_far(&record, &Config::default()).seen, 100.0);
        assert_eq!(JobSummary::of(vec![row], now.wall).effective_s, Some(60));
    }
}
