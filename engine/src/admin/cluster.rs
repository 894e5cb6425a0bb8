//! Every node of the cluster, for a command that reads or changes many from one host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_model::config::Mode;
use gpuvet_model::health::budget::Peer;
use gpuvet_model::health::scheduler_copy::{FieldUpdate, SchedulerCopy};
use gpuvet_model::health::selection;
use gpuvet_model::messages::admin::{AdminRequest, Outcome, Outcomes};
use gpuvet_model::messages::report::ReportedNode;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::hostlist;
use gpuvet_os::socket::our_uid;
use gpuvet_scheduler::{Connection, Reports};

use super::exchange::Exchange;
use super::mailbox::Mailbox;
use super::reported::ReportedNodes;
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
    /// The same nodes with their reports, if the scheduler has those in place of messages.
    reported: Option<ReportedNodes>,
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
            reported: None,
        };
        match cluster.scheduler.reports() {
            Some(reports) => {
                let reported = ReportedNodes::read(reports)?;
                cluster.nodes = reported.peers();
                cluster.reported = Some(reported);
            }
            None => cluster.refresh()?,
        }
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
            reported: None,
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
        if self.reports().is_some() {
            return Ok(true);
        }
        let deadline = self.deadline();
        Ok(our_uid() == ROOT || our_uid() == self.scheduler.own_user(deadline)?)
    }

    /// What the scheduler has in place of messages, if it carries none.
    pub(super) fn reports(&self) -> Option<&dyn Reports> {
        self.scheduler.reports()
    }

    /// One node with its report, if the scheduler has reports.
    pub(super) fn reported(&self, name: &str) -> Option<&ReportedNode> {
        self.reported.as_ref()?.get(name)
    }

    /// The person who gives the command, if the scheduler has its own names for people.
    pub(super) fn user(&self) -> Result<Option<String>> {
        match self.reports().map(Reports::user) {
            Some(Err(error)) if error.is_unreachable() => Err(error.into()),
            answer => Ok(answer.and_then(Result::ok)),
        }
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

    /// The names in an admin's list, or with no list those of all nodes that gpuvet may be on.
    pub fn select(&self, list: Option<&str>) -> Result<Vec<String>> {
        let now = self.context.now().wall;
        let is_of_concern = |node: &ReportedNode| node.is_guarded() || node.has_orders(now);
        let is_meant =
            |name: &&str| list.is_some() || self.reported(name).is_none_or(is_of_concern);
        let all = self.nodes.iter().map(|node| node.name.as_str());
        let scheduler = self.context.installation.scheduler;
        Ok(selection::select(
            list,
            &all.filter(is_meant).collect(),
            scheduler,
        )?)
    }

    /// The names of all nodes.
    pub(super) fn names(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.name.clone()).collect()
    }

    /// Fails unless this user may change these nodes, where that is for the scheduler to say. An
    /// agent's account may change its own node, so another is tried if there is one.
    pub(super) fn ensure_may_change(&self, nodes: &[String]) -> Result<()> {
        let Some(reports) = self.reports() else {
            return Ok(());
        };
        let another = nodes.iter().find(|name| *name != self.context.node());
        let tried = another.or(nodes.first());
        Ok(reports.try_change(tried.context("no node has GPUs or an agent")?)?)
    }

    /// Changes the scheduler's copy of each of `nodes`, with one call for each text that results.
    pub fn update_copies(
        &mut self,
        nodes: &[String],
        change: impl Fn(&str, &mut SchedulerCopy) + Sync,
    ) -> Result<()> {
        if let (Some(reported), Some(reports)) = (&mut self.reported, self.scheduler.reports()) {
            let written = reported.update_copies(reports, nodes, &change);
            self.nodes = reported.peers();
            return written;
        }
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
    /// scheduler's controller has no part in it. With no messages, it waits for the nodes to take
    /// what has been written to their copies.
    pub fn ask(&mut self, nodes: &[String], request: &AdminRequest) -> Outcomes {
        let timeout = self.wait_for_nodes();
        if let (Some(reported), Some(reports)) = (&mut self.reported, self.scheduler.reports()) {
            return reported.wait_for(self.context, reports, nodes, request, timeout);
        }
        self.ask_within(nodes, request, timeout)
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
