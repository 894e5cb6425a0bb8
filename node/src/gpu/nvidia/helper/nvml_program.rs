//! `gpuvet-nvml`, which does all with NVML but sample jobs.
//!
//! It also reads sysfs, where a sick device can block a read for ever.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use gpuvet_model::readings::gpu::Probe;
use gpuvet_os::clock;
use lexopt::ValueExt;
use serde::Serialize;

use super::common::{boot, lock_to_stay_open, print_line, start_nvml, stop_flag, usage};
use crate::gpu::driver::{Depth, PowerLimit};
use crate::gpu::nvidia::protocol::{self, LimitAnswer, LimitRequest, ProbeAnswer};
use crate::gpu::nvidia::{last_readings, nvml};
use crate::host::sysfs;

const NAME: &str = "gpuvet-nvml";

/// The command line, whose three arguments are all required.
struct Arguments {
    mode: String,
    /// The path of NVML, or for the host's modes that of sysfs.
    source: PathBuf,
    /// The runtime directory, a [`LimitRequest`], or the path of procfs.
    detail: OsString,
}

impl Arguments {
    fn from_env() -> Result<Self, lexopt::Error> {
        let mut parser = lexopt::Parser::from_env();
        let arguments = Self {
            mode: parser.value()?.string()?,
            source: parser.value()?.into(),
            detail: parser.value()?,
        };
        match parser.next()? {
            Some(extra) => Err(extra.unexpected()),
            None => Ok(arguments),
        }
    }
}

/// The program's entry point.
pub fn main() -> io::Result<ExitCode> {
    let stop = stop_flag()?;
    let Ok(arguments) = Arguments::from_env() else {
        return Ok(usage(NAME));
    };
    let source = &arguments.source;
    let directory = Path::new(&arguments.detail);
    match arguments.mode.as_str() {
        protocol::PROBE_JUDGED => probe(source, directory, Depth::Judged, &stop)?,
        protocol::PROBE => probe(source, directory, Depth::Readings, &stop)?,
        protocol::PROBE_NAMEPLATES => probe(source, directory, Depth::Nameplates, &stop)?,
        protocol::PROBE_DEEP => probe(source, directory, Depth::Inforom, &stop)?,
        protocol::MONITOR => monitor(source, directory, &stop)?,
        protocol::LIMIT => {
            let request = serde_json::from_slice(arguments.detail.as_encoded_bytes())?;
            let answer: LimitAnswer = limit(source, &request).map_err(|error| error.to_string());
            print_json(&answer)?;
        }
        "sysfs" => print_json(&sysfs::read(source, directory))?,
        "partitions" => print_json(&sysfs::partitions(source))?,
        "firmware" => print_json(&sysfs::firmware(source, directory))?,
        _ => return Ok(usage(NAME)),
    }
    Ok(ExitCode::SUCCESS)
}

fn print_json(value: &impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer(io::stdout().lock(), value)?)
}

/// Stores one probe in the runtime directory. Standard input is `probe.lock`, already locked.
fn probe(library: &Path, runtime: &Path, depth: Depth, stop: &AtomicBool) -> io::Result<()> {
    let mut lock = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    lock.write_all(format!("{}\n", process::id()).as_bytes())?;

    let began = Instant::now();
    let Some(driver) = nvml::probe(library, depth, stop) else {
        return Ok(());
    };
    let answer = ProbeAnswer {
        library: library.into(),
        depth,
        probe: Probe {
            taken: clock::monotonic(),
            driver,
        },
        boot: boot(),
        took: began.elapsed(),
    };
    lock.set_len(0)?;
    let file = runtime.join(protocol::PROBE_ANSWER_FILE);
    fs::write(file, serde_json::to_vec(&answer)?)?;
    // No job waits for this, and no answer fails for it.
    if depth > Depth::Judged {
        let _ = last_readings::update(runtime, &answer.probe.driver);
    }

    // NVML is closed, so nobody need wait for this process to end.
    lock.unlock()?;
    io::stdout().write_all(b"\n")
}

/// Prints all readings at once and for each byte of input, until input ends.
fn monitor(library: &Path, runtime: &Path, stop: &AtomicBool) -> io::Result<()> {
    let _lock = lock_to_stay_open(runtime)?;
    let nvml = start_nvml(library)?;
    while let Some(driver) = nvml::read_all(&nvml, Depth::Readings, stop) {
        print_line(&driver)?;
        if io::stdin().read(&mut [0])? == 0 {
            break;
        }
    }
    Ok(())
}

fn limit(library: &Path, request: &LimitRequest) -> io::Result<Option<PowerLimit>> {
    let nvml = start_nvml(library)?;
    nvml::power_limit(&nvml, request).map_err(io::Error::other)
}
