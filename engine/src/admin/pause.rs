//! Pauses and unpauses nodes from one host.
//!
//! The order goes into the scheduler's copies first, and then to the nodes. So a node that misses
//! the message, or a command that is interrupted, leaves no node to act on an older order.

use std::time::Instant;

use anyhow::{Result, ensure};
use gpuvet_model::health::new_pause::{Delivery, NewPause, PresentOrders};
use gpuvet_model::health::pause::PauseOrder;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::messages::admin::{AdminRequest, Outcomes};
use gpuvet_model::messages::reach::Reach;
use gpuvet_model::types::text::one_line;

use super::pause_notice::announce;
use super::{Cluster, author};
use crate::Context;

/// What a `gpuvet pause` or `gpuvet unpause` has done.
#[derive(Debug)]
pub struct PauseChange {
    /// The order that it gave.
    pub order: PauseOrder,
    /// The nodes that it was for.
    pub nodes: Vec<String>,
    /// Which of them have the order.
    pub reach: Reach,
    /// The paused nodes that it was not for.
    pub others_paused: Vec<String>,
    /// Why the scheduler does not hold the order for the nodes that lack it.
    pub not_in_scheduler: Option<String>,
    /// Why the site's hook has not heard of it.
    pub not_announced: Option<String>,
}

/// Pauses the nodes of the list, or else all. If it fails, it has changed nothing.
pub fn pause(context: &Context, list: Option<&str>, new: &NewPause) -> Result<PauseChange> {
    let mut pause = new.resolve("", context.now().wall)?;
    let mut command = Command::open(context, list)?;
    pause.author = one_line(&command.author()?);
    let order = (command.present).order_to_pause(fastrand::u32(..), pause, list.is_none());
    let exception = command.present.exception(context.now().wall);
    let Command { cluster, nodes, .. } = &mut command;

    let all = cluster.names();
    let write = |name: &str, copy: &mut SchedulerCopy| {
        copy.order = match nodes.binary_search_by_key(&name, String::as_str) {
            Ok(_) => Some(order.clone()),
            Err(_) => copy.order.take().map(|other| other.limited_to(exception)),
        };
    };
    let written = cluster.update_copies(&all, write);
    // The nodes are told even so, since an admin may be in a hurry to stop gpuvet.
    let outcomes = cluster.ask(nodes, &AdminRequest::Pause(order.clone()));
    let written = written.or_else(|_| cluster.update_copies(&all, write));
    Ok(command.finish(order, &outcomes, written))
}

/// Ends the pause on the nodes of the list, or else on all. If it fails, it has changed nothing.
pub fn unpause(context: &Context, list: Option<&str>) -> Result<PauseChange> {
    let mut command = Command::open(context, list)?;
    let now = context.now().wall;
    let order = (command.present).order_to_unpause(fastrand::u32(..), &command.author()?, now);
    let Command { cluster, nodes, .. } = &mut command;

    // If this fails, the next write makes up for it or says why not.
    let _ = cluster.update_copies(nodes, |_, copy| {
        if let Some(copied) = &mut copy.order {
            copied.clone_from(&order);
        }
    });
    let outcomes = cluster.ask(nodes, &AdminRequest::Pause(order.clone()));
    let written = command.settle_copies(&order, &outcomes);
    Ok(command.finish(order, &outcomes, written))
}

/// This node's part in either command.
pub(super) fn take_order(context: &Context, order: &PauseOrder) -> Result<()> {
    crate::pause::store(context, order)?;
    ensure!(
        order.pause.is_some() || !crate::pause::may_be_on_disk(context),
        "it is unpaused, but cannot write that to its disk"
    );
    Ok(())
}

/// What both commands begin with.
struct Command<'a> {
    context: &'a Context,
    cluster: Cluster<'a>,
    nodes: Vec<String>,
    present: PresentOrders,
    began: Instant,
}

impl<'a> Command<'a> {
    fn open(context: &'a Context, list: Option<&str>) -> Result<Self> {
        let began = Instant::now();
        let cluster = Cluster::open(context)?;
        let nodes = cluster.select(list)?;
        cluster.ensure_may_change(&nodes)?;
        Ok(Self {
            context,
            present: PresentOrders::of(cluster.nodes(), &nodes),
            cluster,
            nodes,
            began,
        })
    }

    fn author(&self) -> Result<String> {
        Ok(self.cluster.user()?.unwrap_or_else(author))
    }

    /// Every copy is looked at, since an exception on another node may have lost its point.
    fn settle_copies(&mut self, end: &PauseOrder, outcomes: &Outcomes) -> Result<()> {
        let all = self.cluster.names();
        // A report does not say whether the node has the end on its disk. It removes that itself.
        let is_by_report = self.cluster.reports().is_some();
        self.cluster.update_copies(&all, |name, copy| {
            let copied = copy.order.take();
            let delivery = outcomes.get(name).map(|outcome| match outcome.into() {
                Delivery::Confirmed if is_by_report => Delivery::Unconfirmed,
                delivery => delivery,
            });
            copy.order = self.present.after_unpause(end, copied, delivery);
        })
    }

    /// Each command ends here, once, with the copies written and the nodes told.
    fn finish(
        mut self,
        order: PauseOrder,
        outcomes: &Outcomes,
        written: Result<()>,
    ) -> PauseChange {
        let announced = announce(
            self.context,
            &mut self.cluster,
            &order,
            outcomes,
            self.began,
        );
        PauseChange {
            order,
            nodes: self.nodes,
            reach: Reach::of(outcomes),
            others_paused: self.present.others_paused(self.context.now().wall),
            not_in_scheduler: written.err().map(|error| format!("{error:#}")),
            not_announced: announced.err().map(|error| format!("{error:#}")),
        }
    }
}
