//! Finds Slurm's commands, and runs each with a deadline.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::{ErrorKind, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gpuvet_model::config::Config;
use gpuvet_model::messages::Installation;
use gpuvet_os::child::{self, Run};

const TIMEOUT: Duration = Duration::from_secs(30);
const EXPORT_TIMEOUT: Duration = Duration::from_mins(30);

/// Runs `scontrol`, `sacct`, `sbatch` and the like for one cluster.
#[derive(Debug, Clone, Default)]
pub struct Commands {
    /// `tools.slurm_commands`
    directory: Option<PathBuf>,
    slurm_conf: Option<PathBuf>,
    /// `tend.job_options`, which every job of gpuvet's own gets.
    pub(super) job_options: Vec<String>,
}

impl Commands {
    /// The commands of this installation's Slurm.
    pub fn new(installation: &Installation, config: &Config) -> Self {
        Self {
            directory: config.tools.slurm_commands.clone(),
            slurm_conf: installation.slurm_conf.clone(),
            job_options: config.tend.job_options.clone(),
        }
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, name: &str, arguments: &[&str]) -> Result<String> {
        let finished = Run::new(TIMEOUT).run(self.command(name).args(arguments));
        child::succeeded(finished).map_err(|why| anyhow!("{name}: {why}"))
    }

    /// As [`Self::run`], for output of any size, which is left in a temporary file.
    pub fn export(&self, name: &str, arguments: &[&str]) -> Result<File> {
        self.run_to_file(name, arguments, EXPORT_TIMEOUT)
            .map_err(|why| anyhow!("{name}: {why}"))
    }

    /// The settings that a daemon is running with, as `scontrol` or `sacctmgr` shows them. Empty
    /// if it does not answer.
    pub fn running_config(&self, name: &str) -> BTreeMap<String, String> {
        let printed = self.run(name, &["show", "config"]).unwrap_or_default();
        printed
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key.trim().into(), value.trim().into()))
            .collect()
    }

    /// What `scontrol --version` prints. That asks no daemon.
    pub(crate) fn version(&self, timeout: Duration) -> Option<String> {
        child::succeeded(Run::new(timeout).run(self.command("scontrol").arg("--version"))).ok()
    }

    /// Whether they are installed and belong to a cluster, which need not answer. A login node may
    /// have no slurm.conf, and find slurmctld through DNS.
    pub fn have_a_cluster(&self) -> bool {
        const NO_CLUSTER: &str = "DNS SRV lookup failed";
        const TIMEOUT: Duration = Duration::from_secs(3);
        match Run::new(TIMEOUT).run(self.command("scontrol").arg("ping")) {
            Ok(finished) => !finished.output.contains(NO_CLUSTER),
            Err(error) => error.kind() == ErrorKind::TimedOut,
        }
    }

    pub(crate) fn slurm_conf(&self) -> Option<&Path> {
        self.slurm_conf.as_deref()
    }

    pub(crate) fn run_to_file(
        &self,
        name: &str,
        arguments: &[&str],
        timeout: Duration,
    ) -> Result<File, String> {
        let mut file = tempfile::tempfile().map_err(|error| error.to_string())?;
        let finished = Run::new(timeout)
            .output_to(&file)
            .run(self.command(name).args(arguments));
        child::succeeded(finished)?;
        file.rewind().map_err(|error| error.to_string())?;
        Ok(file)
    }

    pub(super) fn command(&self, name: &str) -> Command {
        self.in_clean_environment(&self.find(name))
    }

    pub(super) fn in_clean_environment(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // An admin's `SQUEUE_FORMAT` or `SBATCH_PARTITION` must not reach it.
        command.env_clear();
        command.env("SLURM_TIME_FORMAT", "%s").current_dir("/");
        if let Some(zone) = env::var_os("TZ") {
            command.env("TZ", zone);
        }
        if let Some(path) = &self.slurm_conf {
            command.env("SLURM_CONF", path);
        }
        command
    }

    /// Hooks get no PATH, so a Slurm with a prefix of its own is looked for there.
    pub(super) fn find(&self, name: &str) -> PathBuf {
        if let Some(directory) = &self.directory {
            return directory.join(name);
        }
        for prefix in self.own_prefixes() {
            let program = prefix.join("bin").join(name);
            if program.is_file() {
                return program;
            }
        }
        let usual = Path::new("/opt/slurm/bin").join(name);
        if !child::is_installed(Path::new(name)) && usual.is_file() {
            return usual;
        }
        name.into()
    }

    /// The prefix that gpuvet was built against, and the one that slurm.conf lies under.
    fn own_prefixes(&self) -> Vec<&Path> {
        let mut prefixes = Vec::new();
        if let Some(prefix) = option_env!("SLURM_PREFIX")
            && prefix != "/usr"
        {
            prefixes.push(Path::new(prefix));
        }
        if let Some(directory) = self.slurm_conf().and_then(Path::parent)
            && directory.ends_with("etc")
        {
            prefixes.extend(directory.parent());
        }
        prefixes
    }
}
