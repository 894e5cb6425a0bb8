//! What the traits' calls share.

use std::path::PathBuf;
use std::sync::Arc;

use super::node_handle::NodeHandle;
use super::node_lists::Census;
use crate::api::Api;
use crate::objects::node::Node;
use crate::pods::PodTable;

/// One thread's way to the cluster.
pub struct Client {
    pub api: Arc<Api>,
    /// The node that this process is on.
    pub node: String,
    pub own_node: NodeHandle,
    /// The Node that this connection has read last.
    pub last_read: Option<Arc<Node>>,
    pub census: Arc<Census>,
    pub reboot_sentinel: PathBuf,
    pub pods: PodTable,
}
