//! Measured goodput beside a load whose duty cycle is known, and beside a hang.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpuvet_model::goodput::{GpuSample, Interval, Rate, Sample, Usage};

use crate::bundle::Bundle;
use crate::cuda::Spinner;
use crate::marker;

/// Well under NVML's shortest sampling window, a sixth of a second.
const PERIOD: Duration = Duration::from_millis(40);
/// The share of each period in which a kernel runs.
const DUTY: f64 = 0.6;
/// How far the goodput may be from that.
const TOLERANCE: f64 = 0.05;
/// The driver samples processes more coarsely.
const PROCESS_TOLERANCE: f64 = 0.1;
/// The first samples are from before the load, or straddle its start.
const SKIPPED_SAMPLES: u64 = 3;

/// The product's own sampler.
pub struct Sampler {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Sampler {
    pub fn start(bundle: &Bundle) -> Result<Self> {
        let mut child = bundle
            .sampler()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        // This asks for each GPU's processes too.
        child.stdin.as_mut().context("no pipe")?.write_all(b"p")?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self { child, lines })
    }

    /// Waits for the next sample. One comes each second.
    pub fn next(&mut self) -> Result<Sample> {
        let line = self.lines.next().context("the sampler has stopped")??;
        Ok(serde_json::from_str(&line)?)
    }

    /// The samples that bound `span`, once the first few have been passed over.
    fn collect_for(mut self, span: Duration) -> Result<Vec<Sample>> {
        for _ in 0..SKIPPED_SAMPLES {
            self.next()?;
        }
        (0..=span.as_secs()).map(|_| self.next()).collect()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // Waiting closes its input, which asks it to stop.
        let _ = self.child.wait();
    }
}

/// What gpuvet made of a known load.
struct Observed {
    /// The share of the time in which a kernel really ran.
    truth: f64,
    /// The length of each interval between two samples, and what the GPU did in it.
    rates: Vec<(Duration, Rate)>,
    last: GpuSample,
}

/// Keeps a kernel on the GPU for `duty` of each `period`, and samples it for `span`.
fn observe(bundle: &Bundle, span: Duration, period: Duration, duty: f64) -> Result<Observed> {
    const UNKNOWN_GPU: &str = "NVML lacks CUDA's GPU";
    let spinner = Spinner::new()?;
    let sampler = Sampler::start(bundle)?;
    let sampling = thread::spawn(move || sampler.collect_for(span));

    let started = Instant::now();
    let mut periods = 0;
    while !sampling.is_finished() {
        spinner.spin(period.mul_f64(duty))?;
        periods += 1;
        thread::sleep((period * periods).saturating_sub(started.elapsed()));
    }
    let busy = (period * periods).mul_f64(duty);
    let truth = busy.div_duration_f64(started.elapsed());

    let Ok(samples) = sampling.join() else {
        bail!("the sampler's reader panicked")
    };
    let mut samples = samples?;
    let mut rates = Vec::new();
    for pair in samples.windows(2) {
        let Interval { from, to, gpus, .. } = Interval::ending_with(&pair[1], Some(&pair[0]), None);
        let rate = gpus
            .into_iter()
            .find(|rate| rate.sample.uuid == spinner.uuid);
        rates.push((to.since(from), rate.context(UNKNOWN_GPU)?));
    }

    let last_gpus = samples.pop().context("there was no sample")?.gpus;
    let last = last_gpus.into_iter().find(|gpu| gpu.uuid == spinner.uuid);
    Ok(Observed {
        truth,
        rates,
        last: last.context(UNKNOWN_GPU)?,
    })
}

/// Runs one kernel that only spins, as a hung collective does, and expects that to be seen.
pub fn recognise_a_hang(bundle: &Bundle, span: Duration) -> Result<bool> {
    let outlasts_the_samples = span + Duration::from_secs(5);
    let Observed { rates, last, .. } = observe(bundle, span, outlasts_the_samples, 1.0)?;

    let quiet = rates.iter().filter(|(_, rate)| rate.is_quiet()).count();
    let agrees = quiet == rates.len();
    println!(
        "Spinning reads as a hang in {quiet} of {} samples.{}",
        rates.len(),
        marker(agrees)
    );
    println!("The last: {last:?}");
    Ok(agrees)
}

/// Keeps the GPU busy for a known share of the time, and expects the goodput to be that share.
pub fn compare(bundle: &Bundle, span: Duration) -> Result<bool> {
    let Observed { truth, rates, .. } = observe(bundle, span, PERIOD, DUTY)?;
    let mut usage = Usage::default();
    for (length, rate) in &rates {
        usage = usage + rate.usage.scaled(length.as_secs_f64());
    }

    let goodput = 1.0 - usage.idle / usage.observed;
    let agrees = (goodput - truth).abs() <= TOLERANCE;
    println!(
        "Kernels ran {:.1}% of the time; goodput over {:.0} s reads {:.1}%, at {:.0} W.{}",
        truth * 100.0,
        usage.observed,
        goodput * 100.0,
        usage.joules / usage.metered,
        marker(agrees)
    );
    Ok(agrees & compare_processes(&rates, truth))
}

/// The load is the only busy process, so the driver's figures for processes should add up to it.
fn compare_processes(rates: &[(Duration, Rate)], truth: f64) -> bool {
    let sums: Vec<u32> = rates
        .iter()
        .filter_map(|(_, rate)| rate.sample.processes.as_ref().filter(|all| !all.is_empty()))
        .filter_map(|all| all.iter().map(|process| process.busy_percent).sum())
        .collect();
    if sums.is_empty() {
        println!("The driver has no figures for processes, so jobs that share a GPU go unseen.");
        return true;
    }

    let busy = f64::from(sums.iter().sum::<u32>()) / sums.len() as f64 / 100.0;
    let agrees = (busy - truth).abs() <= PROCESS_TOLERANCE;
    println!(
        "Processes read {:.1}%, in {} of {} samples.{}",
        busy * 100.0,
        sums.len(),
        rates.len(),
        marker(agrees)
    );
    agrees
}

/// Expects the MIG instances of each GPU to add up to no more than that GPU.
pub fn compare_instances(bundle: &Bundle) -> Result<bool> {
    let sample = Sampler::start(bundle)?.next()?;
    let mut agrees = true;
    for of_one_gpu in sample.gpus.chunk_by(|a, b| a.index == b.index) {
        let shares: Vec<f64> = of_one_gpu
            .iter()
            .filter_map(|it| it.instance_share)
            .collect();
        if shares.is_empty() {
            continue;
        }
        let fits = shares.iter().sum::<f64>() < 1.001;
        let index = of_one_gpu[0].index;
        println!(
            "Instances of GPU{index} count as {shares:.3?} of it.{}",
            marker(fits)
        );
        agrees &= fits;
    }
    Ok(agrees)
}
