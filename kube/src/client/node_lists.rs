//! Lists of nodes, and the count of the budget from them.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_os::clock;
use serde::Deserialize;

use crate::api::{Api, Result, Target};
use crate::nodes;
use crate::objects::node::Node;

const CENSUS_HOLDS_AT_MOST: Duration = Duration::from_mins(10);
const SAMPLE: u32 = 20;

/// The last count of all nodes, without their drains, and until when it holds.
static CENSUS: Mutex<Option<(BudgetUsage, Instant)>> = Mutex::new(None);

/// Each Node is dropped as soon as it is parsed, since thousands would not fit in the agent.
#[derive(Deserialize)]
#[serde(from = "Node")]
struct Listed(Peer);

impl From<Node> for Listed {
    fn from(node: Node) -> Self {
        Self(nodes::peer(&node))
    }
}

fn all_nodes() -> Target {
    Target::all("v1", "nodes")
}

fn peers(listed: Vec<Listed>) -> Vec<Peer> {
    listed.into_iter().map(|Listed(peer)| peer).collect()
}

/// Every node, as it is now.
pub(super) fn all(api: &Api, deadline: Instant) -> Result<Vec<Peer>> {
    api.list(&all_nodes(), deadline).map(peers)
}

/// The first few nodes by name, which costs little in a cluster of any size.
pub fn sample_of_nodes(api: &Api, deadline: Instant) -> Result<Vec<Peer>> {
    api.first(&all_nodes(), SAMPLE, deadline).map(peers)
}

/// Counts the budget of the node `own`. The cordons are read afresh, since no node may miss one
/// that came before its own. The rest changes slowly, and is far more to read.
pub(super) fn budget_usage(api: &Api, own: Peer, deadline: Instant) -> Result<BudgetUsage> {
    let name = own.name.clone();
    let census = census(api, &own, deadline)?;
    let cordoned = all_nodes().with("fieldSelector", "spec.unschedulable=true");
    let mut nodes = peers(api.list(&cordoned, deadline)?);
    if nodes.iter().all(|node| node.name != name) {
        nodes.push(own);
    }
    Ok(with_census(BudgetUsage::around(&name, nodes), census))
}

fn census(api: &Api, own: &Peer, deadline: Instant) -> Result<BudgetUsage> {
    let kept = || CENSUS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((census, until)) = &*kept()
        && Instant::now() < *until
        && census.without_gpus != own.has_gpus
    {
        return Ok(census.clone());
    }
    let mut nodes = peers(api.list(&all_nodes().cached(), deadline)?);
    nodes.retain(|node| node.name != own.name);
    nodes.push(own.clone());
    let census = BudgetUsage {
        drained: Vec::new(),
        ..BudgetUsage::around(&own.name, nodes)
    };
    let holds_for = census.between_counts(clock::wall());
    let until = Instant::now() + holds_for.min(CENSUS_HOLDS_AT_MOST);
    *kept() = Some((census.clone(), until));
    Ok(census)
}

fn with_census(cordons: BudgetUsage, mut census: BudgetUsage) -> BudgetUsage {
    let is_cordoned = |name: &str| cordons.drained.iter().any(|it| it.node == name);
    census.withheld.retain(|(name, _)| !is_cordoned(name));
    BudgetUsage {
        nodes: census.nodes.max(cordons.nodes),
        withheld: census.withheld,
        pauses_of_all: census.pauses_of_all,
        ..cordons
    }
}
