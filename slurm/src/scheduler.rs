//! Slurm as this node's scheduler.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use gpuvet_model::config::Config;
use gpuvet_model::install::slurm_conf::Conf;
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::expected_gpus::MigOrder;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_scheduler::{
    Connection, Discover, Freshness, LocalNode, NodeConfig, NodeControl, Scheduler,
};

use crate::{Client, Commands, Slurmd, conf};

/// The Slurm that this node belongs to.
pub struct Slurm {
    node: String,
    helper: PathBuf,
    commands: Commands,
    /// The last `Gres=` that slurmctld gave for a dynamic node, so that no prolog need ask.
    registered_gres_file: PathBuf,
    /// How long a prolog may wait for an answer about the node's GPUs.
    brief_timeout: Duration,
}

impl Discover for Slurm {
    const KIND: SchedulerKind = SchedulerKind::Slurm;

    /// Slurm tells a prolog the node's name and where slurm.conf is, a health check only the name,
    /// and a person neither.
    fn local_node(config: &Config) -> LocalNode {
        // Finding slurmd means reading all of /proc, which a prolog has no need for.
        let slurmd = LazyCell::new(Slurmd::find);
        let slurm_conf = config
            .paths
            .slurm_conf
            .clone()
            .or_else(|| env::var_os("SLURM_CONF").map(PathBuf::from))
            .or_else(|| slurmd.as_ref()?.slurm_conf())
            .or_else(conf::find);
        let name = env::var("SLURMD_NODENAME")
            .ok()
            .or_else(|| slurmd.as_ref()?.node_name())
            .unwrap_or_else(|| conf::node_name(slurm_conf.as_deref()));
        LocalNode {
            name,
            scheduler_config: slurm_conf,
        }
    }

    fn new(installation: &Installation, config: &Config) -> Self {
        Self {
            node: installation.node.clone(),
            helper: installation.libexec.join("gpuvet-slurm"),
            commands: Commands::new(installation, config),
            registered_gres_file: config.paths.runtime.join("registered-gres"),
            brief_timeout: config.probe.timeout / 10,
        }
    }
}

impl Scheduler for Slurm {
    fn connect(&self) -> Box<dyn Connection> {
        Box::new(self.client())
    }

    fn node_config(&self, freshness: Freshness) -> NodeConfig {
        let Some(path) = self.commands.slurm_conf() else {
            return NodeConfig::default();
        };
        match conf::read(path) {
            Ok(slurm_conf) => self.node_config_in(&slurm_conf, freshness),
            Err(error) => NodeConfig {
                expected_gpus: Err(error.to_string()),
                ..NodeConfig::default()
            },
        }
    }

    fn mig_order(&self) -> Option<MigOrder> {
        MigOrder::of_version(&self.commands.version(self.brief_timeout)?)
    }

    fn prolog_time(&self) -> Option<Duration> {
        // The file may set any timeout, so one that cannot be read leaves no time.
        Some(
            self.conf()
                .map_or(Duration::ZERO, |conf| conf.prolog_time()),
        )
    }

    fn requeues_failed_jobs(&self) -> bool {
        self.conf().is_none_or(|conf| conf.requeues_failed_jobs())
    }
}

impl Slurm {
    fn conf(&self) -> Option<Conf> {
        conf::read(self.commands.slurm_conf()?).ok()
    }

    /// The node's settings by a slurm.conf that has been read already.
    pub fn node_config_in(&self, slurm_conf: &Conf, freshness: Freshness) -> NodeConfig {
        let registered = self.registered_gres(slurm_conf, freshness);
        let expected_gpus = conf::expected_gpus(slurm_conf, &self.node, registered.as_deref());
        let interval = slurm_conf.get("HealthCheckInterval").parse().unwrap_or(0);
        NodeConfig {
            expected_gpus: expected_gpus.map_err(|error| error.to_string()),
            learnt_gpus: None,
            site_checks: slurm_conf.site_checks(),
            health_check_interval: (interval > 0).then_some(Duration::from_secs(interval)),
            undrains_on_power_down: slurm_conf.has("SlurmctldParameters", "idle_on_node_suspend"),
        }
    }

    /// A connection that also has the calls that are Slurm's alone.
    pub fn client(&self) -> Client {
        Client::new(&self.helper, self.commands.clone())
    }

    /// The node's `Gres=`, if it is a dynamic one. No file of Slurm's has that.
    fn registered_gres(&self, slurm_conf: &Conf, freshness: Freshness) -> Option<String> {
        if slurm_conf.get("MaxNodeCount").is_empty() || slurm_conf.lists_node(&self.node) {
            return None;
        }
        // The newline tells a whole copy from one that is being written.
        let copy = fs::read_to_string(&self.registered_gres_file).unwrap_or_default();
        let known = copy.strip_suffix('\n').map(str::to_owned);
        if freshness == Freshness::Cached && known.is_some() {
            return known;
        }

        let deadline = Instant::now() + self.brief_timeout;
        let Ok(node) = self.client().node(&self.node, deadline) else {
            return known;
        };
        if known.as_ref() != Some(&node.gres) {
            // Without the copy, the next hook asks again.
            let _ = fs::write(&self.registered_gres_file, format!("{}\n", node.gres));
        }
        Some(node.gres)
    }
}
