//! The fleet's drain budget.
//!
//! Slurm has no compare-and-swap. So a node drains if there seems to be room, and counts again once
//! it can see all that drained in the same second. If it is then past the limit, in an order that
//! every node agrees on, it returns to service.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pause::PauseOrder;
use super::reason::{self, ParsedReason};
use super::scheduler_copy::SchedulerCopy;
use crate::checks::Finding;
use crate::config::Budget;
use crate::readings::scheduler::{Power, SchedulerNode};
use crate::types::time::UnixTime;

/// Slurm times a drain in whole seconds.
pub const RECOUNT_AFTER: Duration = Duration::from_millis(1200);

/// So many nodes may count the budget as often as they like.
const SMALL: u32 = 20;

/// The nodes that share one budget, and those of them that are drained.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BudgetUsage {
    /// How many there are, which sets the limit.
    pub nodes: u32,
    /// Such nodes have a budget of their own, so that their site checks cannot spend the GPU
    /// nodes'.
    pub without_gpus: bool,
    /// By anyone, and for any reason.
    pub drained: Vec<Drained>,
    /// The name and the comment of each node that says that its drain is withheld.
    #[serde(default)]
    pub withheld: Vec<(String, String)>,
    /// The drained nodes that are down or silent, and so cannot act.
    #[serde(default)]
    pub absent: Vec<String>,
    /// The orders in any node's copy that pause the whole cluster, each once. They come with the
    /// count, so that a node which has joined since needs no second load of every node.
    #[serde(default)]
    pub pauses_of_all: Vec<PauseOrder>,
}

/// The nodes that show one cause in their reason or their comment.
pub(super) struct SameCause<'a> {
    pub nodes: Vec<&'a str>,
    /// The one that speaks for all: the first to drain, or else the first by name.
    pub speaker: Option<&'a str>,
    /// The comments of those whose drain is withheld.
    pub comments: Vec<&'a str>,
}

/// A drained node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Drained {
    /// Its name.
    pub node: String,
    /// Its reason, which says whether the drain counts.
    pub reason: String,
    /// The scheduler's time of the reason, on which all nodes agree.
    pub since: UnixTime,
}

/// Any node of the cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    /// Its name in the scheduler.
    pub name: String,
    /// Nodes with GPUs and those without have a budget each.
    pub has_gpus: bool,
    /// Its state in the scheduler.
    pub state: SchedulerNode,
}

impl BudgetUsage {
    /// Counts the nodes that exist now, and have GPUs if the node `name` has.
    pub fn around(name: &str, mut nodes: Vec<Peer>) -> Self {
        let without_gpus = nodes.iter().any(|peer| peer.name == name && !peer.has_gpus);
        let pauses_of_all = pauses_of_all(&nodes);
        nodes.retain(|peer| {
            let is_alike = peer.has_gpus != without_gpus;
            peer.name == name || (is_alike && peer.state.power != Power::Off)
        });
        let mut usage = Self {
            nodes: nodes.len() as u32,
            without_gpus,
            pauses_of_all,
            ..Self::default()
        };
        for Peer { name, state, .. } in nodes {
            if state.drained {
                if state.down || !state.responding {
                    usage.absent.push(name.clone());
                }
                usage.drained.push(Drained {
                    node: name,
                    reason: replaced_reason(&state).unwrap_or(state.reason),
                    since: state.reason_time,
                });
            } else if state.down {
                continue;
            } else if reason::is_withheld_comment(&state.comment) {
                usage.withheld.push((name, state.comment));
            } else if let Some(comment) = SchedulerCopy::of(&state).withheld {
                usage.withheld.push((name, comment));
            }
        }
        usage
    }

    pub(super) fn nodes_with_cause_of(&self, finding: &Finding) -> SameCause<'_> {
        let mut drained: Vec<&Drained> = self.drained.iter().collect();
        drained.retain(|drained| reason::has_same_cause(&drained.reason, finding));
        drained.sort_by_key(|drained| (drained.since, &drained.node));
        let mut withheld: Vec<&(String, String)> = self.withheld.iter().collect();
        withheld.retain(|(_, comment)| reason::has_same_cause(comment, finding));
        withheld.sort();

        let mut nodes: Vec<&str> = drained.iter().map(|it| it.node.as_str()).collect();
        nodes.extend(withheld.iter().map(|(node, _)| node.as_str()));
        let can_act = |node: &&str| !self.absent.iter().any(|absent| absent == node);
        SameCause {
            speaker: nodes.iter().copied().find(can_act),
            comments: withheld.iter().map(|(_, text)| text.as_str()).collect(),
            nodes,
        }
    }

    /// How many nodes may be drained within the budget.
    pub fn limit(&self, budget: &Budget) -> usize {
        let share = (u64::from(self.nodes) * u64::from(budget.percent) / 100) as u32;
        share
            .max(budget.at_least)
            .min(budget.at_most.unwrap_or(u32::MAX)) as usize
    }

    /// How long a count holds. Each loads every node, and a bad upgrade has them all counting, so
    /// this keeps the whole fleet to about two counts a second.
    pub fn between_counts(&self, now: UnixTime) -> Duration {
        // The clock's last digits spread out the nodes that began together.
        Duration::from_millis(250 + now.0 % 500) * self.nodes.saturating_sub(SMALL)
    }

    /// Whether too many nodes are withheld for all of them to count at once.
    pub(super) fn many_are_withheld(&self) -> bool {
        self.withheld.len() > SMALL as usize
    }

    /// The nodes that count against the budget, first come first.
    pub fn counted_nodes(&self) -> Vec<&str> {
        let mut counted = Vec::new();
        for drained in &self.drained {
            if ParsedReason::parse(&drained.reason).is_some_and(|reason| reason.is_under_budget()) {
                counted.push((drained.since, drained.node.as_str()));
            }
        }
        counted.sort_unstable();
        counted.into_iter().map(|(_, node)| node).collect()
    }

    /// Why `node` may not be drained, or stay so.
    pub fn objection(&self, node: &str, budget: &Budget) -> Option<String> {
        let counted = self.counted_nodes();
        let place = counted
            .iter()
            .position(|name| *name == node)
            .unwrap_or(counted.len());
        (place >= self.limit(budget)).then(|| self.spent(budget))
    }

    /// Why some drain must give way, whatever its place.
    pub(super) fn excess(&self, budget: &Budget) -> Option<String> {
        (self.counted_nodes().len() > self.limit(budget)).then(|| self.spent(budget))
    }

    fn spent(&self, budget: &Budget) -> String {
        let limit = self.limit(budget);
        let kind = if self.without_gpus {
            "nodes without GPUs"
        } else {
            "GPU nodes"
        };
        format!(
            "the drain budget of {limit} of {} {kind} is spent",
            self.nodes
        )
    }
}

/// The tagged reason in whose place an operator has put its own. That drain still counts, or a
/// false alarm would have the operator repair node after node.
fn replaced_reason(node: &SchedulerNode) -> Option<String> {
    if reason::is_ours(&node.reason) {
        return None;
    }
    let copied = SchedulerCopy::of(node).drain?.reason;
    reason::is_tagged(&copied).then_some(copied)
}

/// The orders in these nodes' copies that pause the whole cluster, each once.
fn pauses_of_all(nodes: &[Peer]) -> Vec<PauseOrder> {
    let mut found = Vec::new();
    for node in nodes {
        if let Some(order) = SchedulerCopy::of(&node.state).order
            && order.is_for_all
            && !found.contains(&order)
        {
            found.push(order);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_a_share_within_bounds() {
        for (gpu_nodes, at_most, limit) in [
            (3, None, 2),
            (29, None, 2),
            (500, None, 50),
            (500, Some(8), 8),
            (3, Some(0), 0),
        ] {
            assert_eq!(
                BudgetUsage {
                    nodes: gpu_nodes,
                    ..BudgetUsage::default()
                }
                .limit(&Budget {
                    at_most,
                    ..Budget::default()
                }),
                limit
            );
        }
    }

    #[test]
    fn nodes_that_are_powered_down_neither_widen_the_budget_nor_spend_it() {
        let live = SchedulerNode::default();
        let reason = "gpuvet: GPU0 hot (in budget); next: service".into();
        let off = SchedulerNode {
            power: Power::Off,
            drained: true,
            reason,
            ..live.clone()
        };
        let nodes = (0..103).map(|number| Peer {
            name: format!("n{number}"),
            has_gpus: true,
            state: if number < 3 { &live } else { &off }.clone(),
        });
        let fleet = BudgetUsage::around("n0", nodes.collect());
        assert_eq!(
            (
                fleet.nodes,
                fleet.limit(&Budget::default()),
                fleet.counted_nodes().len()
            ),
            (3, 2, 0)
        );
    }

    #[test]
    fn only_budgeted_drains_count_and_all_nodes_agree_on_who_gives_way() {
        let ours = "gpuvet: GPU0 hot (in budget); next: service";
        let drains = [
            ("e", ours, 9),
            ("d", ours, 5),
            ("c", ours, 9),
            ("b", "fan swap", 1),
            ("a", "gpuvet: GPU0 lost; next: reboot", 1),
        ];
        let drained = drains.map(|(node, reason, second)| Drained {
            node: node.into(),
            reason: reason.into(),
            since: UnixTime::from_secs(second),
        });
        let fleet = BudgetUsage {
            nodes: 6,
            drained: drained.into(),
            ..BudgetUsage::default()
        };
        assert_eq!(
            ["c", "d", "e", "f"].map(|node| fleet.objection(node, &Budget::default()).is_some()),
            [false, false, true, true]
        );
    }
}
