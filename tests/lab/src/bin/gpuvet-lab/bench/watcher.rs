//! How fast the watcher drains, and what it costs a node.

use std::io::Write;
use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuvet_lab::{Lab, Node, wait_until};
use gpuvet_model::goodput::Sample;

use super::{busy_node, kib_to_mb, median, time, verdict};

// Patterns for pgrep.
const WATCHER: &str = "^/opt/gpuvet/libexec/gpuvet/gpuvet-watcher";
const SAMPLER: &str = "^/opt/gpuvet/libexec/gpuvet/gpuvet-sampler";
const SLURMD: &str = "^slurmd -D";

const SAMPLER_PROGRAM: &str = "/opt/gpuvet/libexec/gpuvet/gpuvet-sampler";

pub fn drain_latency() -> Result<()> {
    // Only the second needs the drain budget, and so another call to slurmctld.
    for xid in [79, 119] {
        drain_latency_of(xid)?;
    }
    Ok(())
}

fn drain_latency_of(xid: u32) -> Result<()> {
    const ROUNDS: usize = 200;
    let lab = busy_node("");
    let n1 = lab.node("n1");
    lab.start_job("--gpus=8");

    let mut ours = Vec::new();
    let mut by_hand = Vec::new();
    for round in 1..=ROUNDS {
        ours.push(time_a_drain(&n1, xid, round)?);
        ensure!(n1.drained().is_some(), "Slurm does not show the drain");
        let drain = ["update", "node=n1", "state=drain", "reason=bench"];
        by_hand.push(time(lab.command("scontrol").args(drain))?);

        n1.update("state=undrain");
        n1.health_check();
        // This lets the watcher come to rest.
        thread::sleep(Duration::from_millis(300 + round as u64));
    }

    let typical = median(&mut ours);
    let p99 = ours[ROUNDS * 99 / 100 - 1];
    let baseline = median(&mut by_hand);
    let ratio = typical.div_duration_f64(baseline);
    println!(
        "Xid {xid} to drain, during a job: {typical:.1?}, p99 {p99:.0?}; scontrol {baseline:.1?}; \
         {ratio:.2} times that (target 1.25, and p99 100 ms: {})",
        verdict(ratio <= 1.25 && p99 < Duration::from_millis(100))
    );
    Ok(())
}

/// From an Xid in the kernel log until slurmctld has taken the node's drain number `round`.
fn time_a_drain(node: &Node, xid: u32, round: usize) -> Result<Duration> {
    let started = Instant::now();
    node.hardware.xid(0, xid, "")?;
    // The watcher logs this line when slurmctld has answered.
    while node.syslog().matches("WARN drained").count() < round {
        ensure!(
            started.elapsed() < Duration::from_secs(30),
            "the node was not drained"
        );
        // Half of this pause adds to the figure.
        thread::sleep(Duration::from_micros(250));
    }
    Ok(started.elapsed())
}

pub fn footprint() -> Result<()> {
    let lab = busy_node("");
    let n1 = lab.node("n1");
    lab.start_job("--gpus=8");
    wait_until("the sampler", || n1.processes("gpuvet-sampler") == 1);
    // The work of the job's start is not counted.
    thread::sleep(Duration::from_secs(5));

    print_processor_use(&n1);
    print_memory_use(&n1);
    Ok(())
}

fn print_processor_use(node: &Node) {
    let processes = [WATCHER, SAMPLER, SLURMD];
    let before = processes.map(|process| cpu_seconds(node, process));
    let began = Instant::now();
    thread::sleep(Duration::from_mins(2));
    let after = processes.map(|process| cpu_seconds(node, process));
    let seconds = began.elapsed().as_secs_f64();

    let [watcher, sampler, slurmd] = [0, 1, 2].map(|at| (after[at] - before[at]) / seconds * 100.0);
    let both = watcher + sampler;
    println!(
        "Watcher and sampler, 8 GPUs: {both:.3}% of a core ({watcher:.3}% and {sampler:.3}%, \
         the fake NVML included); slurmd {slurmd:.3}% (target 0.1%: {})",
        verdict(both < 0.1)
    );
}

fn print_memory_use(node: &Node) {
    let both = format!("{WATCHER}|{SAMPLER}");
    let resident = megabytes(node, &both, "Rss");
    let proportional = megabytes(node, &both, "Pss");
    let slurmd = megabytes(node, SLURMD, "Rss");
    println!(
        "Watcher and sampler, 8 GPUs: {resident:.1} MB resident \
         ({proportional:.1} MB with shared pages divided); \
         slurmd {slurmd:.1} MB; {:.2} times that (target 10 MB: {})",
        resident / slurmd,
        verdict(resident < 10.0)
    );
}

fn cpu_seconds(node: &Node, processes: &str) -> f64 {
    let nanoseconds = sum_over(node, processes, "task/*/schedstat", "{ print $1 }");
    nanoseconds / 1e9
}

/// `kind` is a line of `smaps_rollup`, such as `Rss`.
fn megabytes(node: &Node, processes: &str, kind: &str) -> f64 {
    let awk = format!("/^{kind}:/ {{ print $2 }}");
    kib_to_mb(sum_over(node, processes, "smaps_rollup", &awk))
}

/// Adds up the numbers that an awk program prints from a file in /proc of each matching process.
fn sum_over(node: &Node, processes: &str, file: &str, awk: &str) -> f64 {
    let printed = node.sh(&format!(
        "for process in $(pgrep --full '{processes}'); do awk '{awk}' /proc/$process/{file}; done"
    ));
    // With no such process, a sum of zero would meet any target.
    assert!(!printed.is_empty(), "no process matches {processes}");
    printed
        .lines()
        .map(|line| line.parse::<f64>().expect("a number"))
        .sum()
}

/// The real watcher takes a month of samples, with changing loads, as fast as it can.
pub fn a_month() -> Result<()> {
    let lab = busy_node("goodput.tell_users = false");
    let n1 = lab.node("n1");
    let first = n1.sh(&format!(
        "{SAMPLER_PROGRAM} libnvidia-ml.so.1 /tmp </dev/null"
    ));
    let mut sample: Sample = serde_json::from_str(&first)?;

    replace_the_sampler_with_a_pipe(&lab);
    let job = lab.start_job("--gpus=8");
    let mut feeder = start_feeder(&lab)?;
    let mut pipe = feeder.stdin.take().context("a pipe")?;

    let mut random = fastrand::Rng::with_seed(1);
    let mut sizes = Vec::new();
    for day in 1..=30 {
        write_a_day(&mut pipe, &mut sample, &mut random)?;
        n1.sh(&format!(
            "gpuvet mark --job {job} checkpoint; gpuvet mark --job {job} step {day}"
        ));
        sizes.push(megabytes(&n1, WATCHER, "Anonymous"));
    }

    // Eight GPUs for 30 days are 5,760 GPU-hours.
    let summary = n1.sh(&format!(
        "/opt/gpuvet/libexec/gpuvet/gpuvet-step summary {job}"
    ));
    ensure!(
        summary.contains(" 5760."),
        "the month was not counted: {summary}"
    );
    let early = sizes[..10].iter().copied().fold(0.0, f64::max);
    let last = sizes[29];
    println!(
        "A simulated month in one job: the watcher's own memory {last:.2} MB; \
         in the first ten days up to {early:.2} MB (target no growth: {})",
        verdict(last <= early * 1.02)
    );

    drop(pipe);
    feeder.wait()?;
    Ok(())
}

/// Makes the sampler print what is written to `/lab/work/samples`.
fn replace_the_sampler_with_a_pipe(lab: &Lab) {
    lab.script("sampler", "exec cat /lab/work/samples");
    lab.sh(&format!(
        "mkfifo samples; ln -sf /lab/bin/sampler {SAMPLER_PROGRAM}"
    ));
}

/// Starts a process that copies its input to that pipe.
fn start_feeder(lab: &Lab) -> Result<Child> {
    let mut dd = lab.command("dd");
    dd.args(["of=samples", "bs=64K", "status=none"]);
    Ok(dd.stdin(Stdio::piped()).spawn()?)
}

/// Writes a sample for each second, with loads that change every ten minutes.
fn write_a_day(
    pipe: &mut impl Write,
    sample: &mut Sample,
    random: &mut fastrand::Rng,
) -> Result<()> {
    const SECOND_US: u64 = 1_000_000;
    for _ in 0..24 * 6 {
        for gpu in &mut sample.gpus {
            gpu.busy_percent = Some(random.u32(..=100));
        }
        // Serialising the GPUs for every sample would make this side the slow one.
        let gpus = serde_json::to_string(&sample.gpus)?;
        for _ in 0..600 {
            sample.taken.0 += SECOND_US;
            let line = format!("{{\"taken\":{},\"gpus\":{gpus}}}\n", sample.taken.0);
            pipe.write_all(line.as_bytes())?;
        }
    }
    Ok(())
}
