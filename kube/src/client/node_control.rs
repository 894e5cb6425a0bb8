//! Cordons and uncordons nodes.
//!
//! A connection keeps the Node that it read last. A change is made to that version, so it never
//! rests on a state that has passed. The agent adds the condition and the event.

use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::socket;
use gpuvet_scheduler::{Error, NodeControl, Result};

use super::connection::Client;
use super::node_handle::NodeHandle;
use super::node_lists;
use crate::nodes::{self, NodeChange};
use crate::objects::node::Node;

/// The file in the runtime directory that asks kured for a reboot.
pub const REBOOT_SENTINEL: &str = "reboot-required";

impl Client {
    fn handle(&self, name: &str) -> NodeHandle {
        if name == self.node {
            return self.own_node.clone();
        }
        NodeHandle::new(&self.api, name, Arc::default())
    }

    /// The version that this connection's decisions about the node were made on.
    fn as_read(&self, name: &str, deadline: Instant) -> Result<Arc<Node>> {
        match &self.last_read {
            Some(node) if node.metadata.name == name => Ok(Arc::clone(node)),
            _ => Ok(self.handle(name).read(deadline)?),
        }
    }

    fn change(&mut self, name: &str, change: NodeChange, deadline: Instant) -> Result<()> {
        let read = self.as_read(name, deadline)?;
        self.last_read = Some(self.handle(name).change(change, &read, deadline)?);
        Ok(())
    }

    fn change_each(&mut self, list: &str, change: NodeChange, deadline: Instant) -> Result<()> {
        let names = hostlist::expand(list).map_err(|error| Error::NotSent(error.to_string()))?;
        (names.iter()).try_for_each(|name| self.change(name, change, deadline))
    }
}

impl NodeControl for Client {
    fn node(&mut self, name: &str, deadline: Instant) -> Result<SchedulerNode> {
        let node = self.handle(name).read(deadline)?;
        let has_gpu_pods = || self.pods.may_lack_pods() || self.pods.read().running().count() > 0;
        Ok(SchedulerNode {
            busy: name == self.node && has_gpu_pods(),
            ..nodes::state(self.last_read.insert(node))
        })
    }

    /// A copy with a cordon or an order would be cause to do nothing, and then no conflict would
    /// show that it is out of date.
    fn recent_node(&mut self, name: &str, deadline: Instant) -> Result<SchedulerNode> {
        if let Some(node) = self.handle(name).last_seen() {
            let state = nodes::state(&node);
            if !state.drained && state.extra.is_empty() {
                self.last_read = Some(node);
                return Ok(state);
            }
        }
        self.node(name, deadline)
    }

    fn nodes(&mut self, deadline: Instant) -> Result<Vec<Peer>> {
        Ok(node_lists::all(&self.api, deadline)?)
    }

    /// No part of Kubernetes sends a node requests, and the API server decides who may change one.
    fn own_user(&mut self, _: Instant) -> Result<u32> {
        Ok(socket::our_uid())
    }

    fn drain(&mut self, name: &str, reason: &str, deadline: Instant) -> Result<()> {
        self.change(name, NodeChange::Drain(reason), deadline)
    }

    fn release(&mut self, name: &str, deadline: Instant) -> Result<()> {
        self.change(name, NodeChange::Release, deadline)
    }

    fn resume(&mut self, name: &str, deadline: Instant) -> Result<()> {
        self.release(name, deadline)
    }

    fn set_comment(&mut self, nodes: &str, comment: &str, deadline: Instant) -> Result<()> {
        self.change_each(nodes, NodeChange::Comment(comment), deadline)
    }

    fn set_extra(&mut self, nodes: &str, extra: &str, deadline: Instant) -> Result<()> {
        self.change_each(nodes, NodeChange::Extra(extra), deadline)
    }

    /// Kubernetes reboots no node. kured does, and leaves a cordon that it has found in place.
    fn reboot(&mut self, name: &str, _: Instant) -> Result<()> {
        if name != self.node {
            return Err(Error::Rejected(format!(
                "only {name} itself can ask for that"
            )));
        }
        let path = &self.reboot_sentinel;
        let failed = |error| Error::Rejected(format!("cannot write {}: {error}", path.display()));
        File::create(path).map(drop).map_err(failed)
    }

    fn budget_usage(&mut self, name: &str, deadline: Instant) -> Result<BudgetUsage> {
        let own = nodes::peer(&*self.as_read(name, deadline)?);
        Ok(node_lists::budget_usage(&self.api, own, deadline)?)
    }

    /// Kubernetes carries no messages.
    fn responding_nodes(&mut self, _: Instant) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn gpu_nodes(&mut self, _: Instant) -> Result<Vec<NodeSummary>> {
        let why = "this needs Slurm's partitions and reservations, which Kubernetes does not have";
        Err(Error::Rejected(why.into()))
    }

    /// The API server answers a write only once etcd has it, so no restart loses one.
    fn controller_start(&mut self, _: Instant) -> Result<UnixTime> {
        Ok(UnixTime::default())
    }

    /// Kubernetes has no reservations.
    fn maintenance(&mut self, _: &str, _: Instant) -> Result<Vec<(UnixTime, UnixTime)>> {
        Ok(Vec::new())
    }

    fn fallback_reason(&self) -> Option<&str> {
        None
    }
}
