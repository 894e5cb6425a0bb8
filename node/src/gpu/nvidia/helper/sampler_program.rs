//! `gpuvet-sampler`, which reads the GPUs of running jobs.
//!
//! It lives as long as they do, and most of its memory is its code. So it is a program of its own.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, mem, thread};

use gpuvet_os::wait;

use super::common::{lock_to_stay_open, print_line, start_nvml, stop_flag, usage};
use crate::gpu::driver::SampledGpus;
use crate::gpu::nvidia::{nvml, protocol};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// The program's entry point. Its arguments are the paths of NVML and of the runtime directory.
pub fn main() -> io::Result<ExitCode> {
    let stop = stop_flag()?;
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [library, runtime] = &arguments[..] else {
        return Ok(usage("gpuvet-sampler"));
    };
    let gpm = match env::var_os(protocol::NO_GPM) {
        Some(_) => nvml::Gpm::Off,
        None => nvml::Gpm::WhereSupported,
    };
    sample(library, runtime, gpm, &stop)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints a sample each second and whenever input arrives, until input ends.
fn sample(library: &Path, runtime: &Path, gpm: nvml::Gpm, stop: &AtomicBool) -> io::Result<()> {
    let wanted = match env::var(protocol::SAMPLED_GPUS) {
        Ok(json) => serde_json::from_str(&json)?,
        Err(_) => SampledGpus {
            all: true,
            named: Vec::new(),
        },
    };
    let _lock = lock_to_stay_open(runtime)?;
    let nvml = start_nvml(library)?;

    thread::scope(|threads| {
        let mut sampler = nvml::Sampler::new(&nvml, gpm, wanted, threads);
        let mut line = Vec::new();
        while !stop.load(Ordering::Relaxed) {
            print_line(&sampler.sample())?;
            if !wait::readable(io::stdin(), Some(SAMPLE_EVERY)) {
                continue;
            }
            let mut bytes = [0; 4096];
            let length = rustix::io::read(io::stdin(), &mut bytes)?;
            if length == 0 {
                break;
            }
            for &byte in &bytes[..length] {
                take_input(&mut sampler, &mut line, byte);
            }
        }
        Ok(())
    })
}

/// `line` is what has come of a line that names more GPUs.
fn take_input(sampler: &mut nvml::Sampler, line: &mut Vec<u8>, byte: u8) {
    match byte {
        protocol::LIST_PROCESSES if line.is_empty() => sampler.list_processes(),
        // Any line tells that a job has begun or ended.
        b'\n' => sampler.add(&serde_json::from_slice(&mem::take(line)).unwrap_or_default()),
        _ => line.push(byte),
    }
}
