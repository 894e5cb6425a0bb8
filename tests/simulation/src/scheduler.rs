//! Slurm or Kubernetes, in all that the simulation does with either.

use std::mem;

use gpuvet_model::install::gres;
use gpuvet_model::readings::expected_gpus::DeviceFile;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::fake::{Failure, FakeScheduler};

use crate::kubernetes::ApiServer;
use crate::machine::GPUS;

#[derive(Clone)]
pub enum Scheduler {
    Slurm(FakeScheduler),
    Kubernetes(ApiServer),
}

impl Scheduler {
    pub fn new(kind: SchedulerKind) -> Self {
        if kind == SchedulerKind::Kubernetes {
            return Self::Kubernetes(ApiServer::default());
        }
        let slurm = FakeScheduler::default();
        let gres_conf = [format!("Name=gpu File=/fake/nvidia[0-{}]", GPUS - 1)];
        let expected = gres::expected_gpus("n", None, &[], &gres_conf, DeviceFile::named).unwrap();
        slurm.cluster().node_config.expected_gpus = Ok(expected);
        slurm.cluster().counts_race = true;
        Self::Slurm(slurm)
    }

    pub fn add_node(&self, name: &str) {
        match self {
            Self::Slurm(slurm) => {
                let state = SchedulerNode {
                    responding: true,
                    ..SchedulerNode::default()
                };
                slurm.cluster().nodes.insert(name.into(), state);
            }
            Self::Kubernetes(server) => server.cluster().add_node(name),
        }
    }

    pub fn state(&self, name: &str) -> SchedulerNode {
        match self {
            Self::Slurm(slurm) => slurm.cluster().nodes[name].clone(),
            Self::Kubernetes(server) => server.cluster().node(name).state(),
        }
    }

    /// Someone other than gpuvet changes the node.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut SchedulerNode)) {
        let mut wanted = self.state(name);
        change(&mut wanted);
        match self {
            Self::Slurm(slurm) => drop(slurm.cluster().nodes.insert(name.into(), wanted)),
            Self::Kubernetes(server) => {
                let mut cluster = server.cluster();
                let now = cluster.now;
                cluster.node(name).bring_to(&wanted, now);
            }
        }
    }

    /// How many nodes are drained, and in such a state.
    pub fn count_drained(&self, counts: impl Fn(&SchedulerNode) -> bool) -> usize {
        match self {
            Self::Slurm(slurm) => {
                let cluster = slurm.cluster();
                cluster
                    .nodes
                    .values()
                    .filter(|it| it.drained && counts(it))
                    .count()
            }
            Self::Kubernetes(server) => {
                let cluster = server.cluster();
                let cordoned = cluster.nodes.values().filter(|it| it.is_cordoned());
                cordoned.filter(|it| counts(&it.state())).count()
            }
        }
    }

    pub fn set_now(&self, now: UnixTime) {
        match self {
            Self::Slurm(slurm) => slurm.cluster().now = now,
            Self::Kubernetes(server) => server.cluster().now = now,
        }
    }

    pub fn is_away(&self) -> bool {
        match self {
            Self::Slurm(slurm) => slurm.cluster().is_away,
            Self::Kubernetes(server) => server.cluster().is_away,
        }
    }

    pub fn set_away(&self, is_away: bool) {
        match self {
            Self::Slurm(slurm) => slurm.cluster().is_away = is_away,
            Self::Kubernetes(server) => server.cluster().is_away = is_away,
        }
    }

    /// Has one call fail, after `skipping` others.
    pub fn fail_call(&self, skipping: usize, failure: Failure) {
        match self {
            Self::Slurm(slurm) => slurm.fail_call(skipping, failure),
            Self::Kubernetes(server) => server.cluster().failure = Some((skipping, failure)),
        }
    }

    /// Ends a step. Returns its calls, and whether a failure was still to come.
    pub fn take_calls(&self) -> (Vec<String>, bool) {
        match self {
            Self::Slurm(slurm) => {
                let mut cluster = slurm.cluster();
                cluster.carried_out.clear();
                let is_spared = !mem::take(&mut cluster.failures).is_empty();
                let calls = cluster.calls.drain(..).map(|call| format!("{call:?}"));
                (calls.collect(), is_spared)
            }
            Self::Kubernetes(server) => {
                let mut cluster = server.cluster();
                (
                    mem::take(&mut cluster.calls),
                    cluster.failure.take().is_some(),
                )
            }
        }
    }
}
