//! Runs the simulation, and compares gpuvet with a five-minute poll and with no checks.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_simulation::{Protection, Scenario, Violation, run, table};
use rustix::process::{Resource, getrlimit, setrlimit};

/// Simulates a cluster with seeded troubles, and checks gpuvet's invariants after every step.
#[derive(Parser)]
struct Arguments {
    /// Whose rules the cluster has: slurm or kubernetes.
    #[arg(long, default_value_t, value_parser = scheduler)]
    scheduler: SchedulerKind,
    /// The same seed gives the same run.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many nodes the cluster has.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    nodes: u16,
    /// For how many days troubles come.
    #[arg(long, default_value_t = 365)]
    days: u16,
    /// Instead, run so many small clusters on a very bad day, from the seed upward.
    #[arg(long, conflicts_with_all = ["nodes", "days"])]
    bad_days: Option<u64>,
}

fn scheduler(name: &str) -> Result<SchedulerKind, &'static str> {
    SchedulerKind::from_name(name).ok_or("expected slurm or kubernetes")
}

fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    // Each node with trouble keeps its store open.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;

    let outcome = match arguments.bad_days {
        Some(count) => bad_days(arguments.scheduler, arguments.seed, count),
        None => compare(&Scenario::site(
            arguments.scheduler,
            arguments.seed,
            arguments.nodes.into(),
            arguments.days.into(),
        )),
    };
    if let Err(violation) = outcome {
        eprintln!("{violation}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn bad_days(scheduler: SchedulerKind, first_seed: u64, count: u64) -> Result<(), Violation> {
    let mut steps = 0;
    for seed in (first_seed..).take(count as usize) {
        steps += run(&Scenario::bad_day(scheduler, seed), Protection::Gpuvet)?.steps;
    }
    println!("The invariants held through {count} bad days, with {steps} steps.");
    Ok(())
}

fn compare(scenario: &Scenario) -> Result<(), Violation> {
    let began = Instant::now();
    let gpuvet = run(scenario, Protection::Gpuvet)?;
    println!(
        "The invariants held through {} steps, in {:.0?}. The engine ran in {}, of which {} had a \
         failed call or a crash.\nIt refused {} jobs, ran {} load tests, drained {} nodes on the \
         proof of failed jobs, and told of {} shared causes.\n",
        gpuvet.steps,
        began.elapsed(),
        gpuvet.engine_steps,
        gpuvet.mishaps,
        gpuvet.jobs_refused,
        gpuvet.load_tests,
        gpuvet.proved_by_jobs,
        gpuvet.shared_causes,
    );
    if scenario.scheduler == SchedulerKind::Kubernetes {
        println!(
            "Admins got in between a read and a patch {} times, {} agents were restarted, and {} \
             Nodes were made anew.\n",
            gpuvet.races, gpuvet.agents_restarted, gpuvet.nodes_recreated,
        );
    }
    let reports = [
        ("gpuvet", gpuvet),
        ("A five-minute poll", run(scenario, Protection::Poll)?),
        ("No checks", run(scenario, Protection::None)?),
    ];
    print!("{}", table(&reports));
    Ok(())
}
