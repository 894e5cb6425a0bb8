//! What two answers have in common. Counts differ all the time in a job that runs, so only those
//! that have stood still mean anything.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::answer::{Answer, Communicator, Rank};
use super::waits::Workers;

/// A job between two answers.
pub(super) struct Comparison {
    /// The communicators in which nothing was launched, and in which some rank may be waiting.
    pub frozen: Vec<Communicator>,
    /// The workers that have launched anything.
    pub active: Workers,
    /// All communicators of the later answer, largest first.
    pub all: Vec<Communicator>,
}

impl Comparison {
    /// `None` if the answers are not about the same communicators.
    pub fn of(earlier: &Answer, later: &Answer) -> Option<Self> {
        let before = earlier.communicators.iter();
        let before: BTreeMap<_, _> = before.map(|it| (it.identity(), it)).collect();
        let mut all = later.communicators.clone();
        all.iter().find(|it| before.contains_key(&it.identity()))?;

        all.sort_by_key(|communicator| Reverse(communicator.members().count()));
        // With a container for each task, all may have one pid and one device. They then cannot be
        // followed from one communicator to the next.
        if all.iter().any(has_twins) {
            all.truncate(1);
            all[0].ranks.iter_mut().for_each(forget_process);
            all[0].missing_ranks.iter_mut().for_each(forget_process);
        }

        let mut frozen = Vec::new();
        let mut active = Workers::new();
        for communicator in &all {
            let Some(before) = before.get(&communicator.identity()) else {
                active.extend(communicator.ranks.iter().map(Rank::worker));
                continue;
            };
            let (settled, moved) = compare(before, communicator);
            if moved.is_empty() {
                frozen.push(settled);
            }
            active.extend(moved);
        }
        frozen.retain(|it| it.ranks.iter().any(|rank| !active.contains(&rank.worker())));
        Some(Self {
            frozen,
            active,
            all,
        })
    }
}

fn has_twins(communicator: &Communicator) -> bool {
    let workers: Workers = communicator.members().map(Rank::worker).collect();
    workers.len() < communicator.members().count()
}

fn forget_process(rank: &mut Rank) {
    rank.pid = None;
}

/// Returns the communicator with only those missing that were so both times, and who has moved.
fn compare(earlier: &Communicator, later: &Communicator) -> (Communicator, Workers) {
    let counts_before = earlier.ranks.iter();
    let counts_before: BTreeMap<_, _> = counts_before
        .map(|rank| (rank.rank, rank.collective_counts))
        .collect();

    let mut moved = Workers::new();
    for rank in &later.ranks {
        let before = counts_before.get(&rank.rank);
        if before.is_some_and(|counts| *counts != rank.collective_counts) {
            moved.insert(rank.worker());
        }
    }

    let mut settled = later.clone();
    for rank in std::mem::take(&mut settled.missing_ranks) {
        match counts_before.get(&rank.rank) {
            Some(&collective_counts) => settled.ranks.push(Rank {
                collective_counts,
                ..rank
            }),
            None => settled.missing_ranks.push(rank),
        }
    }
    (settled, moved)
}
