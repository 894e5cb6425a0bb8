//! Every node of the cluster, for a command that reads or changes many from one host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_model::config::Mode;
use gpuvet_model::health::budget::Peer;
use gpuvet_model::health::scheduler_copy::{FieldUpdate, SchedulerCopy};
use gpuvet_model::health::selection;
use gpuvet_model::messages::admin::{AdminRequest, Outcome, Outcomes};
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::hostlist;
use gpuvet_os::socket::our_uid;
use gpuvet_scheduler::Connection;

use super::exchange::Exchange;
use super::mailbox::Mailbox;
use super::user::ROOT;
use crate::{Context, pause};

const MOST_READ_ONE_BY_ONE: usize = 4;
const NO_WAY_BACK: &str = "no answer can come back to this host, since no slurmd answers on it";

/// The scheduler's view of every node, and the way to them.
pub struct Cluster<'a> {
    context: &'a Context,
    scheduler: Box<dyn Connection>,
    /// Sorted by name.
    nodes: Vec<Peer>,
    /// Nodes have been asked since `nodes` was read, and may have changed their own fields.
    is_stale: bool,
    /// `None` until it has been tried, and then whether answers can come back.
    mailbox: Option<Option<Mailbox>>,
}

impl<'a> Cluster<'a> {
    /// Reads every node with one call, as any user may.
    pub fn read(context: &'a Context) -> Result<Self> {
        let mut cluster = Self {
            context,
            scheduler: context.scheduler(),
            nodes: Vec::new(),
            is_stale: true,
            mailbox: None,
        };
        cluster.refresh()?;
        Ok(cluster)
    }

    /// Reads enough to ask these `others`. Each task of an array may do so at once, so a few nodes
    /// are read one by one, and spare the controller a list of all.
    pub(crate) fn read_for(
        context: &'a Context,
        others: &[String],
        deadline: Instant,
    ) -> Result<Self> {
        let mut scheduler = context.scheduler();
        let mut nodes = Vec::new();
        if others.len() > MOST_READ_ONE_BY_ONE {
            nodes = scheduler.nodes(deadline)?;
        } else {
            let names = others.iter().map(String::as_str).chain([context.node()]);
            for name in BTreeSet::from_iter(names) {
                nodes.push(Peer {
                    name: name.into(),
                    has_gpus: true,
                    state: scheduler.node(name, deadline)?,
                });
            }
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self {
            context,
            scheduler,
            nodes,
            is_stale: false,
            mailbox: None,
        })
    }

    /// As [`Self::read`], for a command that changes or asks nodes. It fails for a user who may not.
    pub fn open(context: &'a Context) -> Result<Self> {
        let mut cluster = Self::read(context)?;
        ensure!(
            cluster.is_for_admin()?,
            "only root and Slurm's own user may do this"
        );
        Ok(cluster)
    }

    /// Whether this user may change and ask nodes. This only makes for a clear error: the scheduler
    /// and each node check for themselves.
    pub fn is_for_admin(&mut self) -> Result<bool> {
        let deadline = self.deadline();
        Ok(our_uid() == ROOT || our_uid() == self.scheduler.own_user(deadline)?)
    }

    /// All of them, sorted by name.
    pub fn nodes(&self) -> &[Peer] {
        &self.nodes
    }

    /// One node's state, if there is such a node.
    pub fn node(&self, name: &str) -> Option<&SchedulerNode> {
        Some(&self.nodes[position(&self.nodes, name)?].state)
    }

    /// The mode in force for a job on this node and `others`. A pause of any one of them leaves the
    /// job alone, also if that node has missed it.
    pub(crate) fn mode_with(&mut self, others: &[String]) -> Mode {
        let now = self.context.now().wall;
        let mut states = others.iter().filter_map(|name| self.node(name));
        if states.any(|state| SchedulerCopy::pause_of(state, now).is_some()) {
            return Mode::Observe;
        }
        pause::mode_before_acting(self.context, self.scheduler.as_mut())
    }

    /// The names in an admin's list, or with no list those of all nodes.
    pub fn select(&self, list: Option<&str>) -> Result<Vec<String>> {
        let all = self.nodes.iter().map(|node| node.name.as_str());
        Ok(selection::select(list, &all.collect())?)
    }

    /// Changes the scheduler's copy of each of `nodes`, with one call for each text that results.
    pub fn update_copies(
        &mut self,
        nodes: &[String],
        change: impl Fn(&str, &mut SchedulerCopy),
    ) -> Result<()> {
        self.refresh()?;
        let mut updates: BTreeMap<FieldUpdate, Vec<usize>> = BTreeMap::new();
        for at in nodes.iter().filter_map(|name| position(&self.nodes, name)) {
            let Peer { name, state, .. } = &self.nodes[at];
            if let Some(update) = SchedulerCopy::update(state, |copy| change(name, copy)) {
                updates.entry(update).or_default().push(at);
            }
        }

        for (update, positions) in updates {
            let list = hostlist::compress(positions.iter().map(|&at| &self.nodes[at].name));
            let deadline = self.deadline();
            let written = match &update {
                FieldUpdate::Extra(text) => self.scheduler.set_extra(&list, text, deadline),
                FieldUpdate::Comment(text) => self.scheduler.set_comment(&list, text, deadline),
            };
            written.with_context(|| format!("cannot update {list} in Slurm"))?;
            for at in positions {
                update.apply_to(&mut self.nodes[at].state);
            }
        }
        Ok(())
    }

    /// Whether nodes' answers can come back to this host.
    pub fn can_be_answered(&mut self) -> bool {
        if self.mailbox.is_none() {
            let here = self.node(self.context.node());
            let has_daemon = here.is_some_and(|node| selection::why_absent(node).is_none());
            let deadline = Instant::now() + self.context.config.probe.timeout / 2;
            let open = || Mailbox::open(self.context, self.scheduler.as_mut(), deadline).ok();
            self.mailbox = Some(has_daemon.then(open).flatten());
        }
        matches!(self.mailbox, Some(Some(_)))
    }

    /// Sends a request to each of `nodes`, and waits for them all until one deadline. The
    /// scheduler's controller has no part in it.
    pub fn ask(&mut self, nodes: &[String], request: &AdminRequest) -> Outcomes {
        self.ask_within(nodes, request, self.wait_for_nodes())
    }

    /// As [`Self::ask`], for a command that has less time left.
    pub(crate) fn ask_within(
        &mut self,
        nodes: &[String],
        request: &AdminRequest,
        timeout: Duration,
    ) -> Outcomes {
        let is_worth_sending = self.can_be_answered() || request.changes_node();
        let mut outcomes = Outcomes::new();
        let mut present = Vec::new();
        for name in nodes {
            let node = position(&self.nodes, name).map(|at| &self.nodes[at]);
            let why_not = match node {
                None => Some("Slurm knows no such node"),
                Some(_) if !is_worth_sending => Some(NO_WAY_BACK),
                Some(node) => selection::why_absent(&node.state),
            };
            match why_not {
                Some(why) => drop(outcomes.insert(name.clone(), Outcome::Silent(why.into()))),
                None => present.extend(node),
            }
        }

        let exchange = Exchange {
            context: self.context,
            mailbox: self.mailbox.as_ref().and_then(Option::as_ref),
            nodes: &present,
            timeout,
        };
        outcomes.extend(exchange.run(self.scheduler.as_mut(), request));
        self.is_stale = true;
        outcomes
    }

    fn refresh(&mut self) -> Result<()> {
        if self.is_stale {
            self.nodes = self.scheduler.nodes(self.deadline())?;
            self.nodes.sort_by(|a, b| a.name.cmp(&b.name));
            self.is_stale = false;
        }
        Ok(())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.context.config.probe.timeout
    }

    /// It leaves a command time for its other calls within `probe.timeout`.
    fn wait_for_nodes(&self) -> Duration {
        self.context.config.probe.timeout.mul_f64(0.8)
    }
}

fn position(nodes: &[Peer], name: &str) -> Option<usize> {
    let by_name = |node: &Peer| node.name.as_str().cmp(name);
    nodes.binary_search_by(by_name).ok()
}
