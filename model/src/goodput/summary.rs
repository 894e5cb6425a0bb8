//! A job over all of its attempts, from their accounting rows alone.

use std::time::Duration;

use super::{Attempt, Comment, Ending, Tally};
use crate::types::time::UnixTime;

/// An attempt that a prolog refused ran for no longer than this, and has nothing to add.
const REFUSED_WITHIN_S: u64 = 1;

/// One attempt, with its wait and its figures.
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptSummary {
    /// Its accounting row.
    pub attempt: Attempt,
    /// The seconds that it waited since the attempt before it ended, or since it became eligible.
    pub queued_s: u64,
    /// The seconds that it ran, or has run so far.
    pub ran_s: u64,
    /// Its figures. `None` until they have been written.
    pub comment: Option<Comment>,
}

impl AttemptSummary {
    /// How it ended, or `running`.
    pub fn state(&self) -> &'static str {
        self.attempt.ending.map_or("running", Ending::name)
    }

    /// Its GPU-hours. Without figures, they are Slurm's and count as not seen.
    fn tally(&self) -> Tally {
        match &self.comment {
            Some(comment) => Tally::of(comment),
            None => {
                let count = f64::from(self.attempt.gpus.unwrap_or(0));
                let gpus = count * self.attempt.mean_share.unwrap_or(1.0);
                Tally::not_seen(gpus * self.ran_s as f64 / 3600.0)
            }
        }
    }

    fn goodput(&self) -> Option<f64> {
        self.comment.as_ref()?.goodput
    }

    /// The fault for which its preflight ended it, if it did.
    pub(super) fn fault_in_preflight(&self) -> Option<&str> {
        self.comment.as_ref()?.fault_in_preflight(self.ran_s)
    }

    fn preflight_s(&self) -> u64 {
        let comment = self.comment.as_ref();
        comment.and_then(|it| it.preflight_s).unwrap_or(0)
    }

    /// The seconds that it ran after any preflight.
    fn own_s(&self) -> u64 {
        if self.fault_in_preflight().is_some() {
            return 0;
        }
        self.ran_s.saturating_sub(self.preflight_s())
    }

    /// The seconds of its own until a GPU did work. `None` if it was not measured.
    fn startup_s(&self) -> Option<u64> {
        if self.goodput().is_none() && self.own_s() > REFUSED_WITHIN_S {
            return None;
        }
        let Some(comment) = &self.comment else {
            return Some(0);
        };
        match comment.first_work_s {
            Some(seconds) => Some(seconds.min(self.ran_s).saturating_sub(self.preflight_s())),
            // The work began while it was not seen.
            None if comment.goodput > Some(0.0) && comment.seen < 100.0 => None,
            None => Some(0),
        }
    }

    /// Its run time multiplied by its goodput. `None` if that is not known.
    fn effective_s(&self) -> Option<f64> {
        let was_refused = self.attempt.end.is_some() && self.own_s() <= REFUSED_WITHIN_S;
        match self.goodput() {
            Some(percent) => Some(self.own_s() as f64 * percent / 100.0),
            None if was_refused => Some(0.0),
            None => None,
        }
    }
}

/// What came of a job's last wait for nodes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Wait {
    /// It got them.
    Over,
    /// It is still in the queue.
    Pending,
    /// It ended there.
    Ended(Ending),
}

/// A job's figures over all of its attempts.
#[derive(Debug, Clone, PartialEq)]
pub struct JobSummary {
    /// Each attempt, oldest first.
    pub attempts: Vec<AttemptSummary>,
    /// Their GPU-hours.
    pub tally: Tally,
    /// The energy of the attempts that measured it. `None` if none did.
    pub kwh: Option<f64>,
    /// The seconds spent waiting and running.
    pub wall_s: u64,
    /// The seconds spent waiting.
    pub queued_s: u64,
    /// The seconds from the start of each later attempt until a GPU did work. `None` unless each
    /// of them was measured.
    pub restart_s: Option<u64>,
    /// The sum of each attempt's run time multiplied by its goodput. `None` unless every attempt
    /// has that.
    pub effective_s: Option<u64>,
    pub(super) wait: Wait,
}

impl JobSummary {
    /// Sums up the accounting rows of a job's attempts, which are oldest first.
    pub fn of(rows: Vec<Attempt>, now: UnixTime) -> Self {
        let attempts = summarise_each(rows, now);
        let later = attempts.iter().skip(1);
        Self {
            restart_s: later.map(AttemptSummary::startup_s).sum(),
            ..Self::of_attempts(attempts)
        }
    }

    /// Adds up the tasks of an array, or the parts of a heterogeneous job.
    pub fn of_all<'a>(jobs: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let attempts = jobs.clone().flat_map(|job| job.attempts.iter().cloned());
        Self {
            wall_s: jobs.clone().map(|job| job.wall_s).sum(),
            queued_s: jobs.clone().map(|job| job.queued_s).sum(),
            restart_s: jobs.clone().map(|job| job.restart_s).sum(),
            wait: Self::common_wait(jobs.map(|job| job.wait).collect()),
            ..Self::of_attempts(attempts.collect())
        }
    }

    fn common_wait(waits: Vec<Wait>) -> Wait {
        if waits.contains(&Wait::Pending) {
            return Wait::Pending;
        }
        waits.last().copied().unwrap_or(Wait::Over)
    }

    fn of_attempts(attempts: Vec<AttemptSummary>) -> Self {
        let mut tally = Tally::default();
        for attempt in &attempts {
            tally.add(attempt.tally(), 1.0);
        }
        let kwh = comments(&attempts)
            .iter()
            .filter_map(|comment| comment.kwh)
            .reduce(|sum, kwh| sum + kwh);

        let queued_s: u64 = attempts.iter().map(|attempt| attempt.queued_s).sum();
        let ran_s: u64 = attempts.iter().map(|attempt| attempt.ran_s).sum();
        let effective_s: Option<f64> = attempts.iter().map(AttemptSummary::effective_s).sum();

        Self {
            tally,
            kwh,
            wall_s: queued_s + ran_s,
            queued_s,
            restart_s: None,
            effective_s: effective_s.map(|seconds| seconds.round() as u64),
            wait: Wait::Over,
            attempts,
        }
    }

    /// Adds a wait that has led to no attempt. `ending` is `None` while it lasts.
    pub(super) fn add_wait(&mut self, waited: Duration, ending: Option<Ending>) {
        self.queued_s += waited.as_secs();
        self.wall_s += waited.as_secs();
        self.wait = ending.map_or(Wait::Pending, Wait::Ended);
    }

    /// `running` or `pending` while any of it is, and then how the last of it ended.
    pub fn state(&self) -> &'static str {
        let is_running = self.attempts.iter().any(|one| one.attempt.end.is_none());
        match (self.wait, self.attempts.last()) {
            _ if is_running => "running",
            (Wait::Ended(ending), _) => ending.name(),
            (Wait::Over, Some(last)) => last.state(),
            (Wait::Pending | Wait::Over, _) => "pending",
        }
    }
}

fn summarise_each(rows: Vec<Attempt>, now: UnixTime) -> Vec<AttemptSummary> {
    let mut attempts = Vec::new();
    let mut previous_end = None;
    for attempt in rows {
        let queued_since = previous_end.unwrap_or(attempt.eligible);
        previous_end = attempt.end;
        attempts.push(AttemptSummary {
            queued_s: attempt.start.since(queued_since).as_secs(),
            ran_s: attempt.elapsed(now).as_secs(),
            comment: Comment::parse(&attempt.comment),
            attempt,
        });
    }
    attempts
}

/// The comments of the attempts that have one.
pub(super) fn comments(attempts: &[AttemptSummary]) -> Vec<&Comment> {
    attempts
        .iter()
        .filter_map(|attempt| attempt.comment.as_ref())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::goodput::Hours;
    use crate::testing::attempt;

    fn row(start: u64, end: u64, pairs: &str) -> Attempt {
        let rest = "idle=0% throttled=0% stalled=0% lost=0% seen=100% gpu_h=10 nodes=1/1 gpuvet=1";
        Attempt {
            comment: format!("{pairs} {rest}"),
            ..attempt(start, end, 1)
        }
    }

    #[test]
    fn attempts_add_up_to_effective_time_over_wall_time() {
        let rows = vec![
            Attempt {
                eligible: UnixTime::from_secs(100),
                ..row(400, 4400, "goodput=75% lost=25% first_work_s=50")
            },
            row(5000, 7000, "goodput=90% idle=10% seen=50% first_work_s=200"),
        ];
        let summary = JobSummary::of(rows, UnixTime::from_secs(9999));
        assert_eq!(
            (summary.wall_s, summary.queued_s, summary.restart_s),
            (6900, 900, Some(200))
        );
        assert_eq!(summary.effective_s, Some(3000 + 1800));
        assert_eq!(
            summary.tally.hours,
            Hours {
                goodput: 12.0,
                idle: 0.5,
                lost: 2.5,
                not_seen: 5.0,
                ..Hours::default()
            }
        );
    }

    #[test]
    fn a_restart_that_was_not_seen_is_not_taken_for_zero() {
        let rows = vec![
            row(0, 100, "goodput=100%"),
            row(200, 300, "goodput=100% seen=76%"),
        ];
        let summary = JobSummary::of(rows, UnixTime::from_secs(999));
        assert_eq!(summary.restart_s, None);
    }

    #[test]
    fn an_attempt_with_no_figures_is_not_taken_for_zero() {
        let running = Attempt {
            end: None,
            ending: None,
            gpus: Some(4),
            ..attempt(200, 0, 1)
        };
        let now = UnixTime::from_secs(2000);

        let alone = JobSummary::of(vec![running.clone()], now);
        let hours = alone.tally.buckets().map(|(_, hours)| hours);
        assert_eq!(hours, [None, None, None, None, None, Some(2.0)]);
        assert_eq!(alone.tally.unknown().len(), 5);

        let requeued = JobSummary::of(vec![row(0, 100, "goodput=100%"), running], now);
        assert_eq!((requeued.effective_s, requeued.restart_s), (None, None));
        assert_eq!(requeued.tally.hours.allocated(), 12.0);
    }

    #[test]
    fn the_advice_is_about_what_cost_the_most() {
        for (pairs, expected) in [
            ("goodput=90% idle=10%", "well used"),
            ("goodput=90% idle=10% fault=xid119@n1:GPU3", "xid119"),
            (
                "goodput=60% idle=30% stalled=10%",
                "waited for 3.00 GPU-hours",
            ),
            (
                "goodput=50% idle=50% unused_gpus=2",
                "never used 2 of its GPUs",
            ),
            ("goodput=0% idle=100% unused_gpus=4", "never used a GPU"),
            (
                "goodput=60% idle=10% stalled=30%",
                "hung for 3.00 GPU-hours: set a timeout",
            ),
            (
                "goodput=60% stalled=40% straggler=n2:GPU1:absent straggler_gpu_h=4",
                "the rank on n2:GPU1",
            ),
            ("goodput=60% idle=10% lost=30%", "checkpoint more often"),
            (
                "goodput=90% idle=10% lost=unknown",
                "give --gpuvet-checkpoint",
            ),
            (
                "goodput=87% idle=10% throttled=3% straggler=n2:GPU1:thermal straggler_gpu_h=2",
                "n2:GPU1 ran slower",
            ),
            (
                "goodput=99% fault=xid95@n1:GPU0",
                "only checkpoints from before",
            ),
            (
                "goodput=20% idle=80% unused_gpus=1 fault=xid79@n1:GPU0",
                "A fault hit the job (xid79@n1:GPU0)",
            ),
            ("goodput=100% seen=30%", "Only 30% of"),
            ("goodput=100% stalled=unknown", "could not tell"),
            ("goodput=unknown seen=0% mig=1", "MIG instance"),
        ] {
            let advice = JobSummary::of(vec![row(0, 100, pairs)], UnixTime(0)).advice();
            assert!(advice.contains(expected), "{pairs}: {advice}");
        }
    }
}
