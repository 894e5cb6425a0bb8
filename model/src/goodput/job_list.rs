//! A user's recent jobs, with one entry for a whole array or heterogeneous job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Hours, JobRow, JobSummary, Member, Selection, Tally, Unjudged};
use crate::types::id::JobId;
use crate::types::time::UnixTime;

/// Some of a user's jobs, and the sum of all of them. Its size does not grow with their number.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobList {
    /// Those that run, then those that wait, then those that have ended. Each kind is newest first.
    pub jobs: Vec<ListedJob>,
    /// How many jobs there are, listed or not.
    pub count: usize,
    /// The GPU-hours of all of those.
    pub hours: Hours,
    /// The buckets that may have more.
    pub unjudged: Unjudged,
}

/// One job, array or heterogeneous job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedJob {
    /// The id that stands for all of it.
    pub job: JobId,
    /// The name that its owner chose.
    pub name: String,
    /// As [`JobSummary::state`] gives it.
    pub state: String,
    /// How many of its tasks are in each state. It is empty unless this is an array.
    pub tasks: BTreeMap<String, usize>,
    /// When its first attempt began. `None` if it has had none.
    pub start: Option<UnixTime>,
    /// When its last part ended. `None` while any of it runs or waits.
    pub end: Option<UnixTime>,
    /// The seconds that its longest task or part has run, over all attempts.
    pub ran_s: u64,
    /// Its GPU-hours.
    pub hours: Hours,
    /// The buckets that may have more.
    pub unjudged: Unjudged,
}

/// Jobs are listed in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    Pending,
    Ended,
}

impl JobList {
    /// Sums up one user's accounting rows, and lists at most `limit` jobs.
    pub fn of(rows: Vec<JobRow>, limit: usize, now: UnixTime) -> Self {
        let mut by_job: BTreeMap<JobId, Vec<JobRow>> = BTreeMap::new();
        for row in rows {
            by_job.entry(row.whole_job()).or_default().push(row);
        }
        let jobs: Vec<ListedJob> = by_job
            .into_iter()
            .filter_map(|(job, rows)| ListedJob::of(job, rows, now))
            .collect();

        let mut total = Tally::default();
        for job in &jobs {
            total.add(job.tally(), 1.0);
        }
        Self {
            count: jobs.len(),
            jobs: newest_of_each_phase(jobs, limit),
            hours: total.hours,
            unjudged: total.unjudged,
        }
    }

    /// The hours of all jobs, with what they lack.
    pub fn tally(&self) -> Tally {
        let Self {
            hours, unjudged, ..
        } = *self;
        Tally { hours, unjudged }
    }
}

/// The phases take turns, so that a long queue hides neither what runs nor what has ended.
fn newest_of_each_phase(mut jobs: Vec<ListedJob>, limit: usize) -> Vec<ListedJob> {
    jobs.sort_by_key(|job| (job.phase(), Reverse((job.end, job.job))));

    let mut turns = Vec::new();
    for phase in jobs.chunk_by(|one, next| one.phase() == next.phase()) {
        turns.extend(phase.iter().take(limit).enumerate());
    }
    turns.sort_by_key(|&(turn, _)| turn);
    turns.truncate(limit);
    turns.sort_by_key(|&(turn, job)| (job.phase(), turn));
    turns.into_iter().map(|(_, job)| job.clone()).collect()
}

impl ListedJob {
    /// `None` if there are no rows.
    fn of(job: JobId, rows: Vec<JobRow>, now: UnixTime) -> Option<Self> {
        let last_end = rows.iter().filter_map(|row| row.attempt.end).max();
        let members = Selection::Whole(job).members(rows, now);
        let whole = JobSummary::of_all(members.iter().map(|member| &member.summary));

        let mut tasks = BTreeMap::new();
        for task in members.iter().filter(|member| member.is_task) {
            *tasks.entry(task.summary.state().into()).or_default() += task.count;
        }
        let mut listed = Self {
            job,
            name: members.first()?.name.clone(),
            state: whole.state().into(),
            tasks,
            start: whole.attempts.iter().map(|one| one.attempt.start).min(),
            end: None,
            ran_s: members.iter().map(Member::ran_s).max()?,
            hours: whole.tally.hours,
            unjudged: whole.tally.unjudged,
        };
        if listed.phase() == Phase::Ended {
            listed.end = last_end;
        }
        Some(listed)
    }

    /// Its hours, with what they lack.
    pub fn tally(&self) -> Tally {
        Tally {
            hours: self.hours,
            unjudged: self.unjudged,
        }
    }

    /// Whether any of it runs.
    pub fn is_running(&self) -> bool {
        self.phase() == Phase::Running
    }

    fn phase(&self) -> Phase {
        match self.state.as_str() {
            "running" => Phase::Running,
            "pending" => Phase::Pending,
            _ => Phase::Ended,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::goodput::Ending;
    use crate::goodput::job_rows::tests::{NOW, ran, task, waiting};

    fn running(job: u32) -> JobRow {
        let mut row = ran(job, 0);
        (row.attempt.end, row.attempt.ending) = (None, None);
        row.attempt.gpus = Some(2);
        row
    }

    fn ids(list: &JobList) -> Vec<u32> {
        list.jobs.iter().map(|listed| listed.job.0).collect()
    }

    #[test]
    fn an_array_a_heterogeneous_job_and_a_requeued_job_are_one_entry_each() {
        let mut failed = task(12, 1, 30);
        failed.attempt.ending = Some(Ending::Failed);
        let rest = JobRow {
            task_mask: "0x1C".into(),
            ..waiting(10, None)
        };
        let part = |offset| JobRow {
            part: Some((JobId(20), offset)),
            ..ran(20 + offset, 50)
        };
        let mut again = ran(30, 100);
        again.attempt.start = UnixTime::from_secs(500);
        again.attempt.end = Some(UnixTime::from_secs(700));
        let rows = [task(11, 0, 90), failed, rest, part(0), part(1)];
        let rows = [&rows[..], &[ran(30, 0), again]].concat();

        let list = JobList::of(rows, 20, NOW);
        assert_eq!((ids(&list), list.count), (vec![10, 30, 20], 3));
        let [array, requeued, parts] = &list.jobs[..] else {
            panic!("{list:?}");
        };
        let states = [("completed", 1), ("failed", 1), ("pending", 3)];
        assert_eq!(array.tasks, states.map(|(it, n)| (it.into(), n)).into());
        assert_eq!((array.state.as_str(), array.end), ("pending", None));
        assert_eq!(array.hours.goodput_percent(), Some(60.0));
        assert_eq!((requeued.ran_s, requeued.hours.goodput), (300, 1.0));
        assert_eq!((parts.ran_s, parts.hours.allocated()), (100, 2.0));
        assert!(parts.tasks.is_empty());
        assert_eq!(list.hours.allocated(), 6.0);
    }

    #[test]
    fn a_job_that_runs_or_waits_has_no_goodput_yet() {
        let list = JobList::of(vec![waiting(8, None), running(7)], 20, NOW);
        let [running, pending] = &list.jobs[..] else {
            panic!("{list:?}");
        };
        assert_eq!((running.ran_s, running.end), (800, None));
        assert_eq!(running.hours.goodput_percent(), None);
        assert_eq!(running.hours.not_seen, 2.0 * 800.0 / 3600.0);
        assert_eq!((pending.start, pending.hours.allocated()), (None, 0.0));
    }

    #[test]
    fn many_jobs_of_one_kind_hide_no_other_and_all_are_counted() {
        let mut rows = vec![running(1)];
        rows.extend((100..200).map(|job| ran(job, 75)));
        rows.extend((200..300).map(|job| waiting(job, None)));

        let list = JobList::of(rows, 5, NOW);
        assert_eq!(ids(&list), [1, 299, 298, 199, 198]);
        assert_eq!((list.count, list.hours.goodput), (201, 75.0));
    }
}
