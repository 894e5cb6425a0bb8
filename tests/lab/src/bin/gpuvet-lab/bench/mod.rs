//! `make bench`: each figure beside a baseline from the same run. The GPUs are simulated.

mod capacity;
mod head_node;
mod hooks;
mod hub;
mod jobs;
mod kube;
mod live;
mod scan;
mod watcher;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuvet_lab::{Lab, Spec, Standalone};
use gpuvet_sim::Machine;

/// Runs the parts that `only` names, or all if it is empty.
pub fn run(gcm: &Path, only: &[String]) -> Result<()> {
    println!("All GPUs are simulated, so NVML itself costs almost nothing.\n");
    let parts: [(&str, &dyn Fn() -> Result<()>); _] = [
        ("prolog", &|| hooks::prolog_against_gcm(gcm)),
        ("check", &|| hooks::check_against_gcm(gcm)),
        ("scan", &scan::against_grep),
        ("hung", &hooks::with_nvml_hung),
        ("xid", &watcher::drain_latency),
        ("watcher", &watcher::footprint),
        ("month", &watcher::a_month),
        ("throughput", &jobs::throughput),
        ("merger", &jobs::wide_job),
        ("live", &live::against_srun),
        ("capacity", &capacity::run),
        ("wear", &hub::early_warning),
        ("hub", &hub::scale),
        ("control", &head_node::pause_and_why),
        ("cordon", &kube::cordon_latency),
        ("agent", &kube::footprint),
    ];
    let names = parts.map(|(name, _)| name);
    for name in only {
        ensure!(
            names.contains(&name.as_str()),
            "the parts are {}",
            names.join(", ")
        );
    }

    for (name, part) in parts {
        if only.is_empty() || only.iter().any(|wanted| wanted == name) {
            part()?;
        }
    }
    Ok(())
}

/// A machine with idle GPUs, and no Slurm.
fn with_gpus(count: u32) -> Standalone {
    let node = Standalone::new(&Machine::h100("n1", count));
    let last = count - 1;
    node.write("gres.conf", format!("Name=gpu File=/dev/nvidia[0-{last}]"));
    node
}

/// A cluster of one node with eight busy GPUs, and Slurm's usual health check.
fn busy_node(config: &'static str) -> Lab {
    let lab = Lab::start(&Spec {
        machine: |name| Machine::h100(name, 8),
        gres: "gpu:8",
        gres_conf: "Name=gpu File=/dev/nvidia[0-7]",
        health_check_seconds: 60,
        config,
        ..Spec::default()
    });
    lab.node("n1").change(|machine| machine.load_all(90));
    lab
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// How long a command takes. It is an error if it fails.
fn time(command: &mut Command) -> Result<Duration> {
    let started = Instant::now();
    let output = command.output()?;
    let took = started.elapsed();
    ensure!(output.status.success(), "{command:?}: {output:?}");
    Ok(took)
}

fn median_time(runs: usize, command: &mut Command) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..runs {
        times.push(time(command)?);
    }
    Ok(median(&mut times))
}

/// Leaves the times sorted.
fn median(times: &mut [Duration]) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn kib_to_mb(kibibytes: f64) -> f64 {
    kibibytes * 1024.0 / 1e6
}
