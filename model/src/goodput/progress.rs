//! A job's checkpoints and steps, in bounded memory however many it reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::named;
use crate::types::time::UnixTime;

const MOST_CHECKPOINTS: usize = 512;
const MOST_STEPS: usize = 64;
/// Marks that are closer than this are one checkpoint, which several ranks have reported.
const SAME_MARK_WITHIN: Duration = Duration::from_secs(1);

named! {
    /// How a checkpoint is known, from the least certain way to the most.
    Source {
        /// The job reports none, so the site's usual interval is assumed.
        Assumed = "assumed",
        /// Files changed under the job's checkpoint path.
        Path = "path",
        /// The job said so with `gpuvet mark`.
        Mark = "mark",
    }
}

/// A moment at which a job saved its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    /// When it was complete.
    pub at: UnixTime,
    /// How it is known.
    pub source: Source,
}

/// A training step that a job has reported.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// When it was reported.
    pub at: UnixTime,
    /// The job's own number for it.
    pub number: u64,
    /// The loss at that step, if the job reported a finite one.
    pub loss: Option<f64>,
}

/// The signs of progress that one node has seen of a job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The newest checkpoints, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// Steps spread over the whole attempt, oldest first. The first and the latest are always kept.
    pub steps: Vec<Step>,
    /// How many of both have been added. It shows that there is a new one, whatever its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

impl Progress {
    /// The newest checkpoint.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoints.last().copied()
    }

    /// The time of the latest checkpoint or step.
    pub fn latest(&self) -> Option<UnixTime> {
        let checkpoint = self.checkpoints.last().map(|checkpoint| checkpoint.at);
        let step = self.steps.last().map(|step| step.at);
        checkpoint.max(step)
    }

    /// A number that changes with each new checkpoint or step. `None` before the first.
    pub(super) fn count(&self) -> Option<u64> {
        self.count
    }

    /// Adds a checkpoint, unless a later one is known from the same source. Files that change
    /// within `settle` of each other are one checkpoint.
    pub fn add_checkpoint(&mut self, new: Checkpoint, settle: Duration) {
        let same_within = match new.source {
            Source::Path => settle,
            Source::Mark | Source::Assumed => SAME_MARK_WITHIN,
        };
        let checkpoints = &mut self.checkpoints;
        if let Some(index) = checkpoints.iter().rposition(|old| old.source == new.source) {
            let previous = checkpoints[index].at;
            if new.at <= previous {
                return;
            }
            if new.at.since(previous) < same_within {
                checkpoints.remove(index);
            }
        }

        let place = checkpoints.partition_point(|old| *old < new);
        checkpoints.insert(place, new);
        let excess = checkpoints.len().saturating_sub(MOST_CHECKPOINTS);
        checkpoints.drain(..excess);
        *self.count.get_or_insert(0) += 1;
    }

    /// Adds the latest step. A loss that JSON or the comment could not hold is left out.
    pub fn add_step(&mut self, step: Step) {
        let loss = step.loss.filter(|&loss| (loss as f32).is_finite());
        // One rank's report can be older than another's that came sooner.
        let at = self
            .steps
            .last()
            .map_or(step.at, |last| last.at.max(step.at));
        self.steps.push(Step { at, loss, ..step });
        thin(&mut self.steps, MOST_STEPS);
        *self.count.get_or_insert(0) += 1;
    }
}

/// Drops steps until `most` are left. The first and the last stay, and the rest are spread evenly
/// over time.
pub(super) fn thin(steps: &mut Vec<Step>, most: usize) {
    while steps.len() > most {
        let inner = 1..steps.len() - 1;
        let most_crowded =
            inner.min_by_key(|&index| steps[index + 1].at.since(steps[index - 1].at));
        steps.remove(most_crowded.unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTLE: Duration = Duration::from_secs(30);

    #[test]
    fn a_flood_takes_bounded_room_and_keeps_the_newest() {
        let mut progress = Progress::default();
        for number in 0..20_000 {
            let at = UnixTime::from_secs(number);
            progress.add_checkpoint(
                Checkpoint {
                    at,
                    source: Source::Mark,
                },
                SETTLE,
            );
            progress.add_step(Step {
                at,
                number,
                loss: Some(f64::NAN),
            });
        }
        assert_eq!(
            (progress.checkpoints.len(), progress.steps.len()),
            (MOST_CHECKPOINTS, MOST_STEPS)
        );
        assert_eq!(progress.checkpoint().unwrap().at.as_secs(), 19_999);
        assert_eq!(
            (
                progress.steps[0].number,
                progress.steps[MOST_STEPS - 1].number
            ),
            (0, 19_999)
        );
        assert_eq!(
            serde_json::from_str::<Progress>(&serde_json::to_string(&progress).unwrap()).unwrap(),
            progress
        );
    }

    #[test]
    fn a_step_that_was_sent_late_does_not_turn_the_time_back() {
        let mut progress = Progress::default();
        for second in [20, 10] {
            progress.add_step(Step {
                at: UnixTime::from_secs(second),
                number: 7,
                loss: None,
            });
        }
        assert_eq!(progress.latest(), Some(UnixTime::from_secs(20)));
    }

    #[test]
    fn the_files_of_one_checkpoint_are_one_and_old_news_is_none() {
        let mut progress = Progress::default();
        let path = Source::Path;
        let mark = Source::Mark;
        for (second, source) in [
            (10, path),
            (10, path),
            (25, path),
            (101, mark),
            (100, path),
            (5, path),
        ] {
            progress.add_checkpoint(
                Checkpoint {
                    at: UnixTime::from_secs(second),
                    source,
                },
                SETTLE,
            );
        }
        assert!(
            progress
                .checkpoints
                .iter()
                .map(|checkpoint| checkpoint.at.as_secs())
                .eq([25, 100, 101])
        );
    }
}
