//! The series that stand in for the hub's on Kubernetes.
//!
//! Each agent has its own node's part, so a sum over all agents gives what a hub would. One agent
//! adds what no node has for itself.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use gpuvet_fleet::analysis::Concern;
use gpuvet_model::goodput::Hours;
use gpuvet_model::types::time::UnixTime;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::family::{Family, Series};

/// What one agent adds to its node's series.
#[derive(Debug, Clone, Default)]
pub struct AgentMetrics {
    /// The agent's node.
    pub node: String,
    /// Whether the API server has answered it.
    pub api_is_up: bool,
    /// `None` without that answer, and while the agent that reads the cluster speaks for the node.
    pub availability: Option<Availability>,
    /// The node's power.
    pub watts: Option<u32>,
    /// The GPU-hours of the pods that have ended there since the agent started.
    pub finished: Hours,
    /// `None` for all agents but one.
    pub cluster: Option<Arc<ClusterReading>>,
}

/// Whether a node takes pods, and what has become of its GPUs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Availability {
    /// Its name.
    pub node: String,
    /// It is ready, and not cordoned.
    pub is_in_service: bool,
    /// How many GPUs it has.
    pub gpus: u32,
    /// How many of them pods have, if that is known.
    pub allocated: Option<u32>,
    /// One for each thing that needs attention there.
    pub concerns: Vec<Concern>,
}

/// What one agent has read of the whole cluster.
#[derive(Debug, Default)]
pub struct ClusterReading {
    /// When it did.
    pub at: UnixTime,
    /// The GPU nodes that are not ready, or whose agent is silent.
    pub absent_nodes: Vec<Availability>,
    /// The pods that wait for a node with GPUs.
    pub pending: BTreeMap<PendingGroup, PendingPods>,
    /// The config's `hub.power_envelope_w`.
    pub power_envelope_watts: Option<u32>,
}

/// What pending pods are counted by.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PendingGroup {
    /// Their namespace.
    pub namespace: String,
    /// They have a scheduling gate, so would not start on a free node either.
    pub is_gated: bool,
    /// They ask only through DRA, so what they get is in their claims.
    pub is_by_claim: bool,
}

/// The pending pods of one group.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PendingPods {
    /// How many there are.
    pub pods: u32,
    /// The GPUs and MIG instances that they ask device plugins for.
    pub gpus: u64,
    /// The age of the oldest.
    pub longest_wait: Duration,
}

impl AgentMetrics {
    /// No node comes twice, though the two readings are of different times.
    fn nodes(&self) -> impl Iterator<Item = &Availability> {
        let absent = self.cluster.iter().flat_map(|it| &it.absent_nodes);
        let is_own = |it: &Availability| self.availability.is_some() && it.node == self.node;
        let others = absent.filter(move |it| !is_own(it));
        self.availability.iter().chain(others)
    }

    fn of_own_node(&self, series: &mut Series, value: Option<f64>) -> fmt::Result {
        series.add_if_known(&[("node", &self.node)], value)
    }
}

impl Collector for AgentMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in FAMILIES {
            (family.source)(self, &mut family.start(&mut encoder)?)?;
        }
        Ok(())
    }
}

/// Writes all the series of one family.
type Source = fn(&AgentMetrics, &mut Series) -> fmt::Result;

const FAMILIES: &[Family<Source>] = &[
    Family {
        name: "kubernetes_up",
        help: "1 if the API server answers the agent",
        source: |agent, series| agent.of_own_node(series, Some(agent.api_is_up.into())),
    },
    Family {
        name: "node_in_service",
        help: "0 if the GPU node is cordoned, by whomever, or is not ready",
        source: node_in_service,
    },
    Family {
        name: "gpus",
        help: "The node's GPUs by `state`: allocated, free, out for being on a node that takes no \
               pods, or unknown if no agent can tell which pods have them",
        source: gpus,
    },
    Family {
        name: "finished_gpu_seconds_total",
        help: "GPU-seconds of the pods that have ended on the node, by goodput `bucket`",
        source: finished_gpu_seconds,
    },
    Family {
        name: "fleet_power_watts",
        help: "The node's part of the fleet's power: by its BMC, or else its GPUs' alone",
        source: |agent, series| agent.of_own_node(series, agent.watts.map(f64::from)),
    },
    Family {
        name: "attention",
        help: "What needs attention on the node, by `concern`",
        source: attention,
    },
    Family {
        name: "cluster_read_timestamp_seconds",
        help: "From the one agent that reads the cluster, as are all below: when it last did",
        source: |agent, series| {
            let at = agent.cluster.as_ref().map(|it| it.at.as_secs() as f64);
            agent.of_own_node(series, at)
        },
    },
    Family {
        name: "pending_pods",
        help: "Pods that have no node yet, by `namespace`, by `waiting_for`: nodes, or other for \
               a scheduling gate, and by `request`: gpus, or claim for any device through DRA",
        source: |agent, series| pending(agent, series, |_, it| Some(it.pods.into())),
    },
    Family {
        name: "pending_gpus",
        help: "The GPUs and MIG instances that those with the `request` gpus ask for",
        source: |agent, series| {
            pending(agent, series, |group, it| {
                (!group.is_by_claim).then_some(it.gpus as f64)
            })
        },
    },
    Family {
        name: "pending_longest_wait_seconds",
        help: "The age of the oldest of those pods",
        source: |agent, series| {
            pending(
                agent,
                series,
                |_, it| Some(it.longest_wait.as_secs() as f64),
            )
        },
    },
    Family {
        name: "power_envelope_watts",
        help: "`hub.power_envelope_w`",
        source: |agent, series| {
            let watts = agent
                .cluster
                .as_ref()
                .and_then(|it| it.power_envelope_watts);
            series.add_if_known(&[], watts.map(f64::from))
        },
    },
];

fn node_in_service(agent: &AgentMetrics, series: &mut Series) -> fmt::Result {
    for node in agent.nodes() {
        series.add(&[("node", &node.node)], node.is_in_service.into())?;
    }
    Ok(())
}

fn gpus(agent: &AgentMetrics, series: &mut Series) -> fmt::Result {
    for node in agent.nodes() {
        let allocated = node.allocated.unwrap_or(0);
        let state_of_rest = match node.allocated {
            _ if !node.is_in_service => "out",
            Some(_) => "free",
            None => "unknown",
        };
        let of_allocated = [("node", node.node.as_str()), ("state", "allocated")];
        series.add_if_known(&of_allocated, node.allocated.map(f64::from))?;
        let of_rest = [("node", node.node.as_str()), ("state", state_of_rest)];
        series.add(&of_rest, node.gpus.saturating_sub(allocated).into())?;
    }
    Ok(())
}

fn finished_gpu_seconds(agent: &AgentMetrics, series: &mut Series) -> fmt::Result {
    for (bucket, hours) in agent.finished.buckets() {
        series.add(&[("node", &agent.node), ("bucket", bucket)], hours * 3600.0)?;
    }
    Ok(())
}

fn attention(agent: &AgentMetrics, series: &mut Series) -> fmt::Result {
    for node in agent.nodes() {
        let mut counts: BTreeMap<&str, f64> = BTreeMap::new();
        for concern in &node.concerns {
            *counts.entry(concern.name()).or_default() += 1.0;
        }
        for (concern, count) in counts {
            series.add(&[("concern", concern), ("node", &node.node)], count)?;
        }
    }
    Ok(())
}

fn pending(
    agent: &AgentMetrics,
    series: &mut Series,
    read: fn(&PendingGroup, &PendingPods) -> Option<f64>,
) -> fmt::Result {
    for (group, pods) in agent.cluster.iter().flat_map(|it| &it.pending) {
        let waiting_for = if group.is_gated { "other" } else { "nodes" };
        let request = if group.is_by_claim { "claim" } else { "gpus" };
        let labels = [
            ("namespace", group.namespace.as_str()),
            ("waiting_for", waiting_for),
            ("request", request),
        ];
        series.add_if_known(&labels, read(group, pods))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gpu_counts_once_and_none_is_free_unless_that_is_known() {
        let node = |name: &str, is_in_service, allocated| Availability {
            node: name.into(),
            is_in_service,
            gpus: 8,
            allocated,
            concerns: Vec::new(),
        };
        let absent_nodes = vec![
            node("a", false, None),
            node("b", false, None),
            node("c", true, None),
        ];
        let metrics = AgentMetrics {
            node: "a".into(),
            availability: Some(node("a", true, Some(3))),
            cluster: Some(Arc::new(ClusterReading {
                absent_nodes,
                ..ClusterReading::default()
            })),
            ..AgentMetrics::default()
        };

        let mut text = String::new();
        crate::metrics::encode(&mut text, metrics).unwrap();
        let gpus = text.lines().filter_map(|it| it.strip_prefix("gpuvet_gpus"));
        let expected = [
            r#"{node="a",state="allocated"} 3.0"#,
            r#"{node="a",state="free"} 5.0"#,
            r#"{node="b",state="out"} 8.0"#,
            r#"{node="c",state="unknown"} 8.0"#,
        ];
        assert_eq!(Vec::from_iter(gpus), expected);
    }
}
