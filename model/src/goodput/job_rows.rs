//! Sorts the accounting rows under one id into jobs: an array's tasks, or a heterogeneous job's
//! parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Attempt, JobSummary, join_resized};
use crate::config::CommentField;
use crate::types::id::JobId;
use crate::types::time::UnixTime;

/// A row of the accounting database, whether or not its job has started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobRow {
    /// What it has in common with an attempt.
    #[serde(flatten)]
    pub attempt: Attempt,
    /// The field that the attempt's comment is from.
    pub field: Option<CommentField>,
    /// When the job was submitted, or put back in the queue.
    pub submitted: UnixTime,
    /// When it became eligible. `None` if it is held, or waits for another job.
    pub waiting_since: Option<UnixTime>,
    /// The heterogeneous job's id and this part's offset. `None` outside such a job.
    pub part: Option<(JobId, u32)>,
    /// The tasks of an array that have not started share a row. These are their indices, as a
    /// mask such as `0x1E`. It is empty in any other row.
    pub task_mask: String,
}

impl JobRow {
    /// Slurm gives a start also to a job that was cancelled in the queue, but no nodes.
    fn has_started(&self) -> bool {
        self.attempt.start > UnixTime(0) && self.attempt.node_count > 0
    }

    /// The tasks that share this row, in order.
    fn shared_by(&self) -> Vec<u32> {
        let digits = self.task_mask.strip_prefix("0x").unwrap_or_default();
        let mut tasks = Vec::new();
        for (place, digit) in (0..).zip(digits.chars().rev()) {
            let bits = digit.to_digit(16).unwrap_or(0);
            let set = (0..4).filter(|bit| bits & (1 << bit) != 0);
            tasks.extend(set.map(|bit| place * 4 + bit));
        }
        tasks
    }

    /// The id that stands for its whole array or heterogeneous job, or else its own.
    pub(super) fn whole_job(&self) -> JobId {
        let (Place::Alone(job) | Place::Part(job, _) | Place::Task(job, _) | Place::SharedRow(job)) =
            self.place();
        job
    }

    fn place(&self) -> Place {
        match (self.attempt.array_task, self.part) {
            (Some((array, task)), _) => Place::Task(array, task),
            _ if !self.task_mask.is_empty() => Place::SharedRow(self.attempt.job),
            (None, Some((first, offset))) => Place::Part(first, offset),
            (None, None) => Place::Alone(self.attempt.job),
        }
    }
}

/// Which job a row is of. Jobs are listed in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Alone(JobId),
    Part(JobId, u32),
    Task(JobId, u32),
    SharedRow(JobId),
}

/// What a user has asked to see.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Selection {
    /// A job, or all of the array or the heterogeneous job that has this id.
    Whole(JobId),
    /// One task of an array.
    Task(JobId, u32),
    /// Only the job with this id, though it may be the first part of a heterogeneous one.
    Part(JobId),
}

/// One job, task or part. It may also be several tasks that have not started.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    /// As sacct shows it, such as `123`, `123_4`, `123_[5-9]` or `123+1`.
    pub id: String,
    /// How many tasks it stands for, or 1.
    pub count: usize,
    /// Whether it belongs to an array.
    pub is_task: bool,
    /// The name that its owner chose.
    pub name: String,
    /// The owner's login name.
    pub user: String,
    /// Its attempts and figures.
    pub summary: JobSummary,
}

impl Selection {
    /// The jobs among `rows` that are meant, in the order of their ids.
    pub fn members(self, rows: Vec<JobRow>, now: UnixTime) -> Vec<Member> {
        let mut by_place: BTreeMap<Place, Vec<JobRow>> = BTreeMap::new();
        for row in rows {
            if let Some(place) = self.place_of(&row) {
                by_place.entry(place).or_default().push(row);
            }
        }
        by_place
            .into_iter()
            .filter_map(|(place, rows)| Member::of(place, rows, now))
            .collect()
    }

    /// `None` if the row is not meant.
    fn place_of(self, row: &JobRow) -> Option<Place> {
        match (self, row.place()) {
            (Self::Task(array, task), Place::SharedRow(_)) => {
                let is_among_them = row.shared_by().contains(&task);
                is_among_them.then_some(Place::Task(array, task))
            }
            (Self::Task(array, task), place) => {
                (place == Place::Task(array, task)).then_some(place)
            }
            (Self::Whole(job), place @ (Place::Task(first, _) | Place::Part(first, _)))
                if first == job =>
            {
                Some(place)
            }
            (Self::Whole(job) | Self::Part(job), place) => {
                (row.attempt.job == job).then_some(place)
            }
        }
    }
}

impl Member {
    /// The seconds that it has run, over all of its attempts.
    pub(super) fn ran_s(&self) -> u64 {
        self.summary.attempts.iter().map(|one| one.ran_s).sum()
    }

    /// `None` if there are no rows.
    fn of(place: Place, mut rows: Vec<JobRow>, now: UnixTime) -> Option<Self> {
        rows.sort_by_key(|row| (row.submitted, row.attempt.start));
        let latest = rows.last()?.clone();

        let mut attempts = Vec::new();
        for row in rows.into_iter().filter(JobRow::has_started) {
            attempts.push(without_false_figures(row));
        }
        let mut summary = JobSummary::of(join_resized(attempts), now);
        if !latest.has_started() {
            let until = latest.attempt.end.unwrap_or(now);
            let waited = latest.waiting_since.map(|since| until.since(since));
            summary.add_wait(waited.unwrap_or_default(), latest.attempt.ending);
        }

        let (id, count) = match place {
            Place::Alone(job) => (job.to_string(), 1),
            Place::Part(first, offset) => (format!("{first}+{offset}"), 1),
            Place::Task(array, task) => (format!("{array}_{task}"), 1),
            Place::SharedRow(array) => {
                let tasks = latest.shared_by();
                (format!("{array}_[{}]", ranges(&tasks)), tasks.len())
            }
        };
        Some(Self {
            id,
            count,
            is_task: matches!(place, Place::Task(..) | Place::SharedRow(_)),
            name: latest.attempt.name,
            user: latest.attempt.user,
            summary,
        })
    }
}

fn without_false_figures(row: JobRow) -> Attempt {
    let mut attempt = row.attempt;
    if row.field.and_then(|field| attempt.figures(field)).is_none() {
        attempt.comment.clear();
    }
    attempt
}

/// Sorted numbers as `1-3,7`.
fn ranges(numbers: &[u32]) -> String {
    let mut ranges = Vec::new();
    for run in numbers.chunk_by(|one, next| one + 1 == *next) {
        match run {
            [first, .., last] => ranges.push(format!("{first}-{last}")),
            _ => ranges.extend(run.iter().map(u32::to_string)),
        }
    }
    ranges.join(",")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::goodput::Ending;
    use crate::testing::attempt;

    pub const NOW: UnixTime = UnixTime(900_000);

    pub fn ran(job: u32, goodput: u32) -> JobRow {
        let idle = 100 - goodput;
        let unused = if goodput == 0 { "unused_gpus=1" } else { "" };
        let comment = format!(
            "goodput={goodput}% idle={idle}% throttled=0% stalled=0% lost=0% seen=100% gpu_h=1 \
             nodes=1/1 {unused} gpuvet=1"
        );
        JobRow {
            attempt: Attempt {
                job: JobId(job),
                comment,
                ..attempt(100, 200, 1)
            },
            field: Some(CommentField::SystemComment),
            ..JobRow::default()
        }
    }

    pub fn task(job: u32, index: u32, goodput: u32) -> JobRow {
        let mut row = ran(job, goodput);
        row.attempt.array_task = Some((JobId(10), index));
        row
    }

    pub fn waiting(job: u32, ending: Option<Ending>) -> JobRow {
        JobRow {
            attempt: Attempt {
                job: JobId(job),
                ending,
                end: ending.map(|_| UnixTime::from_secs(350)),
                ..Attempt::default()
            },
            submitted: UnixTime::from_secs(300),
            waiting_since: Some(UnixTime::from_secs(300)),
            ..JobRow::default()
        }
    }

    fn listed(selection: Selection, rows: &[JobRow]) -> Vec<String> {
        let members = selection.members(rows.to_vec(), NOW);
        let line = |one: &Member| format!("{} x{} {}", one.id, one.count, one.summary.state());
        members.iter().map(line).collect()
    }

    #[test]
    fn an_arrays_id_gives_all_of_its_tasks() {
        let rest = JobRow {
            task_mask: "0x02E0".into(),
            ..waiting(10, None)
        };
        let rows = [rest, task(12, 1, 90), task(11, 0, 0)];

        assert_eq!(
            listed(Selection::Whole(JobId(10)), &rows),
            [
                "10_0 x1 completed",
                "10_1 x1 completed",
                "10_[5-7,9] x4 pending"
            ]
        );
        for (selection, expected) in [
            (Selection::Whole(JobId(12)), "10_1 x1 completed"),
            (Selection::Task(JobId(10), 0), "10_0 x1 completed"),
            (Selection::Task(JobId(10), 9), "10_9 x1 pending"),
            (Selection::Task(JobId(10), 8), ""),
        ] {
            assert_eq!(listed(selection, &rows).concat(), expected);
        }
    }

    #[test]
    fn an_array_is_judged_by_all_of_its_tasks() {
        let rows = vec![
            task(11, 0, 90),
            task(12, 1, 90),
            task(13, 2, 0),
            task(10, 3, 0),
        ];
        let members = Selection::Whole(JobId(10)).members(rows, NOW);
        let whole = JobSummary::of_all(members.iter().map(|member| &member.summary));

        assert_eq!(whole.tally.hours.allocated(), 4.0);
        assert_eq!(whole.tally.hours.goodput, 1.8);
        let advice = whole.advice();
        assert!(advice.starts_with("2 of the 4 runs"), "{advice}");
    }

    #[test]
    fn a_heterogeneous_jobs_id_gives_all_of_its_parts() {
        let rows = [0, 1].map(|offset| JobRow {
            part: Some((JobId(20), offset)),
            ..ran(20 + offset, 50)
        });
        let parts = ["20+0 x1 completed", "20+1 x1 completed"];
        assert_eq!(listed(Selection::Whole(JobId(20)), &rows), parts);
        assert_eq!(listed(Selection::Part(JobId(20)), &rows), parts[..1]);
        assert_eq!(listed(Selection::Whole(JobId(21)), &rows), parts[1..]);
    }

    #[test]
    fn a_job_that_ended_in_the_queue_says_how() {
        for (ending, state, advice, queued_s) in [
            (None, "pending", "has not started", 600),
            (Some(Ending::Cancelled), "cancelled", "was cancelled", 50),
            (Some(Ending::Timeout), "timeout", "deadline", 50),
            (Some(Ending::NodeFail), "node_fail", "nodes failed", 50),
            (Some(Ending::Failed), "failed", "failed before", 50),
        ] {
            let members = Selection::Whole(JobId(7)).members(vec![waiting(7, ending)], NOW);
            let summary = &members[0].summary;
            assert_eq!((summary.state(), summary.queued_s), (state, queued_s));
            assert!(summary.advice().contains(advice), "{}", summary.advice());
        }

        let requeued = [ran(7, 90), waiting(7, Some(Ending::Cancelled))];
        let listed = listed(Selection::Whole(JobId(7)), &requeued);
        assert_eq!(listed, ["7 x1 cancelled"]);
    }

    #[test]
    fn a_running_job_has_no_figures_whatever_its_field_holds() {
        let mut row = ran(7, 100);
        (row.attempt.end, row.attempt.ending) = (None, None);
        let members = Selection::Whole(JobId(7)).members(vec![row], NOW);
        assert_eq!(members[0].summary.attempts[0].comment, None);
    }
}
