//! How long gpuvet takes to read the GPUs. Slowness is no wrong reading, so these only report.

use std::env;
use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::bundle::{Bundle, NVML};
use crate::nvidia_smi;

/// Given this argument, `gpu-check` only starts and stops NVML.
pub const BASELINE: &str = "start-and-stop";
const RUNS: usize = 5;

/// The least that any program must do to use NVML. Dropping the result stops it.
pub fn start_nvml() -> Result<impl Sized> {
    gpuvet_node::gpu::nvidia::nvml::start(NVML.as_ref()).map_err(|driver| anyhow!("{driver:?}"))
}

pub fn report(bundle: &Bundle) -> Result<()> {
    report_pass(bundle)?;
    report_probe(bundle)
}

/// Times `gpuvet check` against nvidia-smi's full report.
fn report_pass(bundle: &Bundle) -> Result<()> {
    let ours = median_time(|| bundle.check())?;
    let theirs = median_time(|| nvidia_smi(&["-q", "-x"]))?;
    println!(
        "\nOne pass takes {ours:.1?}; nvidia-smi -q -x takes {theirs:.1?} (medians of {RUNS}).\n"
    );
    Ok(())
}

/// Times the prolog's probe against NVML's own start and stop.
fn report_probe(bundle: &Bundle) -> Result<()> {
    let mut probe = bundle.probe();
    probe.stdin(File::create(bundle.scratch().join("timed.lock"))?);
    let ours = median_time(|| run(&mut probe))?;

    let mut baseline = Command::new(env::current_exe()?);
    baseline.arg(BASELINE);
    let least = median_time(|| run(&mut baseline))?;

    let ratio = ours.div_duration_f64(least);
    println!(
        "A prolog's probe takes {ours:.1?}; NVML's own start and stop {least:.1?}; \
         {ratio:.2} times that (target 1.2).\n"
    );
    Ok(())
}

fn run(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

fn median_time<T>(mut work: impl FnMut() -> Result<T>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        work()?;
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[RUNS / 2])
}
