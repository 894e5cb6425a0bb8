//! Joins the nodes' records of one attempt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Comment, Record, Usage};
use crate::hostlist;
use crate::time::UnixTime;

/// Slurm's times are whole seconds, and a prolog starts a moment after the job does.
const CLOCK_SLACK: f64 = 2.0;

/// One of a job's rows in the accounting database.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub job: u32,
    /// The array's id and this task's index.
    pub array_task: Option<(u32, u32)>,
    pub state: u32,
    pub node_failed: bool,
    /// The row ended because the job changed size; or, once rows are joined, an earlier one did.
    pub resized: bool,
    pub start: UnixTime,
    pub end: Option<UnixTime>,
    pub nodes: String,
    pub node_count: u32,
    /// `None` unless `gres/gpu` is in AccountingStorageTRES.
    pub gpus: Option<u32>,
    /// The field that goodput goes to.
    pub comment: String,
}

/// Slurm begins a new row when a job gives up nodes. The last row, which `sacct` shows, stands for them all.
pub fn join_resized(mut rows: Vec<Attempt>) -> Vec<Attempt> {
    rows.sort_by_key(|row| (row.start, !row.resized));
    let mut attempts = Vec::new();
    let mut first: Option<Attempt> = None;
    for row in rows {
        match first.take() {
            earlier if row.resized => first = earlier.or(Some(row)),
            Some(Attempt { start, nodes, node_count, gpus, .. }) => {
                attempts.push(Attempt { start, nodes, node_count, gpus, resized: true, ..row })
            }
            None => attempts.push(row),
        }
    }
    attempts
}

/// The attempt that `record` belongs to, if the clocks differ by no more than `skew`. Slurm 22.05 numbers no attempts.
pub fn attempt_of<'a>(record: &Record, attempts: &'a [Attempt], skew: Duration) -> Option<&'a Attempt> {
    // A record that missed its end may reach into the next attempt.
    let middle =
        if record.saw_end { record.started.plus(record.ended.since(record.started) / 2) } else { record.started };
    let distance = |attempt: &Attempt| {
        let after_end = attempt.end.map(|end| middle.since(end.plus(Duration::from_secs(1))));
        attempt.start.since(middle).max(after_end.unwrap_or_default())
    };
    let here = attempts.iter().filter(|attempt| hostlist::contains(&attempt.nodes, &record.node));
    here.filter(|attempt| distance(attempt) <= skew).min_by_key(|attempt| distance(attempt))
}

/// `records` holds one record for each node that has reported.
pub fn merge(attempt: &Attempt, records: &[&Record]) -> Comment {
    let end = attempt.end.unwrap_or(attempt.start);
    let elapsed = end.since(attempt.start).as_secs_f64();
    let mut gpus: Vec<Usage> = Vec::new();
    let mut allocated = 0.0;
    for record in records {
        let ran = record.ended.since(record.started).as_secs_f64();
        // A node's own clock is the finer one, unless its prolog ran late or its epilog never did.
        let held = if record.saw_end && (attempt.resized || ran >= elapsed - CLOCK_SLACK) { ran } else { elapsed };
        let until = if record.saw_end { f64::INFINITY } else { end.since(record.started).as_secs_f64() };
        allocated += held * record.gpus.len() as f64;
        gpus.extend(record.gpus.iter().map(|gpu| gpu.until(until)));
    }
    let (reported, nodes) = (records.len() as u32, attempt.node_count.max(records.len() as u32));
    if reported < nodes {
        let like_the_others = gpus.len() as f64 * f64::from(nodes) / f64::from(reported.max(1));
        allocated += (attempt.gpus.map_or(like_the_others, f64::from) - gpus.len() as f64).max(0.0) * elapsed;
    }
    let throttled_shares = gpus.iter().filter(|gpu| gpu.observed > 0.0).map(|gpu| gpu.throttled / gpu.observed);
    Comment {
        usage: gpus.iter().fold(Usage::default(), |sum, &gpu| sum + gpu),
        allocated,
        worst_throttled: throttled_shares.reduce(f64::max).filter(|_| gpus.len() > 1),
        nodes: (reported, nodes),
        fault: fault(attempt, records),
    }
}

/// `xid79@node:GPU3`
fn fault(attempt: &Attempt, records: &[&Record]) -> Option<String> {
    let faults = records.iter().filter_map(|record| Some((record.fault.as_ref()?, &record.node)));
    let worst = faults.min_by_key(|&(fault, node)| (std::cmp::Reverse(fault.severity), node));
    let named = worst.map(|(fault, node)| match fault.gpu {
        Some(index) => format!("{}@{node}:GPU{index}", fault.name),
        None => format!("{}@{node}", fault.name),
    });
    named.or_else(|| attempt.node_failed.then(|| "node_fail".into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::EndStage;
    use crate::testing::{job, metered, off_the_bus};

    fn attempt(start: u64, end: u64, node_count: u32) -> Attempt {
        let (start, end) = (UnixTime::from_secs(start), Some(UnixTime::from_secs(end)));
        Attempt { start, end, nodes: "n[1-2]".into(), node_count, ..Attempt::default() }
    }

    #[test]
    fn nodes_are_summed() {
        let mut hit = job(0.0, 3600.0);
        hit.end.as_mut().unwrap().stage = EndStage::Checking;
        assert!(hit.hit_by(&off_the_bus(3)));
        let records = [metered("n1", &job(0.0, 3600.0), |_| 100), metered("n2", &hit, |_| 50)];
        assert_eq!(
            merge(&attempt(0, 3600, 2), &records.each_ref()).to_string(),
            "goodput=75.0% idle=25.0% throttled=0.0% stalled=unknown lost=unknown seen=100% gpu_h=2.00 nodes=2/2 \
             kwh=0.720 fault=xid79@n2:GPU3 gpuvet=1"
        );
    }

    #[test]
    fn a_silent_node_lowers_coverage_and_not_goodput() {
        let record = metered("n1", &job(0.0, 3600.0), |_| 100);
        for (gpus, expected) in [(None, "seen=50% gpu_h=2.00"), (Some(4), "seen=25% gpu_h=4.00")] {
            let comment = merge(&Attempt { gpus, node_failed: true, ..attempt(0, 3600, 2) }, &[&record]).to_string();
            assert!(comment.starts_with("goodput=100.0% "), "{comment}");
            assert!(
                comment.ends_with(&format!("{expected} nodes=1/2 kwh=0.360 fault=node_fail gpuvet=1")),
                "{comment}"
            );
        }
    }

    #[test]
    fn time_before_a_late_prolog_was_not_seen() {
        let comment = merge(&attempt(0, 100, 1), &[&metered("n1", &job(60.0, 100.0), |_| 100)]);
        assert!(comment.to_string().contains(" seen=40% "), "{comment}");
    }

    #[test]
    fn time_after_a_missed_epilog_is_cut_off() {
        let mut orphan = job(0.0, 30.0);
        orphan.end.as_mut().unwrap().stage = EndStage::Missed;
        let record = metered("n1", &orphan, |second| if second <= 10 { 100 } else { 0 });
        let comment = merge(&attempt(0, 10, 1), &[&record]).to_string();
        assert!(comment.starts_with("goodput=100.0% ") && comment.contains(" seen=100% "), "{comment}");
    }

    #[test]
    fn a_record_finds_its_own_attempt_or_waits() {
        let attempts =
            [attempt(100, 200, 2), attempt(230, 400, 2), Attempt { nodes: "n9".into(), ..attempt(500, 600, 1) }];
        let start_of = |from, to, skew| {
            let record = metered("n1", &job(from, to), |_| 0);
            attempt_of(&record, &attempts, Duration::from_secs(skew)).map(|attempt| attempt.start.as_secs())
        };
        assert_eq!(start_of(195.0, 201.0, 2), Some(100), "a late prolog");
        assert_eq!(start_of(225.0, 395.0, 2), Some(230), "a clock that is behind");
        assert_eq!(start_of(500.0, 600.0, 2), None, "its row has not reached slurmdbd yet");
        assert_eq!(start_of(90.0, 92.0, 2), None);
        assert_eq!(start_of(90.0, 92.0, 300), Some(100));
    }
}
