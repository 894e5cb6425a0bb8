//! Gathers what `gpuvet doctor` judges.

use std::fmt::Display;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_model::doctor::{Diagnosis, Installation};
use gpuvet_model::gres::lines::value;
use gpuvet_model::kernel_log::Cursor;
use gpuvet_node::kernel_log::KernelLog;
use gpuvet_node::store::{self, Store};
use gpuvet_node::tool;
use gpuvet_slurm::conf;
use rustix::fs::Access;

use crate::outbox::{self, ToHub};
use crate::{Context, Scope, desk, look};

const PATIENCE: Duration = Duration::from_secs(15);
const LEAST_ROOM: u64 = 1 << 20;
/// The plugin has this text, and then a byte each for the year and month.
const BUILT_FOR: &[u8] = b"gpuvet is for Slurm: ";

pub fn examine(context: &Context) -> Result<Vec<Diagnosis>> {
    let (site, paths) = (&context.site, &context.config.paths);
    let path = site
        .slurm_conf
        .as_deref()
        .context("cannot find slurm.conf; name it in gpuvet.toml: [paths] slurm_conf = \"...\"")?;
    let slurm_conf = conf::lines(path)?;
    let setting = |key| slurm_conf.iter().rev().find_map(|line| value(line, key));
    let plugstack = path.with_file_name("").join(setting("PlugStackConfig").unwrap_or("plugstack.conf"));
    let plugstack = if plugstack.exists() { conf::lines(&plugstack)? } else { Vec::new() };
    let scripts = ["Prolog", "Epilog", "HealthCheckProgram", "EpilogSlurmctld"]
        .map(|key| (key, setting(key).map(script).unwrap_or_default()));
    let prefix = site.libexec.ancestors().nth(2).unwrap_or(Path::new("/"));
    let loaded = plugstack
        .iter()
        .filter_map(|line| line.split_whitespace().nth(1))
        .find(|plugin| plugin.ends_with("/gpuvet.so"));

    let promise = conf::promise(path, &site.node);
    let look = look(context, Scope::Job)?;
    let commands = context.config.site_check.iter().map(|check| &check.command).chain([&context.config.notify.command]);
    let hub = context.config.hub.node.as_ref();
    let installation = Installation {
        prefix: &prefix.display().to_string(),
        config: &context.config,
        slurm_conf: &slurm_conf,
        plugstack: &plugstack,
        scripts: &scripts,
        built_for: built_for(&loaded.map_or(prefix.join("lib/slurm/gpuvet.so"), Into::into)),
        slurm_release: slurm_release(),
        slurmctld: said(context.slurm().node_state(&site.node, Instant::now() + PATIENCE)),
        slurmdbd: hub
            .is_none_or(|hub| *hub == site.node)
            .then(|| said(context.slurm().attempts(1, context.config.goodput.field, Instant::now() + PATIENCE))),
        // Only root can write to its socket.
        hub: hub
            .filter(|_| rustix::process::geteuid().is_root())
            .map(|hub| said(outbox::send(context, &mut context.slurm(), hub, &ToHub::<()>::Ping))),
        kernel_log: said(KernelLog::open(&paths.kernel_log, Cursor::default()))
            .map_err(|why| format!("cannot read {}: {why}", paths.kernel_log.display())),
        state: state(&paths.state),
        site_checks: commands.filter_map(|command| command.first()).try_for_each(|program| can_run(program.as_ref())),
        programs: programs(prefix, &site.libexec),
        watcher_is_stuck: desk::is_stuck(context),
        findings: &look.memory.findings(),
        promise: promise.as_ref().map(Option::as_ref).map_err(ToString::to_string),
        gpus: &look.memory.inventory(),
    };
    Ok(installation.diagnose())
}

fn said<T>(outcome: Result<T, impl ToString>) -> Result<(), String> {
    outcome.map(drop).map_err(|error| error.to_string())
}

/// The text of a site's script, or of all in a directory where slurm.conf names them by a pattern.
fn script(path: &str) -> String {
    let read = |path: std::path::PathBuf| {
        let mut bytes = Vec::new();
        let _ = fs::File::open(&path).and_then(|file| file.take(1 << 16).read_to_end(&mut bytes));
        let text = if bytes.starts_with(b"#!") { String::from_utf8_lossy(&bytes) } else { "".into() };
        format!("{}\n{text}\n", path.canonicalize().unwrap_or(path).display())
    };
    conf::matching(Path::new(path)).into_iter().map(read).collect()
}

fn built_for(plugin: &Path) -> Result<String, String> {
    let bytes = fs::read(plugin).map_err(|error| format!("cannot read {}: {error}", plugin.display()))?;
    let marked = bytes.windows(BUILT_FOR.len() + 2).find_map(|window| window.strip_prefix(BUILT_FOR));
    marked
        .map(|release| format!("{}.{:02}", release[0], release[1]))
        .ok_or(format!("{} is not gpuvet's plugin", plugin.display()))
}

/// `slurmd -V` prints `slurm-wlm 24.11.5`.
fn slurm_release() -> Option<String> {
    let scratch = tempfile::tempdir().ok()?;
    let version = ["slurmd", "sinfo"]
        .into_iter()
        .find_map(|program| tool::run(program, &["-V"], &scratch.path().join("lock"), PATIENCE).ok())?;
    Some(version.output.split_whitespace().nth(1)?.rsplit_once('.')?.0.into())
}

fn programs(prefix: &Path, libexec: &Path) -> Result<(), String> {
    let hooks = ["prolog", "epilog", "healthcheck"].map(|name| prefix.join(format!("sbin/gpuvet-{name}")));
    let helpers =
        ["load", "newest", "nvml", "slurm", "step", "watcher"].map(|name| libexec.join(format!("gpuvet-{name}")));
    hooks.iter().chain(&helpers).try_for_each(|program| can_run(program))
}

fn can_run(program: &Path) -> Result<(), String> {
    rustix::fs::access(program, Access::EXEC_OK).map_err(|error| format!("cannot run {}: {error}", program.display()))
}

/// What is wrong, and what to do.
fn state(directory: &Path) -> Result<(), (String, String)> {
    let trouble = |why: &dyn Display, fix: String| (format!("cannot use {}: {why}", directory.display()), fix);
    let be_root = || format!("run as root, and make {} writable", directory.display());
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(directory);
    rustix::fs::access(existing, Access::WRITE_OK).map_err(|error| trouble(&error, be_root()))?;
    // A file system in memory may have no size.
    if rustix::fs::statvfs(existing).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bfree * disk.f_frsize < LEAST_ROOM) {
        return Err(trouble(&"its disk is full", "make room on that disk".into()));
    }
    let advice = |error: &store::Error| error.advice(&Store::file(directory)).unwrap_or_else(be_root);
    Store::peek(directory).map(drop).map_err(|error| trouble(&error, advice(&error)))
}
