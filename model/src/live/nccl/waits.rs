//! Who waits for whom, by the counts of collectives that have stood still.

use std::collections::{BTreeMap, BTreeSet};

use super::answer::{COLLECTIVES, Communicator, Worker};

pub(super) type Workers = BTreeSet<Worker>;

/// One kind of collective in one communicator, of which some ranks have launched more than others.
pub(super) struct Wait {
    /// Its place in [`COLLECTIVES`].
    pub collective: usize,
    pub least: u64,
    pub most: u64,
    /// Those that have launched the least. All the others wait for them.
    laggards: Workers,
    waiters: Workers,
}

/// All the waits of a job.
pub(super) struct Waits(Vec<Wait>);

impl Waits {
    /// A worker that is `active` in another communicator does not wait, whatever its counts.
    pub fn of(frozen: &[Communicator], active: &Workers) -> Self {
        let mut waits = Vec::new();
        for communicator in frozen {
            for collective in 0..COLLECTIVES.len() {
                waits.extend(wait_in(communicator, collective, active));
            }
        }
        Self(waits)
    }

    pub fn waiters(&self) -> Workers {
        self.0.iter().flat_map(|it| &it.waiters).copied().collect()
    }

    /// Those that others wait for, and that wait for nobody.
    pub fn last_awaited(&self) -> Workers {
        let laggards: Workers = self.0.iter().flat_map(|it| &it.laggards).copied().collect();
        &laggards - &self.waiters()
    }

    /// The first wait in which this worker is behind.
    pub fn for_worker(&self, worker: &Worker) -> Option<&Wait> {
        self.0.iter().find(|wait| wait.laggards.contains(worker))
    }

    /// Of the workers that wait for one another, the fewest that are behind in the same way. Those
    /// are the ones that have called something other than the rest.
    pub fn odd_ones_of_cycle(&self) -> Workers {
        let cycle = self.cycle();
        let mut behind_in: BTreeMap<Worker, Vec<usize>> = BTreeMap::new();
        for (number, wait) in self.0.iter().enumerate() {
            if !wait.waiters.is_disjoint(&cycle) {
                for &worker in wait.laggards.intersection(&cycle) {
                    behind_in.entry(worker).or_default().push(number);
                }
            }
        }

        let mut alike: BTreeMap<Vec<usize>, Workers> = BTreeMap::new();
        for (worker, waits) in behind_in {
            alike.entry(waits).or_default().insert(worker);
        }
        let fewest = alike.into_values().min_by_key(Workers::len);
        fewest.unwrap_or_default()
    }

    /// Drops those that only wait for a cycle, until each that is left is awaited by another.
    fn cycle(&self) -> Workers {
        let mut left = self.waiters();
        loop {
            let waits = self.0.iter().filter(|it| !it.waiters.is_disjoint(&left));
            let awaited = waits.flat_map(|wait| wait.laggards.intersection(&left));
            let awaited: Workers = awaited.copied().collect();
            if awaited.len() == left.len() {
                return left;
            }
            left = awaited;
        }
    }
}

fn wait_in(communicator: &Communicator, collective: usize, active: &Workers) -> Option<Wait> {
    let mut counts = Vec::new();
    for rank in &communicator.ranks {
        counts.push((rank.worker(), rank.collective_counts?.all()[collective]));
    }
    let mut wait = Wait {
        collective,
        least: counts.iter().map(|&(_, count)| count).min()?,
        most: counts.iter().map(|&(_, count)| count).max()?,
        laggards: Workers::new(),
        waiters: Workers::new(),
    };
    for (worker, count) in counts {
        if count == wait.least {
            wait.laggards.insert(worker);
        } else if !active.contains(&worker) {
            wait.waiters.insert(worker);
        }
    }
    (!wait.waiters.is_empty()).then_some(wait)
}
