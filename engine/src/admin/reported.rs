//! Every node, where the scheduler carries no messages. A command's write to a node's copy is then
//! the message, and the node's next report is the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gpuvet_model::health::budget::Peer;
use gpuvet_model::messages::admin::{AdminRequest, Outcome, Outcomes};
use gpuvet_model::messages::report::{Absence, ReportedNode};
use gpuvet_model::types::hostlist;
use gpuvet_scheduler::{CopyChange, Reports};

use crate::Context;

const MOST_READ_ONE_BY_ONE: usize = 16;
const LEAST_PAUSE: Duration = Duration::from_millis(200);

/// The nodes with their reports.
pub(super) struct ReportedNodes {
    /// Sorted by name.
    nodes: Vec<ReportedNode>,
    /// Why the last change is not in these nodes' copies.
    unwritten: BTreeMap<String, String>,
}

impl ReportedNodes {
    pub fn read(reports: &dyn Reports) -> Result<Self> {
        let mut nodes = reports.reported_nodes(None)?;
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(Self {
            nodes,
            unwritten: BTreeMap::new(),
        })
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.nodes.iter().map(|node| node.peer.clone()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&ReportedNode> {
        Some(&self.nodes[self.position(name)?])
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|it| it.name().cmp(name)).ok()
    }

    /// `names` are sorted. If it fails, it has still changed the copies that it could.
    pub fn update_copies(
        &mut self,
        reports: &dyn Reports,
        names: &[String],
        change: CopyChange,
    ) -> Result<()> {
        let is_named = |node: &&mut ReportedNode| names.binary_search(&node.peer.name).is_ok();
        let chosen = self.nodes.iter_mut().filter(is_named).collect();
        let failures = reports.update_copies(chosen, change).into_iter();
        self.unwritten = failures
            .map(|(name, why)| (name, why.to_string()))
            .collect();
        match self.unwritten.values().next() {
            Some(why) => bail!("{}: {why}", hostlist::compress(self.unwritten.keys())),
            None => Ok(()),
        }
    }

    /// Waits until each node's report shows that it has taken what was written to its copy.
    pub fn wait_for(
        &mut self,
        context: &Context,
        reports: &dyn Reports,
        names: &[String],
        request: &AdminRequest,
        timeout: Duration,
    ) -> Outcomes {
        let deadline = Instant::now() + timeout;
        let mut outcomes = Outcomes::new();
        let mut awaited = Vec::from_iter(names);
        let mut why_not = format!("its agent has not confirmed it in {timeout:.0?}");
        let mut pause = LEAST_PAUSE;
        let mut is_over = false;
        loop {
            awaited.retain(|&name| match self.outcome(context, name, request) {
                Some(outcome) => outcomes.insert(name.clone(), outcome).is_some(),
                None => true,
            });
            if awaited.is_empty() || is_over {
                break;
            }
            thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
            let began = Instant::now();
            is_over = began >= deadline;
            if let Err(error) = self.read_again(reports, &awaited) {
                why_not = format!("it is not known whether its agent has it: {error}");
                break;
            }
            // A list of thousands of nodes is much work for the scheduler.
            pause = began.elapsed().max(LEAST_PAUSE);
        }
        let unconfirmed = |name: &String| (name.clone(), Outcome::Silent(why_not.clone()));
        outcomes.extend(awaited.into_iter().map(unconfirmed));
        outcomes
    }

    /// `None` while the node may yet answer.
    fn outcome(&self, context: &Context, name: &str, request: &AdminRequest) -> Option<Outcome> {
        if self.unwritten.contains_key(name) {
            return Some(Outcome::Silent("it could not be written".into()));
        }
        match self.get(name) {
            Some(node) => node.outcome_of(request, context.now().wall),
            None => Some(Outcome::Silent("there is no such node".into())),
        }
    }

    fn read_again(&mut self, reports: &dyn Reports, names: &[&String]) -> Result<()> {
        let fresh = if names.len() > MOST_READ_ONE_BY_ONE {
            reports.reported_nodes(None)?
        } else {
            let each = names.iter().map(|name| reports.reported_node(name));
            each.filter_map(Result::transpose)
                .collect::<Result<_, _>>()?
        };
        // An autoscaler may delete a node at any time.
        let mut gone = BTreeSet::from_iter(names.iter().filter_map(|name| self.position(name)));
        for node in fresh {
            if let Some(at) = self.position(node.name()) {
                gone.remove(&at);
                self.nodes[at] = node;
            }
        }
        for at in gone {
            self.nodes[at].report = Err(Absence::Deleted);
        }
        Ok(())
    }
}
