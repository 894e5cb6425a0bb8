//! How a command reaches nodes through what the scheduler stores for them.

use std::collections::BTreeMap;

use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::messages::admin::AdminRequest;
use gpuvet_model::messages::report::ReportedNode;

use crate::{Error, Result};

/// A change to the copy of the node with this name. It may be made again on a newer copy.
pub type CopyChange<'a> = &'a (dyn Fn(&str, &mut SchedulerCopy) + Sync);

/// What stands in for messages: each node watches its copy, and publishes a report.
///
/// These calls are for commands. They set their own deadlines, which grow with the cluster.
pub trait Reports {
    /// The name by which the scheduler knows the caller.
    fn user(&self) -> Result<String>;

    /// Reads all nodes, or those whose labels match.
    fn reported_nodes(&self, selector: Option<&str>) -> Result<Vec<ReportedNode>>;

    /// Reads one node. `None` if there is no such node.
    fn reported_node(&self, name: &str) -> Result<Option<ReportedNode>>;

    /// Fails as a change to the node's copy would, and changes nothing.
    fn try_change(&self, name: &str) -> Result<()>;

    /// Changes each node's copy, loses no change that another makes meanwhile, and brings `nodes`
    /// up to date. Returns the error of each that may lack the change.
    fn update_copies(
        &self,
        nodes: Vec<&mut ReportedNode>,
        change: CopyChange,
    ) -> BTreeMap<String, Error>;

    /// Leaves a node the notice of the order with this number, for its hook.
    fn leave_notice(&self, name: &str, order: u32, notice: &AdminRequest) -> Result<()>;
}
