//! Reads a job's processes, which can hang both in the driver and in procfs.

use std::sync::mpsc;
use std::time::Instant;
use std::{mem, thread};

use anyhow::Result;
use gpuvet_model::goodput::Sample;
use gpuvet_model::live::JobProcess;
use gpuvet_model::readings::job::Job;
use gpuvet_node::gpu::{SampledGpus, WantedGpu};
use gpuvet_node::job_processes;
use gpuvet_os::{lock, wait};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::Context;

/// The driver may use this share of the time, and the rest is for procfs.
const FOR_THE_DRIVER: f64 = 0.8;

/// The job's processes, as far as they can be read by the deadline. The driver is asked about
/// `gpus` only. One reading runs at a time for each user, however it hangs.
pub fn read(
    context: &Context,
    job: &Job,
    gpus: Vec<WantedGpu>,
    deadline: Instant,
) -> Result<Vec<JobProcess>> {
    let now = Instant::now();
    let sooner = now + deadline.duration_since(now).mul_f64(FOR_THE_DRIVER);
    let lock = context.runtime(&format!("live-{}.lock", job.user.unwrap_or(0)));
    let Some(lock) = lock::lock(&lock, sooner)? else {
        return Ok(Vec::new());
    };

    // A sampler that is stuck in the driver keeps its copy of the lock.
    fcntl_setfd(&lock, FdFlags::empty())?;
    let sample = sample_with_processes(context, gpus, sooner);
    fcntl_setfd(&lock, FdFlags::CLOEXEC)?;

    let processes = job_processes::read(&context.config, job, sample.as_ref(), deadline);
    // A thread may be stuck in procfs, and so the lock is kept for as long as this process lives.
    if Instant::now() >= deadline {
        mem::forget(lock);
    }
    Ok(processes)
}

/// Starts a sampler of its own, so that the watcher's makes no call for a live view.
fn sample_with_processes(
    context: &Context,
    named: Vec<WantedGpu>,
    deadline: Instant,
) -> Option<Sample> {
    if named.is_empty() {
        return None;
    }
    let (sender, samples) = mpsc::channel();
    let on_sample = Box::new(move |sample| drop(sender.send(sample)));
    let gpus = SampledGpus { all: false, named };
    let mut sampler = context.gpu_driver().sample(&gpus, on_sample).ok()?;
    sampler.list_processes();

    // The first sample is taken before the sampler has read that request.
    let next = || {
        let time_left = deadline.saturating_duration_since(Instant::now());
        samples.recv_timeout(time_left).ok()
    };
    let sample = next().and_then(|_| next());

    // It is never killed, since dying in the middle of a call has frozen GPUs.
    sampler.ask_to_stop();
    let give_up = Instant::now() + context.config.probe.timeout;
    thread::spawn(move || wait::until_true(give_up, || sampler.has_ended()));
    sample
}
