//! Simulated jobs, from their records to the verdict.

use fastrand::Rng;

use super::{
    Collective, Hardware, JobTimings, NodeTimings, Placement, Record, Shape, Tally, words,
};

const SEEDS: u64 = 40;
const SIZE: u64 = 1 << 26;

/// A synchronous job. Each step is some work, an all-reduce within each node if it has those, and
/// an all-reduce between nodes.
struct Job {
    nodes: u32,
    per_node: u32,
    has_tensor_groups: bool,
    collective: Collective,
    /// The usual seconds of work in a step.
    work: f64,
    /// The chance that Inspector records a collective, which is below 1 before NCCL 2.30.
    recorded: f64,
    seconds: f64,
    rng: Rng,
}

impl Job {
    fn any(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let work = [0.2, 1.0, 20.0][rng.usize(..3)];
        Self {
            nodes: rng.u32(1..=4),
            per_node: rng.u32(2..=4),
            has_tensor_groups: rng.bool(),
            collective: Collective::AllReduce,
            work,
            recorded: if work < 1.0 && rng.bool() { 0.6 } else { 1.0 },
            seconds: f64::max(70.0, work * 40.0),
            rng,
        }
    }

    fn ranks(&self) -> u32 {
        self.nodes * self.per_node
    }

    /// The ranks of each communicator, in the order in which a step uses them.
    fn communicators(&self) -> Vec<Vec<u32>> {
        if !self.has_tensor_groups {
            return vec![(0..self.ranks()).collect()];
        }
        let ranks = || 0..self.ranks();
        let within = (0..self.nodes).map(|n| ranks().filter(|r| r / self.per_node == n).collect());
        let across =
            (0..self.per_node).map(|g| ranks().filter(|r| r % self.per_node == g).collect());
        within.chain(across).collect()
    }

    /// `delays` gets the time, and gives ranks with the share by which their work is longer.
    fn run(&mut self, mut delays: impl FnMut(f64) -> Vec<(u32, f64)>) -> Vec<NodeTimings> {
        let mut tallies = vec![Tally::default(); self.nodes as usize];
        let clocks: Vec<f64> = tallies.iter().map(|_| self.rng.f64() * 200.0).collect();
        let communicators = self.communicators();
        let mut now = 0.0;
        while now < self.seconds {
            let mut ready: Vec<f64> = (0..self.ranks())
                .map(|_| now + self.work * (1.0 + 0.02 * self.rng.f64()))
                .collect();
            for (rank, share) in delays(now) {
                ready[rank as usize] += self.work * share;
            }
            for (id, members) in communicators.iter().enumerate() {
                let last = members.iter().map(|&rank| ready[rank as usize]);
                let end = last.fold(0.0, f64::max) + self.work * 0.1;
                for (place, &rank) in members.iter().enumerate() {
                    let node = (rank / self.per_node) as usize;
                    let record = Record {
                        communicator: id as u64,
                        rank: place as u32,
                        ranks: members.len() as u32,
                        pid: rank,
                        written: (end + clocks[node]) as u64,
                        shape: Shape::new(self.collective, SIZE, self.nodes.into()),
                        microseconds: ((end - ready[rank as usize]) * 1e6) as u64,
                        bus_bytes: self.collective.bus_bytes(SIZE, members.len() as u32),
                    };
                    if self.rng.f64() < self.recorded {
                        tallies[node].add(&record);
                    }
                    ready[rank as usize] = end;
                }
            }
            now = ready.into_iter().fold(0.0, f64::max);
        }
        tallies.iter_mut().map(|tally| self.send(tally)).collect()
    }

    fn send(&self, tally: &mut Tally) -> NodeTimings {
        tally.place(|pid| {
            Some(Placement {
                pid: Some(pid),
                rank: Some(pid),
                gpu: Some(pid % self.per_node),
            })
        });
        tally.to_send(Hardware::default())
    }

    fn judge(&mut self, delays: impl FnMut(f64) -> Vec<(u32, f64)>) -> JobTimings {
        let nodes = self.run(delays);
        JobTimings::of(["n0", "n1", "n2", "n3"].into_iter().zip(&nodes))
    }
}

#[test]
fn a_rank_that_is_always_late_is_named_and_not_those_that_it_holds_up() {
    for seed in 0..SEEDS {
        let mut job = Job::any(seed);
        let rank = job.rng.u32(..job.ranks());
        let delay = 0.15 + 0.3 * job.rng.f64();
        let timings = job.judge(|_| vec![(rank, delay)]);

        let late = timings.late.unwrap_or_else(|| panic!("seed {seed}"));
        assert_eq!(late.placement.rank, Some(rank), "seed {seed}");
        assert_eq!(late.node, format!("n{}", rank / job.per_node));
        assert_eq!(late.others_on_node, 0, "seed {seed}");
        let error = late.wait_s / job.work - delay;
        assert!(error.abs() < 0.02, "seed {seed}: {late:?}");
    }
}

#[test]
fn the_share_of_the_time_is_what_the_others_really_waited() {
    for seed in 0..SEEDS {
        let mut job = Job {
            recorded: 1.0,
            ..Job::any(seed)
        };
        let collectives = if job.has_tensor_groups { 0.2 } else { 0.1 };
        let waited = 0.4 / (1.01 + 0.4 + collectives);
        let late = job.judge(|_| vec![(0, 0.4)]).late.unwrap();
        assert!((late.wait_share - waited).abs() < 0.03, "{seed}: {late:?}");
    }
}

#[test]
fn lateness_that_is_small_or_moves_about_names_nobody() {
    for seed in 0..SEEDS {
        let ranks = Job::any(seed).ranks();
        let turn = f64::max(15.0, Job::any(seed).work * 5.0);
        let mut rng = Rng::with_seed(seed);
        for (name, timings) in [
            ("even", Job::any(seed).judge(|_| vec![])),
            ("small", Job::any(seed).judge(|_| vec![(1, 0.015)])),
            (
                "random",
                Job::any(seed).judge(|_| vec![(rng.u32(..ranks), 0.5)]),
            ),
            (
                "in turns",
                Job::any(seed).judge(|now| vec![((now / turn) as u32 % ranks, 0.5)]),
            ),
            (
                "noisy",
                Job::any(seed).judge(|_| (0..ranks).map(|rank| (rank, rng.f64())).collect()),
            ),
        ] {
            assert!(timings.compared, "seed {seed}, {name}");
            assert_eq!(timings.late, None, "seed {seed}, {name}");
        }
    }
}

fn four_nodes() -> Job {
    Job {
        nodes: 4,
        per_node: 4,
        has_tensor_groups: true,
        work: 1.0,
        recorded: 1.0,
        seconds: 200.0,
        ..Job::any(1)
    }
}

#[test]
fn only_the_recent_past_counts() {
    let from_then_on = four_nodes().judge(|now| vec![(5, if now > 130.0 { 0.3 } else { 0.0 })]);
    assert_eq!(from_then_on.late.unwrap().placement.rank, Some(5));

    let until_then = four_nodes().judge(|now| vec![(5, if now < 180.0 { 0.3 } else { 0.0 })]);
    assert_eq!(until_then.late, None);

    let mut young = Job {
        seconds: 30.0,
        ..four_nodes()
    };
    let timings = young.judge(|_| vec![(5, 0.3)]);
    assert_eq!((timings.compared, timings.late), (false, None));
}

#[test]
fn a_slow_node_is_named_but_the_same_rank_of_every_node_is_not() {
    let slow_node = four_nodes().judge(|_| (8..12).map(|rank| (rank, 0.3)).collect());
    let late = slow_node.late.unwrap();
    assert_eq!((late.node.as_str(), late.others_on_node), ("n2", 3));

    let loaders = four_nodes().judge(|_| [0, 4, 8, 12].map(|rank| (rank, 0.3)).into());
    assert_eq!(loaders.late, None);
}

#[test]
fn a_short_broadcast_is_no_sign_of_lateness() {
    let mut job = Job {
        collective: Collective::Broadcast,
        ..four_nodes()
    };
    let timings = job.judge(|_| vec![(5, 0.3)]);
    assert_eq!(timings.collectives.len(), 1);
    assert_eq!(timings.late, None);
}

#[test]
fn no_records_can_make_a_node_keep_or_send_much() {
    let mut rng = Rng::with_seed(1);
    let mut tally = Tally::default();
    for written in 0..20_000 {
        let collective = Collective::ALL[rng.usize(..Collective::ALL.len())];
        tally.add(&Record {
            communicator: rng.u64(..),
            rank: 0,
            ranks: 2,
            pid: rng.u32(..100),
            written: written / 1000,
            shape: Shape::new(collective, rng.u64(..) >> rng.u32(..64), rng.u64(..3)),
            microseconds: 1,
            bus_bytes: None,
        });
    }
    let sent = tally.to_send(Hardware::default());
    assert_eq!(sent.processes.len(), 64);
    assert!(sent.totals.len() <= Collective::ALL.len() * 31 * 2);
    assert!(serde_json::to_vec(&tally).unwrap().len() < 1 << 20);

    let usual = four_nodes().run(|_| vec![]);
    assert!(serde_json::to_vec(&usual[0]).unwrap().len() < 4000);
}

#[test]
fn the_owner_reads_a_table_and_one_verdict() {
    let mut job = Job {
        has_tensor_groups: false,
        ..four_nodes()
    };
    let timings = job.judge(|_| vec![(5, 0.3)]);
    assert_eq!(
        words::table(&timings),
        [
            "COLLECTIVE        SIZE  OVER          MEAN  BUS GB/S  SHARE",
            "AllReduce       64 MiB  network   380.6 ms     0.331   100%",
        ]
    );
    assert_eq!(
        words::verdict(&timings),
        "Rank 5 on n1:GPU1 keeps arriving late, so that the others wait 297.8 ms in each \
         AllReduce of 64 MiB, and 21% of their time in all; the cause is not known: its GPU has \
         not been read."
    );
}
