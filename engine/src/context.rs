//! Where and as what this process runs.

use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use gpuvet_model::checks::kernel_log::Batch;
use gpuvet_model::checks::rules::COLD_START;
use gpuvet_model::config::{Config, ConfigMistake, InForce};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::expected_gpus::MigOrder;
use gpuvet_model::types::id::{BootId, JobId};
use gpuvet_model::types::time::Moment;
use gpuvet_node::gpu::GpuDriver;
use gpuvet_node::gpu::nvidia::Nvidia;
use gpuvet_node::store::{self, Store};
use gpuvet_os::{clock, lock};
use gpuvet_scheduler::{Connection, Discover, Freshness, NodeConfig};
use rustix::fs::Access;
use tracing::error;

use crate::config_file::{self, ConfigFile};
use crate::programs;
use crate::services::{Services, SystemClock};
use crate::stores::Stores;

/// All that the engine needs to work on one node. A program makes one, and its threads share it.
pub struct Context {
    /// The node's name and gpuvet's paths.
    pub installation: Installation,
    /// The config that was in force when the program started.
    pub config: Config,
    /// What was wrong with the config file then, so that `config` stands in for it.
    pub config_mistake: Option<ConfigMistake>,
    /// The present boot.
    pub boot: BootId,
    services: Services,
    stores: Stores,
    log_copy: Mutex<Batch>,
}

impl Context {
    /// For a program that acts on the node. Reads the config from `file` or the default one, and
    /// asks scheduler `S` which node this is. A wrong config does not stop it.
    pub fn discover<S: Discover>(file: Option<&Path>) -> Result<Self> {
        let file = file.map(path::absolute).transpose()?;
        let in_force = ConfigFile::read(file.as_deref()).put_in_force();
        Self::on_this_machine::<S>(file, in_force)
    }

    /// As [`Self::discover`], for a command, which stores nothing. A file that is named and cannot
    /// be read stops it, and so does one that is hidden from this user.
    pub fn discover_for_command<S: Discover>(file: Option<&Path>) -> Result<Self> {
        let file = file.map(path::absolute).transpose()?;
        let config_file = ConfigFile::read(file.as_deref());
        let in_force = match config_file.read_error {
            Some(error) if file.is_some() || error == io::ErrorKind::PermissionDenied => {
                InForce::without_mistake(config_file.strictly()?)
            }
            _ => config_file.in_force(),
        };
        Self::on_this_machine::<S>(file, in_force)
    }

    /// As [`Self::discover_for_command`], for a user's command. A default config file that is
    /// root's alone does not stop it.
    pub fn discover_or_default<S: Discover>(file: Option<&Path>) -> Result<Self> {
        match Self::discover_for_command::<S>(file) {
            Err(_) if file.is_none() => {
                Self::on_this_machine::<S>(None, InForce::without_mistake(Config::default()))
            }
            discovered => discovered,
        }
    }

    /// Reads the config afresh, for an installation that has been discovered before.
    pub fn load<S: Discover>(installation: Installation) -> Result<Self> {
        let in_force = ConfigFile::read(installation.config.as_deref()).put_in_force();
        let context = Self::with_real_services::<S>(installation, in_force)?;
        context.log_config_mistake();
        Ok(context)
    }

    /// As [`Self::load`], for the watcher, which leaves the reading of the file to a child.
    pub fn load_for_watcher<S: Discover>(installation: Installation) -> Result<Self> {
        let in_force = config_file::read_through_child(&installation)?;
        let context = Self::with_real_services::<S>(installation, in_force)?;
        context.log_config_mistake();
        Ok(context)
    }

    /// Reads the installation's config file as a hook does, and takes any services.
    pub fn from_config_file(installation: Installation, services: Services) -> Result<Self> {
        let in_force = ConfigFile::read(installation.config.as_deref()).put_in_force();
        Self::assemble(installation, in_force, services)
    }

    /// A context with any config and any services, such as a test's fakes.
    pub fn new(installation: Installation, config: Config, services: Services) -> Result<Self> {
        Self::assemble(installation, InForce::without_mistake(config), services)
    }

    fn on_this_machine<S: Discover>(file: Option<PathBuf>, in_force: InForce) -> Result<Self> {
        let node = S::local_node(&in_force.config);
        let installation = Installation {
            node: node.name,
            slurm_conf: node.scheduler_config,
            config: file,
            libexec: programs::libexec()?,
            scheduler: S::KIND,
        };
        Self::with_real_services::<S>(installation, in_force)
    }

    fn with_real_services<S: Discover>(
        installation: Installation,
        in_force: InForce,
    ) -> Result<Self> {
        let config = &in_force.config;
        let gpu_driver = Nvidia::new(&installation.libexec, config, boot_id(config)?);
        let services = Services {
            scheduler: Box::new(S::new(&installation, config)),
            gpu_driver: Box::new(gpu_driver),
            clock: Box::new(SystemClock),
        };
        Self::assemble(installation, in_force, services)
    }

    fn assemble(installation: Installation, in_force: InForce, services: Services) -> Result<Self> {
        let InForce {
            mut config,
            mistake,
        } = in_force;
        if !services.scheduler.carries_messages() {
            config.hub.node = None;
            config.notify.group = false;
        }
        config.keep_site_checks_of(&installation.node, || has_gpus(&services));
        config.overrides.set_node(&installation.node);
        let boot = boot_id(&config)?;
        Ok(Self {
            stores: Stores::of_node(&config),
            installation,
            config,
            config_mistake: mistake,
            boot,
            services,
            log_copy: Mutex::default(),
        })
    }

    /// What is wrong with the config file and what stands in for it, if anything is wrong.
    pub fn describe_config_mistake(&self) -> Option<String> {
        let mistake = self.config_mistake.as_ref()?;
        Some(mistake.describe(self.installation.config_file()))
    }

    /// Logs what is wrong with the config file, if anything is.
    pub fn log_config_mistake(&self) {
        if let Some(mistake) = self.describe_config_mistake() {
            error!("{mistake}");
        }
    }

    /// The node's name in the scheduler.
    pub fn node(&self) -> &str {
        &self.installation.node
    }

    /// Whether the config names this host as the hub's.
    pub fn is_hub(&self) -> bool {
        self.config.hub.node.as_deref() == Some(self.node())
    }

    /// Whether the scheduler's configuration hands out GPUs on this node.
    pub(crate) fn has_gpus(&self) -> bool {
        has_gpus(&self.services)
    }

    /// The present, by both clocks.
    pub fn now(&self) -> Moment {
        Moment {
            boot: self.boot.clone(),
            monotonic: self.services.clock.monotonic(),
            wall: self.services.clock.wall(),
        }
    }

    /// Whether the node has only just booted, so that its links and drivers may still be starting.
    pub fn just_booted(&self) -> bool {
        clock::uptime(&self.config.paths.procfs).is_some_and(|uptime| uptime < COLD_START)
    }

    /// How long a hook waits for what it reads.
    pub fn hook_patience(&self) -> Duration {
        self.config.probe.hook_patience()
    }

    /// How long anyone else waits for the driver: until it would count as hung.
    pub(crate) fn patience_with_driver(&self, health: &NodeHealth) -> Duration {
        let until_hung = health.patience_with_driver(&self.config);
        until_hung.max(self.config.probe.timeout)
    }

    /// When a hook that begins now must have done its work.
    pub(crate) fn hook_deadline(&self) -> Instant {
        Instant::now() + self.config.probe.timeout.mul_f64(0.95)
    }

    /// The path of a file in the runtime directory, which a reboot empties.
    pub fn runtime(&self, name: &str) -> PathBuf {
        self.config.paths.runtime.join(name)
    }

    /// Whether this process may share the runtime directory's locks and files. A user's may not.
    pub(crate) fn can_write_runtime(&self) -> bool {
        let runtime = &self.config.paths.runtime;
        lock::create_private_directory(runtime).is_ok()
            && rustix::fs::access(runtime, Access::WRITE_OK).is_ok()
    }

    /// A new connection to the scheduler. Keep it for calls that follow one another, and drop it
    /// before a long wait: it may hold a process.
    pub fn scheduler(&self) -> Box<dyn Connection> {
        self.services.scheduler.connect()
    }

    /// The driver of this node's GPUs.
    pub fn gpu_driver(&self) -> &dyn GpuDriver {
        self.services.gpu_driver.as_ref()
    }

    /// What the scheduler's configuration says of this node.
    pub fn node_config(&self, freshness: Freshness) -> NodeConfig {
        self.services.scheduler.node_config(freshness)
    }

    /// Where the scheduler puts MIG instances in its list of GPUs, if it can tell.
    pub(crate) fn mig_order(&self) -> Option<MigOrder> {
        self.services.scheduler.mig_order()
    }

    /// How long the scheduler lets a prolog work, if it sets a limit.
    pub(crate) fn prolog_time(&self) -> Option<Duration> {
        self.services.scheduler.prolog_time()
    }

    /// Whether the scheduler runs some jobs again by itself when they fail.
    pub(crate) fn requeues_failed_jobs(&self) -> bool {
        self.services.scheduler.requeues_failed_jobs()
    }

    /// What people call one of this node's jobs, such as `job 7` or `pod ml/train-0`.
    pub fn job_name(&self, job: JobId) -> String {
        self.services.scheduler.job_name(job)
    }

    /// A notice for the site's hook, with its `job` as people know that.
    pub(crate) fn name_job_in(&self, notice: String) -> String {
        self.services.scheduler.name_job_in(notice)
    }

    /// A decision about this node's drain, in the words that the scheduler's admins use.
    pub(crate) fn reword_decision(&self, decision: String) -> String {
        self.services.scheduler.reword_decision(decision)
    }

    /// The job of a process that is no task of a job step.
    pub fn job_of_process(&self, pid: u32) -> Option<JobId> {
        self.services.scheduler.job_of_process(pid)
    }

    /// Whether a job's processes can outlive it.
    pub(crate) fn jobs_leave_processes(&self) -> bool {
        self.services.scheduler.jobs_leave_processes()
    }

    /// Whether any GPU here may be some job's that the node has not stored.
    pub fn has_unknown_jobs(&self) -> bool {
        self.services.scheduler.has_unknown_jobs()
    }

    /// What the watcher has read of the kernel log, and no pass of its own has judged. A pass takes
    /// from it what the kernel has overwritten since. In other programs it stays empty.
    pub fn log_copy(&self) -> MutexGuard<'_, Batch> {
        self.log_copy.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `work` on the store of jobs, records and events, while other threads wait.
    ///
    /// If the disk fails, `work` runs again on a standby in the runtime directory.
    pub fn store<T>(&self, work: impl FnMut(&mut Store) -> store::Result<T>) -> Result<T> {
        self.explain(self.stores.use_either(work))
    }

    /// Does `work` on the store on disk, which alone has the node's health.
    pub(crate) fn store_on_disk<T>(
        &self,
        work: impl FnOnce(&mut Store) -> store::Result<T>,
    ) -> Result<T> {
        self.explain(self.stores.use_disk(work))
    }

    /// Opens the store of jobs, records and events for a caller that must change nothing. Returns
    /// `None` if nothing is stored yet.
    pub fn read_only_store(&self) -> store::Result<Option<Store>> {
        let standby = self.stores.standby_in_use();
        Store::read_only(standby.unwrap_or(self.stores.directory()))
    }

    /// Whether jobs, records and events wait in the runtime directory, since the disk has failed.
    pub(crate) fn standby_is_in_use(&self) -> bool {
        self.stores.standby_in_use().is_some()
    }

    /// Copies jobs, records and events to the standby, for the case that the store is damaged.
    pub fn update_standby(&self) -> Result<()> {
        let updated = self.stores.update_standby();
        updated.context("cannot copy jobs' records to the runtime directory")
    }

    /// Moves whatever waits in the standby back to the disk.
    pub(crate) fn return_to_disk(&self) -> Result<()> {
        self.explain(self.stores.return_to_disk())
    }

    /// Makes this the hub's context, whose store is apart from that of any node on the same host.
    pub fn use_separate_store(&mut self, directory: PathBuf) {
        self.config.paths.state.clone_from(&directory);
        self.stores = Stores::without_standby(directory);
    }

    fn explain<T>(&self, outcome: store::Result<T>) -> Result<T> {
        let directory = self.stores.directory();
        outcome.map_err(|error| {
            let why = error.explained(&Store::file(directory));
            anyhow!("cannot use the state in {}: {why}", directory.display())
        })
    }
}

/// Whether the scheduler hands out GPUs on this node.
fn has_gpus(services: &Services) -> bool {
    let node = services.scheduler.node_config(Freshness::Cached);
    matches!(node.expected_gpus, Ok(Some(gpus)) if !gpus.is_empty() && !gpus.unlisted)
}

fn boot_id(config: &Config) -> Result<BootId> {
    clock::boot_id(&config.paths.procfs).context("cannot read the boot id")
}
