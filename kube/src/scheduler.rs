//! Kubernetes as this node's scheduler.

use std::env;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gpuvet_model::config::Config;
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::expected_gpus::LearntGpus;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_scheduler::{Connection, Discover, Freshness, LocalNode, NodeConfig, Scheduler};

use crate::api::Api;
use crate::client::{Client, LastSeen, NodeHandle, REBOOT_SENTINEL};
use crate::nodes;

/// How often the agent checks its node.
pub const HEALTH_CHECK_EVERY: Duration = Duration::from_mins(1);

/// A process has one cluster, and so one pool of connections.
static API: LazyLock<Arc<Api>> = LazyLock::new(Arc::default);
static OWN_NODE: LazyLock<Arc<LastSeen>> = LazyLock::new(Arc::default);

/// The cluster that this node, or this laptop's kubeconfig, belongs to.
pub struct Kubernetes {
    api: Arc<Api>,
    node: String,
    reboot_sentinel: PathBuf,
}

impl Discover for Kubernetes {
    const KIND: SchedulerKind = SchedulerKind::Kubernetes;

    /// The kubelet names a node after its host, unless it is told otherwise.
    fn local_node(_: &Config) -> LocalNode {
        let host = || {
            let system = rustix::system::uname();
            system.nodename().to_string_lossy().to_lowercase()
        };
        LocalNode {
            name: env::var(Self::KIND.node_variable()).unwrap_or_else(|_| host()),
            scheduler_config: None,
        }
    }

    fn new(installation: &Installation, config: &Config) -> Self {
        Self {
            api: Arc::clone(&API),
            node: installation.node.clone(),
            reboot_sentinel: config.paths.runtime.join(REBOOT_SENTINEL),
        }
    }
}

impl Scheduler for Kubernetes {
    fn connect(&self) -> Box<dyn Connection> {
        Box::new(Client {
            api: Arc::clone(&self.api),
            node: self.node.clone(),
            own_node: self.own_node(),
            last_read: None,
            reboot_sentinel: self.reboot_sentinel.clone(),
        })
    }

    fn node_config(&self, _: Freshness) -> NodeConfig {
        let node = self.own_node().last_seen();
        NodeConfig {
            learnt_gpus: Some(LearntGpus {
                driver_is_managed: node.is_some_and(|it| nodes::driver_is_managed(&it)),
                ..LearntGpus::default()
            }),
            health_check_interval: Some(HEALTH_CHECK_EVERY),
            ..NodeConfig::default()
        }
    }

    fn carries_messages(&self) -> bool {
        false
    }
}

impl Kubernetes {
    /// For the calls that are Kubernetes's alone.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The node that this process is on.
    pub fn own_node(&self) -> NodeHandle {
        NodeHandle::new(&self.api, &self.node, Arc::clone(&OWN_NODE))
    }
}
