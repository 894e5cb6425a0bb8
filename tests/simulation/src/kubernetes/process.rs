//! What one run of `gpuvet kube` keeps in memory. Its threads take turns here.

use gpuvet_agent::{ConditionWriter, HeartbeatTurn, NodeWatch, first_look};
use gpuvet_engine::Context;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_kube::pods::PodTable;
use gpuvet_kube::{Kubernetes, NodeHandle};
use gpuvet_os::task::{Task, Wakeup};

pub struct Process {
    pub pods: PodTable,
    node: NodeHandle,
    /// `None` until the process has started.
    watch: Option<NodeWatch>,
    health_check: Wakeup,
}

impl Process {
    pub fn new(kubernetes: &Kubernetes) -> Self {
        Self {
            pods: kubernetes.pods().clone(),
            node: kubernetes.own_node(),
            watch: None,
            health_check: Wakeup::default(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.watch.is_some()
    }

    pub fn start(&mut self, context: &Context) {
        first_look::take(context, &self.node).unwrap();
        let wakeup = self.health_check.clone();
        self.watch = Some(NodeWatch::new(
            self.node.clone(),
            wakeup,
            Default::default(),
        ));
    }

    /// Takes the Node's changes. Returns whether they call for a health check.
    pub fn watch(&mut self) -> bool {
        self.watch.as_mut().unwrap().step().unwrap();
        self.health_check.take()
    }

    /// A regular health check begins with this.
    pub fn read_node(&self) {
        let _ = self.node.read(scheduler_deadline());
    }

    pub fn write_condition(&self, context: &Context) {
        let turn = HeartbeatTurn::default();
        let mut writer = ConditionWriter::new(context, self.node.clone(), &turn);
        writer.step().unwrap();
    }
}
