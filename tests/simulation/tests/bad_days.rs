//! A few seconds of the simulation. `make simulate BAD_DAYS=1 SEED=n` replays one of these, with
//! `SCHEDULER=kubernetes` where that is the one.

use gpuvet_model::types::scheduler_kind::SchedulerKind::{self, Kubernetes, Slurm};
use gpuvet_simulation::{Protection, Report, Scenario, run};

fn bad_day(scheduler: SchedulerKind, seed: u64) -> Report {
    let scenario = Scenario::bad_day(scheduler, seed);
    run(&scenario, Protection::Gpuvet).unwrap_or_else(|broken| panic!("{broken}"))
}

#[test]
fn the_invariants_hold_through_every_kind_of_step() {
    let reports = [2, 3, 4].map(|seed| bad_day(Slurm, seed));
    let total = |count: fn(&Report) -> u64| reports.iter().map(count).sum::<u64>();
    assert!(total(|report| report.mishaps) > 0);
    assert!(total(|report| report.jobs_refused) > 0);
    assert!(total(|report| report.paused_with_fault) > 0);
    assert!(total(|report| report.load_tests) > 0);
    assert!(total(|report| report.proved_by_jobs) > 0);
}

#[test]
fn the_invariants_hold_on_kubernetes() {
    let reports = [2, 3, 4].map(|seed| bad_day(Kubernetes, seed));
    let total = |count: fn(&Report) -> u64| reports.iter().map(count).sum::<u64>();
    assert!(total(|report| report.mishaps) > 0);
    assert!(total(|report| report.paused_with_fault) > 0);
    assert!(total(|report| report.load_tests) > 0);
    assert!(total(|report| report.proved_by_jobs) > 0);
    assert!(total(|report| report.races) > 0);
    assert!(total(|report| report.nodes_recreated) > 0);
    assert!(total(|report| report.agents_restarted) > 0);
}

#[test]
fn a_seed_replays_its_run() {
    assert_eq!(bad_day(Slurm, 1), bad_day(Slurm, 1));

    let mut short_day = Scenario::bad_day(Kubernetes, 1);
    short_day.length /= 4;
    let report = || run(&short_day, Protection::Gpuvet).unwrap();
    assert_eq!(report(), report());
}
