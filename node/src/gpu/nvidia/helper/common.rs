//! What both programs do around their calls to NVML.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use gpuvet_model::types::id::BootId;
use gpuvet_os::lock;
use nvml_wrapper::Nvml;
use serde::Serialize;

use crate::gpu::detach::Detachments;
use crate::gpu::locks;
use crate::gpu::nvidia::{nvml, protocol};

/// A flag that SIGTERM sets. Dying in the middle of a call has frozen GPUs, so the signal only asks.
pub fn stop_flag() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::clone(&stop))?;
    Ok(stop)
}

pub fn usage(program: &str) -> ExitCode {
    eprintln!("{program} is started by gpuvet's other programs; try `gpuvet check`");
    ExitCode::FAILURE
}

pub fn print_line(value: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(value)? + "\n";
    io::stdout().write_all(line.as_bytes())
}

pub fn boot() -> BootId {
    BootId(env::var(protocol::BOOT).unwrap_or_default())
}

pub fn start_nvml(library: &Path) -> io::Result<Nvml> {
    nvml::start(library).map_err(|driver| io::Error::other(format!("{driver:?}")))
}

/// Takes the lock of a child that keeps the driver open. It fails during a reset, and while an
/// admin has detached gpuvet.
pub fn lock_to_stay_open(runtime: &Path) -> io::Result<File> {
    let lock = lock::share(&runtime.join(locks::SAMPLER), Instant::now())?;
    let boot = &boot();
    Detachments { runtime, boot }.ensure_none()?;
    lock.ok_or_else(|| io::ErrorKind::ResourceBusy.into())
}
