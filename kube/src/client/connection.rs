//! What the traits' calls share.

use std::sync::Arc;

use gpuvet_scheduler::Error;

use crate::api::Api;

/// One thread's way to the cluster.
pub struct Client {
    #[allow(dead_code)]
    pub api: Arc<Api>,
    /// The node that this process is on.
    pub node: String,
}

impl Client {
    pub(super) fn unsupported(&self) -> Error {
        Error::Rejected(format!("{}: Kubernetes has no such call", self.node))
    }
}
