//! Finds gpuvet's own programs.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use gpuvet_model::messages::Installation;
use gpuvet_model::types::scheduler_kind::SchedulerKind;

/// `PREFIX/libexec/gpuvet`, or in a build directory this program's own.
pub fn libexec() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot find this program")?;
    let directory = program.parent().unwrap_or(&program);
    if directory.join("gpuvet-nvml").exists() {
        return Ok(directory.into());
    }
    Ok(directory.with_file_name("libexec").join("gpuvet"))
}

/// This installation's `gpuvet`.
fn gpuvet(installation: &Installation) -> PathBuf {
    let program = installation.prefix().join("bin/gpuvet");
    if program.exists() {
        return program;
    }
    installation.libexec.join("gpuvet")
}

/// The words that run this installation's `gpuvet`, with its config, on any node.
pub fn gpuvet_words(installation: &Installation) -> Vec<String> {
    let mut words = vec![gpuvet(installation).display().to_string()];
    if let Some(config) = &installation.config {
        words.extend(["--config".into(), config.display().to_string()]);
    }
    words
}

/// This installation's `gpuvet`, to run here and outside any job.
pub fn gpuvet_command(installation: &Installation) -> Command {
    let words = gpuvet_words(installation);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
        .env(SchedulerKind::VARIABLE, installation.scheduler.name())
        .env(installation.scheduler.node_variable(), &installation.node)
        .env_remove("SLURM_JOB_ID");
    if let Some(path) = &installation.slurm_conf {
        command.env("SLURM_CONF", path);
    }
    command
}
