//! Measured goodput beside a load whose duty cycle is known.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuvet_model::goodput::{Interval, Sample, Usage};

use crate::Bundle;
use crate::cuda::Spinner;

/// Well under NVML's shortest sampling window, a sixth of a second.
const PERIOD: Duration = Duration::from_millis(40);
const DUTY: f64 = 0.6;
const TOLERANCE: f64 = 0.05;

/// The product's own sampler.
pub struct Sampler {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Sampler {
    pub fn start(bundle: &Bundle) -> Result<Self> {
        let mut command = Command::new(bundle.programs.join("gpuvet-nvml"));
        command.args(["sample", "libnvidia-ml.so.1"]).arg(bundle.scratch.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { lines: BufReader::new(child.stdout.take().context("no pipe")?).lines(), child })
    }

    pub fn next(&mut self) -> Result<Sample> {
        Ok(serde_json::from_str(&self.lines.next().context("the sampler has stopped")??)?)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // Waiting closes its input, which asks it to stop.
        let _ = self.child.wait();
    }
}

pub fn compare(bundle: &Bundle, span: Duration) -> Result<bool> {
    let spinner = Spinner::new()?;
    let mut sampler = Sampler::start(bundle)?;
    // The first samples are from before the load, or straddle its start.
    let samples =
        std::thread::spawn(move || (0..span.as_secs() + 3).map(|_| sampler.next()).skip(2).collect::<Result<Vec<_>>>());

    let (started, mut periods) = (Instant::now(), 0);
    while !samples.is_finished() {
        spinner.spin(PERIOD.mul_f64(DUTY))?;
        periods += 1;
        std::thread::sleep((PERIOD * periods).saturating_sub(started.elapsed()));
    }
    let truth = (PERIOD * periods).mul_f64(DUTY).div_duration_f64(started.elapsed());

    let mut usage = Usage::default();
    for pair in samples.join().ok().context("the sampler's reader panicked")??.windows(2) {
        let interval = Interval::ending_with(&pair[1], Some(&pair[0]), None);
        let (_, rate) =
            interval.per_second.iter().find(|(uuid, _)| *uuid == spinner.uuid).context("NVML lacks CUDA's GPU")?;
        usage = usage + rate.scaled(interval.to.since(interval.from).as_secs_f64());
    }
    let goodput = 1.0 - (usage.idle + usage.throttled) / usage.observed;
    let agrees = (goodput - truth).abs() <= TOLERANCE;
    println!(
        "Kernels ran {:.1}% of the time; goodput over {:.0} s reads {:.1}%, at {:.0} W.{}",
        truth * 100.0,
        usage.observed,
        goodput * 100.0,
        usage.joules / usage.metered,
        if agrees { "" } else { "  DIFFERS" }
    );
    Ok(agrees)
}
