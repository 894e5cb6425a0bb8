//! A job's rows in the accounting database.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::config::{Config, JobClass};
use crate::named;
use crate::types::hostlist;
use crate::types::id::JobId;
use crate::types::time::UnixTime;

/// One run of a job, from its row in the accounting database. A requeue begins a new one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// The job's own id, also where it is a task of an array.
    pub job: JobId,
    /// The array's id and this task's index. `None` outside an array.
    pub array_task: Option<(JobId, u32)>,
    /// The job's name, which its owner chose.
    pub name: String,
    /// The owner's login name.
    pub user: String,
    /// What the site's `[[jobs]]` rules match.
    pub class: JobClass,
    /// Slurm's own number for the state, by which the row is found again.
    pub state: u32,
    /// How it ended. `None` while it runs.
    pub ending: Option<Ending>,
    /// Whether the row ended because the job changed size. After [`join_resized`], whether an
    /// earlier row of the attempt did.
    pub resized: bool,
    /// When it began to wait for nodes.
    pub eligible: UnixTime,
    /// When it got its nodes, in whole seconds.
    pub start: UnixTime,
    /// When it ended, in whole seconds. `None` while it runs.
    pub end: Option<UnixTime>,
    /// How long it was suspended between those two. A job that ends while it is suspended has its
    /// end set back to where that suspension began.
    #[serde(default)]
    pub suspended: Duration,
    /// All of its nodes, as a range expression.
    pub nodes: String,
    /// How many nodes that expression names.
    pub node_count: u32,
    /// Its GPUs on all nodes. `None` unless `gres/gpu` is in `AccountingStorageTRES`.
    pub gpus: Option<u32>,
    /// The mean part of a GPU that each of those is. `None` unless it has MIG instances of a type
    /// that is in `AccountingStorageTRES`.
    #[serde(default)]
    pub mean_share: Option<f64>,
    /// The text of the field that goodput goes to.
    pub comment: String,
}

impl Attempt {
    /// What `sacct` calls `Elapsed`: the time until its end, or else until `now`, in which it was
    /// not suspended.
    pub fn elapsed(&self, now: UnixTime) -> Duration {
        let since_start = self.end.unwrap_or(now).since(self.start);
        since_start.saturating_sub(self.suspended)
    }

    /// What is left of the attempt after a preflight that took so long.
    pub(super) fn after(&self, preflight: Duration) -> Self {
        Self {
            start: self.start.plus(preflight),
            ..self.clone()
        }
    }

    /// Whether the row still lacks details that are needed here.
    ///
    /// Before 24.11, Slurm may store a job's end some seconds before its name, user and class.
    /// Only the hub's archive and the rules for classes of jobs need those.
    pub fn is_too_bare(&self, config: &Config, is_archived: bool) -> bool {
        let needs_details = is_archived || !config.jobs.is_empty();
        needs_details && self.class.partition.is_empty()
    }

    /// Whether `rows`, read later, show `comment` for this attempt. The rest of its row may have
    /// changed since.
    pub fn reads_back(&self, rows: &[Self], comment: &str) -> bool {
        rows.iter()
            .any(|row| row.end == self.end && row.comment == comment)
    }

    /// How far `time` is outside the attempt. Slurm rounds the end down to a whole second.
    fn distance_to(&self, time: UnixTime) -> Duration {
        let before_start = self.start.since(time);
        let Some(end) = self.end else {
            return before_start;
        };
        let after_end = time.since(end.plus(Duration::from_secs(1)));
        before_start.max(after_end)
    }

    pub(super) fn node_names(&self) -> Vec<String> {
        hostlist::expand(&self.nodes).unwrap_or_default()
    }
}

named! {
    /// How an attempt ended.
    Ending {
        /// It exited with 0.
        Completed = "completed",
        /// It ended with an error.
        Failed = "failed",
        /// Its owner or an admin stopped it.
        Cancelled = "cancelled",
        /// It reached its time limit.
        Timeout = "timeout",
        /// One of its nodes went down.
        NodeFail = "node_fail",
        /// A job of higher priority took its nodes.
        Preempted = "preempted",
        /// It was put back in the queue.
        Requeued = "requeued",
    }
}

/// Joins the rows of each attempt into one, oldest attempt first.
///
/// Slurm begins a new row when a job gives up nodes. The last row, which `sacct` shows, stands for
/// them all, with the start and the size of the first.
pub fn join_resized(mut rows: Vec<Attempt>) -> Vec<Attempt> {
    rows.sort_by_key(|row| (row.start, !row.resized));

    let mut attempts = Vec::new();
    let mut first_row: Option<Attempt> = None;
    for row in rows {
        if row.resized {
            match &mut first_row {
                Some(first) => first.suspended += row.suspended,
                None => first_row = Some(row),
            }
        } else if let Some(first) = first_row.take() {
            attempts.push(Attempt {
                eligible: first.eligible,
                start: first.start,
                suspended: first.suspended + row.suspended,
                nodes: first.nodes,
                node_count: first.node_count,
                gpus: first.gpus,
                mean_share: first.mean_share,
                resized: true,
                ..row
            });
        } else {
            attempts.push(row);
        }
    }
    attempts
}

/// The attempt that `record` belongs to, if the clocks differ by no more than `skew`.
///
/// It is found by time, since Slurm 22.05 does not number attempts.
pub fn attempt_of<'a>(
    record: &Record,
    attempts: &'a [Attempt],
    skew: Duration,
) -> Option<&'a Attempt> {
    let nearest_to = |time| {
        attempts
            .iter()
            .filter(|attempt| hostlist::contains(&attempt.nodes, &record.node))
            .filter(|attempt| attempt.distance_to(time) <= skew)
            .min_by_key(|attempt| attempt.distance_to(time))
    };
    // A record that missed its end may reach into the next attempt.
    if !record.saw_end {
        return nearest_to(record.started);
    }
    // The record of a job that ended while it was suspended runs far past its row's end.
    let middle = record.started.plus(record.ended.since(record.started) / 2);
    let had_not_ended = |attempt: &&Attempt| {
        let end = attempt.end.unwrap_or(record.started);
        record.started.since(end) < Duration::from_secs(1)
    };
    nearest_to(middle).or_else(|| nearest_to(record.started).filter(had_not_ended))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{attempt, job, metered};

    #[test]
    fn a_bare_row_is_waited_for_only_where_its_class_or_name_is_needed() {
        let plain = Config::default();
        let by_class = Config::parse("[[jobs]]\nqos = 'a'\nprotect = true").unwrap();
        for (partition, expected) in [("", [false, true, true]), ("gpu", [false; 3])] {
            let class = JobClass {
                partition: partition.into(),
                ..JobClass::default()
            };
            let row = Attempt {
                class,
                ..attempt(100, 200, 1)
            };
            let needs = [(&plain, false), (&plain, true), (&by_class, false)];
            assert_eq!(
                needs.map(|(config, is_archived)| row.is_too_bare(config, is_archived)),
                expected
            );
        }
    }

    #[test]
    fn a_record_finds_its_own_attempt_or_waits() {
        let attempts = [
            attempt(100, 200, 2),
            attempt(230, 400, 2),
            Attempt {
                nodes: "n9".into(),
                ..attempt(500, 600, 1)
            },
        ];
        let start_of = |from, to, skew| {
            let record = metered("n1", &job(from, to), |_| 0);
            attempt_of(&record, &attempts, Duration::from_secs(skew))
                .map(|attempt| attempt.start.as_secs())
        };
        assert_eq!(start_of(195.0, 201.0, 2), Some(100), "a late prolog");
        assert_eq!(
            start_of(225.0, 395.0, 2),
            Some(230),
            "a clock that is behind"
        );
        assert_eq!(
            start_of(500.0, 600.0, 2),
            None,
            "its row has not reached slurmdbd yet"
        );
        assert_eq!(
            start_of(231.0, 900.0, 2),
            Some(230),
            "ended while suspended"
        );
        assert_eq!(start_of(402.0, 450.0, 2), None, "the next attempt's");
        assert_eq!(start_of(90.0, 92.0, 2), None);
        assert_eq!(start_of(90.0, 92.0, 300), Some(100));
    }

    #[test]
    fn a_comment_reads_back_from_its_own_row_though_slurm_has_filled_that_in() {
        let earlier = attempt(100, 200, 1);
        let bare = Attempt {
            name: "allocation".into(),
            ..attempt(230, 400, 1)
        };
        let written = |row: &Attempt| Attempt {
            name: "train".into(),
            comment: "text".into(),
            ..row.clone()
        };
        assert!(bare.reads_back(&[earlier.clone(), written(&bare)], "text"));
        assert!(!bare.reads_back(&[earlier.clone(), written(&bare)], "other text"));
        assert!(!bare.reads_back(&[written(&earlier), bare.clone()], "text"));
    }
}
