//! Kubernetes as this node's scheduler.

use std::env;
use std::sync::{Arc, LazyLock};

use gpuvet_model::config::Config;
use gpuvet_model::messages::Installation;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_scheduler::{Connection, Discover, Freshness, LocalNode, NodeConfig, Scheduler};

use crate::api::Api;
use crate::client::Client;

/// A process has one cluster, and so one pool of connections.
static API: LazyLock<Arc<Api>> = LazyLock::new(Arc::default);

/// The cluster that this node, or this laptop's kubeconfig, belongs to.
pub struct Kubernetes {
    api: Arc<Api>,
    node: String,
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

    fn new(installation: &Installation, _: &Config) -> Self {
        Self {
            api: Arc::clone(&API),
            node: installation.node.clone(),
        }
    }
}

impl Scheduler for Kubernetes {
    fn connect(&self) -> Box<dyn Connection> {
        Box::new(Client {
            api: Arc::clone(&self.api),
            node: self.node.clone(),
        })
    }

    fn node_config(&self, _: Freshness) -> NodeConfig {
        NodeConfig::default()
    }
}

impl Kubernetes {
    /// For the calls that are Kubernetes's alone.
    pub fn api(&self) -> &Api {
        &self.api
    }
}
