//! Reads the node for its metrics.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_engine::{Context, status};
use gpuvet_kube::NodeHandle;
use gpuvet_kube::pods::PodTable;
use gpuvet_os::task::{Next, Task};
use gpuvet_report::metrics::{AgentMetrics, NodeMetrics, node_watts};

use crate::metrics::pods::{self, FinishedPods};
use crate::metrics::{NodeReading, Readings, availability};

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The table forgets a pod ten minutes after its end, by when it must have been counted.
const AT_LEAST_EVERY: Duration = Duration::from_mins(5);

/// The task that does so once in `metrics.every`.
pub struct NodeReader<'a> {
    context: &'a Context,
    node: NodeHandle,
    readings: &'a Readings,
    table: PodTable,
    finished: FinishedPods,
}

impl<'a> NodeReader<'a> {
    /// A reader whose counters start at zero.
    pub fn new(context: &'a Context, node: NodeHandle, readings: &'a Readings) -> Self {
        let table = PodTable::of(&context.config.paths);
        Self {
            context,
            node,
            readings,
            finished: FinishedPods::after(&table.read()),
            table,
        }
    }
}

impl Task for NodeReader<'_> {
    fn step(&mut self) -> Result<Next> {
        let (name, config) = (self.context.node(), &self.context.config);
        let next = Instant::now() + config.metrics.every.min(AT_LEAST_EVERY);
        let status = status::read(self.context).context("cannot read the node for its metrics")?;
        let pods = self.table.read();
        self.finished.update(&pods);
        // The watch reports an outage.
        let node = self.node.read(Instant::now() + READ_TIMEOUT).ok();

        let knows_pods = !self.table.may_lack_pods();
        let of_agent = AgentMetrics {
            node: name.into(),
            api_is_up: node.is_some(),
            availability: node
                .and_then(|it| availability::of_own(&it, &status, knows_pods, config)),
            watts: node_watts(&status),
            finished: self.finished.hours,
            cluster: None,
        };
        self.readings.set_node(NodeReading {
            of_node: NodeMetrics::of_one(name, &status, pods::names_in(&pods)),
            of_agent,
            holds_until: next.max(Instant::now()) + config.longest_status() + READ_TIMEOUT,
        });
        Ok(Next::at(next))
    }
}
