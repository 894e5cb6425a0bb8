//! Kubernetes as this node's scheduler.

use std::env;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gpuvet_model::config::Config;
use gpuvet_model::health::kubernetes_words;
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::expected_gpus::LearntGpus;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_scheduler::{Connection, Discover, Freshness, LocalNode, NodeConfig, Scheduler};
use serde_json::Value;

use crate::api::Api;
use crate::client::{Census, Client, LastSeen, NodeHandle, REBOOT_SENTINEL};
use crate::nodes;
use crate::pods::{PodEntry, PodTable};

/// How often the agent checks its node.
pub const HEALTH_CHECK_EVERY: Duration = Duration::from_mins(1);

/// A process has one cluster, and so one pool of connections.
static API: LazyLock<Arc<Api>> = LazyLock::new(Arc::default);
static OWN_NODE: LazyLock<Arc<LastSeen>> = LazyLock::new(Arc::default);
static CENSUS: LazyLock<Arc<Census>> = LazyLock::new(Arc::default);

/// The cluster that this node, or this laptop's kubeconfig, belongs to.
pub struct Kubernetes {
    api: Arc<Api>,
    node: String,
    last_seen: Arc<LastSeen>,
    census: Arc<Census>,
    reboot_sentinel: PathBuf,
    pods: PodTable,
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
            last_seen: Arc::clone(&OWN_NODE),
            census: Arc::clone(&CENSUS),
            ..Self::apart(Api::default(), installation, config)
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
            census: Arc::clone(&self.census),
            reboot_sentinel: self.reboot_sentinel.clone(),
            pods: self.pods.clone(),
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

    fn job_name(&self, job: JobId) -> String {
        match self.pods.read().get(job) {
            Some(entry) => format!("pod {}", entry.full_name()),
            None => "a pod that has gone".into(),
        }
    }

    fn name_job_in(&self, notice: String) -> String {
        let mut named: Value = serde_json::from_str(&notice).unwrap_or_default();
        let Ok(job) = serde_json::from_value(named["job"].clone()) else {
            return notice;
        };
        named["job"] = self.pods.read().get(job).map(PodEntry::full_name).into();
        named.to_string()
    }

    fn reword_decision(&self, decision: String) -> String {
        kubernetes_words::decision(&decision, &self.node)
    }

    fn job_of_process(&self, pid: u32) -> Option<JobId> {
        self.pods.job_of_process(pid)
    }

    fn jobs_leave_processes(&self) -> bool {
        false
    }

    fn has_unknown_jobs(&self) -> bool {
        self.pods.may_lack_pods()
    }
}

impl Kubernetes {
    /// One that shares nothing with the rest of this process, which may simulate many nodes.
    pub fn apart(api: Api, installation: &Installation, config: &Config) -> Self {
        Self {
            api: Arc::new(api),
            node: installation.node.clone(),
            last_seen: Arc::default(),
            census: Arc::default(),
            reboot_sentinel: config.paths.runtime.join(REBOOT_SENTINEL),
            pods: PodTable::of(&config.paths),
        }
    }

    /// For the calls that are Kubernetes's alone.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Which pod each of this node's jobs is.
    pub fn pods(&self) -> &PodTable {
        &self.pods
    }

    /// The node that this process is on.
    pub fn own_node(&self) -> NodeHandle {
        NodeHandle::new(&self.api, &self.node, Arc::clone(&self.last_seen))
    }
}
