//! Lists of nodes, and the count of the budget from them.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::types::time::UnixTime;
use serde::Deserialize;
use tracing::warn;

use crate::api::{Api, Result, Target};
use crate::nodes;
use crate::objects::node::Node;

const CENSUS_HOLDS_AT_MOST: Duration = Duration::from_mins(10);
/// So many GPU nodes stand in for all.
const SAMPLE: usize = 20;
const PAGE_OF_SAMPLE: u32 = 100;

/// The last count of all nodes, without their drains, and when it holds.
pub type Census = Mutex<Option<(BudgetUsage, Range<UnixTime>)>>;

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

/// The first nodes by name, until a few have GPUs. Those without have no agent and no orders.
pub fn sample_of_nodes(api: &Api, deadline: Instant) -> Result<Vec<Peer>> {
    let enough = |nodes: &[Listed]| nodes.iter().filter(|it| it.0.has_gpus).count() >= SAMPLE;
    let listed = api.list_until(&all_nodes(), PAGE_OF_SAMPLE, deadline, enough);
    listed.map(peers)
}

/// Counts the budget of the node `own`. The cordons are read afresh, since no node may miss one
/// that came before its own. The rest changes slowly, and is far more to read.
pub(super) fn budget_usage(
    api: &Api,
    kept: &Census,
    own: Peer,
    deadline: Instant,
) -> Result<BudgetUsage> {
    let name = own.name.clone();
    let census = census(api, kept, &own, deadline)?;
    let cordoned = all_nodes().with("fieldSelector", "spec.unschedulable=true");
    let mut nodes = peers(api.list(&cordoned, deadline)?);
    if nodes.iter().all(|node| node.name != name) {
        nodes.push(own);
    }
    Ok(with_census(BudgetUsage::around(&name, nodes), census))
}

fn census(api: &Api, kept: &Census, own: &Peer, deadline: Instant) -> Result<BudgetUsage> {
    let kept = || kept.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((census, holds)) = &*kept()
        && holds.contains(&api.now())
        && census.without_gpus != own.has_gpus
    {
        return Ok(census.clone());
    }
    let mut nodes = most_nodes(api, deadline)?;
    nodes.retain(|node| node.name != own.name);
    nodes.push(own.clone());
    let census = BudgetUsage {
        drained: Vec::new(),
        ..BudgetUsage::around(&own.name, nodes)
    };
    let now = api.now();
    let until = now.plus(census.between_counts(now).min(CENSUS_HOLDS_AT_MOST));
    *kept() = Some((census.clone(), now..until));
    Ok(census)
}

/// All nodes, or those that come in half the time that is left. Fewer only make the budget smaller,
/// where a failure would keep a faulty node in service, and have it ask for the list again.
fn most_nodes(api: &Api, deadline: Instant) -> Result<Vec<Peer>> {
    let now = Instant::now();
    let halfway = now + deadline.saturating_duration_since(now) / 2;
    let mut nodes = Vec::new();
    match api.for_each(&all_nodes(), halfway, |Listed(peer)| nodes.push(peer)) {
        Err(error) if nodes.len() < SAMPLE => return Err(error),
        Err(error) => warn!("{error}; the budget goes by the first {}", nodes.len()),
        Ok(()) => {}
    }
    Ok(nodes)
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

#[cfg(test)]
mod tests {
    use http::{Request, Response};
    use serde_json::json;
    use ureq::middleware::MiddlewareNext;
    use ureq::{Agent, Body, SendBody};

    use super::*;

    /// A client whose server gives each query this answer.
    fn api(answer: fn(&str) -> String) -> Api {
        let respond = move |request: Request<SendBody>, _: MiddlewareNext| {
            let text = answer(request.uri().query().unwrap());
            Ok(Response::new(Body::builder().data(text)))
        };
        let config = Agent::config_builder().middleware(respond);
        Api::simulated(config.build().new_agent(), UnixTime::default)
    }

    /// A hundred nodes that have this resource.
    fn page(resource: &str, next: &str) -> String {
        let status = json!({"capacity": {resource: "8"}});
        let node = |number| json!({"metadata": {"name": format!("n{number}")}, "status": status});
        let items = Vec::from_iter((0..100).map(node));
        json!({"metadata": {"continue": next}, "items": items}).to_string()
    }

    fn deadline() -> Instant {
        Instant::now() + Duration::from_mins(1)
    }

    #[test]
    fn a_sample_goes_past_the_nodes_without_gpus_and_no_further() {
        let api = api(|query| match query {
            "limit=100" => page("cpu", "a"),
            "limit=100&continue=a" => page("nvidia.com/gpu", "b"),
            _ => panic!("{query}"),
        });
        assert_eq!(sample_of_nodes(&api, deadline()).unwrap().len(), 200);
    }

    #[test]
    fn a_list_of_all_nodes_that_breaks_off_still_gives_a_budget() {
        let api = api(|query| {
            if query.contains("unschedulable") {
                return json!({"metadata": {}}).to_string();
            }
            let whole = page("nvidia.com/gpu", "");
            whole[..whole.find("n60").unwrap()].into()
        });
        let own = Peer {
            name: "n0".into(),
            has_gpus: true,
            state: Default::default(),
        };
        let usage = budget_usage(&api, &Census::default(), own, deadline());
        assert_eq!(usage.unwrap().nodes, 60);
    }
}
