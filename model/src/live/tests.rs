//! Jobs whose suspect is known, from samples through to the sentence.

use std::time::Duration;

use Load::*;

use super::*;
use crate::goodput::{GpuSample, Interval, Meter, Sample};
use crate::readings::gpu::{ClockReasons, Megahertz, Milliwatts};
use crate::readings::job::Job;
use crate::testing::{hung, job, sample, throttled};
use crate::types::id::GpuUuid;

const STALL_AFTER: Duration = Duration::from_mins(5);
const GPUS_PER_NODE: u32 = 4;

#[derive(Clone, Copy)]
enum Load {
    Busy(u32),
    /// It spins in a collective.
    Spinning,
    /// At half the clock, for heat.
    Hot,
    /// At three quarters of the clock, with these reasons.
    Clocked(u64),
    /// At this clock, under a lowered power limit.
    Capped(u32),
    /// The driver does not answer for it.
    Unread,
}

fn reading(index: u32, load: Load) -> GpuSample {
    let busy = |percent| GpuSample {
        uuid: GpuUuid(format!("GPU-{index}")),
        index,
        ..sample(0, percent).gpus.remove(0)
    };
    match load {
        Busy(percent) => busy(percent),
        Spinning => hung(busy(100)),
        Hot => throttled(busy(100)),
        Clocked(reasons) => GpuSample {
            sm_clock: Some(Megahertz(1485)),
            clock_reasons: Some(ClockReasons(reasons)),
            ..busy(100)
        },
        Capped(mhz) => GpuSample {
            sm_clock: Some(Megahertz(mhz)),
            clock_reasons: Some(ClockReasons(ClockReasons::SOFTWARE_POWER_CAP)),
            power: Some(Milliwatts(400_000)),
            power_limit: Some(Milliwatts(400_000)),
            default_power_limit: Some(Milliwatts(700_000)),
            ..busy(100)
        },
        Unread => GpuSample {
            busy_percent: None,
            ..busy(0)
        },
    }
}

/// A job with one rank on each GPU, and four of those on each node.
struct Run {
    job: Job,
    /// Each node's meter and last sample.
    nodes: Vec<(Meter, Option<Sample>)>,
    second: u64,
}

impl Run {
    fn on(nodes: usize) -> Self {
        let uuids = (0..GPUS_PER_NODE).map(|index| Some(GpuUuid(format!("GPU-{index}"))));
        Self {
            job: Job {
                gpus: uuids.collect(),
                end: None,
                ..job(0.0, 0.0)
            },
            nodes: vec![Default::default(); nodes],
            second: 0,
        }
    }

    /// Goes on for some seconds, with each rank's load.
    fn go(&mut self, seconds: u64, mut load: impl FnMut(u32) -> Load) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            for (node, (meter, previous)) in (0..).zip(&mut self.nodes) {
                let read = |gpu| reading(gpu, load(node * GPUS_PER_NODE + gpu));
                let next = Sample {
                    gpus: (0..GPUS_PER_NODE).map(read).collect(),
                    ..sample(self.second, 0)
                };
                let interval = Interval::ending_with(&next, previous.as_ref(), None);
                meter.count(&self.job, &interval, STALL_AFTER, &[]);
                *previous = Some(next);
            }
        }
        self
    }

    fn view(&self) -> JobView {
        let mut view = JobView::default();
        for (node, (meter, _)) in (0..).zip(&self.nodes) {
            let now = self.second as f64 + 0.5;
            let process = |gpu| JobProcess {
                gpus: vec![gpu],
                rank: Some(node * GPUS_PER_NODE + gpu),
                ..JobProcess::default()
            };
            let gpus = (0..GPUS_PER_NODE as usize).map(|at| GpuView::of(&meter.recent(at), now));
            view.nodes.push(NodeView {
                node: format!("n{}", node + 1),
                gpus: gpus.collect(),
                processes: (0..GPUS_PER_NODE).map(process).collect(),
                ..NodeView::default()
            });
        }
        view
    }

    fn suspect(&self) -> Option<(u32, Blame)> {
        let suspect = judge(&self.view()).suspect?;
        Some((suspect.rank.unwrap(), suspect.blame))
    }

    fn sentence(&self) -> String {
        judge(&self.view()).sentence
    }
}

/// One rank has the first load, and the others the second.
fn only(odd: u32, own: Load, others: Load) -> impl Fn(u32) -> Load {
    move |rank| if rank == odd { own } else { others }
}

#[test]
fn a_gpu_at_40_among_others_at_95_is_named_within_25_s_and_cleared_as_it_recovers() {
    for healthy_for in [0, 100] {
        let mut run = Run::on(2);
        run.go(healthy_for, |_| Busy(95));
        assert_eq!(run.go(15, only(5, Busy(40), Busy(95))).suspect(), None);
        assert_eq!(
            run.go(10, only(5, Busy(40), Busy(95))).sentence(),
            "The suspect is n2:GPU1 (rank 5): it is 40% busy and the others 95%, so look at its \
             own work or input."
        );
        assert_eq!(run.suspect(), Some((5, Blame::Job)));
        assert_eq!(
            run.go(6, |_| Busy(95)).sentence(),
            "All is well: the job keeps 8 GPUs 95% busy."
        );
    }
}

#[test]
fn a_rank_that_waits_for_its_input_in_bursts_is_named() {
    let mut run = Run::on(1);
    for _ in 0..8 {
        run.go(2, only(2, Busy(10), Busy(100))).go(1, |_| Busy(100));
    }
    assert_eq!(run.suspect(), Some((2, Blame::Job)));
}

#[test]
fn a_slow_machine_is_named_though_its_gpu_is_the_busiest() {
    for (load, seconds, why) in [
        (Hot, 12, "heat holds it to 50% of its speed"),
        (Clocked(0), 24, "its clock is 75% of the others'"),
    ] {
        let mut run = Run::on(2);
        run.go(30, |_| Busy(95)).go(4, only(6, load, Busy(95)));
        assert_eq!(run.suspect(), None);
        let sentence = run.go(seconds - 4, only(6, load, Busy(95))).sentence();
        assert!(sentence.contains(why), "{sentence}");
        assert_eq!(run.suspect(), Some((6, Blame::Machine)));
    }
}

#[test]
fn a_power_limit_that_all_gpus_share_has_no_suspect_but_one_that_is_slower_yet() {
    let mut run = Run::on(2);
    // A limit that is there from the start is the usual one, and slows nothing.
    run.go(30, |_| Busy(100));
    run.go(60, only(1, Capped(1350), Capped(1400)));
    assert_eq!(run.suspect(), None);
    assert!(
        run.sentence().contains("holds the GPUs alike"),
        "{}",
        run.sentence()
    );

    for others in [Capped(1400), Busy(100)] {
        let suspect = run.go(60, only(1, Capped(900), others)).suspect();
        assert_eq!(suspect, Some((1, Blame::Machine)));
    }
}

#[test]
fn the_rank_that_reaches_its_usual_power_limit_is_no_slow_machine() {
    let at_its_limit = Clocked(ClockReasons::SOFTWARE_POWER_CAP);
    let mut run = Run::on(1);
    assert_eq!(run.go(60, only(1, at_its_limit, Busy(100))).suspect(), None);
}

#[test]
fn a_wait_for_rank_0_has_a_suspect_only_once_it_is_a_stall() {
    // At a start, and at a checkpoint.
    for worked_for in [0, 60] {
        let mut run = Run::on(2);
        run.go(worked_for, |_| Busy(95));
        for _ in 0..200 {
            assert_eq!(run.go(1, only(0, Busy(0), Spinning)).suspect(), None);
        }
        assert_eq!(
            run.sentence(),
            "No suspect yet: 7 GPUs only waited for the last 3.3 min while n1:GPU0 (rank 0) is \
             idle, as at a start or a checkpoint."
        );
        for _ in 0..30 {
            assert_eq!(run.go(1, |_| Busy(95)).suspect(), None);
        }
        run.go(310, only(0, Busy(0), Spinning));
        assert_eq!(run.suspect(), Some((0, Blame::Unknown)));
    }
}

#[test]
fn the_few_kernels_of_a_start_do_not_let_nccl_be_asked() {
    for (seconds, busy, has_worked) in [(1, 60, false), (40, 10, false), (15, 95, true)] {
        let mut run = Run::on(1);
        run.go(seconds, |_| Busy(busy));
        run.go(310, only(0, Busy(0), Spinning));
        let stall = run.nodes[0].0.stall(&run.job, STALL_AFTER).unwrap();
        assert_eq!(stall.has_worked, has_worked, "{seconds} s at {busy}%");
    }
}

#[test]
fn a_job_with_no_suspect_is_told_what_it_does() {
    type Script = fn(u32) -> Load;
    let cases: [(Script, Script, &str); 8] = [
        (|_| Busy(0), |_| Busy(0), "has not used a GPU yet"),
        (|_| Busy(90), |_| Busy(0), "all GPUs are idle"),
        (|_| Busy(90), |_| Busy(30), "only 30% busy"),
        (|_| Busy(90), |_| Spinning, "looks hung, with 8 GPUs"),
        (|_| Busy(90), |_| Unread, "no recent readings"),
        (
            |_| Busy(90),
            |rank| if rank == 3 { Unread } else { Busy(90) },
            "that were seen are 90% busy; 1 GPU could not be read.",
        ),
        (
            |rank| Busy(if rank == 3 { 0 } else { 90 }),
            |rank| Busy(if rank == 3 { 0 } else { 90 }),
            "has left 1 GPU unused, and keeps the rest 90% busy",
        ),
        (
            |_| Busy(90),
            |rank| Busy(if rank % 2 == 0 { 30 } else { 90 }),
            "gives 4 GPUs less work",
        ),
    ];
    for (first, then, expected) in cases {
        let mut run = Run::on(2);
        let sentence = run.go(10, first).go(310, then).sentence();
        assert!(sentence.contains(expected), "{sentence}");
        assert_eq!(run.suspect(), None, "{sentence}");
    }
}

#[test]
fn a_whole_node_that_lags_is_named() {
    let mut run = Run::on(2);
    let sentence = run.go(30, |rank| Busy([95, 40][rank as usize / 4]));
    assert!(sentence.sentence().contains("(like 3 more GPUs)"));
    assert_eq!(run.suspect(), Some((4, Blame::Job)));
}

#[test]
fn what_has_stopped_a_job_comes_before_what_slows_it() {
    let mut view = Run::on(2).go(30, only(0, Hot, Busy(95))).view();
    let sentence = |view: &JobView| judge(view).sentence;

    view.silent.push(SilentNode {
        node: "n3".into(),
        why: "it is down".into(),
        is_dead: false,
    });
    assert!(sentence(&view).starts_with("The suspect is n1:GPU0 (rank 0): heat"));
    view.nodes[1].processes[1].is_stopped = true;
    assert!(sentence(&view).starts_with("The suspect is n2:GPU1 (rank 5): a signal"));
    view.nodes[1].fault = Some(NodeFault {
        gpu: Some(3),
        ..NodeFault::default()
    });
    assert!(sentence(&view).starts_with("The suspect is n2:GPU3 (rank 7): it has a fault"));
    view.silent[0].is_dead = true;
    assert!(sentence(&view).starts_with("The suspect is n3: it is down"));
}

#[test]
fn a_node_where_only_gpuvet_is_silent_is_neither_suspect_nor_well() {
    let mut view = Run::on(1).go(30, |_| Busy(95)).view();
    view.silent.push(SilentNode {
        node: "n2".into(),
        ..SilentNode::default()
    });
    assert_eq!(
        judge(&view).sentence,
        "No suspect: the GPUs that were seen are 95% busy; nothing is known of n2."
    );
}

#[test]
fn no_mix_of_healthy_phases_ever_has_a_suspect() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = random.u32(1..=3);
        let ranks = nodes * GPUS_PER_NODE;
        let mut run = Run::on(nodes as usize);
        let shortest = random.u64(1..=7);
        for phase in 0..20 {
            // The ranks take turns to lag, each for up to 14 s.
            let late_rank = phase % ranks;
            let level = random.u32(20..=90);
            let (kind, seconds) = (random.u8(..5), random.u64(shortest..=2 * shortest));
            for _ in 0..seconds {
                run.go(1, |rank| match kind {
                    0 => Busy(0),
                    1 => Busy(level + random.u32(..=10)),
                    2 if rank == late_rank => Busy(0),
                    2 => Spinning,
                    _ if rank == late_rank => Busy(random.u32(..=50)),
                    _ => Busy(random.u32(90..=100)),
                });
                assert_eq!(run.suspect(), None, "seed {seed}: {}", run.sentence());
            }
        }
    }
}

#[test]
fn work_however_uneven_never_blames_the_machine() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = Run::on(2);
        for _ in 0..10 {
            let loads = [(); 8].map(|()| match random.u8(..8) {
                0 => Spinning,
                1 => Clocked(ClockReasons::SOFTWARE_POWER_CAP),
                _ => Busy(random.u32(..=100)),
            });
            run.go(random.u64(1..60), |rank| loads[rank as usize]);
            let blame = run.suspect().map(|(_, blame)| blame);
            assert_ne!(blame, Some(Blame::Machine), "seed {seed}");
        }
    }
}
