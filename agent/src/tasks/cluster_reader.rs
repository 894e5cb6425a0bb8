//! Reads for the metrics what no node has for itself: pending pods, and nodes that are away.
//!
//! Only the agent that holds a Lease does that. The others look now and then whether it is alive.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_kube::api::Target;
use gpuvet_kube::nodes::condition::agent_is_alive;
use gpuvet_kube::objects::node::Node;
use gpuvet_kube::objects::pod::Pod;
use gpuvet_kube::{Lease, NodeHandle};
use gpuvet_model::messages::METRICS_LEASE;
use gpuvet_os::backoff::jittered;
use gpuvet_os::task::{Next, Task};
use gpuvet_report::metrics::ClusterReading;

use crate::metrics::{Readings, availability, pods};
use crate::outage::Outage;

/// The other agents look at the Lease once in so many of `metrics.every`.
const ROUNDS_BETWEEN_LOOKS: u32 = 5;
/// The pause is at least this many times as long as the lists took, however large the cluster is.
const REST: u32 = 20;
/// The API server's own limit for a list.
const LIST_TIMEOUT: Duration = Duration::from_mins(1);

/// The task that every agent with a metrics port runs.
pub struct ClusterReader<'a> {
    context: &'a Context,
    node: NodeHandle,
    readings: &'a Readings,
    /// At the last look, another agent had the Lease.
    is_standing_by: bool,
    outage: Outage,
}

impl<'a> ClusterReader<'a> {
    /// A reader that has yet to look at the Lease.
    pub fn new(context: &'a Context, node: NodeHandle, readings: &'a Readings) -> Self {
        Self {
            context,
            node,
            readings,
            is_standing_by: false,
            outage: Outage::default(),
        }
    }

    /// Returns `None` if that is another agent's work.
    fn read(&mut self) -> Result<Option<ClusterReading>> {
        let (api, config) = (self.node.api(), &self.context.config);
        let now = self.context.now().wall;
        let Some(own) = self.node.last_seen() else {
            return Ok(None);
        };
        let lease = Lease {
            api,
            namespace: &api.namespace()?,
            name: METRICS_LEASE,
        };
        let holds_lease = lease.hold(&own, now, scheduler_deadline())?;
        // A new agent can take it only after its first heartbeat.
        self.is_standing_by = !holds_lease && agent_is_alive(&own, now);
        if !holds_lease {
            return Ok(None);
        }

        let mut absent_nodes = Vec::new();
        let nodes = Target::all("v1", "nodes");
        api.for_each(&nodes, Instant::now() + LIST_TIMEOUT, |node: Node| {
            absent_nodes.extend(availability::of_absent(&node, config, now));
        })?;

        let mut pending = BTreeMap::new();
        let unscheduled = Target::all("v1", "pods").with("fieldSelector", "spec.nodeName=");
        api.for_each(&unscheduled, Instant::now() + LIST_TIMEOUT, |pod: Pod| {
            pods::count_pending(&mut pending, &pod, now);
        })?;

        Ok(Some(ClusterReading {
            at: now,
            absent_nodes,
            pending,
            power_envelope_watts: config.hub.power_envelope_w,
        }))
    }
}

impl Task for ClusterReader<'_> {
    fn step(&mut self) -> Result<Next> {
        let began = Instant::now();
        let outcome = self.read();
        let mut pause = self.context.config.metrics.every;
        match &outcome {
            Ok(_) => self
                .outage
                .end("the cluster can be read for the metrics again"),
            Err(error) => {
                let lack = "the metrics may lack pending pods, and nodes that are away";
                pause = pause.max(self.outage.record(format!("{error:#}; {lack}")));
            }
        }
        if self.is_standing_by {
            pause = jittered(pause * ROUNDS_BETWEEN_LOOKS);
        } else if outcome.is_ok() {
            pause = pause.max(began.elapsed() * REST);
        }
        self.readings.set_cluster(outcome.ok().flatten());
        Ok(Next::After(pause))
    }
}
