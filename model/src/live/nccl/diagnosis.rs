//! Decides from two answers which rank holds the others up.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::NoAnswer;
use super::answer::{Answer, Rank, Worker};
use super::comparison::Comparison;
use super::waits::{Waits, Workers};

/// `ncclRemoteError` and `ncclTimeout`, which a rank gets for another's fault.
const SECOND_HAND_ERRORS: [u32; 2] = [6, 8];

/// What two answers show.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Diagnosis {
    /// Ranks still launch collectives.
    Running,
    /// None does, and all have launched the same. The job may hang all the same.
    NoneBehind,
    /// The others wait for this rank.
    Blamed(Culprit),
}

/// A rank as NCCL knows it. Its pid and its device are as the job sees them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    /// Its number in its largest communicator.
    pub rank: u32,
    /// Whether that communicator has all of the job's ranks.
    pub is_job_wide: bool,
    /// The address of its node.
    pub host: Option<IpAddr>,
    /// Its process.
    pub pid: Option<u32>,
    /// Its GPU in NVML. `None` if ranks on its node have the same, as when each sees only its own.
    pub device: Option<u32>,
    /// What is wrong with it.
    pub cause: Cause,
    /// Of how many more ranks that is true.
    pub others: usize,
    /// How many ranks the job has.
    pub ranks: usize,
}

/// What is wrong with a rank.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It has not answered for a minute.
    Dead,
    /// It has not answered either query.
    Unresponsive,
    /// It has this `ncclResult_t`.
    Error(u32),
    /// It has destroyed or aborted a communicator that most ranks still have.
    Left,
    /// It has not launched a collective that others have, and waits for nobody.
    Behind {
        /// The kind of collective, by its place in RAS's list.
        collective: usize,
        /// How many of those it has launched.
        launched: u64,
        /// The most that any rank has.
        most: u64,
        /// The one rank that has gone on, if several are behind that.
        only_ahead: Option<u32>,
    },
    /// It waits for ranks that wait for it.
    Mismatch,
}

/// Compares two answers that were given some seconds apart.
pub fn diagnose(earlier: &Answer, later: &Answer) -> Result<Diagnosis, NoAnswer> {
    if earlier.is_setting_up() || later.is_setting_up() {
        return Err(NoAnswer::SettingUp);
    }
    let comparison = Comparison::of(earlier, later).ok_or(NoAnswer::Unrelated)?;
    let job = Job::new(&comparison);

    // A rank that is gone or has failed explains any wait, so those come first.
    let culprit = job
        .absent()
        .or_else(|| job.failed(|code| !SECOND_HAND_ERRORS.contains(&code)))
        .or_else(|| job.left())
        .or_else(|| job.behind())
        .or_else(|| job.mismatched())
        .or_else(|| job.failed(|_| true));
    Ok(match culprit {
        Some(culprit) => Diagnosis::Blamed(culprit),
        None if comparison.active.is_empty() => Diagnosis::NoneBehind,
        None => Diagnosis::Running,
    })
}

struct Job<'a> {
    comparison: &'a Comparison,
    waits: Waits,
    /// Each worker's rank in its largest communicator.
    ranks: BTreeMap<Worker, u32>,
}

impl<'a> Job<'a> {
    fn new(comparison: &'a Comparison) -> Self {
        let mut ranks = BTreeMap::new();
        for member in comparison.all.iter().flat_map(|it| it.members()) {
            ranks.entry(member.worker()).or_insert(member.rank);
        }
        Self {
            waits: Waits::of(&comparison.frozen, &comparison.active),
            comparison,
            ranks,
        }
    }

    fn missing(&self, is_wanted: impl Fn(&Rank) -> bool) -> Workers {
        let frozen = self.comparison.frozen.iter();
        let missing = frozen.flat_map(|it| &it.missing_ranks);
        let wanted = missing.filter(|rank| is_wanted(rank));
        wanted.map(Rank::worker).collect()
    }

    fn absent(&self) -> Option<Culprit> {
        let dead = self.missing(|rank| rank.status.considered_dead);
        let silent = self.missing(|rank| rank.status.unresponsive);
        self.blame(&dead, |_| Some(Cause::Dead))
            .or_else(|| self.blame(&silent, |_| Some(Cause::Unresponsive)))
    }

    fn failed(&self, counts: impl Fn(u32) -> bool) -> Option<Culprit> {
        let mut errors = BTreeMap::new();
        for rank in self.comparison.frozen.iter().flat_map(|it| &it.ranks) {
            if let Some(code) = rank.error().filter(|&code| counts(code)) {
                errors.insert(rank.worker(), code);
            }
        }
        let workers = errors.keys().copied().collect();
        self.blame(&workers, |it| errors.get(it).copied().map(Cause::Error))
    }

    /// Where most ranks have left, they have given up waiting, or are done. So has a rank that
    /// others do not wait for, if they wait for someone.
    fn left(&self) -> Option<Culprit> {
        let mut gone = Workers::new();
        for communicator in &self.comparison.frozen {
            let is_leaving = |rank: &&Rank| rank.status.abort_flag || rank.status.destroy_flag;
            let leaving = communicator.ranks.iter().filter(is_leaving);
            let leavers: Vec<&Rank> = leaving.chain(&communicator.missing_ranks).collect();
            if leavers.len() * 2 <= communicator.members().count() {
                gone.extend(leavers.into_iter().map(Rank::worker));
            }
        }
        if !self.waits.waiters().is_empty() {
            gone = &gone & &self.waits.last_awaited();
        }
        self.blame(&(&gone - &self.comparison.active), |_| Some(Cause::Left))
    }

    fn behind(&self) -> Option<Culprit> {
        let laggards = &self.waits.last_awaited() - &self.comparison.active;
        let waiters = self.waits.waiters();
        let mut only_ahead = None;
        if waiters.len() == 1 && laggards.len() > 1 {
            only_ahead = waiters.first().and_then(|it| self.ranks.get(it)).copied();
        }
        self.blame(&laggards, |worker| {
            let wait = self.waits.for_worker(worker)?;
            Some(Cause::Behind {
                collective: wait.collective,
                launched: wait.least,
                most: wait.most,
                only_ahead,
            })
        })
    }

    fn mismatched(&self) -> Option<Culprit> {
        self.blame(&self.waits.odd_ones_of_cycle(), |_| Some(Cause::Mismatch))
    }

    /// Names the one with the lowest rank, and counts the rest. `None` if there are none.
    fn blame(
        &self,
        workers: &Workers,
        cause: impl Fn(&Worker) -> Option<Cause>,
    ) -> Option<Culprit> {
        let worker = workers.iter().min_by_key(|it| self.ranks.get(it))?;
        let place = |worker: &Worker| (worker.host, worker.device);
        let on_same_device = self.ranks.keys().filter(|it| place(it) == place(worker));
        let is_alone_on_device = on_same_device.count() == 1;
        Some(Culprit {
            rank: *self.ranks.get(worker)?,
            is_job_wide: self.comparison.all.first()?.members().count() == self.ranks.len(),
            host: worker.host,
            pid: worker.pid,
            device: worker.device.filter(|_| is_alone_on_device),
            cause: cause(worker)?,
            others: workers.len() - 1,
            ranks: self.ranks.len(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Change, WORLD, job, lose, rank};
    use super::*;

    fn summary(earlier: &Answer, later: &Answer) -> String {
        match diagnose(earlier, later) {
            Ok(Diagnosis::Blamed(culprit)) => {
                let cause = format!("{:?}", culprit.cause);
                let cause = cause.split(' ').next().unwrap();
                format!("{} {cause} +{}", culprit.rank, culprit.others)
            }
            Ok(other) => format!("{other:?}"),
            Err(why) => format!("{why:?}"),
        }
    }

    fn launch(job: &mut Answer, communicator: usize, ranks: impl IntoIterator<Item = usize>) {
        for number in ranks {
            let counts = &mut rank(job, communicator, number).collective_counts;
            counts.as_mut().unwrap().all_reduce += 1;
        }
    }

    fn hold_back(job: &mut Answer, communicator: usize, number: usize) {
        let size = job.communicators[communicator].ranks.len();
        launch(job, communicator, (0..size).filter(|&it| it != number));
    }

    fn call_another_collective(job: &mut Answer, communicator: usize, number: usize) {
        hold_back(job, communicator, number);
        let counts = &mut rank(job, communicator, number).collective_counts;
        counts.as_mut().unwrap().broadcast += 1;
    }

    #[test]
    fn a_frozen_job_blames_the_rank_that_waits_for_nobody() {
        let cases: [(&str, Change); 16] = [
            ("NoneBehind", |_| ()),
            ("5 Behind +0", |job| hold_back(job, WORLD, 5)),
            // Its number in the second node's communicator is 2.
            ("6 Behind +0", |job| hold_back(job, 2, 2)),
            // The whole second node is behind the first, and three there wait for the fourth.
            ("6 Behind +0", |job| {
                launch(job, WORLD, 0..4);
                hold_back(job, 2, 2);
            }),
            ("7 Behind +0", |job| {
                hold_back(job, WORLD, 7);
                launch(job, WORLD, 1..7);
            }),
            ("1 Behind +6", |job| launch(job, WORLD, [0])),
            ("5 Mismatch +0", |job| {
                call_another_collective(job, WORLD, 5)
            }),
            // Rank 0 waits for the cycle, and rank 1 for rank 0. Neither is part of it.
            ("6 Mismatch +0", |job| {
                call_another_collective(job, 2, 2);
                launch(job, WORLD, 0..4);
                hold_back(job, 1, 0);
            }),
            ("5 Mismatch +0", |job| {
                hold_back(job, WORLD, 5);
                launch(job, 2, [1]);
            }),
            ("6 Unresponsive +0", |job| {
                hold_back(job, WORLD, 1);
                lose(job, WORLD, 6).unresponsive = true;
                lose(job, 2, 2).unresponsive = true;
            }),
            ("6 Dead +0", |job| {
                rank(job, WORLD, 2).status.async_error = 2;
                lose(job, WORLD, 6).considered_dead = true;
            }),
            ("3 Error(1) +0", |job| {
                rank(job, WORLD, 2).status.async_error = 6;
                rank(job, WORLD, 3).status.async_error = 1;
            }),
            ("5 Behind +0", |job| {
                rank(job, WORLD, 2).status.async_error = 6;
                hold_back(job, WORLD, 5);
            }),
            ("3 Left +0", |job| {
                launch(job, WORLD, 4..8);
                lose(job, 1, 3);
            }),
            // A watchdog has aborted a rank that was waiting.
            ("5 Behind +0", |job| {
                hold_back(job, WORLD, 5);
                rank(job, WORLD, 0).status.abort_flag = true;
            }),
            ("SettingUp", |job| {
                hold_back(job, WORLD, 5);
                rank(job, 1, 0).status.init_state = 7;
            }),
        ];
        for (number, (expected, change)) in cases.into_iter().enumerate() {
            let mut job = job();
            change(&mut job);
            assert_eq!(summary(&job, &job), expected, "case {number}");
        }
    }

    #[test]
    fn only_what_has_stood_still_counts() {
        let cases: [(&str, Change); 6] = [
            ("Running", |job| launch(job, WORLD, 0..8)),
            // It is at work in another communicator.
            ("Running", |job| launch(job, 2, 0..4)),
            ("5 Behind +0", |job| launch(job, 1, 0..4)),
            ("5 Behind +0", |job| lose(job, WORLD, 2).unresponsive = true),
            ("Running", |job| job.communicators[2].hash = "new".into()),
            ("Unrelated", |job| {
                job.communicators.truncate(1);
                job.communicators[0].secondary_hash = "another step's".into();
            }),
        ];
        let mut earlier = job();
        hold_back(&mut earlier, WORLD, 5);
        for (number, (expected, change)) in cases.into_iter().enumerate() {
            let mut later = earlier.clone();
            change(&mut later);
            assert_eq!(summary(&earlier, &later), expected, "case {number}");
        }
    }

    #[test]
    fn ranks_with_one_pid_and_one_device_are_told_apart() {
        let mut job = job();
        hold_back(&mut job, WORLD, 5);
        for rank in job.communicators.iter_mut().flat_map(|it| &mut it.ranks) {
            (rank.pid, rank.nvml_dev) = (Some(1), Some(0));
        }
        let Ok(Diagnosis::Blamed(culprit)) = diagnose(&job, &job) else {
            panic!("{}", summary(&job, &job));
        };
        assert_eq!((culprit.rank, culprit.others), (5, 0));
        assert_eq!((culprit.pid, culprit.device), (None, None));
    }

    /// One rank stops, and each other goes on until it must wait for a rank that has not come.
    #[test]
    fn the_rank_that_stopped_is_found_in_any_program() {
        let members = [0..8, 0..4, 4..8];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let stopped = random.usize(0..8);
            let mut job = job();
            let mut is_stuck = [false; 8];
            is_stuck[stopped] = true;
            let program = (0..6).map(|_| random.usize(0..3)).chain([WORLD]);
            for communicator in program {
                let ranks = members[communicator].clone();
                let cannot_finish = ranks.clone().any(|rank| is_stuck[rank]);
                for (number, rank) in ranks.enumerate() {
                    if !is_stuck[rank] {
                        launch(&mut job, communicator, [number]);
                        is_stuck[rank] = cannot_finish;
                    }
                }
            }
            assert_eq!(summary(&job, &job), format!("{stopped} Behind +0"));
        }
    }
}
