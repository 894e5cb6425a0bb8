//! Gathers what `gpuvet doctor` judges of the node itself, under any scheduler.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gpuvet_engine::pass::{Scope, inspect};
use gpuvet_engine::{Context, pause};
use gpuvet_model::checks::kernel_log::Cursor;
use gpuvet_model::config::Config;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::install::doctor::{NodeFacts, Problem};
use gpuvet_model::readings::gpu::{Driver, Gpu, Probe};
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_node::case_store::CaseStore;
use gpuvet_node::kernel_log::KernelLog;
use gpuvet_node::store::Store;
use gpuvet_os::clock;
use rustix::fs::Access;

const LEAST_FREE_BYTES: u64 = 1 << 20;

/// This node, as a check finds it now.
pub(super) struct LocalNode {
    pub health: NodeHealth,
    load_test: Option<Result<(), String>>,
    without_persistence: Vec<u32>,
    driver_took: Option<Duration>,
}

impl LocalNode {
    pub fn read(context: &Context) -> Result<Self> {
        let asked = clock::monotonic();
        let inspection = inspect(context, Scope::Sensors)?;
        let (without_persistence, driver_took) = match &inspection.probe {
            Some(Probe {
                taken,
                driver: Driver::Ready(devices),
            }) if !devices.gpus.is_empty() => {
                (without_persistence(&devices.gpus), Some(taken.since(asked)))
            }
            _ => (Vec::new(), None),
        };
        Ok(Self {
            load_test: super::load_test::can_run(context, &inspection),
            health: inspection.health,
            without_persistence,
            driver_took,
        })
    }

    /// Takes in a pause that the scheduler has, and the node has yet to read.
    pub fn anticipate(&mut self, context: &Context, node: Option<&SchedulerNode>) {
        pause::anticipate(context, &mut self.health, node);
    }

    pub fn facts<'a>(&self, context: &'a Context) -> NodeFacts<'a> {
        let config = &context.config;
        NodeFacts {
            name: context.node(),
            config_mistake: context.describe_config_mistake(),
            pause: self.health.pause().cloned(),
            kernel_log: check_kernel_log(&config.paths.kernel_log),
            state: check_state(&config.paths.state),
            evidence_is_in_memory: check_evidence(context),
            findings: self.health.findings(),
            site_checks: check_site_programs(config),
            load_test: self.load_test.clone(),
            without_persistence: self.without_persistence.clone(),
            driver_took: self.driver_took,
        }
    }
}

/// The indices of those that say that persistence mode is off.
fn without_persistence(gpus: &[Gpu]) -> Vec<u32> {
    let is_off = |gpu: &&Gpu| gpu.persistence.value() == Some(false);
    gpus.iter().filter(is_off).map(|gpu| gpu.id.index).collect()
}

/// Checks the programs of the site checks and of the site's hook, and its NCCL Inspector.
fn check_site_programs(config: &Config) -> Result<(), String> {
    let site_checks = config.site_check.iter().map(|check| &check.command);
    for command in site_checks.chain([&config.notify.command]) {
        if let Some(program) = command.first() {
            check_runnable(program.as_ref())?;
        }
    }
    config
        .tools
        .nccl_inspector
        .as_deref()
        .map_or(Ok(()), check_readable)
}

pub(super) fn check_readable(file: &Path) -> Result<(), String> {
    rustix::fs::access(file, Access::READ_OK)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))
}

pub(super) fn check_runnable(program: &Path) -> Result<(), String> {
    rustix::fs::access(program, Access::EXEC_OK)
        .map_err(|error| format!("cannot run {}: {error}", program.display()))
}

fn check_evidence(context: &Context) -> Result<bool, String> {
    let store = CaseStore::of(&context.config, context.node());
    // The state's own check speaks for the default directory.
    let is_shared = context.config.evidence.directory.is_some();
    match store.names() {
        Err(error) if is_shared && error.kind() != ErrorKind::PermissionDenied => {
            Err(error.to_string())
        }
        _ => Ok(store.is_in_memory()),
    }
}

fn check_kernel_log(path: &Path) -> Result<(), String> {
    match KernelLog::open(path, Cursor::default()) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

fn check_state(directory: &Path) -> Result<(), Problem> {
    let cannot_use = format!("cannot use {}", directory.display());
    let be_root = format!("run as root, and make {} writable", directory.display());

    // gpuvet makes the directory at its first run.
    let existing = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(directory);
    if let Err(error) = rustix::fs::access(existing, Access::WRITE_OK) {
        return Err(Problem::grave(format!("{cannot_use}: {error}"), be_root));
    }
    if is_full(existing) {
        let what = format!("{cannot_use}: its disk is full");
        return Err(Problem::grave(what, "make room on that disk"));
    }
    if let Err(error) = Store::peek(directory) {
        let fix = error.advice(&Store::file(directory)).unwrap_or(be_root);
        return Err(Problem::grave(format!("{cannot_use}: {error}"), fix));
    }
    Ok(())
}

fn is_full(path: &Path) -> bool {
    let Ok(disk) = rustix::fs::statvfs(path) else {
        return false;
    };
    // A file system in memory may have no size.
    disk.f_blocks > 0 && disk.f_bfree * disk.f_frsize < LEAST_FREE_BYTES
}
