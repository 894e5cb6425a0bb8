//! gpuvet's programs, as they lie beside `gpu-check`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use gpuvet_model::checks::Finding;
use gpuvet_model::readings::gpu::Gpu;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// The name under which the driver installs NVML.
pub const NVML: &str = "libnvidia-ml.so.1";

/// The programs beside this one, with their config and state in a temporary directory.
pub struct Bundle {
    programs: PathBuf,
    scratch: TempDir,
}

/// What is needed of `gpuvet check --json`.
#[derive(Deserialize)]
pub struct CheckOutput {
    pub verdict: String,
    pub findings: Vec<Finding>,
    pub driver_version: Option<String>,
    pub gpus: Vec<Gpu>,
}

impl Bundle {
    /// `seconds` is the length of the quick load test.
    pub fn new(seconds: u64) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let directory = scratch.path();
        // The real kernel log may need root.
        let empty_log = directory.join("kmsg");
        fs::write(&empty_log, "")?;

        let config = format!(
            "paths.state = {directory:?}
             paths.runtime = {directory:?}
             paths.kernel_log = {empty_log:?}
             probe.timeout = '55s'
             diag.quick = '{seconds}s'"
        );
        fs::write(directory.join("gpuvet.toml"), config)?;
        Ok(Self {
            programs: env::current_exe()?.with_file_name(""),
            scratch,
        })
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// `gpuvet-nvml`, ready to probe.
    pub fn probe(&self) -> Command {
        let mut probe = Command::new(self.program("gpuvet-nvml"));
        probe.args(["probe", NVML]).arg(self.scratch());
        probe
    }

    /// `gpuvet-sampler`, ready to run.
    pub fn sampler(&self) -> Command {
        let mut sampler = Command::new(self.program("gpuvet-sampler"));
        sampler.arg(NVML).arg(self.scratch());
        sampler
    }

    pub fn check(&self) -> Result<CheckOutput> {
        self.gpuvet(&["check"])
    }

    /// Runs a command of `gpuvet`, and reads its JSON.
    pub fn gpuvet<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        let output = Command::new(self.program("gpuvet"))
            .args(arguments)
            .args(["--json", "--config"])
            .arg(self.scratch().join("gpuvet.toml"))
            .output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }
}
